defaults:
  inputs: {x: {values: [1, 2, 3]}}
tests:
  - {name: "passed: runs", op: torch.sin, checks: [runs]}
  - {name: "passed: runs in place", op: torch.sin_, checks: [runs]}
  - {name: "passed: runs with whole numbers out", op: torch.argmax, checks: [runs]}
  - name: "failed: runs with a NaN output"
    description: "`output[1]` is not finite"
    op: (x, (x - 2).log())
    checks: [runs]
  - name: "failed: runs with an infinite gradient"
    description: The gradient for `x` is not finite
    op: (x - 1).sqrt()
    checks: [runs]
  - name: "passed: runs without the backward"
    op: (x - 1).sqrt()
    checks: [{runs: {backward: false}}]
  - name: "failed: runs with a detached output"
    description: cut off from the graph
    op: x.detach()
    checks: [runs]
  - name: "failed: runs with a backward that raises"
    description: The backward raised RuntimeError
    op: x.exp().mul_(2)
    checks: [runs]

  - name: "passed: expect with every statement"
    op: x * 2
    checks: [{expect: {equals: [2, 4, 6], shape: [3], dtype: double, min: 2, max: 6, finite: true}}]
  - name: "failed: expect each statement wrong"
    op: x * 2
    cases:
      - {id: equals, statement: {equals: [2, 4, 6.00001]}}
      - {id: shape, statement: {shape: [3, 1]}}
      - {id: dtype, statement: {dtype: float32}}
      - {id: min, statement: {min: 2.001}}
      - {id: max, statement: {max: 5.999}}
      - {id: finite, statement: {finite: false}}
    checks: [{expect: $statement}]
  - name: "passed: expect within a tolerance"
    op: x * 2
    tolerance: {atol: 0.1}
    checks: [{expect: {equals: [2, 4, 6.05]}}]
  - name: "failed: expect with the check's tolerance over the test's"
    op: x * 2
    tolerance: {atol: 0.1}
    checks: [{expect: {equals: [2, 4, 6.05], tolerance: {atol: 0.01}}}]
  - name: "failed: expect does not broadcast"
    op: torch.stack([x, x])
    checks: [{expect: {equals: [1, 2, 3]}}]
  - name: "failed: expect does not round to whole numbers"
    op: torch.argmax
    checks: [{expect: {equals: 2.4}}]
  - name: "failed: expect a bound of NaN"
    op: (-x).log()
    checks: [{expect: {min: 0}}, {expect: {max: 0}}]
  - name: "passed: expect a written NaN"
    op: (x - 2).log()
    checks: [{expect: {equals: [nan, -inf, 0]}}]
  - name: "failed: expect a NaN from a formula"
    op: (-x).log()
    checks: [{expect: {equals: {formula: (-x).log()}}}]
  - name: "passed: expect of an input after an in-place op"
    op: x.mul_(2)
    inputs: {x: {values: [1, 2], requires_grad: false}}
    checks: [{expect: {of: x, equals: [2, 4]}}, {expect: {equals: {formula: x * 2}}}]
  - name: "passed: expect of a parameter's gradient"
    op: [{nn.Linear: [3, 1]}]
    checks:
      - expect:
          of: grad["0.weight"]
          equals: [[1, 2, 3]]
  - name: "error: expect of an unknown gradient"
    description: "`grad` has no `y`"
    op: x * 2
    checks: [{expect: {of: grad.y, equals: 2}}]
  - name: "error: expect of nothing"
    description: Nothing was compared
    op: x[:0]
    checks: [{expect: {min: 0}}, {expect: {equals: 1}}]
  - name: "failed: expect a number of None"
    op: x.grad
    checks: [{expect: {equals: 0}}]

  - name: "passed: raises in the forward"
    op: x[5]
    checks: [{raises: {type: IndexError}}, {raises: {type: LookupError, message: out of bounds}}]
  - name: "passed: raises in the backward"
    op: x.exp().mul_(2)
    checks: [{raises: {message: inplace operation}}]
  - name: "passed: raises in the constructor"
    op: {nn.Dropout: [2]}
    checks: [{raises: {type: ValueError}}]
  - name: "failed: raises another exception"
    description: but the forward raised IndexError
    op: x[5]
    checks: [{raises: {type: ValueError}}, {raises: {type: IndexError, message: other words}}]
  - name: "failed: raises nothing"
    description: nothing was raised
    op: torch.sin
    checks: [{raises: {type: Exception}}]
  - name: "error: raises is not met by the spec's own mistakes"
    op: $op
    cases:
      - {id: import, op: no_such_module.op}
      - {id: name, op: torch.sinn}
      - {id: method, op: x.sinn()}
      - {id: arguments, op: torch.mm}
    checks: [{raises: {type: Exception}}]

  - name: "failed: repeat stops at the first bad draw"
    description: of 50.
    op: x.clone()
    inputs: {x: {shape: [1]}}
    repeat: 50
    checks: [{expect: {max: 1}}]
  - name: "skipped: a known failure that fails"
    description: "Known failure: too small"
    op: x * 2
    known_failure: too small
    checks: [{expect: {min: 10}}]
  - name: "failed: a known failure that passes"
    description: remove `known_failure`
    op: x * 2
    known_failure: too small
    checks: [runs]
  - name: "error: a known failure that is an error"
    op: torch.sinn
    known_failure: too small

  - name: "error: runs with no result to look at"
    description: Nothing was checked
    op: $op
    matrix: {op: [x.add(1).sum().backward(), "x.untyped_storage()"]}
    checks: [runs]
  - name: "passed: runs says what it could not look into"
    description: "`output[1]` is a UntypedStorage, which was not looked into"
    op: (x, x.untyped_storage())
    checks: [runs]
  - name: "failed: runs looks into a plain object"
    description: "`output.loc` is not finite"
    op: torch.distributions.Normal(x / 0, 1)
    checks: [runs]
  - name: "error: runs with a generator that never starts"
    description: returns a generator
    op: nn.ReLU().parameters()
    inputs: {}
    checks: [{runs: {backward: false}}]
  - name: "failed: expect a NaN from a function with nan in its name"
    op: (-x).log().mean()
    checks: [{expect: {equals: (-x).log().nanmean()}}]
  - name: "failed: expect a bound that the dtype cannot hold"
    op: x * $factor
    dtype: half
    cases: [{factor: 0, bound: {min: 1e-10}}, {factor: inf, bound: {max: 70000}}]
    checks: [{expect: $bound}]
  - name: "passed: expect a plain number with the precision of its tensor"
    op: (x * 100 / 7).sum().item()
    dtype: float32
    inputs: {x: {values: [100.7]}}
    checks: [{expect: {equals: 1438.5717}}, {expect: {of: x.dtype, equals: float}}]
  - {name: "error: expect the output itself", op: torch.sin, checks: [{expect: {equals: output}}]}
  - name: "passed: raises an exception by its public name"
    op: torch.linalg.cholesky(-x.diag())
    checks: [{raises: {type: torch.linalg.LinAlgError}}]
  - name: "error: raises a misspelt type"
    description: Did you mean `IndexError`?
    op: x[5]
    known_failure: true
    checks: [{raises: {type: IndexEror}}]
  - name: "error: raises is not met by running out of memory"
    description: out of memory
    op: x.repeat(10 ** 16)
    checks: [{raises: {type: RuntimeError}}]
  - name: "error: raises is not met by arguments that are passed on and do not fit"
    description: do not fit
    op: $op
    matrix: {op: [{nn.LSTM: [3]}, {nn.LSTM: {input_size: 3, hiden_size: 2}}]}
    checks: [{raises: {type: TypeError}}]
  - name: "failed: a non-contiguous input cannot be viewed flat"
    op: x.view(-1)
    inputs: {x: {shape: [2, 3], layout: noncontiguous}}
    checks: [runs]
  - name: "error: random entries that a cast makes all alike"
    description: would be all
    op: torch.clone
    inputs: {x: {shape: [4], fill: uniform, dtype: $kind}}
    matrix: {kind: [bool, long]}
    checks: [runs]
  - {name: "error: random weights for no parameter", op: nn.ReLU, weights: random, checks: [runs]}
  - name: "skipped: a tensor on an absent device"
    description: Needs the device cuda:63 for `x`
    op: torch.sin
    inputs: {x: {shape: [2], device: "cuda:63"}}
  - name: "failed: expect of an input that is called output"
    description: "`output` is not your value of that name"
    op: torch.neg
    inputs: {output: {values: [1]}}
    checks: [{expect: {equals: -output}}]
  - name: "error: a default dtype of whole numbers"
    description: "`default_dtype` cannot be int64"
    op: torch.sin
    settings: {default_dtype: long}
  - name: "error: a value that is called model, beside a call"
    description: Rename the value
    op: torch.sin
    call: model(model)
    inputs: {model: {shape: [2]}}
