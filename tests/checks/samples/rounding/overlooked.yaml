defaults:
  inputs: {x: {shape: [3, 256]}}
tests:
  - name: "passed: equal caches"
    op: narrow_ops.with_cache
    checks: [matches: {dtype: float32}]
  - name: "failed: a tensor deep in a cache"
    description: '`output[1].layers[0]["keys"]` differs'
    op: narrow_ops.with_cache
    checks: [matches: {options: {stale: 1}}]
  - name: "failed: memory that is handed out again"
    op: $op
    matrix: {op: [narrow_ops.into_one_array, narrow_ops.into_one_list]}
    options: {factor: 2}
    checks: [matches: {options: {factor: 3}}]
  - name: "failed: nested rows that differ only in trailing zeros"
    description: has shape
    op: narrow_ops.ragged
    options: {second: 2}
    checks: [matches: {options: {second: 4}}]
  - name: "failed: an index is exact"
    op: torch.arange(1000).argmax() + 0 * x.sum().long()
    tolerance: {rtol: 0.1}
    checks:
      - expect: {of: torch.arange(output + 1).argmax(), equals: 998}
  - name: "passed: other integers keep the tolerance"
    op: 999 + 0 * x.sum().long()
    tolerance: {rtol: 0.1}
    checks:
      - expect: {equals: 998}
  - name: "error: two models that each loaded their weights"
    description: "`weights: own`; `weights: copy`"
    op: {narrow_ops.release: [1]}
    checks: [matches: {op: {narrow_ops.release: [2]}}]
  - name: "failed: each keeps its own"
    op: {narrow_ops.release: [1]}
    checks: [matches: {op: {narrow_ops.release: [2]}, weights: own}]
  - name: "passed: the same code with copied weights"
    op: {narrow_ops.release: [1]}
    checks: [matches: {op: {narrow_ops.release: [2]}, weights: copy}]
  - name: "passed: a cached module serves two dtypes at once"
    op: {narrow_ops.cached_layer: []}
    checks: [matches: {dtype: float32}]
