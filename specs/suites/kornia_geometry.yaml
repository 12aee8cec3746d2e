# yaml-language-server: $schema=../../schema/spec.schema.json
title: kornia, geometry
defaults:
  requires: {packages: ["kornia>=0.9.2", scipy], env: [SPECRUNNER_SLOW]}
tests:
  - name: a warp that lands on whole pixels
    op: $op
    inputs:
      image: {shape: [1, 2, 5, 5]}
    cases:
      - id: hflip
        op: kornia.geometry.hflip(image)
        plain: image.flip(3)
      - id: vflip
        op: kornia.geometry.vflip(image)
        plain: image.flip(2)
      - id: rot180
        op: kornia.geometry.rot180(image)
        plain: image.flip(2, 3)
      - id: rotate
        op: kornia.geometry.rotate(image, image.new_tensor([90]))
        plain: image.rot90(1, (2, 3))
      - id: translate
        op: kornia.geometry.translate(image, image.new_tensor([[1, 2]]))
        plain: F.pad(image, (1, -1, 2, -2))
      - id: center_crop
        op: kornia.geometry.center_crop(image, (3, 1))
        plain: image[:, :, 1:4, 2:3]
      - id: resize
        op: kornia.geometry.resize(image, (3, 3), align_corners=True)
        plain: image[:, :, ::2, ::2]
      - id: warp_affine
        op: kornia.geometry.warp_affine(image, image.new_tensor([[[0, 1, 0], [1, 0, 0]]]), (5, 5))
        plain: image.mT
      - id: warp_perspective
        op: kornia.geometry.warp_perspective(image, torch.eye(3, dtype=$dtype)[None], (2, 4))
        plain: image[:, :, :2, :4]
    checks:
      - keeps_inputs
      - matches: {op: $plain}

  - name: a warp has gradients for its matrix
    op: $op(image, torch.eye($rows, 3) + change, (4, 5))
    cases:
      - {op: kornia.geometry.warp_affine, rows: 2}
      - {op: kornia.geometry.warp_perspective, rows: 3}
    inputs:
      image: {shape: [2, 1, 5, 6]}
      change: {shape: [2, $rows, 3], std: 0.03}

  - name: four points fix a homography
    op: kornia.geometry.get_perspective_transform(corners, corners + moves)
    inputs:
      corners: {values: [[[0, 0], [4, 0], [4, 3], [0, 3]]]}
      moves: {shape: [1, 4, 2], std: 0.3}
    checks:
      - gradcheck
      - expect:
          of: kornia.geometry.transform_points(output, corners)
          equals: {formula: corners + moves}

  - name: a rotation leaves its centre in place
    op: kornia.geometry.get_rotation_matrix2d
    inputs:
      center: {shape: [3, 2]}
      angle: {shape: [3], std: 90}
      scale: {shape: [3, 2], fill: uniform, low: 0.5, high: 2}
    checks:
      - gradcheck
      - expect:
          of: (output @ F.pad(center, (0, 1), value=1)[..., None])[..., 0]
          equals: {formula: center}

  - name: an inverse affine map
    op: kornia.geometry.invert_affine_transform(torch.eye(2, 3) + change)
    inputs:
      change: {shape: [3, 2, 3], std: 0.2}
    checks:
      - gradcheck
      - matches:
          op: (torch.eye(3) + F.pad(change, (0, 0, 0, 1))).inverse()[:, :2]

  - name: a rigid pose and its inverse cancel
    op: kornia.geometry.compose_transformations(pose, kornia.geometry.inverse_transformation(pose))
    inputs:
      pose:
        formula: kornia.geometry.Rt_to_matrix4x4(rotation, shift)
    given:
      rotation: {shape: [2, 3, 3], fill: orthogonal}
      shift: {shape: [2, 3, 1]}
    checks:
      - gradcheck
      - expect: {equals: {shape: [2, 4, 4], fill: eye}}

  - name: a formula for points
    op: $op
    inputs:
      a: {shape: [4, 3]}
      b: {shape: [4, 3], fill: uniform, low: 0.5, high: 2}
    cases:
      - id: convert_points_to_homogeneous
        op: kornia.geometry.convert_points_to_homogeneous(a)
        plain: F.pad(a, (0, 1), value=1)
      - id: convert_points_from_homogeneous
        op: kornia.geometry.convert_points_from_homogeneous(b)
        plain: b[:, :2] / b[:, 2:]
      - id: cart2pol
        op: kornia.geometry.cart2pol(a, b)
        plain: (a.hypot(b), b.atan2(a))
      - id: pol2cart
        op: kornia.geometry.pol2cart(b, a)
        plain: (b * a.cos(), b * a.sin())
      - id: deg2rad
        op: kornia.geometry.deg2rad(100 * a)
        plain: (100 * a).deg2rad()
      - id: rad2deg
        op: kornia.geometry.rad2deg(a)
        plain: a.rad2deg()
      - id: euclidean_distance
        op: kornia.geometry.euclidean_distance(a, b)
        plain: (a - b).norm(dim=1)
      - id: cross_product_matrix
        op: (kornia.geometry.cross_product_matrix(a) @ b[..., None])[..., 0]
        plain: a.cross(b, dim=1)
      - id: normalize_pixel_coordinates
        op: kornia.geometry.normalize_pixel_coordinates(b[:, :2], 5, 9)
        plain: b[:, :2] / b.new_tensor([4, 2]) - 1
    checks:
      - gradcheck
      - matches: {op: $plain}

  - name: a camera finds a point again from its pixel and depth
    op: kornia.geometry.project_points
    inputs:
      point_3d: {shape: [4, 3], fill: uniform, low: 0.5, high: 2}
      camera_matrix: {values: [[[50, 0, 16], [0, 40, 12], [0, 0, 1]]]}
    checks:
      - gradcheck
      - expect:
          of: kornia.geometry.unproject_points(output, point_3d[:, 2:], camera_matrix)
          equals: {formula: point_3d}

  - name: rotations agree with scipy
    op: $ours
    inputs:
      vector: {shape: [5, 3], std: 0.6}
      quaternion: {shape: [5, 4], fill: unit}
    repeat: 3
    cases:
      - id: axis_angle_to_rotation_matrix
        ours: kornia.geometry.axis_angle_to_rotation_matrix(vector)
        theirs: scipy.spatial.transform.Rotation.from_rotvec(vector).as_matrix()
      - id: axis_angle_to_quaternion
        ours: kornia.geometry.axis_angle_to_quaternion(vector)
        theirs: scipy.spatial.transform.Rotation.from_rotvec(vector).as_quat(scalar_first=True)
      - id: quaternion_to_rotation_matrix
        ours: kornia.geometry.quaternion_to_rotation_matrix(quaternion)
        theirs: scipy.spatial.transform.Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
      - id: quaternion_to_axis_angle
        ours: kornia.geometry.quaternion_to_axis_angle(quaternion)
        theirs: scipy.spatial.transform.Rotation.from_quat(quaternion, scalar_first=True).as_rotvec()
      - id: euler_from_quaternion
        ours: torch.stack(kornia.geometry.euler_from_quaternion(*quaternion.T), 1)
        theirs: scipy.spatial.transform.Rotation.from_quat(quaternion, scalar_first=True).as_euler("xyz")
      - id: quaternion_from_euler
        ours: torch.stack(kornia.geometry.quaternion_from_euler(*vector.T), 1)
        theirs: scipy.spatial.transform.Rotation.from_euler("xyz", vector).as_quat(scalar_first=True)
    checks:
      - gradcheck
      - matches: {op: $theirs, numpy: true}

  # The angle zero is where such code divides by zero, or loses its gradient in a special case.
  - name: a rotation there and back, down to no angle at all
    op: $back($there(vector))
    matrix: {size: [0.5, 1e-4, 0]}
    inputs:
      vector: {formula: $size * direction}
    given:
      direction: {shape: [4, 3], fill: unit}
    cases:
      - {id: matrix, there: kornia.geometry.axis_angle_to_rotation_matrix, back: kornia.geometry.rotation_matrix_to_axis_angle}
      - {id: quaternion, there: kornia.geometry.axis_angle_to_quaternion, back: kornia.geometry.quaternion_to_axis_angle}
      - {id: logarithm, there: kornia.geometry.quaternion_log_to_exp, back: kornia.geometry.quaternion_exp_to_log}
    checks:
      - gradcheck
      - matches: {op: vector + 0}

  - name: a soft argmax finds a sharp peak
    op: kornia.geometry.spatial_soft_argmax2d
    inputs:
      input: {values: [[[[0, 0, 0], [0, 0, 30]]]]}
    options: {normalized_coordinates: false}
    checks:
      - expect: {equals: [[[2, 1]]]}

  - name: a spatial softmax spans the whole plane
    op: kornia.geometry.spatial_softmax2d
    inputs:
      input: {shape: [2, 2, 3, 4]}
    checks:
      - matches:
          op: input.flatten(2).softmax(2).view_as(input)
