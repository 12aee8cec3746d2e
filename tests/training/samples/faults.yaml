# Each name starts with the verdict, and `description` lists phrases that the verdict must hold.
defaults:
  op: nets.Net
  inputs: {x: {shape: [12, 6]}}
  parallel: {mode: ddp, world_size: 3}
  checks: [runs]
  timeout: 4min
tests:
  - name: "error: an injected crash"
    description: "Rank 0 exited; `fault` makes rank 0 crash at step 3; Rank 1: at the barrier before step 3"
    matrix: {mode: [ddp, fsdp, bmuf]}
    parallel: {mode: $mode, fault: {rank: 0, step: 3, action: crash}}
    checks: [same_as_single, {raises: {type: Exception}}]
  - name: "failed: an injected exception"
    description: On rank 1, in step 1
    parallel: {mode: fsdp, fault: {rank: 1, action: raise}}
    checks: [same_as_single, {raises: {type: BarrierTimeout}}]
  - name: "error: an injected hang"
    description: rank 0 did not reach the barrier before step 2 within 3 s
    parallel: {mode: bmuf, barrier_timeout: 3s, fault: {rank: 0, step: 2, action: hang}}
    checks: [runs, {raises: {type: ValueError}}]
  - name: "passed: a delay past the barrier's time"
    parallel: {mode: ddp, barrier_timeout: 3s, fault: {rank: 1, action: delay, seconds: 60}}
    checks: [{raises: {type: BarrierTimeout, message: rank 1}}]
  - name: "passed: a delay within it"
    parallel: {mode: ddp, fault: {rank: 1, action: delay, seconds: 0.3}}
    checks: [same_as_single]

  - name: "failed: one rank raises"
    description: "On rank 1; KeyError: 'planted'; Rank 0 and rank 2"
    matrix: {place: [constructor, forward, backward]}
    op: {nets.Misbehaving: [raise, $place]}
  - name: "passed: raises sees the rank's own exception"
    op: {nets.Misbehaving: [raise, backward]}
    checks: [{raises: {type: LookupError, message: planted}}]
  - name: "error: one rank dies"
    description: "Rank 1 was killed by SIGSEGV; in misbehave"
    matrix: {place: [constructor, forward, backward]}
    op: {nets.Misbehaving: [segfault, $place]}
  - name: "error: one rank calls sys.exit"
    description: "On rank 1; sys.exit(3)"
    op: {nets.Misbehaving: [exit, forward]}
  - name: "error: one rank hangs while the others are in a collective"
    description: "BarrierTimeout: rank 1 did not join; in misbehave; Rank 0 and rank 2 (innermost"
    matrix: {place: [forward, backward]}
    op: {nets.Misbehaving: [hang, $place]}
    parallel: {mode: ddp, world_size: 3, barrier_timeout: 3s}
  - name: "error: a collective that the other rank skips"
    description: rank 0 skipped a collective that rank 1 entered
    op: {nets.Misbehaving: [collective, forward]}
    parallel: {mode: bmuf, block_steps: 3, barrier_timeout: 3s}
  - name: "error: a collective that meets DDP's own"
    description: "in misbehave; same collectives in the same order"
    op: {nets.Misbehaving: [collective, forward]}
    parallel: {mode: ddp, barrier_timeout: 3s}
  - name: "error: the test's timeout"
    description: "timed out after 3 s; Rank 0 was still at work"
    op: {nets.Misbehaving: [hang, constructor, 0]}
    parallel: {mode: ddp, world_size: 1}
    timeout: 3s

  - name: "skipped: a known failure"
    description: "Known failure: planted"
    op: nets.Noise
    known_failure: planted
    checks: [same_as_single]
  - name: "passed: on the second attempt"
    op: nets.FailsOnce
    retries: 1
  - name: "failed: on a later draw"
    description: On draw 2 of 5
    inputs: {x: {shape: [2, 6]}}
    parallel: {mode: ddp}
    repeat: 5
    checks: [{expect: {of: "x[0, 0]", min: 0}}]
  - name: "passed: output, env and settings"
    op: nets.Talkative
    env: {GREETING: hello}
    settings: {threads: 2}
    train: {steps: 1}
    checks: [same_as_single]
