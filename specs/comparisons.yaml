# yaml-language-server: $schema=../schema/spec.schema.json
title: References, snapshots and budgets
tests:
  # `matches` says what is different about the reference. Outputs and gradients must both agree.
  - name: fused attention equals the textbook formula
    op: F.scaled_dot_product_attention
    inputs:
      query: {shape: [2, 5, 4]}
      key: {shape: [2, 7, 4]}
      value: {shape: [2, 7, 3]}
    checks:
      - matches:
          op: (query @ key.mT / 2).softmax(-1) @ value

  - name: the quick GELU is close to the exact one
    op: F.gelu
    inputs:
      input: {shape: [100]}
    options: {approximate: tanh}
    checks:
      - matches: {options: {approximate: none}, tolerance: {atol: 0.005}}

  # In a reference formula, `model` is a copy of the tested module, with the same weights.
  - name: RMSNorm follows its definition
    op: {nn.RMSNorm: {normalized_shape: 8, eps: 1e-6}}
    inputs:
      x: {shape: [4, 8]}
    checks:
      - matches:
          op: model.weight * x / ((x ** 2).mean(-1, keepdim=True) + 1e-6).sqrt()

  - name: logaddexp equals numpy's
    op: torch.logaddexp
    inputs:
      a: {shape: [50], std: 100}
      b: {shape: [50], std: 100}
    checks:
      - matches: {op: np.logaddexp, numpy: true}

  - name: low precision rounds the exact result
    op: F.silu
    dtypes: [float32, float16, bfloat16]
    inputs:
      input: {shape: [100]}
    checks:
      - matches: {dtype: float64}

  - name: a convolution is the same in any layout and on a GPU
    op: {nn.Conv2d: [3, 4, 3]}
    inputs:
      input: {shape: [2, 3, 6, 6]}
    checks:
      - matches: {layout: noncontiguous}
      - matches: {layout: channels_last}
      - matches: {device: cuda}

  - name: a layer in evaluation mode has no side effects
    op: {nn.TransformerEncoderLayer: {d_model: 8, nhead: 2, dim_feedforward: 16, batch_first: true}}
    eval: true
    inputs:
      src: {shape: [2, 5, 8]}
    checks:
      - repeatable
      - keeps_inputs
      - runs: {every_parameter: true}

  # Recorded in __snapshots__ by `specrunner run specs/comparisons.yaml --update-snapshots`.
  - name: bicubic resizing gives what it always gave
    op: F.interpolate
    inputs:
      input: {shape: [1, 1, 3, 3]}
    options: {size: [4, 5], mode: bicubic}
    checks:
      - snapshot: {gradients: true}

  # The 1000 × 1000 matrix of scores would take 8 MB.
  - name: fused attention never holds all its scores
    op: F.scaled_dot_product_attention(x, x, x)
    settings: {threads: 1}
    inputs:
      x: {shape: [1, 1, 1000, 8]}
    checks:
      - budget: {memory: 4MB, time: 10s}
