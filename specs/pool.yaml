# yaml-language-server: $schema=../schema/spec.schema.json
title: A pool of processes
tests:
  # Each sample is a fresh draw of the inputs, sent to the least loaded device.
  - name: every image comes back, as from one process
    op: [{nn.Conv2d: [3, 8, 3]}, nn.ReLU, {nn.AdaptiveAvgPool2d: [1]}]
    inputs:
      image: {shape: [1, 3, 32, 32]}
    devices: [cpu, cuda]
    dtype: float32
    parallel: {mode: pool, samples: 16, workers_per_device: 2}
    checks:
      - same_as_single
      - expect: {shape: [1, 8, 1, 1], finite: true}
