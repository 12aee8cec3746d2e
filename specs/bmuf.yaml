# yaml-language-server: $schema=../schema/spec.schema.json
title: Blockwise model-update filtering
tests:
  # Each rank takes three steps alone, and then all take the filtered mean of their updates.
  - name: ranks follow the rule
    op: [{nn.Linear: [8, 8]}, nn.Tanh, {nn.Linear: [8, 2]}]
    inputs:
      x: {shape: [16, 8]}
    matrix:
      nesterov: [false, true]
    parallel: {mode: bmuf, block_steps: 3, block_momentum: 0.5, nesterov: $nesterov}
    train: {steps: 6}
    checks: [same_as_single, ranks_agree, loss_decreases]

  # The gradient is 2 on one rank and 4 on the other, so each step moves the mean by -0.3.
  # The velocity is -0.3 and then -0.45, which takes the weight from 1 to 0.25.
  - name: two blocks by hand
    op: {nn.Linear: {args: [1, 1], bias: false}}
    weights: {weight: 1}
    inputs:
      x: {values: [[2], [4]]}
    parallel: {mode: bmuf}
    train: {loss: output.mean(), steps: 2}
    checks:
      - expect: {of: model.weight, equals: 0.25}
