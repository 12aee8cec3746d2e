# A spec is a list of tests. `specrunner run` runs every spec in this folder.
# `specrunner explain KEY` describes any key, and `specrunner new OP` writes a spec for your own op.
tests:
  - name: softmax has the right gradient
    op: F.softmax  # what is tested
    inputs:  # passed in this order
      input: {shape: [3, 4]}  # a tensor of random numbers, the same on every run
    options:  # passed by name
      dim: 1
    hunt: true  # also try other sizes, values and memory layouts
    checks:
      - gradcheck  # the backward agrees with finite differences
      - expect:
          of: output.sum(1)
          equals: 1

  - name: a linear layer takes any batch size
    op:
      nn.Linear: {in_features: 4, out_features: 2}
    matrix:  # one case for each value
      batch: [1, 8]
    inputs:
      input: {shape: [$batch, 4]}
    checks:
      - expect: {shape: [$batch, 2]}
