# yaml-language-server: $schema=../schema/spec.schema.json
title: Fully sharded training
tests:
  # The checkpoint is gathered whole, and must load into the plain module.
  - name: a small transformer
    op: training_models.TinyTransformer
    inputs:
      tokens: {shape: [8, 6], fill: integers, high: 32}
    given:
      labels: {shape: [8, 6], fill: integers, high: 32}
    devices: [cpu, cuda]
    parallel: {mode: fsdp, world_size: 2}
    train:
      loss: F.cross_entropy(output.flatten(0, 1), labels.flatten())
      optimizer: {optim.AdamW: {lr: 0.01}}
      clip_grad_norm: 1
    checks:
      - same_as_single
      - checkpoint
      - expect: {of: model.embed.weight, shape: [32, 16]}    # formulas see whole weights
