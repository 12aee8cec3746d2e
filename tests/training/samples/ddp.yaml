# Each name starts with the verdict, and `description` lists phrases that the verdict must hold.
defaults:
  op: nets.Net
  inputs: {x: {shape: [12, 6]}}
  parallel: {mode: ddp}
  timeout: 4min
tests:
  - name: "passed: one to sixteen ranks, some with an empty slice"
    parallel: {mode: ddp, world_size: [1, 3, 16], barrier_timeout: 2min}
    train: {loss: output.square().mean(), steps: 2}
    checks: [same_as_single, ranks_agree, runs, checkpoint]

  - name: "passed: Adam on a gradient that is only rounding"
    op: [{nn.Linear: [6, 5]}, {nn.BatchNorm1d: [5]}, nn.Tanh, {nn.Linear: [5, 2]}]
    inputs: {x: {shape: [13, 6]}}
    dtypes: [float32, float64]
    parallel: {mode: ddp, world_size: 3, sync_batchnorm: true}
    train: {optimizer: {optim.Adam: {lr: 0.05}}, steps: 25}
    checks: [same_as_single, {ranks_agree: {buffers: true}}, checkpoint]

  - name: "passed: resuming while DDP rearranges its buckets"
    matrix: {static: [false, true]}
    op: [{nn.Linear: [6, 40]}, {nn.BatchNorm1d: [40]}, nn.Tanh, {nn.Linear: [40, 7]}]
    inputs: {x: {shape: [13, 6]}}
    dtype: float32
    parallel: {mode: ddp, world_size: 3, sync_batchnorm: true, static_graph: $static}
    train: {optimizer: {optim.Adam: {lr: 0.05}}, steps: 8}
    checks: [checkpoint]

  - name: "passed: resuming with gradients that are added in half precision"
    op: [{nn.Linear: [6, 40]}, nn.Tanh, {nn.Linear: [40, 7]}]
    inputs: {x: {shape: [24, 6]}}
    parallel:
      mode: ddp
      world_size: 3
      comm_hook: torch.distributed.algorithms.ddp_comm_hooks.default_hooks.fp16_compress_hook
    checks: [checkpoint]

  - name: "failed: unsaved state that only the backward uses, while DDP rearranges its buckets"
    description: "after resuming from step 1, the parameter; does not hold `calls`"
    op: nets.CountingInBackward
    parallel: {mode: ddp, world_size: 3}
    train: {steps: 2}
    checks: [checkpoint]

  - name: "failed: unsaved state that matters no more than a half-precision exchange rounds"
    description: "after resuming from step 1, the parameter; does not hold `calls`"
    op: nets.CountingInBackward
    parallel:
      mode: ddp
      world_size: 3
      comm_hook: torch.distributed.algorithms.ddp_comm_hooks.default_hooks.fp16_compress_hook
    train: {steps: 2}
    checks: [checkpoint]

  - name: "passed: large numbers in float32"
    op: {nn.Linear: [6, 40]}
    inputs: {x: {shape: [301, 6], std: 300}}
    dtype: float32
    train: {optimizer: optim.AdamW}

  - name: "passed: rounding that the op magnifies"
    description: no larger than rounding
    op: [{nn.BatchNorm1d: [6]}, {nn.Linear: [6, 2]}]
    inputs: {x: {shape: [16, 6], mean: 10000}}
    dtype: float32
    parallel: {mode: ddp, sync_batchnorm: true}
  - name: "passed: a ReLU that rounding turns on"
    description: no larger than rounding
    op: nets.OnTheKink
    inputs: {x: {shape: [400, 6]}}
    dtype: float32
  - name: "failed: small mistakes in float32"
    dtype: float32
    cases:
      - {op: nets.Net, hook: nets.hooks.fp16_compress_hook, loss: output.square().mean()}
      - {op: nets.Net, hook: nets.hooks.allreduce_hook, loss: output.square().mean() + 0.01 * nets.centred(output)}
      - {op: nets.Counting, hook: nets.hooks.allreduce_hook, loss: nets.centred(output)}
    op: $op
    parallel: {mode: ddp, comm_hook: $hook}
    train: {loss: $loss}

  - name: "passed: half precision"
    dtypes: [bfloat16, float16]

  - name: "passed: autocast"
    dtype: float32
    settings: {autocast: bfloat16}

  - name: "passed: complex weights"
    op: {nn.Linear: [6, 2]}
    dtype: complex128

  - name: "passed: a transformer with tied weights"
    op: nets.TiedLanguageModel
    inputs: {tokens: {shape: [7, 5], fill: integers, high: 11}}
    given: {labels: {shape: [35], fill: integers, high: 11}}
    dtype: float32
    train:
      loss: F.cross_entropy(output.flatten(0, 1), labels)
      optimizer: {optim.AdamW: {lr: 0.01}}
      scheduler: {optim.lr_scheduler.OneCycleLR: {max_lr: 0.01, total_steps: 6}}
      clip_grad_norm: 0.5
      accumulate: 2
      steps: 6
    checks: [same_as_single, ranks_agree, checkpoint, loss_decreases, {runs: {every_parameter: true}}]

  - name: "passed: a recurrent net, time first, with its default loss"
    op: {nn.LSTM: {args: [6, 4], num_layers: 2, bidirectional: true}}
    inputs: {input: {shape: [5, 7, 6], split: 1}}

  - name: "passed: samples along the output's last axis"
    op: nets.Transposed

  - name: "passed: sparse gradients, clipped and accumulated"
    op: {nn.EmbeddingBag: {args: [9, 4], sparse: true}}
    inputs: {input: {shape: [11, 3], fill: integers, high: 9}}
    matrix: {optimizer: [optim.SparseAdam, {optim.SGD: {lr: 0.1, momentum: 0.5}}]}
    train: {optimizer: $optimizer, clip_grad_norm: 0.01, accumulate: 2, steps: 4}
    checks: [same_as_single, ranks_agree, checkpoint, runs]

  - name: "passed: dicts in and out, and a tensor that is not split"
    op: nets.Fusion
    inputs: {batch: {dict: {image: {shape: [5, 4]}, sound: {shape: [5, 2]}}}}
    options: {scale: {shape: [3], split: false}}

  - name: "passed: a loss that reaches the model in other ways"
    cases:
      - {id: twice, loss: (model(x) - model(x.flip(1))).square().mean()}
      - {id: penalty, loss: output.mean() + model.last.weight.square().sum()}
      - {id: layers, loss: model.last(model.features(x)).square().mean()}
      - id: function
        loss: nets.local_penalty(model, x)
    train: {loss: $loss}

  - name: "passed: a loss with a gradient penalty"
    matrix: {mode: [ddp, fsdp, data_parallel]}
    parallel: {mode: $mode}
    train:
      loss: torch.autograd.grad(output.sum(), x, create_graph=True)[0].square().mean() + output.square().mean()
    checks: [same_as_single, loss_decreases]

  - name: "passed: a call in place of the forward, and a trained module under given"
    op: nets.Net
    call: model.last(model.features(x))
    given: {critic: {nn.Linear: [3, 1]}}
    train: {loss: critic(output).square().mean()}
    checks: [same_as_single, checkpoint]

  - name: "passed: optimizers and schedulers that read the loss"
    cases:
      - {id: lbfgs, train: {optimizer: {optim.LBFGS: {max_iter: 4, line_search_fn: strong_wolfe}}}}
      - {id: plateau, train: {steps: 6, scheduler: {optim.lr_scheduler.ReduceLROnPlateau: {patience: 0}}}}
    train: $train
    checks: [same_as_single, ranks_agree, checkpoint]

  - name: "passed: DDP's own settings"
    op: nets.Recomputed
    parallel:
      mode: ddp
      backend: gloo
      static_graph: true
      bucket_cap_mb: 0.0001
      comm_hook: nets.hooks.allreduce_hook
    train: {accumulate: 2}

  - name: "passed: frozen weights, set at random"
    op: nets.Frozen
    weights: random
    checks: [same_as_single, checkpoint]

  - name: "passed: a transform with arguments"
    dtype: float32
    parallel: {mode: ddp, transform: {nets.with_a_head: {width: 5}}}
    checks: [same_as_single, {expect: {shape: [6, 5]}}]
  - name: "error: a transform that returns nothing"
    description: returns nothing
    parallel: {mode: ddp, transform: nets.forgets_to_return}

  - name: "passed: each rank uses other experts"
    op: nets.Experts
    inputs: &routed {x: {shape: [4, 6]}, choice: {values: [0, 0, 1, 0], dtype: int64}}
    parallel: {mode: ddp, find_unused_parameters: true}
    train: {optimizer: optim.AdamW}
  - name: "failed: an expert that one rank does not use"
    description: "On rank 0, in step 1; `experts.1.weight`; find_unused_parameters"
    op: nets.Experts
    inputs: *routed
  - name: "failed: an unused layer in the only step"
    description: "`forgotten.weight`, `forgotten.bias`"
    op: nets.Unused
    train: {steps: 1}
  - name: "passed: torch's own words for an unused layer"
    op: nets.Unused
    checks: [{raises: {type: RuntimeError, message: Expected to have finished reduction}}]

  - name: "failed: a summed loss"
    description: "step 1; factor of; world size; mean over the samples"
    matrix: {rows: [12, 31]}
    inputs: {x: {shape: [$rows, 6]}}
    train: {loss: output.square().sum()}
  - name: "failed: gradients that are summed, under clipping and Adam"
    description: "Over all ranks, in step 1: the gradient for `first.weight`; too large by a factor of 2"
    parallel: {mode: ddp, comm_hook: nets.summing_hook}
    train: {optimizer: optim.Adam, clip_grad_norm: 0.001}
  - name: "failed: a tiny gradient that is off by the world size"
    description: too small by a factor of 2
    dtypes: [float32, float64]
    train: {loss: 1e-9 * nets.gathered_without_gradient(output)}
  - name: "failed: the default loss on an op that returns its own"
    description: "`output` is one number: write a `loss`"
    call: model(x).square().mean()
  - name: "failed: a bug that starts late"
    description: "in step 7"
    dtypes: [float32, float64]
    op: nets.LateBug
    train: {optimizer: optim.Adam, steps: 9}
  - name: "failed: a tiny loss that mixes samples"
    train: {loss: 1e-8 * nets.centred(output)}
  - name: "passed: a written tolerance"
    tolerance: {atol: 10}
    train: {loss: nets.centred(output)}
  - name: "failed: gradients that are never exchanged"
    description: "step 1; `first.weight`"
    parallel: {mode: ddp, comm_hook: nets.silent_hook}
    checks: [same_as_single, ranks_agree]
  - name: "failed: ranks that drift apart slowly"
    dtype: float32
    parallel: {mode: ddp, comm_hook: nets.silent_hook}
    train: {optimizer: {optim.SGD: {lr: 1e-6}}}
    checks: [ranks_agree]
  - name: "failed: an optimizer that differs by rank"
    description: "On rank 1, in step 1: the parameter `first.weight`"
    train: {optimizer: nets.RankDependentSgd}
  - name: "failed: optimizer state that differs by rank"
    description: "On rank 1; `lr of group 0`"
    train: {optimizer: nets.RankDependentSgd}
    checks: [ranks_agree]

  - name: "failed: batch norm on slices"
    description: "set `sync_batchnorm: true`"
    op: [{nn.Conv1d: [2, 3, 2]}, {nn.BatchNorm1d: [3]}]
    inputs: {x: {shape: [8, 2, 5]}}
  - name: "passed: two forwards through batch norm"
    op: [{nn.Linear: [6, 3]}, {nn.BatchNorm1d: [3]}, nn.Tanh]
    parallel: {mode: ddp, sync_batchnorm: true}
    train: {loss: (model(x) * model(x.exp())).mean()}
  - name: "failed: torch's own synchronised layer on a CPU"
    description: "On rank 0: DDP refuses; `sync_batchnorm: true`"
    op: {nn.SyncBatchNorm: [6]}
  - name: "error: sync_batchnorm without a batch norm"
    description: has no effect
    parallel: {mode: ddp, sync_batchnorm: true}

  - name: "failed: a random number that is never broadcast"
    description: "`offset` differs by rank and is never broadcast"
    op: nets.Noise
  - name: "failed: a buffer that is not broadcast"
    description: "On rank 1; the buffer `gain`; broadcast_buffers: false"
    op: nets.RandomBuffer
    parallel: {mode: ddp, broadcast_buffers: false}
  - name: "failed: a buffer that follows one slice"
    description: "in step 1: the buffer `seen`"
    op: nets.RunningMean
    checks: [same_as_single, {ranks_agree: {buffers: true}}]
  - name: "passed: ranks agree, buffers aside"
    op: nets.RunningMean
    checks: [ranks_agree, checkpoint]
  - name: "passed: a buffer that is reduced"
    op: {nets.RunningMean: {reduced: true}}
    checks: [same_as_single, {ranks_agree: {buffers: true}}]
  - name: "failed: class weights that are split by mistake"
    description: "give it `split: false`"
    given: {labels: {shape: [12], fill: integers, high: 3}, weight: {shape: [3], fill: ones}}
    train:
      loss: F.cross_entropy(output, labels, weight)

  - name: "error: dropout, even on one rank"
    description: "eval: true"
    op: &dropped [{nn.Linear: [6, 6]}, nn.Dropout]
    parallel: {mode: ddp, world_size: [1, 2]}
  - name: "passed: dropout where no single run is needed"
    op: *dropped
    checks: [ranks_agree, checkpoint, runs]
  - name: "passed: random numbers that change nothing"
    op: nets.DrawsInVain
  - name: "passed: an op that cannot run without a process group"
    description: had one of its own
    op: nets.NeedsAGroup
  - name: "failed: training that ends in NaN"
    train: &to_nan {loss: (-output.square().mean()).sqrt()}
    checks: [runs, loss_decreases]
  - name: "error: training that ends in NaN on both sides"
    description: so nothing could be compared
    train: *to_nan
    checks: [same_as_single, ranks_agree, checkpoint]
  - name: "error: a loss whose gradient is zero"
    description: Every gradient is zero
    train: {loss: 0 * output.mean()}

  - name: "passed: what expect sees on each rank"
    op: {nn.Linear: {args: [1, 1], bias: false}}
    weights: {weight: 2}
    inputs: {x: {values: [[1], [2], [6]]}}
    parallel: {mode: ddp, world_size: 3}
    train: {loss: output.mean(), steps: 1}
    checks:
      - expect: {of: model.weight, equals: 1.7}
      - expect: {of: grad.weight, equals: 3}
      - expect: {of: world_size, equals: 3}
      - expect: {equals: {formula: 2 * x}}
      - expect:
          of: loss
          equals:
            formula: "[2, 4, 12][rank]"
  - name: "failed: expect on one rank of two"
    description: On rank 1
    checks: [{expect: {of: rank, equals: 0}}]

  - name: "passed: a step within its budget"
    checks: [{budget: {time: 30s, memory: 8MB}}, {budget: {relative_to: nets.SlowOnOneRank, max_ratio: 50}}]
  - name: "failed: one rank over its budget"
    description: A step on rank
    op: nets.SlowOnOneRank
    checks: [{budget: {time: 40ms}}, {budget: {memory: 8MB}}]

  - name: "skipped: placement on one device"
    checks: [placement]
  - name: "skipped: nccl without GPUs"
    description: Needs a CUDA GPU for each rank
    parallel: {mode: ddp, backend: nccl}
