defaults:
  inputs: {x: {shape: [3]}}
  checks: [snapshot]
tests:
  - {name: module, op: {nn.Linear: [3, 2]}, checks: [snapshot: {gradients: true}]}
  - {name: two draws, op: torch.sin, repeat: 2, dtype: float32}
  - {name: nested, op: ops.nested}
  # The release left the second output of these two out of the snapshot.
  - {name: beside a registered class, op: ops.beside_registered}
  - {name: beside a plain object, op: ops.beside_plain}
  - {name: an op that has changed, op: ops.changed}
