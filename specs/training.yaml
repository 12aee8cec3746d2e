# yaml-language-server: $schema=../schema/spec.schema.json
title: Two ways to train, compared
defaults:
  op: [{nn.Linear: [16, 8]}, nn.Tanh, {nn.Linear: [8, 4]}]
  inputs:
    x: {shape: [6, 16]}
  given:
    labels: {values: [1, -100, -100, 0, 3, 2], dtype: int64}
tests:
  - name: a step that accumulates equals the whole batch
    train:
      step: training_code.step(model, optimizer, x, labels)
    checks:
      - trains_like:
          loss: F.cross_entropy(output, labels)

  - name: the fused optimizer equals the plain one
    dtypes: [float64, float32]
    train:
      loss: F.cross_entropy(output, labels)
      optimizer: {optim.AdamW: {lr: 0.01, fused: true}}
      steps: 10
    checks:
      - trains_like:
          optimizer: {optim.AdamW: {lr: 0.01, foreach: false}}
