# yaml-language-server: $schema=../schema/spec.schema.json
title: Functions of torch
tests:
  # With no `checks`, a test compares the op's backward with finite differences.
  - name: softmax has the right gradient
    op: F.softmax
    inputs:
      input: {shape: [3, 8]}
    options: {dim: 1}
    devices: [cpu, cuda]

  - name: softmax gives probabilities
    op: F.softmax
    inputs:
      input: {shape: [3, 8]}
    options: {dim: 1}
    dtypes: [float32, float64]
    checks:
      - expect: {shape: [3, 8], dtype: $dtype, min: 0, max: 1}
      - expect:
          of: output.sum(1)
          equals: 1

  # An op can be a formula over the inputs.
  - name: squares of known numbers
    op: x ** 2
    inputs:
      x: {values: [1, 2, 3]}
    checks:
      - expect: {equals: [1, 4, 9]}
      - expect: {of: grad.x, equals: [2, 4, 6]}

  # A matrix makes one case for each combination of its values.
  - name: convolution
    op: F.conv2d
    matrix:
      kernel: [1, 3]
      stride: [1, 2]
    inputs:
      input: {shape: [2, 3, 8, 8]}
      weight: {shape: [4, 3, $kernel, $kernel]}
    options: {stride: $stride}

  # A fill keeps an input inside the op's domain.
  - name: cross entropy
    op: F.cross_entropy
    inputs:
      input: {shape: [6, 5]}
      target: {shape: [6], fill: integers, high: 5}
    checks: [gradcheck, gradgradcheck]

  - name: matrices that do not fit are refused
    op: torch.mm
    inputs:
      input: {shape: [2, 3]}
      mat2: {shape: [2, 3]}
    checks:
      - raises: {type: RuntimeError, message: cannot be multiplied}
