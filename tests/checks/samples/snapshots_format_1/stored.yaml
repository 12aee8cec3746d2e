# The snapshot beside this spec is of format 1. Never record it anew: users' files must go on opening.
tests:
  - name: every kind of result
    op: (x * x, x * 1j, x > 1, None, "word")
    inputs:
      x: {values: [1, 2, 3]}
    checks:
      - snapshot: {gradients: true}
