# The other keys, and the ways in which ids are spelt. These cases are planned and then skipped.
version: 1
paths: [.]
vars: _vars.yaml
x-shared: &shared {skip: only planned}
defaults:
  <<: *shared
  op: {nn.Linear: {args: [$width, 2], bias: true}}
  inputs: {x: {shape: [2 * $width, $width]}}
tests:
  - name: rows
    op: $pool
    cases:
      - {pool: F.avg_pool1d}
      - {pool: F.max_pool1d, id: largest, skip: true}
    matrix:
      size: {from: 1, to: 5, step: 2}
      batch: [1, 4]
      exclude: [{size: 1, batch: 4}, {batch: 1}]
    inputs: {input: {shape: [$batch, 2, 4 * $size]}}
    options: {kernel_size: $size}
    known_failure: {reason: it rounds, when: $dtype == "float32" and $batch > 1}
  - name: a sample of the rows
    seed: 4
    matrix: {a: {from: 1, to: 40}, b: {from: 1, to: 40}, sample: 3}
    op: x * $a + $b
  - name: "values: spelt [in ids]"
    op: ops.show
    options: {value: $value}
    matrix:
      value: [1e-6, true, null, two words, [3, 4], {shape: [2]}]
  - name: devices and dtypes
    devices: CPU, gpu
    dtype: half
    checks: runs
  - name: surroundings
    imports: [ops]
    call: model(x).tanh()
    eval: yes
    weights: {bias: 0}
    device: cuda:1
    dtype: float32
    timeout: 30s
    tolerance: {float32: {rtol: 1e-3, atol: 1e-4}}
    requires: {gpus: 2, env: [HOME], torch: ">=2.11"}
    env: {A_SWITCH: "1"}
    settings: {cudnn_benchmark: no, deterministic: yes, tf32: no, threads: 1, autocast: bfloat16, default_dtype: float32}
    checks:
      - runs: {every_parameter: true}
      - expect: {of: grad.x, dtype: float32, tolerance: {atol: 0}}
      - matches: {device: cpu, dtype: float64, layout: noncontiguous, compile: aot_eager, gradients: false}
      - budget: {memory: 200MB, backward: true, relative_to: torch.sin, max_ratio: 2}
  - name: values and settings
    op: torch.ops.aten.add.Tensor
    inputs:
      x: {file: data.npz, key: x, dtype: float64, device: cpu}
      y: {values: [1, 2], requires_grad: false}
    checks:
      - opcheck
      - matches: {options: {alpha: 1}}
      - gradcheck: {wrt: [x], eps: 1e-5, forward_ad: true, nondet_tol: 1e-9, linear: false}
      - gradgradcheck: {method: torch_fast}
  - name: ddp
    given: {target: {shape: [2], split: false}}
    parallel:
      mode: ddp
      world_size: [2, 4]
      backend: gloo
      find_unused_parameters: true
      broadcast_buffers: false
      static_graph: true
      bucket_cap_mb: 1
      comm_hook: hooks.compress
      sync_batchnorm: true
      transform: hooks.wrap
      barrier_timeout: 10s
      fault: {rank: 1, step: 2, action: delay, seconds: 1}
    train:
      loss: (output - target).sum()
      optimizer: {optim.Adam: {lr: $train.lr}}
      scheduler: {optim.lr_scheduler.StepLR: {step_size: 1}}
      clip_grad_norm: 1
    checks: [ranks_agree: {buffers: true}]
  - name: bmuf
    parallel: {mode: bmuf, block_steps: 3, block_momentum: 0.5, block_lr: 1, nesterov: true}
  - {name: fsdp, parallel: {mode: fsdp}}
  - {name: data parallel, parallel: {mode: data_parallel}}
