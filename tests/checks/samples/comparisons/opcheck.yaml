defaults:
  inputs:
    x: {shape: [4]}
  checks: [opcheck]
tests:
  - {name: "passed: a right operator", op: registered_ops.right, tolerance: {atol: 0}}
  - {name: "passed: an operator that declares its write", op: registered_ops.fill, options: {value: 2.0}}
  - {name: "passed: an in-place operator of torch", op: torch.ops.aten.sin_.default}
  - {name: "passed: no backward, and none wanted", op: registered_ops.no_backward, inputs: {x: {shape: [4], requires_grad: false}}}
  - {name: "failed: an undeclared write", description: "schema", op: registered_ops.mutating}
  - {name: "failed: a fake of the wrong shape", description: "fake (meta) kernel", op: registered_ops.wrong_fake}
  - {name: "failed: no fake", description: "fake (meta) kernel", op: registered_ops.no_fake}
  - {name: "failed: no backward", description: "requires_grad: false", op: registered_ops.no_backward}
  - {name: "error: a plain function", description: needs a registered operator, op: torch.sin}
  - {name: "error: a formula", description: needs a registered operator, op: registered_ops.right(x)}
  - {name: "error: several overloads", description: "`torch.ops.aten.sin.default`", op: torch.ops.aten.sin}
  - {name: "error: a missing argument", description: arguments do not fit, op: registered_ops.fill}
