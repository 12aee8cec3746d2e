defaults:
  inputs: {x: {shape: [3]}}
  parallel: {mode: pool, samples: 12}
tests:
  - {name: "passed: a module", description: 12 of 12 samples succeeded; 12 on cpu, op: {nn.Linear: [3, 2]}}
  - {name: "passed: a random op", op: nn.Dropout}
  - {name: "passed: other checks", op: torch.exp, checks: [runs, {expect: {min: 0}}]}
  - {name: "error: lost samples", description: of 12 samples succeeded; SIGKILL, op: hazards.killed_if_positive}
  - {name: "failed: differs from one process", description: 0 of 12, op: hazards.depends_on_its_process}
  - {name: "failed: some samples are wrong", op: torch.clone, checks: [{expect: {of: "output[0]", min: 0}}]}
  - {name: "failed: state kept between samples", op: hazards.counts_its_calls}
  - {name: "passed: a NaN that the author wrote", op: torch.clone, inputs: {x: {values: [nan, 1]}}}
