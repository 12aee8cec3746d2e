# Each op prints what it receives.
defaults:
  op: ops.show
  checks: [runs: {backward: false}]
tests:
  - name: fills
    options:
      normal: {shape: [3]}
      scaled: {shape: [3], mean: 2, std: 3}
      uniform: {shape: [3], fill: uniform, low: -1, high: 4}
      integers: {shape: [4], fill: integers, low: 2, high: 90}
      bernoulli: {shape: [9], fill: bernoulli, p: 0.4}
      edges: {shape: [9], fill: edges}
      zeros: {shape: [1], fill: zeros}
      ones: {shape: [1], fill: ones}
      number: {shape: [1], fill: 7}
      eye: {shape: [2, 2], fill: eye}
      arange: {shape: [2, 2], fill: arange}
      linspace: {shape: [3], fill: linspace, high: 3}
      symmetric: {shape: [2, 2], fill: symmetric}
      positive_definite: {shape: [2, 2], fill: positive_definite}
      orthogonal: {shape: [2, 2], fill: orthogonal}
      unit: {shape: [3], fill: unit}
      simplex: {shape: [3], fill: simplex}
      own_seed: {shape: [3], seed: 5}
  - name: layouts
    options:
      gaps: {shape: [2, 2], layout: noncontiguous}
      channels: {shape: [1, 2, 2, 1], layout: channels_last}
      coo: {shape: [3, 3], layout: sparse_coo}
      csr: {shape: [3, 3], layout: sparse_csr, density: 0.6}
  - name: dtypes
    dtypes: [float32, bfloat16, complex128]
    options: {x: {shape: [3]}}
  - name: draws
    seed: 11
    repeat: 3
    options: {x: {shape: [2]}}
  - name: inside other values
    op: ops.show(item=items[1], entry=table["a"], made=made)
    inputs:
      items: [{shape: [2]}, {shape: [2]}]
      table: {dict: {a: {shape: [2]}}}
    given:
      made:
        formula: torch.randn(2, dtype=torch.float64)
  - {name: global generators, op: ops.show_generators}
  - name: own weights
    op: {ops.ShowingLinear: [2, 1]}
    inputs: {x: {shape: [2]}}
  - name: random weights
    op: {ops.ShowingNorm: [2]}
    weights: random
    inputs: {x: {shape: [2]}}
  - name: samples of a pool
    options: {x: {shape: [2]}}
    parallel: {mode: pool, samples: 3, workers_per_device: 1}
  - name: batches of training
    op: {ops.ShowingLinear: [2, 1]}
    inputs: {x: {shape: [2, 2]}}
    train: {steps: 2, accumulate: 2}
    checks: [runs]
  - name: batches of ranks
    op: {ops.ShowingLinear: [2, 1]}
    inputs: {x: {shape: [2, 2]}}
    parallel: {mode: ddp}
    train: {steps: 2}
    checks: [runs]
