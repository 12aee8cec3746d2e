defaults:
  op: kernels.norm
  device: DEVICE
  dtypes: [float32, float16, bfloat16]
  inputs: {x: {shape: [8, 32]}}
  checks: [matches: {op: kernels.reference}]
tests:
  - name: "passed: the right kernel"
    checks: [gradcheck, repeatable, keeps_inputs, matches: {op: kernels.reference}]
  - name: "passed: the right kernel, hunted"
    hunt: {trials: 30}
  - name: "failed: a wrong factor"
    description: output
    options: {fault: gain}
  - name: "failed: a term missing from the backward"
    description: gradient
    options: {fault: backward}
    checks: [gradcheck, matches: {op: kernels.reference}]
  - name: "passed: faults that the written inputs do not show"
    matrix: {fault: [padding, strides]}
    options: {fault: $fault}
  - name: "failed: padding in the mean, hunted"
    options: {fault: padding}
    hunt: {trials: 30, vary: sizes}
  - name: "failed: strides ignored, hunted"
    options: {fault: strides}
    hunt: {trials: 30, vary: layouts}
