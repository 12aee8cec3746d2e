# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Faults of torch 2.13
defaults:
  requires: {torch: "==2.13.*", env: [SPECRUNNER_SLOW]}
  checks: [runs]
tests:
  - name: kron takes a transposed matrix
    op: torch.kron
    inputs: {input: {shape: [2, 3]}, other: {shape: [4, 5], layout: transposed}}
    known_failure: {reason: it takes a view of its input, message: view size is not compatible}

  - name: nll_loss takes a transposed image
    op: F.nll_loss
    inputs:
      input: {shape: [2, 3, 4, 5], layout: transposed}
      target: {shape: [2, 4, 5], fill: integers, high: 3}
    known_failure: {reason: its backward needs contiguous memory, message: must be contiguous}

  - name: max_unpool3d takes transposed indices
    op: F.max_unpool3d(x, indices, 2)
    inputs:
      x: {shape: [1, 1, 2, 2, 2]}
      indices: {shape: [1, 1, 2, 2, 2], fill: arange, dtype: int64, layout: transposed}
    known_failure: {reason: its backward takes a view of the indices, message: The backward raised}

  - name: the gradient of log_ndtr far below zero
    op: torch.special.log_ndtr
    dtype: float32
    inputs: {input: {shape: [64], fill: uniform, low: -10000, high: -5000}}
    checks: [matches: {dtype: float64}]
    known_failure: {reason: two huge exponents cancel, message: The gradient for}

  - name: LayerNorm's gradients in bfloat16, with many rows
    op: {nn.LayerNorm: [4]}
    dtype: bfloat16
    inputs: {input: {shape: [32768, 4]}}
    checks: [matches: {dtype: float64}]
    known_failure: {reason: the sum over the rows loses precision, message: The gradient for}

  - name: native_group_norm takes a weight with gaps
    op: torch.native_group_norm(x, weight, None, 1, 4, 2, 1, 1e-5)[0]
    inputs: {x: {shape: [1, 4, 2]}, weight: {shape: [4], layout: noncontiguous}}
    checks: [matches: {layout: contiguous}]
    known_failure: {reason: it ignores the weight's stride, message: "`output` differs"}

  - name: ldl_factor of a singular matrix
    op: torch.linalg.ldl_factor
    inputs: {A: {shape: [2, 2], fill: 0, requires_grad: false}}
    known_failure: {reason: it has no message for this error code, message: INTERNAL ASSERT FAILED}
