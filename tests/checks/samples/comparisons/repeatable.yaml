defaults:
  inputs:
    x: {shape: [6, 4]}
  checks: [repeatable]
tests:
  - {name: "passed: a plain function", op: torch.sin}
  - {name: "passed: an in-place op", op: torch.relu_}
  - {name: "passed: integer results", op: torch.argsort}
  - {name: "passed: running statistics", op: {nn.BatchNorm1d: [4]}}
  - {name: "passed: buffers that feed the output", op: {nn.utils.spectral_norm: [{nn.Linear: [4, 4]}]}}
  - {name: "passed: dropout in evaluation mode", op: nn.Dropout, eval: true}
  - {name: "passed: numbers drawn and not used", op: x + 0 * torch.rand(1)}
  - {name: "failed: dropout", description: "draws random numbers; eval: true", op: nn.Dropout}
  - {name: "failed: Python's generator", description: draws random numbers, op: x + random.random()}
  - {name: "failed: a draw that mostly agrees", op: compared_ops.sometimes_dropped, matrix: {seed: {from: 1, to: 8}}}
  - {name: "failed: a generator of its own", description: from the same seed too, op: compared_ops.own_generator}
  - {name: "failed: state in a plain attribute", description: state kept between calls, op: compared_ops.Counter}
  - {name: "failed: noise in the last digits of a gradient", description: "gradient for `x`", op: compared_ops.NoisyBackward}
  - {name: "passed: noise within a written tolerance", op: compared_ops.NoisyBackward, tolerance: {atol: 1e-12}}
  - name: "failed: noise written to the same memory"
    op: compared_ops.into_scratch(x, torch.rand(()))
    inputs: {x: {shape: [4]}}
  - {name: "error: no output", description: Nothing was compared, op: "x[:0]"}
