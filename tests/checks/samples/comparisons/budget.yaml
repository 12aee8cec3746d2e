# No verdict here depends on how fast or how busy the machine is: a sleep never ends early.
defaults:
  inputs:
    x: {shape: [4]}
tests:
  - name: "passed: all bounds"
    op: {nn.Linear: [4, 4]}
    eval: true
    weights: random
    checks: [{budget: {time: 1min, memory: 1MB, backward: true, relative_to: torch.sin, max_ratio: 1e6}}]
  - name: "failed: too slow"
    description: "over the time budget of 5 ms; median of"
    op: compared_ops.sleeps(x, 0.01)
    checks: [{budget: {time: 5ms}}]
  - name: "failed: slower than its reference"
    description: "times as long as the reference; `max_ratio` of 2"
    op: compared_ops.sleeps(x, 0.05)
    checks: [{budget: {relative_to: x * 2, max_ratio: 2}}]
  - name: "failed: a costly backward"
    description: "time budget; memory budget"
    op: compared_ops.SlowBackward
    checks: [{budget: {time: 5ms, memory: 10MB, backward: true}}]
  - name: "passed: the backward is left out unless asked for"
    op: compared_ops.SlowBackward
    checks: [{budget: {memory: 1MB}}]
  - name: "passed: the first call is a warm-up"
    op: compared_ops.SlowAtFirst
    checks: [{budget: {memory: 1MB}}]
  - name: "passed: inputs and their copies are not charged"
    op: torch.relu_
    inputs: {x: {shape: [1000, 1000]}}
    checks: [{budget: {memory: 1MB}}]
  - name: "passed: freed memory is not added up"
    op: compared_ops.one_after_another
    checks: [{budget: {memory: 5MB}}]
  - name: "failed: a temporary tensor"
    description: "needs 8.0; memory budget of 7 MB"
    op: torch.outer(x, x).sum()
    inputs: {x: {shape: [1000]}}
    checks: [{budget: {memory: 7MB}}]
  - name: "failed: a numpy array"
    op: compared_ops.in_numpy
    checks: [{budget: {memory: 7MB}}]
  - name: "failed: memory of a thread, or of C code"
    op: $op
    matrix: {op: [compared_ops.in_a_thread, compared_ops.in_c]}
    checks: [{budget: {memory: 50MB}}]
  - name: "failed: an op that raises"
    description: The forward raised
    op: x.view(3)
    checks: [{budget: {time: 1s}}]
  - name: "error: a reference that raises"
    description: The reference's forward raised
    op: torch.sin
    checks: [{budget: {relative_to: x.view(3), max_ratio: 2}}]
  - name: "error: no backward to measure"
    description: has no effect
    op: torch.argmax
    checks: [{budget: {time: 1s, backward: true}}]
  - name: "passed: in a pool"
    op: torch.ones(int(x.abs().sum() * 10000))
    parallel: {mode: pool, samples: 4}
    checks: [{budget: {memory: 10MB}}]
  - name: "failed: in a pool"
    description: "0 of 2 samples; memory budget"
    op: compared_ops.in_numpy
    parallel: {mode: pool, samples: 2}
    checks: [{budget: {memory: 1MB}}]
