# yaml-language-server: $schema=../../schema/spec.schema.json
title: kornia
vars:
  image: {shape: [2, 3, 6, 8], fill: uniform}
  points: {shape: [5, 3]}
defaults: {dtype: float32, hunt: {trials: 40}, timeout: 30s}
x-once: &once {dtype: float64, hunt: false}
tests:
  - &colours_and_enhancement
    name: colours and enhancement
    op: $op
    inputs: {x: $image}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: rgb_to_hsv, op: kornia.color.rgb_to_hsv}
      - {id: rgb_to_hls, op: kornia.color.rgb_to_hls}
      - {id: hsv_to_rgb, op: kornia.color.hsv_to_rgb}
      - {id: hls_to_rgb, op: kornia.color.hls_to_rgb}
      - {id: rgb_to_lab, op: kornia.color.rgb_to_lab}
      - {id: rgb_to_luv, op: kornia.color.rgb_to_luv}
      - {id: lab_to_rgb, op: "kornia.color.lab_to_rgb(100 * x)"}
      - {id: luv_to_rgb, op: "kornia.color.luv_to_rgb(100 * x)"}
      - {id: rgb_to_linear_rgb, op: kornia.color.rgb_to_linear_rgb}
      - {id: linear_rgb_to_rgb, op: kornia.color.linear_rgb_to_rgb}
      - {id: rgb_to_xyz, op: kornia.color.rgb_to_xyz}
      - {id: rgb_to_ycbcr, op: kornia.color.rgb_to_ycbcr}
      - {id: ycbcr_to_rgb, op: kornia.color.ycbcr_to_rgb}
      - {id: rgb_to_yuv420, op: kornia.color.rgb_to_yuv420}
      - {id: rgb_to_yuv422, op: kornia.color.rgb_to_yuv422}
      - {id: rgb_to_grayscale, op: kornia.color.rgb_to_grayscale}
      - {id: sepia, op: kornia.color.sepia}
      - {id: rgb_to_raw, op: "kornia.color.rgb_to_raw(x, kornia.color.CFA.BG)"}
      - {id: raw_to_rgb, op: "kornia.color.raw_to_rgb(x[:, :1], kornia.color.CFA.BG)"}
      - {id: adjust_brightness, op: "kornia.enhance.adjust_brightness(x, 0.2)"}
      - {id: adjust_contrast, op: "kornia.enhance.adjust_contrast(x, 1.2)"}
      - {id: adjust_contrast_with_mean_subtraction, op: "kornia.enhance.adjust_contrast_with_mean_subtraction(x, 0.7)"}
      - {id: adjust_gamma, op: "kornia.enhance.adjust_gamma(x, 0.5)"}
      - {id: adjust_hue, op: "kornia.enhance.adjust_hue(x, 0.5)"}
      - {id: adjust_log, op: kornia.enhance.adjust_log}
      - {id: adjust_saturation, op: "kornia.enhance.adjust_saturation(x, 0.5)"}
      - {id: adjust_saturation_with_gray_subtraction, op: "kornia.enhance.adjust_saturation_with_gray_subtraction(x, 0.5)"}
      - {id: adjust_sigmoid, op: kornia.enhance.adjust_sigmoid}
      - {id: equalize_clahe, op: "kornia.enhance.equalize_clahe(x, 2.0, (2, 2), True)"}
      - {id: image_histogram2d, op: "kornia.enhance.image_histogram2d(x, 0.0, 1.0, 8, return_pdf=True)"}
      - {id: integral_image, op: kornia.enhance.integral_image}
      - {id: invert, op: kornia.enhance.invert}
      - {id: normalize, op: "kornia.enhance.normalize(x, 0.5, 0.2)"}
      - {id: denormalize, op: "kornia.enhance.denormalize(x, 0.5, 0.2)"}
      - {id: normalize_min_max, op: kornia.enhance.normalize_min_max}
      - {id: sharpness, op: "kornia.enhance.sharpness(x, 0.6)"}
      - {id: solarize, op: kornia.enhance.solarize}
  - {<<: [*once, *colours_and_enhancement], name: "colours and enhancement, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - &filters_and_responses
    name: filters and responses
    op: $op
    inputs: {x: {shape: [2, 3, 6, 8]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: bilateral_blur, op: "kornia.filters.bilateral_blur(x, 3, 0.5, (1.0, 1.0))"}
      - {id: joint_bilateral_blur, op: "kornia.filters.joint_bilateral_blur(x, x.flip(1), 3, 0.5, (1.0, 1.0), color_distance_type='l2')"}
      - {id: blur_pool2d, op: "kornia.filters.blur_pool2d(x, 3)"}
      - {id: max_blur_pool2d, op: "kornia.filters.max_blur_pool2d(x, 3)"}
      - {id: box_blur, op: "kornia.filters.box_blur(x, 3)"}
      - {id: gaussian_blur2d, op: "kornia.filters.gaussian_blur2d(x, 3, (1.0, 1.0))"}
      - {id: guided_blur, op: "kornia.filters.guided_blur(x[:, :1], x, 3, 0.01)"}
      - {id: laplacian, op: "kornia.filters.laplacian(x, 3)"}
      - {id: median_blur, op: "kornia.filters.median_blur(x, 3)"}
      - {id: motion_blur, op: "kornia.filters.motion_blur(x, 3, 30.0, 0.5)"}
      - {id: sobel, op: kornia.filters.sobel}
      - {id: spatial_gradient, op: "kornia.filters.spatial_gradient(x, order=2)"}
      - {id: spatial_gradient3d, op: "kornia.filters.spatial_gradient3d(x[:, None])"}
      - {id: unsharp_mask, op: "kornia.filters.unsharp_mask(x, 3, (1.0, 1.0))"}
      - {id: canny, op: "kornia.filters.canny(x, kernel_size=3)[0]"}
      - {id: fft_conv, op: "kornia.filters.fft_conv(x, x.new_ones(1, 3, 2))"}
      - {id: filter3d, op: "kornia.filters.filter3d(x[:, None], x.new_ones(1, 3, 2, 3))"}
      - {id: dilation, op: "kornia.morphology.dilation(x, x.new_ones(3, 2))"}
      - {id: erosion, op: "kornia.morphology.erosion(x, x.new_ones(3, 2))"}
      - {id: opening, op: "kornia.morphology.opening(x, x.new_ones(3, 3))"}
      - {id: closing, op: "kornia.morphology.closing(x, x.new_ones(3, 3))"}
      - {id: gradient, op: "kornia.morphology.gradient(x, x.new_ones(3, 3))"}
      - {id: top_hat, op: "kornia.morphology.top_hat(x, x.new_ones(3, 3))"}
      - {id: harris_response, op: kornia.feature.harris_response}
      - {id: gftt_response, op: kornia.feature.gftt_response}
      - {id: hessian_response, op: kornia.feature.hessian_response}
      - {id: dog_response, op: "kornia.feature.dog_response(x[:, None])"}
      - {id: spatial_softmax2d, op: kornia.geometry.spatial_softmax2d}
      - {id: spatial_soft_argmax2d, op: kornia.geometry.spatial_soft_argmax2d}
      - {id: spatial_expectation2d, op: kornia.geometry.spatial_expectation2d}
      - {id: conv_soft_argmax2d, op: kornia.geometry.conv_soft_argmax2d}
      - {id: conv_soft_argmax3d, op: "kornia.geometry.conv_soft_argmax3d(x[:, None])"}
      - {id: nms2d, op: "kornia.geometry.nms2d(x, (3, 3))"}
      - {id: pyrdown, op: kornia.geometry.pyrdown}
      - {id: pyrup, op: kornia.geometry.pyrup}
      - {id: resize, op: "kornia.geometry.resize(x, (4, 5), antialias=True)"}
      - {id: center_crop, op: "kornia.geometry.center_crop(x, (3, 4))"}
      - {id: rotate, op: "kornia.geometry.rotate(x, x.new_full([len(x)], 20))"}
      - {id: translate, op: "kornia.geometry.translate(x, x.new_full([len(x), 2], 0.3))"}
      - {id: shear, op: "kornia.geometry.shear(x, x.new_full([len(x), 2], 0.13))"}
      - {id: elastic_transform2d, op: "kornia.geometry.elastic_transform2d(x, x[:, :2], (3, 3), (1.0, 1.0))"}
      - {id: extract_tensor_patches, op: "kornia.contrib.extract_tensor_patches(x, 2, 2)"}
      - {id: total_variation, op: kornia.losses.total_variation}
  - {<<: [*once, *filters_and_responses], name: "filters and responses, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - &losses_between_images
    name: losses between images
    op: $op
    inputs: {a: $image, b: $image}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: ssim_loss, op: "kornia.losses.ssim_loss(a, b, 3)"}
      - {id: ssim3d_loss, op: "kornia.losses.ssim3d_loss(a[:, None], b[:, None], 3)"}
      - {id: inverse_depth_smoothness_loss, op: "kornia.losses.inverse_depth_smoothness_loss(a[:, :1], b)"}
      - {id: js_div_loss_2d, op: kornia.losses.js_div_loss_2d}
      - {id: kl_div_loss_2d, op: "kornia.losses.kl_div_loss_2d(a + 0.01, b)"}
      - {id: mutual_information_loss_2d, op: "kornia.losses.mutual_information_loss_2d(a, b, num_bins=8)"}
      - {id: normalized_mutual_information_loss_2d, op: "kornia.losses.normalized_mutual_information_loss_2d(a, b, num_bins=8)"}
      - {id: aepe, op: "kornia.metrics.aepe(a[..., :2], b[..., :2])"}
      - {id: root_mean_squared_disparity_error, op: kornia.metrics.root_mean_squared_disparity_error}
      - {id: histogram_matching, op: "kornia.contrib.histogram_matching(a.detach(), b)"}
  - {<<: [*once, *losses_between_images], name: "losses between images, as written", checks: [gradcheck, keeps_inputs]}

  - &losses_for_labels
    name: losses for labels
    op: $op
    inputs: {x: {shape: [2, 3, 4, 5]}, labels: {shape: [2, 4, 5], fill: integers, high: 3}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: focal_loss, op: "kornia.losses.focal_loss(x, labels, 0.5, 0.5)"}
      - {id: binary_focal_loss_with_logits, op: "kornia.losses.binary_focal_loss_with_logits(x[:, 0], labels.gt(0).to(x.dtype), gamma=0.5)"}
      - {id: dice_loss, op: "kornia.losses.dice_loss(x, labels, 'macro')"}
      - {id: tversky_loss, op: "kornia.losses.tversky_loss(x, labels, 0.3, 0.7)"}
      - {id: lovasz_softmax_loss, op: kornia.losses.lovasz_softmax_loss}
      - {id: lovasz_hinge_loss, op: "kornia.losses.lovasz_hinge_loss(x[:, :1], labels.gt(0).long())"}
      - {id: HausdorffERLoss, op: "kornia.losses.HausdorffERLoss(k=2)(x, labels[:, None])"}
  - {<<: [*once, *losses_for_labels], name: "losses for labels, as written", checks: [gradcheck, keeps_inputs]}

  - &rotations_and_points
    name: rotations and points
    op: $op
    inputs: {v: $points}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: axis_angle_to_rotation_matrix, op: kornia.geometry.axis_angle_to_rotation_matrix}
      - {id: axis_angle_to_quaternion, op: kornia.geometry.axis_angle_to_quaternion}
      - {id: quaternion_log_to_exp, op: kornia.geometry.quaternion_log_to_exp}
      - {id: rotation_matrix_to_axis_angle, op: "kornia.geometry.rotation_matrix_to_axis_angle(kornia.geometry.axis_angle_to_rotation_matrix(v.tanh()))"}
      - {id: rotation_matrix_to_quaternion, op: "kornia.geometry.rotation_matrix_to_quaternion(kornia.geometry.axis_angle_to_rotation_matrix(v.tanh()))"}
      - {id: quaternion_to_axis_angle, op: "kornia.geometry.quaternion_to_axis_angle(kornia.geometry.axis_angle_to_quaternion(v.tanh()))"}
      - {id: quaternion_exp_to_log, op: "kornia.geometry.quaternion_exp_to_log(kornia.geometry.axis_angle_to_quaternion(v.tanh()))"}
      - {id: quaternion_to_rotation_matrix, op: "kornia.geometry.quaternion_to_rotation_matrix(F.pad(v, [1, 0], value=1))"}
      - {id: quaternion_from_euler, op: "kornia.geometry.quaternion_from_euler(*v.unbind(1))"}
      - {id: euler_from_quaternion, op: "kornia.geometry.euler_from_quaternion(*kornia.geometry.quaternion_from_euler(*v.tanh().unbind(1)))"}
      - {id: So3.exp, op: "kornia.geometry.So3.exp(v).matrix()"}
      - {id: So3.log, op: "kornia.geometry.So3.exp(v.tanh()).log()"}
      - {id: So3.right_jacobian, op: "kornia.geometry.So3.right_jacobian(v)"}
      - {id: So3.left_jacobian, op: "kornia.geometry.So3.left_jacobian(v)"}
      - {id: Se3.exp, op: "kornia.geometry.Se3.exp(torch.cat([v + 1, v], 1)).matrix()"}
      - {id: Se3.log, op: "kornia.geometry.Se3.exp(torch.cat([v + 1, v.tanh()], 1)).log()"}
      - {id: Se2.exp, op: "kornia.geometry.Se2.exp(v).matrix()"}
      - {id: Se2.log, op: "kornia.geometry.Se2.exp(v.tanh()).log()"}
      - {id: cart2pol, op: "kornia.geometry.cart2pol(v[:, 0] + 0, v[:, 1])"}
      - {id: pol2cart, op: "kornia.geometry.pol2cart(v[:, 0], v[:, 1])"}
      - {id: euclidean_distance, op: "kornia.geometry.euclidean_distance(v, v.flip(1))"}
      - {id: cross_product_matrix, op: kornia.geometry.cross_product_matrix}
      - {id: solve_quadratic, op: "kornia.geometry.solve_quadratic(v.clamp(max=9).exp() * v.new_tensor([1, 9, -1]))"}
      - {id: solve_cubic, op: "kornia.geometry.solve_cubic(F.pad(v, [1, 0], value=1))"}
      - {id: solve_quartic, op: "kornia.geometry.solve_quartic(F.pad(v, [2, 0], value=1))"}
      - {id: distort_points_kannala_brandt, op: "kornia.geometry.camera.distort_points_kannala_brandt(v[:, :2], v.new_tensor([9, 9, 4, 4, 0.1, 0.01, 0, 0]))"}
      - {id: dx_distort_points_kannala_brandt, op: "kornia.geometry.camera.dx_distort_points_kannala_brandt(v[:, :2], v.new_tensor([9, 9, 4, 4, 0.1, 0.01, 0, 0]))"}
      - {id: undistort_points_kannala_brandt, op: "kornia.geometry.camera.undistort_points_kannala_brandt(v[:, :2].tanh(), v.new_tensor([9, 9, 0, 0, 0.1, 0.01, 0, 0]))"}
      - {id: get_projective_transform, op: "kornia.geometry.get_projective_transform(v, v, v.tanh()[:, :1].expand(-1, 3) + 2)"}
      - {id: get_rotation_matrix2d, op: "kornia.geometry.get_rotation_matrix2d(v[:, :2], v[:, 2], v[:, :2].tanh() + 2)"}
  - {<<: [*once, *rotations_and_points], name: "rotations and points, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - &local_frames
    name: local frames
    op: $op
    inputs: {laf: {shape: [4, 5, 2, 3]}}
    hunt: {trials: 40, vary: [sizes, layouts, memory, reuse]}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: get_laf_scale, op: kornia.feature.get_laf_scale}
      - {id: get_laf_orientation, op: kornia.feature.get_laf_orientation}
      - {id: get_laf_center, op: kornia.feature.get_laf_center}
      - {id: make_upright, op: kornia.feature.make_upright}
      - {id: laf_to_three_points, op: kornia.feature.laf_to_three_points}
      - {id: laf_from_three_points, op: kornia.feature.laf_from_three_points}
      - {id: laf_to_boundary_points, op: "kornia.feature.laf_to_boundary_points(laf, 6)"}
      - {id: scale_laf, op: "kornia.feature.scale_laf(laf, 2.0)"}
      - {id: rotate_laf, op: "kornia.feature.rotate_laf(laf, laf[..., 0, :1])"}
      - {id: set_laf_orientation, op: "kornia.feature.set_laf_orientation(laf, laf[..., 0, :1])"}
  - {<<: [*once, *local_frames], name: "local frames, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - &two_views
    name: two views
    op: $op
    inputs: {p: {shape: [4, 9, 2]}, q: {shape: [4, 9, 2]}, m: {shape: [4, 3, 3], fill: positive_definite}}
    hunt: {trials: 40, vary: [layouts, memory, reuse]}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: sampson_epipolar_distance, op: kornia.geometry.sampson_epipolar_distance}
      - {id: symmetrical_epipolar_distance, op: kornia.geometry.symmetrical_epipolar_distance}
      - {id: left_to_right_epipolar_distance, op: kornia.geometry.left_to_right_epipolar_distance}
      - {id: right_to_left_epipolar_distance, op: kornia.geometry.right_to_left_epipolar_distance}
      - {id: get_closest_point_on_epipolar_line, op: kornia.geometry.get_closest_point_on_epipolar_line}
      - {id: oneway_transfer_error, op: kornia.geometry.oneway_transfer_error}
      - {id: symmetric_transfer_error, op: kornia.geometry.symmetric_transfer_error}
      - {id: sampson_homography_distance, op: kornia.geometry.homography.sampson_homography_distance}
      - {id: compute_correspond_epilines, op: "kornia.geometry.compute_correspond_epilines(p + q, m)"}
      - {id: transform_points, op: "kornia.geometry.transform_points(m, p + q)"}
      - {id: find_homography_dlt, op: "kornia.geometry.find_homography_dlt(p, q) @ m"}
      - {id: find_fundamental, op: "kornia.geometry.find_fundamental(p, q) @ m"}
      - {id: get_perspective_transform, op: "kornia.geometry.get_perspective_transform(p[:, :4], q[:, :4]) @ m"}
      - {id: normalize_points, op: "kornia.geometry.epipolar.normalize_points(p + q)[1] @ m"}
      - {id: triangulate_points, op: "kornia.geometry.triangulate_points(F.pad(m, [0, 1]), F.pad(m, [0, 1], value=1), p, q)"}
      - {id: get_tps_transform, op: "kornia.geometry.get_tps_transform(p, q)[1] * m[..., :2]"}
      - {id: undistort_points, op: "kornia.geometry.undistort_points(p, m, 0.01 * q[:, :4, 0])"}
      - {id: distort_points, op: "kornia.geometry.distort_points(p, m, 0.01 * q[:, :4, 0])"}
  - {<<: [*once, *two_views], name: "two views, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - &descriptors
    name: descriptors
    op: $op
    inputs: {x: {shape: [3, 1, 12, 12], fill: uniform}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: SIFTDescriptor, op: {kornia.feature.SIFTDescriptor: [12, 4, 2]}}
      - {id: DenseSIFTDescriptor, op: {kornia.feature.DenseSIFTDescriptor: [4, 2]}}
      - {id: PatchAffineShapeEstimator, op: {kornia.feature.PatchAffineShapeEstimator: [12]}}
      - {id: PatchDominantGradientOrientation, op: {kornia.feature.PatchDominantGradientOrientation: [12]}}
      - {id: FilterResponseNorm2d, op: {kornia.feature.FilterResponseNorm2d: [1]}}
      - {id: TLU, op: {kornia.feature.TLU: [1]}}
  - {<<: [*once, *descriptors], name: "descriptors, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}
