# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Image classifiers from timm, with random weights
defaults:
  requires: {packages: [timm], env: [SPECRUNNER_SLOW]}
  eval: true
  dtypes: [float32, bfloat16]
  inputs:
    images: {shape: [2, 3, 32, 32]}
  checks: [independent_samples, reloads]
tests:
  - name: convolutions
    op: {tiny_models.classifier: [$architecture]}
    matrix:
      architecture: [test_resnet, test_efficientnet, test_convnext, test_nfnet, test_byobnet, mobilenetv3_small_050, regnety_002]

  - name: state spaces
    op: {tiny_models.classifier: [test_mambaout]}

  - name: attention
    op: {tiny_models.classifier: {architecture: $architecture, img_size: 32}}
    matrix:
      architecture: [test_vit, xcit_nano_12_p16_224]
