# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Pretrained ResNet-50
# The first run downloads about 100 MB from the Hugging Face hub.
defaults:
  requires: {packages: [transformers], env: [SPECRUNNER_SLOW]}
  timeout: 15min
  op: {transformers.ResNetForImageClassification.from_pretrained: [microsoft/resnet-50]}
  # Replicas each see one image, so batch statistics would differ from those of the whole batch.
  eval: true
  inputs:
    pixel_values: {shape: [2, 3, 224, 224], fill: uniform, low: -1, high: 1, seed: 12345}
tests:
  - name: two replicas equal one module
    devices: [cpu, cuda]
    given:
      labels: {shape: [2], fill: integers, high: 1000}
    parallel: {mode: data_parallel, world_size: 2}
    train:
      loss: F.cross_entropy(output.logits, labels)
      optimizer: {optim.SGD: {lr: 0.001}}
      steps: 2
    checks: [same_as_single]

  - name: scores a thousand classes and trains every layer
    dtype: float32
    checks:
      - expect: {of: output.logits, shape: [2, 1000], finite: true}
      - runs: {every_parameter: true}
      - matches: {dtype: float64, gradients: false, tolerance: {atol: 1e-4}}
