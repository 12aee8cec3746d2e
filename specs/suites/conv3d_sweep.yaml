# yaml-language-server: $schema=../../schema/spec.schema.json
title: Is one shape of a 1×1 Conv3d oddly slow?
# Such a convolution is a matrix product, so it should cost about as much as that product does.
# A library that picks a poor algorithm for one channel count shows as a FAIL in the sweep's grid.
tests:
  - name: a 1×1 convolution keeps up with a matrix product
    requires: {env: [SPECRUNNER_SLOW]}
    op: {nn.Conv3d: {in_channels: $from, out_channels: $to, kernel_size: 1, bias: false}}
    cases:
      - {from: 512, to: 1800}
      - {from: 512, to: 2047}
      - {from: 512, to: 2048}
      - {from: 1024, to: 1024}
      - {from: 1024, to: 512}
      - {from: 2048, to: 512}
    matrix: {tuned: [false, true]}
    settings: {cudnn_benchmark: $tuned}
    devices: [cpu, cuda]
    dtype: float32
    inputs:
      input: {shape: [4, $from, 4, 7, 7]}
    checks:
      - budget:
          time: 5s
          backward: true
          relative_to: model.weight.flatten(1) @ input.flatten(2)
          max_ratio: 5
