# yaml-language-server: $schema=../schema/spec.schema.json
title: Tensor parallelism, and a wrapper of your own
defaults:
  op: [{nn.Linear: [16, 8]}, nn.Tanh, {nn.Linear: [8, 4]}]
  inputs:
    x: {shape: [9, 16]}
tests:
  - name: columns, then rows
    parallel: {mode: tensor_parallel, plan: {"0": colwise, "2": rowwise}}
    checks: [same_as_single, checkpoint]

  - name: gradients averaged by hand
    parallel: {mode: custom, wrap: training_code.average_gradients}
