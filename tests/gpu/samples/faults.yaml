# One worker runs these in order, so that each pass follows the fault above it.
defaults:
  op: torch.sin
  device: DEVICE
  inputs: {x: {shape: [3]}}
  checks: [runs]
tests:
  - {name: "passed: at first"}
  - name: "error: out of memory"
    description: ran out of memory
    op: device_ops.allocate
    options: {megabytes: 1000000000}
  - {name: "passed: after running out of memory"}
  - name: "passed: an index out of range"
    op: device_ops.read_past_the_end(x).cpu()
    checks: [raises: {type: Exception}]
  - {name: "passed: after an expected assert"}
  - name: "failed: an assert that the op does not wait for"
    description: device-side assert
    op: device_ops.break_the_device_unnoticed
    checks: [runs: {backward: false}]
    requires: {gpus: 1}
  - {name: "passed: after an assert"}
  - name: "passed: within a budget"
    op: device_ops.allocate
    options: {megabytes: 40}
    checks: [budget: {memory: 60MB, time: 10s}]
  - name: "failed: over a budget of memory"
    description: memory
    op: device_ops.allocate
    options: {megabytes: 40}
    checks: [budget: {memory: 20MB}]
  - name: "failed: over a budget of time, with work that is only queued"
    op: device_ops.queue_a_tenth_of_a_second
    checks: [budget: {time: 20ms}]
  - {name: "passed: an optimizer on the CPU does not start CUDA", op: device_ops.step_with_adam, device: cpu}
