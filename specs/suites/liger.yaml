# yaml-language-server: $schema=../../schema/spec.schema.json
title: Triton kernels from liger-kernel, hunted under Triton's interpreter
vars:
  rows: {shape: [4, 64]}
  vector: {shape: [64]}
defaults:
  requires: {packages: [liger_kernel, "triton>=3.8"], env: [SPECRUNNER_SLOW]}
  env: {TRITON_INTERPRET: "1"}
  imports: interpreter
  dtype: float32
  # The interpreter takes milliseconds for each row.
  hunt: {trials: 60}
tests:
  - name: softmax
    op: liger_kernel.transformers.functional.liger_softmax
    inputs: {x: $rows}
    checks: [matches: {op: x.softmax(-1)}]

  - name: layer norm
    op: liger_kernel.transformers.functional.liger_layer_norm(x, weight, bias, 1e-5)
    inputs: {x: $rows, weight: $vector, bias: $vector}
    checks:
      - matches:
          op: F.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)

  - name: rms norm
    op: liger_kernel.transformers.functional.liger_rms_norm(x, weight, 1e-6, in_place=false)
    inputs: {x: $rows, weight: $vector}
    checks:
      - matches:
          op: F.rms_norm(x, x.shape[-1:], weight, 1e-6)

  - name: group norm
    op: liger_kernel.transformers.functional.liger_group_norm(x, weight, bias, len(weight), 2, 1e-5)
    inputs: {x: {shape: [3, 8, 16]}, weight: {shape: [8]}, bias: {shape: [8]}}
    checks:
      - matches:
          op: F.group_norm(x, 2, weight, bias, 1e-5)
    known_failure: {reason: liger-kernel 0.8.7 takes the variance in one pass, message: the mean of `x`}

  - name: squared relu
    op: liger_kernel.transformers.functional.liger_relu_squared
    inputs: {x: $rows}
    checks: [matches: {op: x.relu().square()}]

  - name: cross entropy
    op: liger_kernel.transformers.functional.liger_cross_entropy
    inputs: {input: $rows, target: {shape: [4], fill: integers, high: 64}}
    checks: [matches: {op: F.cross_entropy}]
    known_failure: {reason: liger-kernel 0.8.7 gives a wrong gradient for transposed logits, message: transposed}

  - name: kl divergence
    op: liger_kernel.transformers.functional.liger_kl_div(x, target, reduction="batchmean")
    inputs: {x: $rows, target: {shape: [4, 64], fill: simplex, requires_grad: false}}
    checks:
      - matches:
          op: F.kl_div(x, target, reduction="batchmean")
