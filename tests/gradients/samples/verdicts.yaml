paths: [../../../specs/_failing]
x-bug: &bug
  op: gradient_bugs.Divide
  inputs:
    a: {shape: [3]}
    b: {values: [1, 2, 3]}
x-right: &right
  op: torch.tanh
  inputs:
    x: {shape: [3]}
tests:
  - {<<: *bug, name: "failed: by default", description: "`b` has the wrong sign; Worst entry"}
  - {<<: *bug, name: "passed: wrt the right input", checks: [gradcheck: {wrt: a}]}
  - {<<: *bug, name: "passed: a wide tolerance", tolerance: {atol: 100}}
  - {<<: *bug, name: "error: wrt a typo", description: "`bb`", checks: [gradcheck: {wrt: bb}]}
  - <<: *bug
    name: "failed: torch's methods"
    description: torch.autograd.gradcheck failed; `b`
    checks: [gradcheck: {method: torch}, gradcheck: {method: torch_fast}]
  - <<: *right
    name: "passed: torch's methods"
    description: torch.autograd.grad
    checks: [gradcheck: {method: torch, eps: 1e-5}, gradgradcheck: {method: torch_fast}]
  - {<<: *right, name: "passed: low precision", description: rounding in float16, dtype: float16}
  - <<: *bug
    name: "failed: no jvp"
    description: "`jvp`"
    checks: [gradcheck: {forward_ad: true, wrt: a}]

  - name: "passed: autocast"
    op: [{nn.Linear: [8, 16]}, nn.GELU, {nn.LayerNorm: [16]}]
    dtype: float32
    settings: {autocast: bfloat16}
    inputs:
      x: {shape: [4, 8]}

  - name: "passed: buffers that the forward updates"
    op: [{nn.BatchNorm1d: [4]}, {nn.BatchNorm1d: {num_features: 4, momentum: null}}]
    inputs:
      x: {shape: [6, 4]}

  - name: "error: nothing needs a gradient"
    description: No input or parameter needs a gradient
    op: torch.tanh
    inputs:
      x: {shape: [3], requires_grad: false}

  - name: "error: outside the domain"
    description: NaN; `low`
    op: torch.log
    inputs:
      x: {values: [1, -1]}

  - name: "failed: the forward raises"
    description: The forward raised
    op: x @ x
    inputs:
      x: {shape: [2, 3]}
    checks: [gradcheck, gradgradcheck]

  - name: "failed: the backward raises"
    description: The backward raised; inplace operation
    op: x.exp().mul_(2)
    inputs:
      x: {shape: [3]}
    checks: [gradcheck, gradgradcheck]

  - {<<: *right, name: "passed: a registered class", op: "gradient_samples.boxed(x, 1)"}
  - <<: *right
    name: "failed: inside a registered class that the op returns"
    description: factor of 2; output[1][0]
    op: gradient_samples.boxed(x, 2)
  - name: "failed: inside a registered class that the op takes"
    description: "`box[0]` is off by a constant factor of 2"
    op: gradient_samples.unboxed(x, box, 2)
    inputs:
      x: {shape: [3]}
      box: {gradient_samples.box_of_ones: [3]}

  - {<<: *right, name: "passed: a dataclass", op: "gradient_samples.recorded(x, 1)"}
  - <<: *right
    name: "failed: inside a dataclass that the op returns"
    description: factor of 2; output[1].content
    op: gradient_samples.recorded(x, 2)
  - name: "failed: inside a dataclass that the op takes"
    description: "`box.content` is off by a constant factor of 2"
    op: gradient_samples.unboxed(x, box, 2)
    inputs:
      x: {shape: [3]}
      box: {gradient_samples.record_of_ones: [3]}

  - {<<: *right, name: "passed: a Jacobian of zeros", description: all zero, op: torch.round}
  - name: "error: only jumps"
    description: No entry of the gradient could be checked
    op: x * 0 + x.detach() + x.detach().sign()
    inputs:
      x: {shape: [3], fill: zeros}

  - {<<: *right, name: "passed: a cache", op: "gradient_samples.cached(x, 1)"}
  - <<: *right
    name: "failed: inside a cache"
    description: factor of 2; output[1].keys
    op: gradient_samples.cached(x, 2)

  - {<<: *right, name: "passed: a reentrant checkpoint", op: {gradient_samples.Checkpointed: [1]}}
  - <<: *right
    name: "passed: a reentrant checkpoint, wrt its weight alone"
    op: {gradient_samples.Checkpointed: [1]}
    checks: [gradcheck: {wrt: weight}]
  - <<: *right
    name: "failed: a weight inside a reentrant checkpoint"
    description: "`weight` is off by a constant factor of 2"
    op: {gradient_samples.Checkpointed: [2]}
