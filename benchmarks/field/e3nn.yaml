# yaml-language-server: $schema=../../schema/spec.schema.json
title: e3nn
vars:
  vectors: {shape: [5, 3]}
  angles: {shape: [5], fill: uniform, low: 0, high: 3.14159}
defaults: {dtype: float32, hunt: {trials: 40}, timeout: 30s}
x-once: &once {dtype: float64, hunt: false}
tests:
  - &rotations_from_angles
    name: rotations from angles
    op: $op
    inputs: {a: $angles, b: $angles, c: $angles}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: angles_to_matrix, op: "e3nn.o3.angles_to_matrix(a, b, c)"}
      - {id: angles_to_quaternion, op: "e3nn.o3.angles_to_quaternion(a, b, c)"}
      - {id: angles_to_xyz, op: "e3nn.o3.angles_to_xyz(a, b + c)"}
      - {id: matrix_x, op: "e3nn.o3.matrix_x(a + b + c)"}
      - {id: matrix_y, op: "e3nn.o3.matrix_y(a + b + c)"}
      - {id: matrix_z, op: "e3nn.o3.matrix_z(a + b + c)"}
      - {id: wigner_D, op: "e3nn.o3.wigner_D(2, a, b, c)"}
      - {id: spherical_harmonics_alpha_beta, op: "e3nn.o3.spherical_harmonics_alpha_beta(2, a, b + c)"}
      - {id: spherical_harmonics_alpha, op: "e3nn.o3.spherical_harmonics_alpha(2, a + b + c)"}
  - {<<: [*once, *rotations_from_angles], name: "rotations from angles, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - name: a rotation survives a round trip
    op: $op
    inputs: {axis: {shape: [5, 3], fill: unit}, angle: $angles}
    checks: [matches: {op: $plain, gradients: false}]
    cases:
      - {id: matrix_to_angles, op: "e3nn.o3.angles_to_matrix(*e3nn.o3.matrix_to_angles(e3nn.o3.axis_angle_to_matrix(axis, angle)))", plain: "e3nn.o3.axis_angle_to_matrix(axis, angle)"}
      - {id: matrix_to_axis_angle, op: "e3nn.o3.axis_angle_to_matrix(*e3nn.o3.matrix_to_axis_angle(e3nn.o3.axis_angle_to_matrix(axis, angle)))", plain: "e3nn.o3.axis_angle_to_matrix(axis, angle)"}
      - {id: matrix_to_quaternion, op: "e3nn.o3.quaternion_to_matrix(e3nn.o3.matrix_to_quaternion(e3nn.o3.axis_angle_to_matrix(axis, angle)))", plain: "e3nn.o3.axis_angle_to_matrix(axis, angle)"}
      - {id: quaternion_to_axis_angle, op: "e3nn.o3.axis_angle_to_matrix(*e3nn.o3.quaternion_to_axis_angle(e3nn.o3.axis_angle_to_quaternion(axis, angle)))", plain: "e3nn.o3.axis_angle_to_matrix(axis, angle)"}
      - {id: axis_angle_to_angles, op: "e3nn.o3.angles_to_matrix(*e3nn.o3.axis_angle_to_angles(axis, angle))", plain: "e3nn.o3.axis_angle_to_matrix(axis, angle)"}
      - {id: compose_axis_angle, op: "e3nn.o3.axis_angle_to_matrix(*e3nn.o3.compose_axis_angle(axis, angle, axis, angle))", plain: "e3nn.o3.axis_angle_to_matrix(axis, 2 * angle)"}

  - &functions_of_vectors
    name: functions of vectors
    op: $op
    inputs: {x: $vectors}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: spherical_harmonics, op: "e3nn.o3.spherical_harmonics([0, 1, 2, 3], x, True)"}
      - {id: spherical_harmonics_2, op: "e3nn.o3.spherical_harmonics([0, 1, 2, 3], x, False)"}
      - {id: axis_angle_to_matrix, op: "e3nn.o3.axis_angle_to_matrix(x + 0.0, x.sum(1))"}
      - {id: axis_angle_to_quaternion, op: "e3nn.o3.axis_angle_to_quaternion(x + 0.0, x.sum(1))"}
      - {id: compose_quaternion, op: "e3nn.o3.compose_quaternion(F.pad(x, [1, 0], value=1), F.pad(x, [0, 1], value=1))"}
      - {id: inverse_quaternion, op: "e3nn.o3.inverse_quaternion(F.pad(x, [1, 0], value=1))"}
      - {id: soft_unit_step, op: "e3nn.math.soft_unit_step(x)"}
      - {id: gaussian, op: "e3nn.math.soft_one_hot_linspace(x, 0.0, 2.0, 4, 'gaussian', True)"}
      - {id: cosine, op: "e3nn.math.soft_one_hot_linspace(x, 0.0, 2.0, 4, 'cosine', True)"}
      - {id: smooth_finite, op: "e3nn.math.soft_one_hot_linspace(x, 0.0, 2.0, 4, 'smooth_finite', True)"}
      - {id: fourier, op: "e3nn.math.soft_one_hot_linspace(x, 0.0, 2.0, 4, 'fourier', True)"}
      - {id: bessel_basis, op: "e3nn.math.soft_one_hot_linspace(x.abs(), 0.0, 2.0, 4, 'bessel', True)"}
      - {id: bessel, op: "e3nn.math.bessel(x.abs(), 4, 2.0)"}
  - {<<: [*once, *functions_of_vectors], name: "functions of vectors, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - &layers
    name: layers
    op: $op
    inputs: {x: {shape: [5, 8]}}
    eval: true
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: Linear, op: {e3nn.o3.Linear: {args: ["2x0e+2x1o", "3x0e+1x1o"], biases: true}}}
      - {id: Norm, op: {e3nn.o3.Norm: ["2x0e+2x1o"]}}
      - {id: TensorSquare, op: {e3nn.o3.TensorSquare: ["2x0e+2x1o"]}}
      - {id: NormActivation, op: {e3nn.nn.NormActivation: ["2x0e+2x1o", {nn.Sigmoid: []}]}}
      - {id: BatchNorm, op: {e3nn.nn.BatchNorm: ["2x0e+2x1o"]}}
      - {id: Gate, op: {e3nn.nn.Gate: ["4x0e", [{nn.Tanh: []}], "1x0e", [{nn.Sigmoid: []}], "1x1o"]}}
      - {id: Activation, op: {e3nn.nn.Activation: ["2x0e+2x1o", [{nn.Tanh: []}, null]]}}
      - {id: FullyConnectedNet, op: {e3nn.nn.FullyConnectedNet: [[8, 4, 2], {nn.SiLU: []}]}}
      - {id: ExtractIr, op: {e3nn.nn.ExtractIr: ["2x0e+2x1o", "1o"]}}
  - {<<: [*once, *layers], name: "layers, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}

  - &batch_norm_while_it_trains
    name: batch norm while it trains
    op: $op
    inputs: {x: {shape: [5, 3, 8]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: BatchNorm, op: {e3nn.nn.BatchNorm: ["2x0e+2x1o"]}}
      - {id: BatchNorm_2, op: {e3nn.nn.BatchNorm: {args: ["2x0e+2x1o"], instance: true, reduce: max}}}
  - {<<: [*once, *batch_norm_while_it_trains], name: "batch norm while it trains, as written", checks: [gradcheck, keeps_inputs]}

  - &products
    name: products
    op: $op
    inputs: {a: {shape: [5, 4]}, b: {shape: [5, 4]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: FullyConnectedTensorProduct, op: {e3nn.o3.FullyConnectedTensorProduct: ["0e+1o", "0e+1o", "2x0e+1o+2e"]}}
      - {id: FullTensorProduct, op: {e3nn.o3.FullTensorProduct: ["0e+1o", "0e+1o"]}}
      - {id: ElementwiseTensorProduct, op: {e3nn.o3.ElementwiseTensorProduct: ["0e+1o", "0e+1o"]}}
  - {<<: [*once, *products], name: "products, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}

  - &signals_on_a_sphere
    name: signals on a sphere
    op: $op
    call: $call
    inputs: {x: {shape: [5, 9]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: ToS2Grid, op: {e3nn.o3.ToS2Grid: [2, 6]}, call: "model(x)"}
      - {id: FromS2Grid, op: {e3nn.o3.FromS2Grid: [[6, 9], 2]}, call: "model(x[:, None].expand(-1, 6, -1))"}
      - {id: S2Activation, op: {e3nn.nn.S2Activation: ["0e+1o+2e", {nn.Tanh: []}, 10]}, call: "model(x)"}
  - {<<: [*once, *signals_on_a_sphere], name: "signals on a sphere, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}
