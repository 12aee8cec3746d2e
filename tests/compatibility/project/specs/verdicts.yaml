# A case of each check and of each outcome, for the keys of the JSON results.
title: Verdicts
defaults:
  inputs: {x: {shape: [4, 2]}}
tests:
  - name: right
    op: torch.sin
    tags: [quick]
    description: Every check holds.
    checks:
      - gradcheck
      - gradgradcheck
      - runs
      - expect: {shape: [4, 2]}
      - expect: {min: -1, max: 1, finite: true}
      - matches: {op: np.sin, numpy: true}
      - repeatable
      - keeps_inputs
      - budget: {time: 1min}
  - name: wrong
    op: ops.WrongSign
    retries: 1
    checks: [gradcheck, expect: {equals: x}, matches: {op: x * 2}]
  - {name: raises, op: x @ x, checks: [raises: {type: RuntimeError, message: shapes}, runs]}
  - {name: no such op, op: ops.absent}
  - {name: known, op: ops.WrongSign, known_failure: the sign is wrong}
  - {name: needs a package, op: torch.sin, requires: {packages: [specrunner-has-no-such-package]}}
  - name: trains
    op: {nn.Linear: [2, 2]}
    parallel: {mode: ddp}
    checks: [same_as_single, ranks_agree, checkpoint, placement, loss_decreases]
  - name: trains differently
    op: {nn.BatchNorm1d: [2]}
    parallel: {mode: ddp}
