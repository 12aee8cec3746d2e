# yaml-language-server: $schema=../../../schema/spec.schema.json
title: A torch.library custom operator
defaults:
  requires: {env: [SPECRUNNER_SLOW]}
  imports: [gated]
  op: torch.ops.specrunner_examples.swiglu
  inputs:
    x: {shape: [3, 8]}
tests:
  - name: is registered rightly
    matrix: {layout: [contiguous, noncontiguous, channels_last]}
    inputs:
      x: {shape: [2, 3, 2, 4], layout: $layout}
    checks: [opcheck]

  - name: has two right derivatives
    matrix: {beta: [0.5, 1.0, 4.0]}
    options: {beta: $beta}
    checks: [gradcheck, gradgradcheck, keeps_inputs, repeatable]

  - name: equals the plain formula
    dtypes: [float32, float64]
    checks:
      - matches:
          op: x[:, :4] * F.silu(x[:, 4:])

  - name: gives the same when compiled
    op: gated.swiglu(x.tanh(), 2.0).sum(1)
    checks:
      - matches: {compile: aot_eager}
      - matches: {compile: true}

  - name: stays finite far from zero
    dtypes: [float16, float32]
    inputs:
      x: {values: [[1, 1, -200, 200]]}
    checks:
      - runs
      - expect: {equals: [[0, 200]]}

  - name: refuses an odd width
    inputs:
      x: {shape: [3, 5]}
    checks:
      - raises: {type: ValueError, message: must be even}
