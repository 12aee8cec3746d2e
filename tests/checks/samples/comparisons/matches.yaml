defaults:
  inputs:
    x: {shape: [3, 4]}
tests:
  # Another op
  - name: "passed: a formula"
    op: F.silu
    checks: [{matches: {op: x * x.sigmoid()}}]
  - name: "failed: one wrong entry is located"
    description: "1 of 3 entries; output[1] is 2, and the reference is 2.5; not the same function"
    op: torch.clone
    inputs: {x: {values: [1, 2, 3]}}
    checks: [{matches: {op: x + (x == 2) / 2}}]
  - name: "failed: one tolerance is named for all tensors"
    description: "`output` differs; The gradient for `x` differs; All of them would pass with `atol:"
    op: compared_ops.skew(x * 1e-3 / 7 * 7, 1000) / 3 * 3
    dtype: float32
    checks: [{matches: {op: "compared_ops.skew(x * 1e-3, 1000)", tolerance: {rtol: 0, atol: 1e-14}}}]
  - name: "passed: with a written tolerance"
    op: x + 0.001
    checks: [{matches: {op: x + 0, tolerance: {atol: 0.002}}}]
  - name: "failed: a gradient that a plain sum would hide"
    description: "The gradient for `x` differs; Worst entry: grad.x["
    op: compared_ops.skew(x, 1.01).softmax(-1)
    checks: [{matches: {op: x.softmax(-1)}}]
  - name: "passed: gradients left out"
    op: compared_ops.skew(x, 2)
    checks: [{matches: {op: x + 0, gradients: false}}]
  - name: "failed: a detached output"
    description: "The gradient for `x` is missing"
    op: x.detach().sin()
    checks: [{matches: {op: torch.sin}}]
  - name: "failed: a reference with no gradient"
    description: "the reference has none; gradients: false"
    op: torch.sin
    checks: [{matches: {op: x.detach().sin()}}]
  - name: "passed: gradients that are zero on both sides"
    description: "all zero on both sides for `x`"
    op: torch.sign
    checks: [{matches: {op: (x > 0).double() * 2 - 1}}]
  - name: "failed: shapes that would broadcast"
    description: "has shape [1, 4], but the reference has shape [4]"
    op: x.sum(0, keepdim=True)
    checks: [{matches: {op: x.sum(0)}}]
  - name: "failed: NaN on both sides"
    description: "both hold NaN"
    op: torch.sqrt
    inputs: {x: {values: [-1, 4]}}
    checks: [{matches: {op: x ** 0.5}}]
  - name: "passed: a NaN that the author wrote"
    op: torch.neg
    inputs: {x: {values: [nan, 4]}}
    checks: [{matches: {op: 0 - x}}]
  - name: "failed: deep inside a dataclass"
    description: "`output.extra[\"deep\"][0]` differs"
    op: compared_ops.parts
    checks: [{matches: {options: {factor: 2}}}]
  - name: "passed: a part that cannot be compared is named"
    description: "`output[1]` is a Hidden, which cannot be compared"
    op: compared_ops.holder
    checks: [{matches: {layout: noncontiguous}}]
  - name: "passed: a dict of the user's own class stays one"
    op: batch.doubled()
    inputs: {batch: {compared_ops.Batch: {x: {shape: [3]}}}}
    checks: [{matches: {dtype: float32}}]
  - name: "failed: both sides return the same memory"
    op: compared_ops.into_scratch
    inputs: {x: {shape: [4]}, factor: 1}
    checks: [{matches: {options: {factor: 2}}}]
  - name: "passed: an in-place op"
    op: torch.relu_
    checks: [{matches: {op: torch.relu}}]
  - name: "passed: both sides draw from one seed"
    op: nn.Dropout
    checks: [{matches: {op: F.dropout}}]
  - name: "passed: another output dtype is noted"
    description: "`output` is float32, and that of the reference is float64"
    op: x.float()
    checks: [{matches: {op: x + 0, gradients: false}}]
  - name: "passed: complex numbers"
    op: torch.conj
    dtype: complex64
    checks: [{matches: {op: x.real - 1j * x.imag, dtype: complex128}}]
  - name: "error: a reference that raises"
    description: "The reference's forward raised RuntimeError"
    op: torch.sin
    checks: [{matches: {op: x.view(5)}}]
  - name: "error: a misspelt reference"
    description: "In the reference; Did you mean `torch.sin`"
    op: torch.sin
    checks: [{matches: {op: torch.sinn}}]
  - name: "error: nothing differs"
    description: "compared with itself"
    op: torch.sin
    cases: [{how: {op: torch.sin}}, {how: {dtype: float64}}, {how: {device: cpu}}]
    checks: [{matches: $how}]
  - name: "error: a dtype that no tensor takes"
    description: "`dtype: float32` has no effect"
    op: torch.sin
    inputs: {x: {shape: [4], dtype: float64}}
    checks: [{matches: {dtype: float32}}]
  - name: "error: empty outputs"
    description: "Nothing was compared"
    op: x[:0]
    checks: [{matches: {op: "x[3:]"}}]
  - name: "error: gradients wanted of integers"
    description: "`gradients: true` has no effect"
    op: torch.abs
    inputs: {x: {shape: [4], fill: integers, high: 9}}
    checks: [{matches: {op: x + 0, gradients: true}}]

  # Options
  - name: "passed: options that are not named stay"
    op: torch.sort
    options: {dim: 0, descending: true}
    checks: [{matches: {options: {stable: true}}}]
  - name: "passed: another op takes the test's options"
    op: F.softmax
    options: {dim: 0}
    checks: [{matches: {op: torch.softmax}}]
  - name: "passed: another op with options of its own"
    op: F.softmax
    options: {dim: 0}
    checks: [{matches: {op: scipy.special.softmax, options: {axis: 0}, numpy: true}}]
  - name: "failed: a tensor option differs"
    op: torch.mul
    options: {other: {shape: [4], fill: 1}}
    checks: [{matches: {options: {other: {shape: [4], fill: 2}}}}]
  - name: "error: an option that the formula ignores"
    description: "`dim` has no effect"
    op: x.softmax(0)
    checks: [{matches: {options: {dim: 1}}}]

  # Weights
  - name: "passed: weights pair by name"
    op: {compared_ops.Affine: [4, 2]}
    checks: [{matches: {op: {nn.Linear: [4, 2]}}}]
  - name: "passed: a formula over the op's own weights"
    op: {nn.Linear: [4, 2]}
    weights: {bias: 3}
    eval: true
    checks: [{matches: {op: x @ model.weight.T + 3 + model.bias - model.bias.detach()}}]
  - name: "passed: a module in evaluation mode against a function"
    op: nn.Dropout
    eval: true
    checks: [{matches: {op: torch.clone}}]
  - name: "failed: a fault that weights of one would hide"
    description: "The gradient for `x`"
    op: {compared_ops.Scale: {forgetful: true}}
    checks: [{matches: {op: compared_ops.Scale}}]
  - name: "passed: saved buffers are shared"
    op: {compared_ops.Shift: [1, true]}
    checks: [{matches: {op: {compared_ops.Shift: [2, true]}}}]
  - name: "failed: unsaved buffers are each side's own"
    op: {compared_ops.Shift: [1, false]}
    checks: [{matches: {op: {compared_ops.Shift: [2, false]}}}]
  - name: "failed: a frozen weight"
    description: "The gradient for `weight` is missing"
    op: {nn.Embedding.from_pretrained: [{shape: [5, 2]}]}
    inputs: {x: {shape: [4], fill: integers, high: 5}}
    checks: [{matches: {op: {nn.Embedding: [5, 2]}}}]
  - name: "passed: lazy layers"
    op: {nn.LazyLinear: [2]}
    checks: [{matches: {op: {nn.Linear: [4, 2]}}}]
  - name: "error: a weight is left over"
    description: "only the reference has `bias`"
    op: {nn.Linear: {args: [4, 2], bias: false}}
    checks: [{matches: {op: {nn.Linear: [4, 2]}}}]
  - name: "error: weights of two shapes"
    description: "`weight` has shape [2, 4] in the op and [1, 4] in the reference"
    op: {nn.Linear: [4, 2]}
    checks: [{matches: {op: {nn.Linear: [4, 1]}}}]

  # Precision
  - name: "passed: the rounding of inputs is not held against the op"
    op: torch.sin
    dtypes: [float16, bfloat16, float32]
    inputs: {x: {shape: [200], std: 1000}}
    checks: [{matches: {dtype: float64}}]
  - name: "passed: a less precise reference"
    op: {nn.Linear: [4, 8]}
    checks: [{matches: {dtype: bfloat16}}]
  - name: "passed: a float32 result of half-precision arithmetic"
    op: x.exp().float()
    dtype: float16
    checks: [{matches: {dtype: float64}}]
  - name: "passed: autocast is judged at its own precision"
    op: x @ x.T
    dtype: float32
    inputs: {x: {shape: [3, 4], fill: uniform}}
    settings: {autocast: bfloat16}
    checks: [{matches: {dtype: float64, tolerance: {bfloat16: {atol: 0.05}}}}]
  - name: "failed: overflow in half precision"
    description: "is inf"
    op: x.exp().log()
    dtype: float16
    inputs: {x: {values: [1, 12]}}
    checks: [{matches: {dtype: float32}}]
  - name: "failed: integers stay exact beside a coarse dtype"
    op: (x.double() * 0).long() + 1000 + x.element_size()
    dtype: bfloat16
    checks: [{matches: {dtype: float32}}]
  - name: "passed: whole numbers against floating ones"
    op: x.cumsum(0)
    dtype: int32
    inputs: {x: {shape: [5], fill: arange}}
    checks: [{matches: {dtype: float64}}]
  - name: "skipped: an absent device"
    op: torch.sin
    checks: [{matches: {device: "cuda:63"}}]

  # Layouts
  - name: "passed: every dense layout"
    op: {nn.Conv2d: [2, 3, 2]}
    inputs: {x: {shape: [2, 2, 3, 3]}}
    checks: [{matches: {layout: channels_last}}, {matches: {layout: noncontiguous}}]
  - name: "failed: strides ignored"
    description: "The reference is the same op, with another `layout`"
    op: compared_ops.as_if_contiguous
    inputs: {x: {shape: [2, 2, 3, 3]}}
    checks: [{matches: {layout: channels_last}}, {matches: {layout: noncontiguous}}]
  - name: "failed: strides of the incoming gradient ignored"
    description: "The gradient for `x`"
    op: compared_ops.TrustsGradientStrides
    checks: [{matches: {layout: noncontiguous}}]
  - name: "failed: raising on a strided input"
    description: "The forward, run with the reference's `layout`, raised RuntimeError"
    op: x.view(-1)
    inputs: {x: {shape: [2, 2, 3, 3]}}
    checks: [{matches: {layout: channels_last}}]
  - name: "passed: sparse against dense"
    op: torch.sparse.mm
    matrix: {layout: [sparse_coo, sparse_csr]}
    inputs: {a: {shape: [5, 4], layout: $layout}, b: {shape: [4, 2]}}
    checks: [{matches: {op: torch.mm, layout: contiguous}}, {matches: {dtype: float32}}]
  - name: "passed: dense against sparse"
    op: x * 2
    checks: [{matches: {layout: sparse_coo}}]
  - name: "error: a layout that changes nothing"
    description: "has no effect"
    op: torch.sin
    checks: [{matches: {layout: channels_last}}, {matches: {layout: contiguous}}]

  # numpy
  - name: "passed: numpy, in any dtype"
    op: torch.frexp
    dtypes: [bfloat16, float32, float64]
    checks: [{matches: {op: np.frexp, numpy: true}}]
  - name: "passed: a numpy formula that gives one number"
    op: torch.mean
    checks: [{matches: {op: np.longdouble(x.mean()), numpy: true}}]
  - name: "failed: numpy's variance is the biased one"
    op: torch.var
    checks: [{matches: {op: np.var, numpy: true}}]
  - name: "error: numpy is not announced"
    description: "needs `numpy: true`"
    op: torch.sin
    checks: [{matches: {op: np.sin}}]

  # The compiler
  - name: "passed: a compiled module"
    op: [{nn.Linear: [4, 4]}, {nn.BatchNorm1d: [4]}, nn.Dropout]
    checks: [{matches: {compile: aot_eager}}]
  - name: "failed: every row is really compiled"
    op: x * n + torch.compiler.is_compiling()
    matrix: {n: {from: 1, to: 10}}
    options: {n: $n}
    checks: [{matches: {compile: eager}}]
  - name: "failed: a method under call is compiled too"
    op: compared_ops.Tampered
    call: model.features(x)
    checks: [{matches: {compile: eager}}]
  - name: "error: nothing to compile"
    description: "compiled nothing"
    op: {torch.compiler.disable: [{formula: torch.sin}]}
    checks: [{matches: {compile: eager}}]
  - name: "error: an unknown backend"
    description: "Did you mean `aot_eager`"
    op: torch.sin
    checks: [{matches: {compile: aot_egaer}}]
