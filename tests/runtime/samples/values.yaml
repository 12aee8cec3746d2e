defaults: {op: x.clone()}
tests:
  - name: "passed: normal with a mean and spread"
    inputs: {x: {shape: [20000], mean: 3, std: 0.5}}
    checks:
      - expect: {of: x.mean(), min: 2.98, max: 3.02}
      - expect: {of: x.std(), min: 0.49, max: 0.51}
  - name: "passed: uniform stays under its bound after a cast"
    inputs: {x: {shape: [20000], fill: uniform, low: 0.1, high: 1}}
    dtypes: [bfloat16, float16, float32]
    checks:
      - expect: {of: (x.double() < 1).all() and (x.double() >= 0.1).all(), equals: true}
  - name: "passed: integers leave out high"
    inputs: {x: {shape: [500], fill: integers, low: -1, high: 2}}
    checks: [{expect: {of: x.unique(), equals: [-1, 0, 1], dtype: long}}]
  - name: "passed: bernoulli"
    inputs: {x: {shape: [20000], fill: bernoulli, p: 0.25}}
    checks:
      - expect: {of: x.unique(), equals: [0, 1]}
      - expect: {of: x.mean(), min: 0.24, max: 0.26}
  - name: "passed: edges hold a zero, both signs and a tie"
    inputs: {x: {shape: [4], fill: edges}}
    checks: [{expect: {of: x.sort().values, equals: [-1, 0, 1, 1]}}]
  - name: "passed: constant fills"
    cases:
      - {fill: zeros, want: [[0, 0], [0, 0]]}
      - {fill: ones, want: [[1, 1], [1, 1]]}
      - {fill: eye, want: [[1, 0], [0, 1]]}
      - {fill: arange, want: [[0, 1], [2, 3]]}
      - {fill: 2.5, want: 2.5}
    inputs: {x: {shape: [2, 2], fill: $fill}}
    checks: [{expect: {equals: $want}}]
  - name: "passed: linspace"
    inputs: {x: {shape: [3], fill: linspace, low: -1, high: 2}}
    checks: [{expect: {equals: [-1, 0.5, 2]}}]
  - name: "passed: symmetric"
    inputs: {x: {shape: [2, 3, 3], fill: symmetric}}
    dtypes: [float64, complex128]
    checks: [{expect: {of: x - x.mH, equals: 0}}]
  - name: "passed: positive definite"
    inputs: {x: {shape: [2, 4, 4], fill: positive_definite}}
    checks: [{expect: {of: torch.linalg.eigvalsh(x), min: 0.99}}]
  - name: "passed: orthogonal"
    inputs: {x: {shape: [2, 5], fill: orthogonal}}
    checks: [{expect: {of: x @ x.T, equals: [[1, 0], [0, 1]]}}]
  - name: "passed: unit"
    inputs: {x: {shape: [3, 5], fill: unit}}
    checks: [{expect: {of: x.norm(dim=-1), equals: 1}}]
  - name: "passed: simplex"
    inputs: {x: {shape: [3, 5], fill: simplex}}
    checks: [{expect: {min: 0}}, {expect: {of: x.sum(-1), equals: 1}}]
  - name: "error: a symmetric matrix that is not square"
    description: "last two axes; [2, 3]"
    inputs: {x: {shape: [2, 3], fill: symmetric}}
    checks: [runs]
  - name: "passed: a tensor's own seed is numpy's"
    inputs: {x: {shape: [2, 3], seed: 7}}
    checks:
      - expect:
          equals:
            formula: np.random.RandomState(7).standard_normal((2, 3))
  - name: "passed: values differ by name, and not by dtype"
    op: (x, y, z)
    inputs: {x: {shape: [8]}, y: {shape: [8]}, z: {shape: [8], seed: 1, dtype: float32}}
    given: {same: {shape: [8], seed: 1}}
    checks:
      - expect: {of: (x == y).any(), equals: false}
      - expect: {of: (z == same.float()).all(), equals: true}
  - name: "passed: a strided input reaches the op strided"
    op: x.is_contiguous()
    inputs: {x: {shape: [3, 4], layout: noncontiguous}}
    checks: [{expect: {equals: false}}]
  - name: "passed: channels last"
    inputs: {x: {shape: [2, 3, 4, 4], layout: channels_last}}
    checks: [{expect: {of: "x.stride(1)", equals: 1}}]
  - name: "passed: sparse with a density"
    op: x.to_dense()
    matrix: {layout: [sparse_coo, sparse_csr]}
    inputs: {x: {shape: [10, 10], layout: $layout, density: 0.2}}
    checks: [{expect: {of: output.count_nonzero(), equals: 20}}]
  - name: "passed: only floating inputs need gradients"
    op: (x.requires_grad, n.requires_grad, g.requires_grad, f.requires_grad)
    inputs: {x: {shape: [2]}, n: {shape: [2], fill: integers, high: 3}, f: {formula: g * 2}}
    given: {g: {shape: [2]}}
    checks: [{expect: {equals: [true, false, false, true]}}]
  - name: "passed: a formula's tensor takes the case's dtype"
    inputs: {x: {formula: torch.ones(2)}}
    dtypes: [float16, float64]
    checks: [{expect: {dtype: $dtype}}]
  - name: "passed: an in-place formula leaves its source alone"
    op: (x, y)
    inputs: {x: {values: [1, 2]}, y: {formula: x.mul_(2)}}
    checks: [{expect: {equals: [[1, 2], [2, 4]]}}]
  - name: "passed: dicts, lists and calls"
    op: act(d["a"]) + sum(items)
    inputs:
      d: {dict: {a: {values: [-1, 2]}}}
      items: [{values: [1, 1]}, 10]
      act: {nn.ReLU: []}
    checks: [{expect: {equals: [11, 13]}}]
  - name: "passed: device and dtype reach the op as objects"
    op: torch.zeros
    inputs: {size: [2]}
    options: {device: $device, dtype: $dtype}
    dtype: float16
    checks: [{expect: {dtype: half}}]
  - name: "error: a fraction in whole numbers"
    description: fraction; int64
    inputs: {x: {values: [1.5], dtype: long}}
    checks: [runs]
  - name: "error: a number too large for its dtype"
    description: holds only 0 to 255
    inputs: {x: {values: [300], dtype: uint8}}
    checks: [runs]
  - name: "error: too large for memory"
    description: does not fit in memory
    inputs: {x: {shape: [1000000, 1000000]}}
    checks: [runs]
  - name: "passed: data files"
    cases:
      - {id: npy, source: {file: data.npy}}
      - {id: npz, source: {file: data.npz, key: b}}
      - {id: pt, source: {file: data.pt}}
      - {id: safetensors, source: {file: data.safetensors, key: b}}
    inputs: {x: $source}
    checks: [{expect: {equals: [1, 2, 3], dtype: float64}}]
  - name: "error: a file of several tensors without a key"
    description: "`a`, `b`; key:"
    inputs: {x: {file: data.npz}}
  - name: "error: a misspelt file"
    description: Did you mean `data.npy`?
    inputs: {x: {file: dta.npy}}
