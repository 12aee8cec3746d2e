# yaml-language-server: $schema=../../schema/spec.schema.json
title: entmax, the sparse relatives of softmax
defaults:
  requires: {packages: [entmax], env: [SPECRUNNER_SLOW]}
  inputs:
    X: {shape: [4, 7]}
# A known failure is tied to the release that has the fault.
x-release: &release {packages: ["entmax==1.3"], env: [SPECRUNNER_SLOW]}
x-scores-and-labels: &scores-and-labels
  X: {shape: [5, 6]}
  target: {shape: [5], fill: integers, high: 6}
tests:
  - name: gives probabilities along any axis
    op: $op
    matrix:
      op: [entmax.sparsemax, entmax.entmax15, entmax.sparsemax_bisect, entmax.entmax_bisect, entmax.normmax_bisect]
      dim: [0, 1, -1]
    inputs:
      X: {shape: [3, 4, 5]}
    options: {dim: $dim}
    checks:
      - gradcheck
      - keeps_inputs
      - repeatable
      - expect: {shape: [3, 4, 5], min: 0}
      - expect:
          of: output.sum($dim)
          equals: 1
      - matches: {layout: noncontiguous}
      - matches: {dtype: float32}

  - name: adding a constant to all scores changes nothing
    op: $op(X + 50)
    matrix:
      op: [entmax.sparsemax, entmax.entmax15, entmax.entmax_bisect, entmax.normmax_bisect, entmax.budget_bisect]
    checks:
      - matches:
          op: $op(X)

  - name: sparsemax is the nearest point of the simplex
    op: entmax.sparsemax
    inputs:
      X: {values: [[1.0, 0.8, -1.0], [3, 0, 0], [2, 2, 2]]}
    checks:
      - expect: {equals: [[0.6, 0.4, 0], [1, 0, 0], [1 / 3, 1 / 3, 1 / 3]]}

  - name: probabilities pass through sparsemax unchanged
    op: entmax.sparsemax
    inputs:
      X: {shape: [4, 7], fill: simplex}
    checks:
      - expect: {equals: {formula: X}}

  - name: a masked score gets no weight and no gradient
    op: $op
    matrix:
      op: [entmax.sparsemax, entmax.entmax15, entmax.sparsemax_bisect, entmax.entmax_bisect, entmax.normmax_bisect]
    inputs:
      X: {values: [[0.5, -inf, 0.5]]}
    checks:
      - runs
      - expect: {equals: [[0.5, 0, 0.5]]}
      - expect: {of: "grad.X[0, 1]", equals: 0}

  - name: a partial sort gives the same as a full one
    op: $op
    matrix: {op: [entmax.sparsemax, entmax.entmax15], k: [1, 3, 100]}
    inputs:
      X: {shape: [4, 20], std: 0.3}
    checks:
      - matches: {options: {k: $k}}

  - name: bisection agrees with the exact method
    op: entmax.entmax_bisect
    cases:
      - {alpha: 2, exact: entmax.sparsemax}
      - {alpha: 1.5, exact: entmax.entmax15}
    options: {alpha: $alpha}
    repeat: 5
    checks:
      - matches: {op: $exact, options: {dim: -1}}

  - name: entmax tends to softmax as alpha tends to 1
    op: entmax.entmax_bisect
    options: {alpha: 1.0001}
    checks:
      - matches: {op: F.softmax, options: {dim: -1}, tolerance: {atol: 1e-3}}

  - name: alpha can be learnt
    op: entmax.entmax_bisect
    inputs:
      X: {shape: [4, 7]}
      alpha: {shape: [4, 1], fill: uniform, low: 1.2, high: 1.9}

  - name: sparsemax_bisect stops after the steps that it is given
    description: One step of bisection cannot reach the exact answer, yet it does.
    op: (entmax.sparsemax_bisect(X, n_iter=1) - entmax.sparsemax(X)).abs().max()
    requires: *release
    known_failure: entmax 1.3 ignores n_iter here, and always takes 50 steps.
    checks:
      - expect: {min: 1e-6}

  - name: a budget is shared out, at most 1 to an entry
    op: entmax.budget_bisect
    matrix: {budget: [2, 3.5], dim: [0, 1, -1]}
    inputs:
      X: {shape: [6, 7], std: 0.5}
    options: {budget: $budget, dim: $dim}
    checks:
      - expect: {min: 0, max: 1}
      - expect:
          of: output.sum($dim)
          equals: $budget

  - name: the gradient of a shared budget
    op: entmax.budget_bisect
    requires: *release
    cases:
      - {shape: [3, 7], dim: -1}
      - {shape: [7, 3], dim: 0}
      - shape: [3, 7]
        dim: 1
        known_failure: In entmax 1.3 the backward raises when the last axis is named by its number.
      - shape: [3, 1, 7]
        dim: -1
        known_failure: In entmax 1.3 the backward mixes up the rows when the axis before the last has size 1.
    inputs:
      X: {shape: $shape, std: 0.5}
    options: {dim: $dim}

  - name: a module does what its function does
    op: $module
    cases:
      - {module: entmax.Sparsemax, function: entmax.sparsemax}
      - {module: entmax.Entmax15, function: entmax.entmax15}
      - {module: entmax.SparsemaxBisect, function: entmax.sparsemax_bisect}
      - {module: entmax.EntmaxBisect, function: entmax.entmax_bisect}
      - {module: entmax.NormmaxBisect, function: entmax.normmax_bisect}
      - {module: entmax.BudgetBisect, function: entmax.budget_bisect}
    checks:
      - matches: {op: $function}

  - name: the gradient of a loss is the prediction less the label
    op: $loss
    cases:
      - {loss: entmax.sparsemax_loss, prediction: entmax.sparsemax}
      - {loss: entmax.entmax15_loss, prediction: entmax.entmax15}
      - {loss: entmax.sparsemax_bisect_loss, prediction: entmax.sparsemax}
      - {loss: entmax.entmax_bisect_loss, prediction: entmax.entmax15}
      - {loss: entmax.normmax_bisect_loss, prediction: entmax.normmax_bisect}
    inputs: *scores-and-labels
    checks:
      - gradcheck
      - keeps_inputs
      - expect: {shape: [5], min: 0, tolerance: {atol: 1e-12}}
      - expect:
          of: grad.X
          equals:
            formula: $prediction(X) - F.one_hot(target, 6)

  - name: a loss module averages its function
    op: $module
    cases:
      - {module: entmax.SparsemaxLoss, function: entmax.sparsemax_loss}
      - {module: entmax.Entmax15Loss, function: entmax.entmax15_loss}
      - {module: entmax.EntmaxBisectLoss, function: entmax.entmax_bisect_loss}
    inputs: *scores-and-labels
    checks:
      - matches:
          op: $function(X, target).mean()

  - name: a loss leaves out ignored labels
    op: {entmax.SparsemaxLoss: {ignore_index: $ignored}}
    requires: *release
    cases:
      - {ignored: 2}
      - {ignored: -100, known_failure: "In entmax 1.3 a label of -100 raises, though that is the default ignore_index."}
    inputs:
      X: {shape: [3, 4]}
      target: {values: [0, 1, $ignored], dtype: int64}
    checks:
      - matches:
          op: entmax.sparsemax_loss(X[:2], target[:2]).mean()

  - name: a masked class adds nothing to a loss
    op: entmax.sparsemax_loss
    requires: *release
    known_failure: In entmax 1.3 a score of -inf, which sparsemax takes well, makes the loss NaN.
    inputs:
      X: {values: [[0.5, 0.2, -inf]]}
      target: {values: [0], dtype: int64}
    checks:
      - matches:
          op: entmax.sparsemax_loss(X[:, :2], target)
