# Each name starts with the verdict that it gets on a machine with two CUDA GPUs.
defaults:
  op: nets.Net
  inputs: {x: {shape: [13, 6]}}
  device: cuda
tests:
  - name: "passed: a GPU for each rank"
    matrix: {mode: [data_parallel, ddp, fsdp, bmuf]}
    parallel: {mode: $mode}
    checks: [same_as_single, checkpoint, placement, loss_decreases, {budget: {memory: 200MB}}]
  - name: "passed: more ranks than GPUs"
    parallel: {mode: ddp, world_size: 9}
  - name: "passed: torch's synchronised batch norm"
    op: [{nn.Linear: [6, 4]}, {nn.BatchNorm1d: [4]}, nn.Tanh]
    parallel: {mode: ddp, sync_batchnorm: true}
  - name: "failed: a tensor that stays on the CPU"
    description: "`offset` on cpu"
    op: nets.Stray
    parallel: {mode: ddp}
    checks: [placement]
