defaults:
  op: device_ops.Model
  device: DEVICE
  inputs: {x: {shape: [16, 8]}}
  timeout: 2min
tests:
  - name: "passed: a pool"
    op: device_ops.take_a_while
    parallel: {mode: pool, samples: 6, workers_per_device: 3}
  - name: "passed: two ranks over gloo"
    parallel: {mode: ddp, world_size: 2, sync_batchnorm: true, backend: gloo}
    checks: [same_as_single, ranks_agree, checkpoint]
  - name: "failed: a wrong gradient on one of two ranks"
    description: gradient
    op: {device_ops.Model: {skewed: true}}
    parallel: {mode: ddp, world_size: 2, sync_batchnorm: true}
  - name: "passed: one rank over nccl"
    parallel: {mode: ddp, world_size: 1, backend: nccl}
    requires: {gpus: 1}
  - name: "passed: two ranks over nccl"
    parallel: {mode: ddp, world_size: 2, sync_batchnorm: true, backend: nccl}
    checks: [same_as_single, ranks_agree, placement]
    requires: {gpus: 2}
  - name: "passed: a convolution in float32, beside the CPU's"
    op: {nn.Conv2d: [32, 32, 3]}
    dtype: float32
    inputs: {x: {shape: [4, 32, 16, 16]}}
    checks: [gradcheck, matches: {device: cpu}]
    requires: {gpus: 1}
