x-norm: &norm {x: {shape: [48, 256]}, weight: {shape: [256]}}
defaults:
  dtypes: [bfloat16, float16]
  inputs: {x: {shape: [48, 256]}}
tests:
  - name: "passed: a norm written out"
    description: "rounding explains it; the two agree in float64; roundings of; could have been missed"
    op: narrow_ops.rms_norm
    inputs: *norm
    checks:
      - matches: {op: narrow_ops.plain_rms}
  - name: "passed: a gradient that cancels to zero"
    description: "rounding explains it; is so near to zero"
    op: (x - x.mean(-1, keepdim=True)) / torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)
    dtype: bfloat16
    inputs: {x: {shape: [4097, 64]}}
    checks:
      - matches:
          op: F.layer_norm(x.float(), [64]).to(x.dtype)
          stress: {gradient_layout: expanded}
  - name: "passed: in expect too"
    description: rounding explains it
    op: narrow_ops.rms_norm
    dtype: float16
    inputs: *norm
    checks:
      - expect:
          equals: narrow_ops.plain_rms(x, weight)
  - name: "failed: another divisor that rounding would hide"
    description: "not the same function; With both in float64"
    op: narrow_ops.rms_norm(x, weight, 1)
    inputs: *norm
    checks:
      - matches:
          op: narrow_ops.plain_rms(x, weight)
  - name: "passed: a kernel that refuses float64"
    op: narrow_ops.rms_kernel
    inputs: *norm
    checks:
      - matches: {op: narrow_ops.rms_norm}
  - name: "failed: a factor on a kernel's output"
    description: "does not explain it; times its exact value"
    op: narrow_ops.rms_kernel(x, weight, gain=1.02)
    inputs: *norm
    checks:
      - matches:
          op: narrow_ops.rms_norm(x, weight)
  - name: "failed: one row of a kernel"
    description: "does not explain it"
    op: narrow_ops.rms_kernel(x, weight, last_row=1.06)
    inputs: *norm
    checks:
      - matches:
          op: narrow_ops.rms_norm(x, weight)
  - name: "failed: a long sum is no excuse for itself"
    description: "Rounding in; `output`; In float64 the two agree"
    op: narrow_ops.sum_row_by_row
    inputs: {x: {shape: [1500, 12]}}
    checks:
      - matches: {dtype: float64}
  - name: "failed: a written tolerance is taken as it is"
    description: "It would pass with `atol:"
    op: narrow_ops.rms_norm
    tolerance: {rtol: 0, atol: 1e-7}
    inputs: *norm
    checks:
      - matches: {op: narrow_ops.plain_rms}
  - name: "passed: float32 inside a float64 case"
    description: computes in float32 inside
    op: narrow_ops.softmax_in_float32(x) * 1000
    dtype: float64
    checks:
      - matches: {op: x.softmax(-1) * 1000}
  - name: "passed: autocast against none"
    op: narrow_ops.squared_length
    dtype: float32
    settings: {autocast: float16}
    checks:
      - matches: {autocast: false}
  - name: "failed: overflow under autocast"
    op: narrow_ops.squared_length(x * 20)
    dtype: float32
    settings: {autocast: float16}
    checks:
      - matches: {autocast: false}
  - name: "failed: shares of a tie that do not add up"
    op: narrow_ops.max_for_every_tie
    inputs: {x: {shape: [4, 16], pattern: ties}}
    checks: [matches: {op: x.amax(-1)}]
  - name: "passed: shares of a tie that do"
    description: A tie or a kink
    op: x.max(-1).values
    inputs: {x: {shape: [4, 16], pattern: ties}}
    checks: [matches: {op: x.amax(-1)}]
  - name: "failed: a jump at a written input is no rounding"
    op: torch.round
    dtypes: [float64, float32]
    inputs: {x: {values: [20.5, 100.2, 300.1]}}
    checks: [expect: {equals: [21, 100, 300]}]
  - name: "failed: a backward that loses all digits to its saved output"
    op: narrow_ops.NormalTail
    dtype: float32
    inputs: {x: {shape: [256], fill: uniform, low: -10000, high: -5000}}
    checks: [matches: {dtype: float64}]
  - name: "passed: a kernel that is not meant for float64"
    op: narrow_ops.garbage_in_float64(x, weight)
    inputs: *norm
    checks: [matches: {op: "(narrow_ops.plain_rms(x, weight), weight * 1)", gradients: false}]
  - name: "passed: ties in topk"
    op: x.topk(200).values
    dtype: bfloat16
    checks:
      - matches:
          op: x.flip(-1).sort(descending=True).values[:, :200]
