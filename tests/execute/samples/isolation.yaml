defaults:
  inputs: {x: {shape: [3]}}
  checks: [runs]
x-undisturbed: &undisturbed
  op: hazards.is_undisturbed
  inputs: {}
  checks: [{expect: {equals: true}}]
tests:
  - {name: "passed: before", op: torch.sin}
  - {name: "error: segfault", description: SIGSEGV; hazards.py; in segfault, op: hazards.segfault}
  - {name: "error: abort", description: SIGABRT, op: hazards.abort}
  - {name: "error: killed", description: SIGKILL; out of memory, op: hazards.killed}
  - {name: "error: os._exit", description: exited with status 0, op: hazards.exit_quietly}
  - {name: "error: sys.exit", description: sys.exit(0), op: hazards.exit_politely}
  - {name: "error: KeyboardInterrupt", op: hazards.interrupt}
  - name: "error: a hang"
    description: timed out after 1 s, in stuck_forever
    op: hazards.stuck_forever
    timeout: 1s
  - {name: "error: a hang with a child", op: hazards.stuck_with_a_detached_child, timeout: 2s}
  - {name: "passed: a fork", op: hazards.fork_and_return}
  - {name: "failed: a flood", op: hazards.flood}
  - name: "passed: speaks"
    op: hazards.speak
    matrix: {word: [one, two, three]}
    options: {word: $word}
  - {name: "passed: closes its streams", op: hazards.close_the_streams}
  - {name: "passed: speaks again", op: hazards.speak, options: {word: again}}
  - {name: "failed: reads the keyboard", description: EOFError, op: hazards.read_input}
  - {name: "passed: disturbs", op: hazards.disturb, checks: [{runs: {backward: false}}]}
  - {name: "passed: undisturbed", <<: *undisturbed}
  - {name: "passed: sets a variable", op: hazards.set_a_variable}
  - {name: "passed: undisturbed by a variable", <<: *undisturbed}
  - name: "passed: leaves something behind"
    op: hazards.leave_behind
    matrix: {what: [thread, alarm, handler, patch, filter, hooks]}
    options: {what: $what}
  - {name: "passed: follows what was left behind", <<: *undisturbed}
  - name: "passed: imports a module with a thread"
    op: with_a_thread.double
    matrix: {seed: {from: 1, to: 20}}
    settings: {default_dtype: float64}
  - {name: "failed: an exception with no text", description: raised Unprintable, op: hazards.raise_unprintable}
  - {name: "error: a hidden module", description: hides your; Rename your file, op: random.double}
  - name: "passed: settings"
    op: >-
      (torch.get_default_dtype() == torch.float64, torch.get_num_threads(), torch.backends.cudnn.benchmark,
      torch.are_deterministic_algorithms_enabled(), torch.backends.cuda.matmul.allow_tf32)
    inputs: {}
    settings: {default_dtype: float64, threads: 3, cudnn_benchmark: true, deterministic: true, tf32: true}
    checks: [{expect: {equals: [true, 3, true, true, true]}}]
  - {name: "passed: undisturbed by settings", <<: *undisturbed}
  - name: "passed: env is in force before torch starts"
    op: torch.get_num_threads()
    inputs: {}
    env: {OMP_NUM_THREADS: 1, MKL_NUM_THREADS: 1, LEFT_BEHIND: 1}
    checks: [{expect: {equals: 1}}, {expect: {of: "os.environ['LEFT_BEHIND'] == '1'", equals: true}}]
  - {name: "passed: undisturbed by env", <<: *undisturbed}
  - name: "passed: on a retry"
    op: hazards.fail_at_first
    matrix: {how: [raise, crash]}
    options: {how: $how}
    retries: 2
  - {name: "failed: on every retry", op: x.log().log().log().log(), retries: 2}
  - {name: "passed: after", op: torch.cos}
