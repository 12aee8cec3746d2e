# yaml-language-server: $schema=../schema/spec.schema.json
title: Gradient checks
tests:
  # With no `checks`, a test gets `gradcheck`. Size is no obstacle.
  - name: a custom autograd Function has the right backward
    op: gradient_ops.Softplus
    matrix: {size: [5, 100000]}
    inputs:
      x: {shape: [$size]}

  - name: its second derivative and its jvp are right too
    op: gradient_ops.Softplus
    inputs:
      x: {shape: [4, 5]}
    checks:
      - gradgradcheck
      - gradcheck: {forward_ad: true}

  # `edges` fills a tensor with zeros, ±1 and ties. At a kink, any value between the two slopes is right.
  - name: kinks and ties are handled
    op: $op
    matrix: {op: [gradient_ops.Softplus, F.relu, F.hardtanh, torch.amax]}
    inputs:
      x: {shape: [30], fill: edges}

  # The backward runs in the dtype named. A note says how small an error could hide in its rounding.
  - name: low precision
    op: gradient_ops.Softplus
    dtypes: [float32, bfloat16]
    inputs:
      x: {shape: [64]}

  # Parameters are checked with the inputs. Dropout draws the same mask on every call.
  - name: a network in training mode
    op:
      - nn.Conv2d: [3, 8, 3]
      - nn.BatchNorm2d: [8]
      - nn.ReLU
      - nn.Dropout: [0.2]
    inputs:
      x: {shape: [4, 3, 8, 8]}

  - name: only the weight
    op: {nn.Linear: [6, 3]}
    inputs:
      x: {shape: [2, 6]}
    checks:
      - gradcheck: {wrt: [weight]}

  - name: an op for positive definite matrices is only shown those
    op: torch.linalg.cholesky
    dtypes: [float64, complex128]
    inputs:
      a: {shape: [4, 4], fill: positive_definite}

  - name: a backward that clips on purpose
    op: gradient_ops.ClipGradient
    inputs:
      x: {shape: [10]}
    checks:
      - gradcheck: {linear: false}
