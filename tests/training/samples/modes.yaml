# Each name starts with the verdict, and `description` lists phrases that the verdict must hold.
defaults:
  op: nets.Net
  inputs: {x: {shape: [12, 6]}}
  timeout: 4min
tests:
  - name: "passed: fsdp with uneven shards, tied weights and all of train"
    op: nets.TiedLanguageModel
    inputs: {tokens: {shape: [7, 5], fill: integers, high: 11}}
    dtype: float32
    parallel: {mode: fsdp, world_size: 3}
    train:
      optimizer: {optim.AdamW: {lr: 0.01}}
      scheduler: {optim.lr_scheduler.ExponentialLR: [0.5]}
      clip_grad_norm: 0.5
      accumulate: 2
      steps: 4
    checks: [same_as_single, ranks_agree, checkpoint, loss_decreases, runs, {runs: {backward: false}}]
  - name: "passed: fsdp with empty shards and slices, an unused layer and a penalty"
    op: nets.Unused
    inputs: {x: {shape: [3, 6]}}
    parallel: {mode: fsdp, world_size: [1, 4]}
    train:
      loss: model.last.weight.square().sum() + model(x).mean() + output.square().mean()
    checks: [same_as_single, checkpoint]
  - name: "passed: fsdp with synchronised batch norm"
    op: &normed [{nn.Linear: [6, 4]}, {nn.BatchNorm1d: [4]}, nn.Tanh]
    parallel: {mode: fsdp, sync_batchnorm: true}
    checks: [same_as_single, checkpoint, {budget: {time: 30s, memory: 50MB}}]
  - name: "failed: fsdp with batch norm on slices"
    description: sync_batchnorm
    op: *normed
    parallel: {mode: fsdp}
  - name: "passed: expect sees whole weights under fsdp"
    op: {nn.Linear: {args: [1, 2], bias: false}}
    weights: {weight: {values: [[1], [2]]}}
    inputs: {x: {shape: [4, 1], fill: ones}}
    parallel: {mode: fsdp}
    train: {loss: model(x).mean(), steps: 2}
    checks:
      - expect: {of: model.weight, equals: [[0.9], [1.9]]}
      - expect: {of: grad.weight, equals: 0.5}
      - expect: {shape: [2, 2]}
      - expect: {of: "model(x)[0]", equals: [0.9, 1.9]}

  - name: "passed: a table that device_map keeps apart, with sparse gradients"
    op: [{nn.Embedding: {args: [11, 4], sparse: true}}, {nn.Linear: [4, 2]}]
    device_map: {"0": cpu}
    inputs: {tokens: {shape: [7, 2], fill: integers, high: 11}}
    matrix: {mode: [ddp, bmuf]}
    parallel: {mode: $mode, world_size: 3}
    train: {accumulate: 2, clip_grad_norm: 0.1}
    checks: [same_as_single, ranks_agree, checkpoint]

  # The gradient is 1 on rank 0 and 3 on rank 1, so a block of two steps moves the mean by -0.4.
  - name: "passed: bmuf worked by hand"
    op: {nn.Linear: {args: [1, 1], bias: false}}
    weights: {weight: 1}
    inputs: {x: {values: [[1], [3]]}}
    cases:
      - {nesterov: false, block_lr: 1, weight: 0}       # v is -0.4, then -0.6
      - {nesterov: false, block_lr: 0.5, weight: 0.5}   # v is -0.2, then -0.3
      - {nesterov: true, block_lr: 1, weight: -0.3}     # moves by -0.4 - 0.2, then -0.4 - 0.3
    parallel: {mode: bmuf, block_steps: 2, block_lr: $block_lr, nesterov: $nesterov}
    train: {loss: output.mean(), steps: 4}
    checks: [{expect: {of: model.weight, equals: $weight}}]
  - name: "passed: bmuf with Adam, batch norm and an unfinished block"
    op: *normed
    inputs: {x: {shape: [13, 6]}}
    dtype: float32
    matrix: {sync: [false, true]}
    parallel: {mode: bmuf, world_size: 3, block_steps: 2, sync_batchnorm: $sync}
    train: {optimizer: {optim.Adam: {lr: 0.01}}, steps: 7}
    checks: [same_as_single, ranks_agree, checkpoint, loss_decreases]
  - name: "failed: bmuf with state that is never broadcast"
    description: "On rank 1, in step 1; `offset`"
    op: nets.Noise
    parallel: {mode: bmuf}
  - name: "error: bmuf with dropout"
    description: "eval: true"
    op: [{nn.Linear: [6, 6]}, nn.Dropout]
    parallel: {mode: bmuf}

  - name: "passed: replicas, some of them idle"
    description: emulated on a CPU
    inputs: {x: {shape: [5, 6]}}
    parallel: {mode: data_parallel, world_size: [1, 2, 4, 16]}
    checks: [same_as_single, gradcheck]
  - name: "passed: the other checks on replicas"
    parallel: {mode: data_parallel}
    train: {loss: output.square().sum(), optimizer: optim.Adam}
    checks:
      - same_as_single
      - checkpoint
      - loss_decreases
      - runs
      - budget: {time: 30s}
      - expect: {shape: [12, 3]}
      - expect: {of: replica.first.weight.is_leaf, equals: false}
      - expect: {of: world_size, equals: 2}
  - name: "passed: replicas of a recurrent net, time first"
    op: {nn.GRU: [6, 4]}
    inputs: {input: {shape: [5, 7, 6], split: 1}}
    parallel: {mode: data_parallel, world_size: 3}
    checks: [same_as_single, gradcheck]
  - name: "passed: replicas with dicts, and a tensor that is not split"
    op: nets.Fusion
    inputs: {batch: {dict: {image: {shape: [5, 4]}, sound: {shape: [5, 2]}}}}
    options: {scale: {shape: [3], split: false}}
    parallel: {mode: data_parallel}
    checks: [same_as_single, gradcheck]
  - name: "passed: replicas with tied weights and two forwards"
    op: nets.TiedLanguageModel
    inputs: {tokens: {shape: [7, 5], fill: integers, high: 11}}
    parallel: {mode: data_parallel}
    train: {loss: (model(tokens) * model(tokens.flip(1))).mean()}
  - name: "passed: replicas with sparse gradients"
    op: {nn.Embedding: {args: [9, 4], sparse: true}}
    inputs: {input: {shape: [11, 3], fill: integers, high: 9}}
    parallel: {mode: data_parallel}
  - name: "failed: a function that mixes samples, on replicas"
    op: x.softmax(0)
    parallel: {mode: data_parallel}
  - name: "failed: a wrong backward through replicas"
    op: {nets.WrongBackward: [6, 2]}
    inputs: {input: {shape: [4, 6]}}
    parallel: {mode: data_parallel}
    checks: [gradcheck]
  - name: "failed: replicas lose what forward assigns"
    description: "In step 2; is lost"
    op: nets.Counting
    parallel: {mode: data_parallel}
  - name: "failed: only the first replica's buffers count"
    description: "the buffer `seen`"
    op: nets.RunningMean
    parallel: {mode: data_parallel}
  - name: "passed: replicas have no parameters, as in torch"
    op: nets.AsksForItsDtype
    parallel: {mode: data_parallel}
    checks: [{raises: {type: StopIteration}}]

  - name: "passed: one process"
    train: {steps: 4, accumulate: 5}
    repeat: 3
    checks: [runs, checkpoint, loss_decreases, {expect: {of: loss, max: 10}}, {budget: {time: 30s}}]
  - name: "passed: uneven micro-batches add up to the whole batch"
    op: {nn.Linear: {args: [1, 1], bias: false}}
    inputs: {x: {values: [[1], [2], [6]]}}
    train: {loss: output.mean(), accumulate: 2}
    checks: [{expect: {of: grad.weight, equals: 3}}]
  - name: "passed: clipping and a schedule, by hand"
    op: {nn.Linear: {args: [1, 1], bias: false}}
    weights: {weight: 1}
    inputs: {x: {shape: [2, 1], fill: 100}}
    train: {loss: output.mean(), clip_grad_norm: 2, scheduler: {optim.lr_scheduler.ExponentialLR: [0.5]}}
    checks: [{expect: {of: model.weight, equals: 0.65}}]
  - name: "passed: extra state in the checkpoint"
    op: nets.SavedCounting
    train: {}
    checks: [checkpoint]
  - name: "failed: state outside the checkpoint"
    description: "the loss of step 2; does not hold `calls`"
    op: nets.Counting
    train: {}
    checks: [checkpoint]
  - name: "failed: a random buffer that is not saved"
    op: {nets.RandomBuffer: {persistent: false}}
    train: {}
    checks: [checkpoint]
  - name: "failed: a weight that is saved twice"
    description: "`old.weight`"
    op: nets.SavedTwice
    train: {}
    checks: [checkpoint]
  - name: "failed: a layer that is not loaded"
    description: "After loading; `last.weight`"
    op: nets.PartlyLoaded
    train: {}
    checks: [checkpoint]
  - name: "error: a checkpoint of one step"
    description: "steps: 2"
    train: {steps: 1}
    checks: [checkpoint]
  - name: "failed: a loss that stands still"
    description: hardly move
    train: {optimizer: {optim.SGD: {lr: 0}}}
    checks: [loss_decreases]
  - name: "failed: a parameter that gets no gradient"
    description: "`forgotten.weight`"
    op: nets.Unused
    train: {}
    checks: [{runs: {every_parameter: true}}]
  - name: "failed: a loss that is cut off"
    description: cut off from the graph
    train: {loss: output.detach().mean()}
    checks: [runs, {raises: {type: RuntimeError}}]
  - name: "failed: nothing raises"
    train: {}
    checks: [{raises: {type: RuntimeError}}]
  - name: "error: mistakes in train"
    cases:
      - {id: vector, train: {loss: output.square()}}
      - {id: name, train: {loss: F.mse_los(output)}}
      - {id: optimizer, train: {optimizer: {optim.SGD: {rate: 1}}}}
      - {id: no optimizer, train: {optimizer: len}}
      - {id: scheduler, train: {scheduler: optim.lr_scheduler.StepLR}}
      - {id: accumulate, train: {accumulate: 13}}
    train: $train
    checks: [runs, {raises: {type: Exception}}]
  - name: "error: nothing to train"
    description: no parameter
    op: nn.ReLU
    parallel: {mode: ddp}
  - name: "error: a split axis that does not exist"
    description: "cannot have `split: 2`"
    inputs: {x: {shape: [12, 6], split: 2}}
    parallel: {mode: data_parallel}
