# yaml-language-server: $schema=../../schema/spec.schema.json
title: torchdiffeq
defaults:
  inputs:
    start: {shape: [4], fill: uniform, low: -2, high: 2}
    rates: {shape: [4], fill: uniform, low: -1, high: 1}
    times: {values: [0.1, 0.23, 0.4]}
  hunt: {trials: 10, keep: [times]}
  timeout: 30s
  checks:
    - matches: {op: "odes.exact(start, rates, times)", tolerance: {rtol: 0.03, atol: 0.03}}
    - keeps_inputs
tests:
  - name: adaptive steps
    op: odes.solved($method, start, rates, times, adjoint=$adjoint)
    matrix:
      method: [dopri5, dopri8, bosh3, fehlberg2]
      adjoint: [false, true]

  - name: fixed steps
    op: odes.solved($method, start, rates, times, adjoint=$adjoint, step_size=0.02)
    matrix:
      method: [euler, midpoint, heun2, heun3, rk4, explicit_adams, implicit_adams]
      adjoint: [false, true]
