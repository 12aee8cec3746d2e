defaults:
  inputs:
    x: {shape: [6, 4]}
  checks: [keeps_inputs]
tests:
  - {name: "passed: a plain function", op: torch.sin}
  - {name: "passed: the input itself is returned", op: nn.Identity}
  - {name: "passed: a view used twice", op: "(x.view(-1), x.t(), x.view(-1))"}
  - {name: "passed: running statistics are no input", op: {nn.BatchNorm1d: [4]}}
  - {name: "passed: a NaN stays a NaN", op: torch.neg, inputs: {x: {values: [nan, 1]}}}
  - {name: "passed: a sparse input", op: x * 2, inputs: {x: {shape: [4, 4], layout: sparse_coo}}}
  - name: "passed: a write that changes nothing here"
    description: writes to `x` in place
    op: torch.relu_
    inputs: {x: {shape: [4], fill: uniform}}
  - {name: "failed: in place", description: "forward changed its input `x`", op: {nn.ReLU: {inplace: true}}}
  - {name: "failed: a tiny write behind autograd's back", description: 4 of 24 entries, op: compared_ops.through_numpy}
  - {name: "failed: the shape", description: "has shape [1, 6, 4]", op: x.unsqueeze_(0)}
  - name: "failed: an integer input"
    op: x.add_(1)
    inputs: {x: {shape: [4], fill: integers, high: 5}}
  - name: "failed: a tensor under options"
    description: "`running_mean`"
    op: F.batch_norm
    options: {running_mean: {shape: [4]}, running_var: {shape: [4], fill: ones}, training: true}
  - name: "failed: an entry taken from a dict"
    description: "`batch[\"x\"]`, which is gone"
    op: compared_ops.takes_from
    inputs: {batch: {dict: {x: {shape: [4]}, y: {shape: [4]}}}}
  - {name: "failed: the incoming gradient", description: "backward changed the incoming gradient", op: compared_ops.SpoilsGradient}
  - {name: "failed: the input, in the backward", description: "backward changed the input `x`", op: compared_ops.SpoilsInputLater}
  - {name: "error: no tensor", description: nothing to watch, op: torch.ones, inputs: {n: 3}}
