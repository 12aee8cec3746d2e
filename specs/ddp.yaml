# yaml-language-server: $schema=../schema/spec.schema.json
title: DistributedDataParallel
defaults:
  op: [{nn.Linear: [16, 8]}, nn.Tanh, {nn.Linear: [8, 1]}]
  inputs:
    x: {shape: [30, 16]}          # the whole batch; each rank gets a slice, even or not
  parallel: {mode: ddp}
tests:
  # The three checks share one training on each number of ranks.
  - name: ranks train as one process does
    given:
      y: {shape: [30, 1]}
    devices: [cpu, cuda]
    parallel: {mode: ddp, world_size: [2, 4]}
    train:
      loss: F.mse_loss(output, y)
      optimizer: {optim.SGD: {lr: 0.1, momentum: 0.9}}
      steps: 5
    checks: [same_as_single, ranks_agree, checkpoint]

  - name: a small transformer
    op: training_models.TinyTransformer
    inputs:
      tokens: {shape: [8, 6], fill: integers, high: 32}
    given:
      labels: {shape: [8, 6], fill: integers, high: 32}
    dtype: float32
    train:
      loss: F.cross_entropy(output.flatten(0, 1), labels.flatten())
      optimizer: {optim.AdamW: {lr: 0.01}}
      scheduler: {optim.lr_scheduler.CosineAnnealingLR: {T_max: 4}}
      accumulate: 2
      clip_grad_norm: 1
      steps: 4
    checks: [same_as_single, checkpoint, loss_decreases]

  # Without `sync_batchnorm` this fails, as _failing/ddp.yaml shows.
  - name: batch norm over all ranks
    op: [{nn.Linear: [16, 8]}, {nn.BatchNorm1d: [8]}, nn.ReLU]
    parallel: {mode: ddp, sync_batchnorm: true}
    checks:
      - same_as_single
      - ranks_agree: {buffers: true}

  - name: a recurrent layer with the samples on its second axis
    op: {nn.LSTM: [4, 8]}
    inputs:
      input: {shape: [5, 6, 4], split: 1}
    train:
      loss: output[0].square().mean()

  - name: a rank that hangs is named
    parallel:
      mode: ddp
      barrier_timeout: 2s
      fault: {rank: 1, step: 1, action: hang}
    checks:
      - raises: {type: BarrierTimeout, message: rank 1}
