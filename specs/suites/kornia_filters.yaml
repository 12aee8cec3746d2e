# yaml-language-server: $schema=../../schema/spec.schema.json
title: kornia, filters and morphology against scipy
defaults:
  requires: {packages: ["kornia>=0.9.2", scipy], env: [SPECRUNNER_SLOW]}
  inputs:
    image: {shape: [2, 2, 6, 7], fill: uniform}
tests:
  # What kornia calls `reflect`, scipy calls `mirror`.
  - name: a window filter at every kind of border
    op: $ours(image, (3, 5), border_type=$border.kornia)
    matrix:
      border:
        - {kornia: reflect, scipy: mirror}
        - {kornia: replicate, scipy: nearest}
        - {kornia: circular, scipy: wrap}
        - {kornia: constant, scipy: constant}
    cases:
      - {id: box_blur, ours: kornia.filters.box_blur, theirs: scipy.ndimage.uniform_filter}
      - {id: median_blur, ours: kornia.filters.median_blur, theirs: scipy.ndimage.median_filter}
    checks:
      - gradcheck
      - matches:
          op: $theirs(image, (1, 1, 3, 5), mode=$border.scipy)
          numpy: true

  - name: a filter that scipy has too
    op: $ours
    cases:
      - id: gaussian_blur2d
        ours: kornia.filters.gaussian_blur2d(image, (3, 5), (0.8, 1.5))
        theirs: scipy.ndimage.gaussian_filter(image, (0.8, 1.5), radius=(1, 2), axes=(2, 3), mode="mirror")
      - id: unsharp_mask
        ours: kornia.filters.unsharp_mask(image, (3, 3), (1.0, 1.0))
        theirs: 2 * image - scipy.ndimage.gaussian_filter(image, 1, radius=1, axes=(2, 3), mode="mirror")
      - id: laplacian
        ours: kornia.filters.laplacian(image, 3, normalized=False)
        theirs: 9 * (scipy.ndimage.uniform_filter(image, (1, 1, 3, 3), mode="mirror") - image)
      - id: spatial_gradient
        ours: kornia.filters.spatial_gradient(image, normalized=False)[0, 0, 0]
        theirs: scipy.ndimage.sobel(image[0, 0], 1, mode="nearest")
      - id: sobel
        ours: kornia.filters.sobel(image, normalized=False, eps=0.0)[0, 0]
        theirs: >-
          np.hypot(scipy.ndimage.sobel(image[0, 0], 0, mode="nearest"),
          scipy.ndimage.sobel(image[0, 0], 1, mode="nearest"))
    checks:
      - gradcheck
      - keeps_inputs
      - matches: {op: $theirs, numpy: true}
      - matches: {layout: channels_last}
      # Where an image is nearly flat, the direction of an edge, and so sobel's gradient, is lost in float32.
      - matches: {dtype: float32, gradients: false}

  - name: filter2d correlates or convolves
    op: kornia.filters.filter2d
    cases:
      - {behaviour: corr, theirs: scipy.ndimage.correlate}
      - {behaviour: conv, theirs: scipy.ndimage.convolve}
    inputs:
      image: {shape: [2, 2, 6, 7]}
      kernel: {shape: [1, 3, 5]}
    options: {behaviour: $behaviour}
    checks:
      - gradcheck
      - matches:
          op: $theirs(image, kernel[None], mode="mirror")
          numpy: true

  - name: two passes give the same as one
    op: $op
    cases:
      - {id: box_blur, op: "kornia.filters.box_blur(image, (3, 5), separable=separable)"}
      - {id: gaussian_blur2d, op: "kornia.filters.gaussian_blur2d(image, 5, (1.0, 2.0), separable=separable)"}
    options: {separable: true}
    checks:
      - matches: {options: {separable: false}}

  - name: smoothing stays within the range of the image
    op: $op
    cases:
      - {id: bilateral_blur, op: "kornia.filters.bilateral_blur(image, 3, 0.3, (1.0, 1.0))"}
      - {id: motion_blur, op: "kornia.filters.motion_blur(image, 3, 30.0, 0.5)"}
      - {id: blur_pool2d, op: "kornia.filters.blur_pool2d(image, 3)"}
      - {id: max_blur_pool2d, op: "kornia.filters.max_blur_pool2d(image, 3)"}
      - {id: pyrdown, op: kornia.geometry.pyrdown(image)}
      - {id: pyrup, op: kornia.geometry.pyrup(image)}
    checks:
      - gradcheck
      - repeatable
      - expect: {min: 0, max: 1}
      - matches: {layout: noncontiguous}

  - name: morphology with a lopsided kernel
    op: $ours(image, kernel, border_type="replicate")
    cases:
      - {id: dilation, ours: kornia.morphology.dilation, theirs: scipy.ndimage.grey_dilation}
      - {id: erosion, ours: kornia.morphology.erosion, theirs: scipy.ndimage.grey_erosion}
      - {id: opening, ours: kornia.morphology.opening, theirs: scipy.ndimage.grey_opening}
      - {id: closing, ours: kornia.morphology.closing, theirs: scipy.ndimage.grey_closing}
      - {id: gradient, ours: kornia.morphology.gradient, theirs: scipy.ndimage.morphological_gradient}
      - {id: top_hat, ours: kornia.morphology.top_hat, theirs: scipy.ndimage.white_tophat}
      - {id: bottom_hat, ours: kornia.morphology.bottom_hat, theirs: scipy.ndimage.black_tophat}
    given:
      kernel: {values: [[1, 1, 0], [0, 1, 1], [0, 0, 0]]}
    checks:
      - gradcheck
      - matches:
          op: $theirs(image, footprint=kernel[None, None], mode="nearest")
          numpy: true
