# yaml-language-server: $schema=../../schema/spec.schema.json
title: kornia, colours and tones
defaults:
  requires: {packages: ["kornia>=0.9.2"], env: [SPECRUNNER_SLOW]}
  inputs:
    image: {shape: [2, 3, 4, 5], fill: uniform, low: 0.02, high: 0.98}
tests:
  - name: there and back again
    op: $there
    cases:
      - {id: bgr, there: kornia.color.rgb_to_bgr, back: kornia.color.bgr_to_rgb}
      - {id: hsv, there: kornia.color.rgb_to_hsv, back: kornia.color.hsv_to_rgb}
      - {id: hls, there: kornia.color.rgb_to_hls, back: kornia.color.hls_to_rgb}
      - {id: xyz, there: kornia.color.rgb_to_xyz, back: kornia.color.xyz_to_rgb}
      - {id: lab, there: kornia.color.rgb_to_lab, back: kornia.color.lab_to_rgb}
      - {id: luv, there: kornia.color.rgb_to_luv, back: kornia.color.luv_to_rgb}
      - {id: yuv, there: kornia.color.rgb_to_yuv, back: kornia.color.yuv_to_rgb}
      - {id: ycbcr, there: kornia.color.rgb_to_ycbcr, back: kornia.color.ycbcr_to_rgb}
      - {id: linear, there: kornia.color.rgb_to_linear_rgb, back: kornia.color.linear_rgb_to_rgb}
    checks:
      - gradcheck
      - keeps_inputs
      - matches: {layout: channels_last}
      - expect:
          of: $back(output)
          equals: {formula: image}
          tolerance: {atol: 1e-6}

  - name: known colours
    op: $op(torch.tensor($rgb, dtype=$dtype).view(3, 1, 1)).flatten()
    inputs: {}
    cases:
      - {id: green in hsv, op: kornia.color.rgb_to_hsv, rgb: [0, 1, 0], wanted: [2.0943951, 1, 1]}
      - {id: blue in hls, op: kornia.color.rgb_to_hls, rgb: [0, 0, 1], wanted: [4.1887902, 0.5, 1]}
      - {id: white in lab, op: kornia.color.rgb_to_lab, rgb: [1, 1, 1], wanted: [100, 0, 0]}
      - {id: white in xyz, op: kornia.color.rgb_to_xyz, rgb: [1, 1, 1], wanted: [0.9505, 1, 1.089]}
      - {id: grey in ycbcr, op: kornia.color.rgb_to_ycbcr, rgb: [0.3, 0.3, 0.3], wanted: [0.3, 0.5, 0.5]}
    checks:
      # Published values and constants have four digits or so.
      - expect: {equals: $wanted, tolerance: {atol: 0.005}}

  - name: black, white and grey pixels have finite gradients
    op: $op
    matrix:
      op:
        - kornia.color.rgb_to_hsv
        - kornia.color.rgb_to_hls
        - kornia.color.rgb_to_lab
        - kornia.color.rgb_to_luv
        - kornia.color.linear_rgb_to_rgb
      level: [0, 0.5, 1]
    dtypes: [float32, float16]
    inputs:
      image: {shape: [1, 3, 2, 2], fill: $level}
    checks: [runs]

  - name: a pixel formula
    op: $op
    cases:
      - id: rgb_to_grayscale
        op: kornia.color.rgb_to_grayscale(image)
        formula: 0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]
      - id: grayscale_to_rgb
        op: kornia.color.grayscale_to_rgb(image[:, :1])
        formula: image[:, [0, 0, 0]]
      - id: rgba_to_rgb
        op: kornia.color.rgba_to_rgb(image[:, [0, 1, 2, 0]])
        formula: image * image[:, :1] + 1 - image[:, :1]
      - id: adjust_brightness
        op: kornia.enhance.adjust_brightness(image, 0.25)
        formula: (image + 0.25).clamp(0, 1)
      - id: adjust_contrast
        op: kornia.enhance.adjust_contrast(image, 1.5)
        formula: (image * 1.5).clamp(0, 1)
      - id: adjust_gamma
        op: kornia.enhance.adjust_gamma(image, 2.2, 0.9)
        formula: 0.9 * image ** 2.2
      - id: adjust_sigmoid
        op: kornia.enhance.adjust_sigmoid(image, 0.4, 6)
        formula: (6 * (image - 0.4)).sigmoid()
      - id: adjust_log
        op: kornia.enhance.adjust_log(image)
        formula: (1 + image).log2()
      - id: adjust_saturation
        op: kornia.enhance.adjust_saturation(image, 0.0)
        formula: image.amax(1, keepdim=True).expand_as(image)
      - id: adjust_hue
        op: kornia.enhance.adjust_hue(image, 2 * math.pi / 3)
        formula: image.roll(1, 1)
      - id: invert
        op: kornia.enhance.invert(image)
        formula: 1 - image
      - id: solarize
        op: kornia.enhance.solarize(image, 0.6)
        formula: image.where(image < 0.6, 1 - image)
      - id: normalize
        op: kornia.enhance.normalize(image, image[0, :, 0, 0], image[1, :, 0, 0])
        formula: (image - image[0, :, :1, :1]) / image[1, :, :1, :1]
      - id: denormalize
        op: kornia.enhance.denormalize(image, image[0, :, 0, 0], image[1, :, 0, 0])
        formula: image * image[1, :, :1, :1] + image[0, :, :1, :1]
      - id: add_weighted
        op: kornia.enhance.add_weighted(image, 0.3, image.flip(0), 0.5, 0.1)
        formula: 0.3 * image + 0.5 * image.flip(0) + 0.1
      - id: sharpness
        op: kornia.enhance.sharpness(image, 1.0)
        formula: image + 0
    checks:
      - gradcheck
      - keeps_inputs
      - matches: {op: $formula}

  - name: normalize_min_max stretches each plane
    op: kornia.enhance.normalize_min_max
    options: {min_val: -1.0, max_val: 3.0}
    checks:
      - gradcheck
      - expect: {of: "output.amin([2, 3])", equals: -1}
      - expect: {of: "output.amax([2, 3])", equals: 3, tolerance: {atol: 1e-4}}

  - name: posterize keeps the highest bits
    op: kornia.enhance.posterize
    options: {bits: 2}
    checks:
      - expect:
          equals:
            formula: (image * 255 // 64) * 64 / 255

  - name: an image needs three channels
    op: $op
    matrix:
      op: [kornia.color.rgb_to_hsv, kornia.color.rgb_to_lab, kornia.color.rgb_to_grayscale]
    inputs:
      image: {shape: [1, 2, 4, 4]}
    checks:
      - raises: {type: Exception, message: "3"}
