# Each name starts with the verdict, and `description` lists phrases that the verdict must hold.
x-plan: &plan
  embed: rowwise
  blocks.*.norm: sequence
  blocks.*.up: colwise
  blocks.*.down: rowwise
  head: colwise
x-train: &train
  loss: F.cross_entropy(output.mT, tokens)
  optimizer: {optim.AdamW: {lr: 0.01}}
  clip_grad_norm: 0.1
  steps: 4
x-all: &all [same_as_single, ranks_agree, checkpoint, runs]
x-square: &square {data: 2, tensor: 2}
defaults:
  op: shardings.Model
  inputs: {tokens: {shape: [5, 3], fill: integers, high: 12}}
  timeout: 4min
tests:
  - name: "passed: a plan with every style"
    dtypes: [float64, float32]
    parallel: {mode: tensor_parallel, plan: *plan}
    train: *train
    checks:
      - same_as_single
      - ranks_agree
      - runs
      - loss_decreases
      - checkpoint: {world_size: 4}
      - checkpoint: {save: steps.save_shards, load: steps.load_shards, world_size: 1}
      - expect: {of: grad.head.weight, shape: [12, 8]}
      - budget: {time: 30s}
  - name: "passed: a plan beside a data axis, with accumulation"
    parallel: {mode: tensor_parallel, plan: *plan, mesh: *square}
    train: {<<: *train, accumulate: 2}
    checks: *all
  - name: "error: an empty slice, which DTensor cannot reshape"
    description: DTensor cannot work on an empty slice
    inputs: {tokens: {shape: [1, 3], fill: integers, high: 12}}
    parallel: {mode: tensor_parallel, plan: *plan, mesh: *square}
  - name: "passed: expect sees the whole op"
    parallel: {mode: tensor_parallel, wrap: shardings.by_hand}
    checks:
      - expect: {of: "model.blocks[0].up.weight", shape: [16, 8]}
      - expect: {of: model(tokens), shape: [5, 3, 12]}
  - name: "passed: replicas draw the same mask"
    op: {shardings.Model: {dropout: 0.5}}
    parallel: {mode: tensor_parallel, plan: *plan}
    checks: [ranks_agree, checkpoint]
  - name: "failed: a norm that sees one shard"
    description: "the loss; sees one shard"
    op: [{nn.Linear: [6, 8]}, {nn.Softmax: [-1]}, {nn.Linear: [8, 4]}]
    inputs: {x: {shape: [5, 6]}}
    parallel: {mode: tensor_parallel, plan: {"0": colwise, "2": rowwise}}
  - name: "error: a plan that names no layer"
    description: Did you mean `head`?
    parallel: {mode: tensor_parallel, plan: {haed: colwise}}
  - name: "error: a plan for a layer that is no matrix"
    description: is a Block
    parallel: {mode: tensor_parallel, plan: {blocks.*: colwise}}
  - name: "error: features that the ranks do not divide"
    description: 3 ranks do not divide its 16 features
    parallel: {mode: tensor_parallel, world_size: 3, plan: *plan}

  - name: "passed: shards cut by hand"
    parallel: {mode: tensor_parallel, wrap: shardings.by_hand}
    train: *train
    checks: *all
  - name: "passed: shards cut by hand, beside a data axis"
    parallel: {mode: custom, wrap: shardings.by_hand, mesh: *square}
    train: *train
    checks: *all
  - name: "failed: a wrong forward of shards"
    description: "in step 1: the loss"
    matrix: {bug: [no sum of the output, a bias on every rank, shards in another order]}
    parallel: {mode: tensor_parallel, wrap: {shardings.by_hand: {bug: $bug}}}
  - name: "failed: a wrong backward of shards"
    description: "in step 1: the gradient"
    matrix: {bug: [no sum of the input's gradient, two sums]}
    parallel: {mode: tensor_parallel, wrap: {shardings.by_hand: {bug: $bug}}}
  - name: "failed: gradients averaged in the wrong group"
    description: never averaged along `data`
    parallel: {mode: custom, wrap: {shardings.by_hand: {bug: the wrong group}}, mesh: *square}
  - name: "failed: gradients divided by the world size"
    description: too small by a factor of 2, the size of the axis
    parallel: {mode: custom, wrap: {shardings.by_hand: {bug: the wrong divisor}}, mesh: *square}
  - name: "failed: clipping by the norm of one's own shards"
    parallel: {mode: tensor_parallel, wrap: shardings.by_hand}
    train: {step: "shardings.clips_own_shards(model, optimizer, tokens)"}
    checks: [same_as_single, ranks_agree]
  - name: "error: our checkpoint cannot cut by hand again"
    description: Give `checkpoint` a `save` and a `load`
    parallel: {mode: tensor_parallel, wrap: shardings.by_hand}
    checks: [checkpoint: {world_size: 1}]

  - name: "passed: weights that are tied again"
    op: &tied {shardings.Model: {tied: true}}
    parallel: {mode: tensor_parallel, wrap: {shardings.vocabulary: [true]}}
    checks: *all
  - name: "failed: weights that sharding unties"
    description: "`head.weight` is tied to `embed.weight`"
    op: *tied
    parallel: {mode: tensor_parallel, wrap: {shardings.vocabulary: [false]}}
  - name: "passed: a norm on parts of the sequence"
    parallel: {mode: tensor_parallel, wrap: {shardings.sequences: [true]}}
  - name: "failed: a norm whose gradient is never summed"
    description: "`blocks.0.norm.weight` is replicated; they add up to the right one"
    parallel: {mode: tensor_parallel, wrap: {shardings.sequences: [false]}}

  - name: "passed: experts on their own ranks"
    op: shardings.Experts
    inputs: &rows {x: {shape: [5, 6]}}
    parallel: {mode: custom, wrap: shardings.experts, mesh: {expert: 2}}
    train: {optimizer: {optim.Adam: {lr: 0.01}}, clip_grad_norm: 0.1}
    checks: *all
  - name: "failed: experts that are averaged like replicas"
    description: the gradient for `experts.0.weight`
    op: shardings.Experts
    inputs: *rows
    parallel: {mode: custom, wrap: {shardings.experts: {bug: averaged experts}}, mesh: {expert: 2}}

  - name: "passed: wrappers for data parallelism"
    matrix: {wrap: [shardings.ddp, shardings.fsdp, shardings.data_parallel]}
    parallel: {mode: custom, wrap: $wrap, world_size: 3}
    train: *train
    checks: *all
  - name: "passed: FSDP with tensor parallelism"
    parallel: {mode: custom, wrap: shardings.fsdp, mesh: *square}
    train: *train
    checks:
      - same_as_single
      - ranks_agree
      - checkpoint: {world_size: 2}
      - checkpoint: {save: steps.save_shards, load: steps.load_shards, world_size: 2}
  - name: "passed: batch norm and a learned criterion"
    op: [{nn.Linear: [6, 4]}, {nn.BatchNorm1d: [4]}]
    inputs: *rows
    given: {criterion: {nn.Linear: [4, 1]}}
    parallel: {mode: custom, wrap: shardings.ddp, sync_batchnorm: true}
    train: {loss: criterion(output).square().mean()}
    checks: *all
  - name: "failed: a weight that the exchange leaves out"
    description: "`blocks.1.norm.weight` is replicated, but its gradient is never averaged"
    parallel: {mode: custom, wrap: {shardings.data_parallel: {bug: a weight left out}}}
  - name: "failed: one rank's gradient"
    description: "On rank 1, in step 1: the gradient for `head.weight`"
    parallel: {mode: custom, wrap: {shardings.data_parallel: {bug: one rank's gradient}}}
  - name: "failed: a layer that starts from other weights"
    description: "On rank 1, before training: the parameter `head.weight`"
    parallel: {mode: custom, wrap: {shardings.data_parallel: {bug: a fresh layer}}}

  - name: "error: the groups of a mesh have the barrier's timeout"
    description: did not finish a collective within 5 s
    parallel: {mode: custom, wrap: shardings.waits_in_vain, mesh: *square, barrier_timeout: 5s}
  - name: "failed: a wrap that raises"
    description: "the `wrap` raised KeyError"
    parallel: {mode: custom, wrap: shardings.raises}
  - name: "error: a wrap that returns nothing"
    description: must return the module
    parallel: {mode: custom, wrap: shardings.forgets_to_return}
  - name: "error: a wrap that adds a parameter"
    description: "`gain` is none of the op's"
    parallel: {mode: custom, wrap: shardings.adds_a_parameter}
