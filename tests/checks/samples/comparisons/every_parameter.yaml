defaults:
  inputs:
    x: {shape: [3, 4]}
  checks: [{runs: {every_parameter: true}}]
tests:
  - {name: "passed: all are used", op: {nn.Linear: [4, 2]}}
  - {name: "passed: a frozen layer needs none", op: {compared_ops.Spare: {frozen: true}}}
  - {name: "passed: an unused layer, when nobody asks", op: compared_ops.Spare, checks: [runs]}
  - {name: "failed: an unused layer", description: "2 of 4 parameters: `spare.weight`, `spare.bias`", op: compared_ops.Spare}
  - name: "failed: a detached weight"
    description: "1 of 2 parameters: `weight`"
    op: {nn.Linear: [4, 2]}
    call: F.linear(x, model.weight.detach(), model.bias)
  - name: "failed: a module among the options"
    description: "`layer.spare.weight`"
    op: layer(x)
    options: {layer: {compared_ops.Spare: []}}
  - {name: "error: no parameter", description: nothing to check, op: torch.sin}
