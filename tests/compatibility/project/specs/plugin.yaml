defaults:
  inputs: {x: {shape: [4, 3, 5]}}
tests:
  - name: layer norm treats each sample alone
    op: {nn.LayerNorm: [5]}
    checks: [batch_independent, batch_independent: {axis: 1}]

  - name: batch norm does not
    op: {nn.BatchNorm1d: [3]}
    checks: [batch_independent]
    known_failure: it normalises over the batch
