defaults:
  inputs: {x: {values: [1, 2]}}
tests:
  - name: "passed: a function beside the spec"
    op: ops.double
    checks: [{expect: {equals: [2, 4]}}]
  - name: "passed: an autograd Function with an option"
    op: ops.Scale
    options: {factor: 3}
    checks: [gradcheck, {expect: {equals: [3, 6]}}]
  - name: "passed: a module class"
    op: nn.Identity
    checks: [{expect: {equals: [1, 2]}}]
  - name: "passed: a call with positional and named arguments"
    op: {nn.Linear: {args: [2, 3], bias: no}}
    checks: [{expect: {shape: [3]}}, {expect: {of: model.bias is None, equals: true}}]
  - name: "passed: a call that returns a function"
    op: {ops.multiplier: [5]}
    checks: [{expect: {equals: [5, 10]}}]
  - name: "passed: a chain with a plain function"
    op: [ops.double, nn.Identity, ops.double]
    checks: [{expect: {equals: [4, 8]}}]
  - name: "passed: a lazy layer"
    op: {nn.LazyLinear: [3]}
    checks: [gradcheck, {runs: {every_parameter: true}}]
  - name: "passed: a module object is copied for each case"
    op: ops.COUNTER
    matrix: {seed: [1, 2, 3]}
    checks: [{expect: {of: model.calls, equals: 1}}]
  - name: "passed: evaluation mode"
    op: nn.Dropout
    eval: true
    checks: [{expect: {equals: [1, 2]}}]
  - name: "passed: weights by name"
    op: {nn.Linear: [2, 1]}
    weights: {weight: {values: [[1, 10]]}, bias: 100}
    checks: [{expect: {equals: [121]}}]
  - name: "passed: random weights"
    op: {nn.LayerNorm: [2]}
    weights: random
    checks: [{expect: {of: (model.weight == 1).any(), equals: false}}]
  - name: "passed: autocast"
    op: {nn.Linear: [2, 2]}
    dtype: float32
    settings: {autocast: bfloat16}
    checks: [{expect: {dtype: bfloat16}}]
  - name: "passed: an operator that an import registers"
    op: torch.ops.samples.triple
    imports: operators
    checks: [{expect: {equals: [3, 6]}}]
  - name: "error: an operator that nothing registers"
    description: name that module under `imports`
    op: torch.ops.unheard_of.triple
  - name: "error: a misspelt weight"
    description: Did you mean `weight`?
    op: {nn.Linear: [2, 1]}
    weights: {wieght: 1}
  - name: "error: a misspelt function"
    description: Did you mean `ops.double`?
    op: ops.duoble
  - name: "error: a function without its module"
    description: Did you mean `torch.tanh`?
    op: tanh
  - name: "error: a module that fails to import"
    description: Importing `broken`; no_such_dependency
    op: broken.anything
  - name: "error: an op that returns a module"
    description: returns a module
    op: ops.make_layer
    checks: [runs]
  - name: "error: an input in another parameter's place"
    description: "`training` is input 2; move this one to `options`"
    op: F.dropout
    inputs: {input: {shape: [2]}, training: false}
  - name: "error: a missing constructor argument"
    description: do not fit; out_features
    op: {nn.Linear: [2]}
  - name: "error: an unknown option"
    description: do not fit
    op: ops.double
    options: {twice: true}
  - name: "error: eval on a function"
    description: no effect
    op: ops.double
    eval: true
  - name: "failed: a TypeError of the op's own"
    description: The forward raised TypeError; ops.py
    op: ops.calls_badly
    checks: [runs]
