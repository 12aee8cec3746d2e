# yaml-language-server: $schema=../../../schema/spec.schema.json
title: A C++ extension against its Python twin
# The first run builds recurrence.cpp, which needs a C++ compiler and ninja.
vars: {steps: 6, width: 3}
defaults:
  requires: {env: [SPECRUNNER_SLOW]}
  timeout: 10min
  op: recurrence.InCpp
  inputs:
    decay: {shape: [$steps, $width], fill: uniform, low: -1, high: 1}
    x: {shape: [$steps, $width]}
    start: {shape: [$width]}
tests:
  - name: equals the loop at every size
    matrix: {steps: [1, 2, 33], width: [1, 8, 17]}
    dtypes: [float32, float64]
    checks:
      - matches: {op: recurrence.in_python}

  - name: is a well-behaved function
    checks:
      - gradcheck
      - repeatable
      - keeps_inputs
      - matches: {layout: noncontiguous}
      - matches: {dtype: float32}

  - name: without decay it is a running sum
    inputs:
      decay: {shape: [4, 1], fill: ones}
      x: {values: [[1], [2], [3], [4]]}
      start: {values: [10]}
    checks:
      - expect: {equals: [[11], [13], [16], [20]]}

  - name: refuses a start of another width
    inputs:
      decay: {shape: [4, 3]}
      x: {shape: [4, 3]}
      start: {shape: [2]}
    checks:
      - raises: {type: ValueError, message: start must be}

  - name: has no half-precision kernel
    dtype: float16
    checks:
      - raises: {message: not implemented for 'Half'}

  - name: beats the loop on a long sequence
    cases: [{steps: 1000, width: 16}]
    checks:
      - budget: {relative_to: recurrence.in_python, max_ratio: 0.2, backward: true, memory: 1MB}
