# yaml-language-server: $schema=../../schema/spec.schema.json
# Each test fails on purpose, to show what the gradient check says:
#   specrunner run specs/_failing/gradients.yaml
title: Planted gradient bugs
tests:
  - name: a wrong sign
    op: gradient_bugs.Divide
    inputs:
      a: {shape: [10, 15]}
      b: {shape: [10, 15], fill: uniform, low: 1, high: 2}

  - name: a forgotten factor in a gradient that is smaller than atol
    op: gradient_bugs.MeanSquare
    inputs:
      x: {shape: [1000], std: 0.001}

  - name: a transposed gradient
    op: gradient_bugs.Product
    inputs:
      x: {shape: [5, 8]}
      weight: {shape: [8, 8]}

  - name: one entry among 65,537
    op: gradient_bugs.BlockedExp
    inputs:
      x: {shape: [65537]}

  - name: a parameter that never learns
    op: gradient_bugs.Temperature
    inputs:
      x: {shape: [3, 4]}

  - name: NaN where two points coincide
    op: gradient_bugs.distance
    inputs:
      a: {values: [1, 2]}
      b: {values: [1, 2]}

  - name: a wrong value at a kink
    op: gradient_bugs.leaky_relu
    inputs:
      x: {values: [-1, 0, 2]}

  - name: a backward that cannot be differentiated
    op: gradient_bugs.Tanh
    inputs:
      x: {shape: [6]}
    checks: [gradgradcheck]
