# yaml-language-server: $schema=../../schema/spec.schema.json
title: torch's modules in bfloat16, with many rows
defaults: {dtype: float32, hunt: {trials: 40}, timeout: 30s}
tests:
  - name: norms and reductions
    op: $op
    inputs: {x: {shape: [4096, 8, 4]}}
    dtype: bfloat16
    hunt: false
    checks: [matches: {dtype: float64}]
    cases:
      - {id: LayerNorm, op: {nn.LayerNorm: [4]}}
      - {id: RMSNorm, op: {nn.RMSNorm: [4]}}
      - {id: GroupNorm, op: {nn.GroupNorm: [2, 8]}}
      - {id: BatchNorm1d, op: {nn.BatchNorm1d: [8]}}
      - {id: InstanceNorm1d, op: {nn.InstanceNorm1d: {args: [8], affine: true}}}
      - {id: PReLU, op: {nn.PReLU: [8]}}
      - {id: Linear, op: {nn.Linear: [4, 3]}}
      - {id: Conv1d, op: {nn.Conv1d: [8, 3, 2]}}
      - {id: Softmax, op: {nn.Softmax: [0]}}
      - {id: LogSoftmax, op: {nn.LogSoftmax: [0]}}
