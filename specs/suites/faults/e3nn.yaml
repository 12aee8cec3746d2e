# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Faults of e3nn 0.6
defaults:
  requires: {packages: ["e3nn==0.6.*"], env: [SPECRUNNER_SLOW]}
  checks: [runs]
tests:
  - name: the gradient of a rotation about the y axis
    op: e3nn.o3.axis_angle_to_matrix
    inputs: {axis: {values: [0.0, 1.0, 0.0]}, angle: {shape: []}}
    known_failure: {reason: it goes through Euler angles, message: AcosBackward}

  - name: the Bessel basis at the start of its interval
    op: e3nn.math.soft_one_hot_linspace(x, 0.0, 2.0, 2, 'bessel', True)
    inputs: {x: {values: [0.0]}}
    known_failure: {reason: it divides sin(x) by x, message: a NaN from `div`}
