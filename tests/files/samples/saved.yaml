# The files that this names are made by test_running.py.
defaults:
  inputs: {x: {shape: [2, 4]}}
tests:
  - name: "passed: each format runs"
    op: {file: $file, trusted: true}
    matrix: {file: [v1.pt2, v1_script.pt, pickled.pt]}
  - name: "passed: in evaluation mode, with gradients"
    op: {file: $file, trusted: true}
    matrix: {file: [v1.pt2, v1_script.pt, pickled.pt]}
    checks: [repeatable, gradcheck, independent_samples]
  - name: "passed: the export equals the original"
    op: saved_zoo.Net
    weights: v1.safetensors
    eval: true
    matrix: {file: [v1.pt2, v1_script.pt]}
    checks: [matches: {op: {file: $file}}]
  - name: "passed: the original equals the export"
    op: {file: v1.pt2}
    checks: [matches: {op: saved_zoo.Net, weights: v1.safetensors}]
  - name: "failed: a saved reference keeps its own weights"
    description: they differ in float64 too
    op: $op
    matrix: {op: [{file: v2.pt2}, saved_zoo.Net]}
    eval: true
    checks: [matches: {op: {file: v1.pt2}}]
  - name: "passed: results in another form"
    description: Compared; no gradients
    op: saved_zoo.Named
    weights: v1.safetensors
    eval: true
    checks: [matches: {op: {file: tuple.pt}}, matches: {op: {file: tuple.pt}, stress: {empty: nans}}]
  - name: "failed: other results in another form"
    op: saved_zoo.Named
    eval: true
    checks: [matches: {op: {file: tuple.pt}}]
  - name: "passed: its own dtype"
    description: ran in its own dtype, float64
    op: {file: double.pt}
    checks: [expect: {dtype: float64}, expect: {of: x, dtype: float64}]
  - name: "passed: a written dtype casts it"
    op: {file: double.pt}
    dtypes: [float32, bfloat16]
    checks: [expect: {dtype: $dtype}]
  - name: "passed: rounding"
    description: rounding
    op: x.cumsum(1) * 1000 - x.sum(1, keepdim=True) * 1000 + x
    inputs: {x: {shape: [8, 64]}}
    checks: [matches: {op: {file: cancelling.pt2}}]
  - name: "passed: a hunt leaves out the sizes that it was not made for"
    description: The hunt found nothing
    op: {file: v1_script.pt}
    hunt: {trials: 15}
    checks: [matches: {op: {file: v1.pt2}}]
  - name: "passed: a link of a chain"
    op: [torch.tanh, {file: v1.pt2}]
  - name: "passed: saved in training mode, with a warning"
    description: was saved in training mode
    op: {file: $file}
    matrix: {file: [training.pt2, training.pt]}
  - name: "passed: weights and no eval, with a warning"
    description: "`norm` is a BatchNorm1d in training mode"
    op: saved_zoo.Net
    weights: v1.safetensors
    checks: [runs]
  - name: "passed: training mode on purpose"
    op: saved_zoo.Net
    weights: v1.safetensors
    eval: false
    checks: [runs]

  - name: "error: a pickled module"
    description: "write `trusted: true`"
    op: {file: $file}
    matrix: {file: [pickled.pt, trap.pt]}
  - name: "error: missing or damaged"
    op: {file: $file}
    matrix: {file: [missing.pt2, half.pt2, half_script.pt, empty.pt2, half.onnx, folder]}
    checks: [raises: {type: Exception}, runs]
  - name: "error: a missing reference"
    description: In the reference; missing.pt2
    op: torch.sin
    checks: [matches: {op: {file: missing.pt2}}]
  - name: "error: only weights"
    description: "write `weights: v1.safetensors`"
    op: {file: v1.safetensors}
  - name: "error: another shape"
    description: takes `x` in the shape [any, 4], and gets [2, 5]
    op: {file: v1.pt2}
    inputs: {x: {shape: [2, 5]}}
    checks: [runs, raises: {type: Exception}]
  - name: "error: too many inputs"
    description: takes 1 value under `inputs`
    op: {file: v1.pt2}
    inputs: {x: {shape: [2, 4]}, y: 1}
  - name: "error: no gradients from ONNX"
    description: computes outputs only
    op: {file: half.onnx}
    checks: [gradcheck, runs: {backward: true}]
