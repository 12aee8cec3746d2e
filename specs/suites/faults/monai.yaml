# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Faults of MONAI 1.6
vars:
  image: {shape: [2, 2, 2, 2], layout: channels_last}
defaults:
  requires: {packages: ["monai==1.6.*"], env: [SPECRUNNER_SLOW]}
  dtype: float32
  checks: [runs]
x-view: &view {reason: it takes a view of its input, message: view size is not compatible}
tests:
  - name: FocalLoss of a confident prediction
    op: {monai.losses.FocalLoss: {gamma: 0.5, use_softmax: true}}
    inputs: {input: {values: [[[20.0], [0.0]]]}, target: {values: [[[1.0], [0.0]]], requires_grad: false}}
    known_failure: {reason: a power below 1 has an infinite slope at 0, message: PowBackward}

  - name: JukeboxLoss of a flat image
    op: {monai.losses.JukeboxLoss: [2]}
    inputs: {input: {shape: [1, 1, 1, 2], fill: ones}, target: {shape: [1, 1, 1, 2]}}
    known_failure: {reason: it takes the root of an amplitude of 0, message: SqrtBackward}

  - name: ContrastiveLoss at a low temperature
    op: {monai.losses.ContrastiveLoss: {temperature: 0.01}}
    inputs: {input: {shape: [2, 2]}, target: {shape: [2, 2]}}
    known_failure: {reason: an exponential overflows, message: an infinity from `exp`}

  - name: MeanFilter takes a channels-last image
    op: {monai.networks.layers.MeanFilter: [2, 3]}
    inputs: {x: $image}
    known_failure: *view

  - name: Flatten takes a channels-last image
    op: {monai.networks.layers.Flatten: []}
    inputs: {x: $image}
    known_failure: *view

  - name: compute_mmd takes channels-last images
    op: monai.metrics.compute_mmd(a, b, None)
    inputs: {a: $image, b: $image}
    known_failure: *view
