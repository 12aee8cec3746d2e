# yaml-language-server: $schema=../schema/spec.schema.json
title: DataParallel
defaults:
  op: [{nn.Conv2d: [2, 3, 3]}, nn.Tanh, nn.Flatten, {nn.Linear: [12, 2]}]
  inputs:
    image: {shape: [6, 2, 4, 4]}
  devices: [cpu, cuda]
  # Without a GPU for each replica, scatter, replicate and gather are emulated, and the report says so.
  parallel: {mode: data_parallel, world_size: 2}
tests:
  - name: replicas equal one module
    checks: [same_as_single, gradcheck]

  # `replica` is the module as one replica's forward saw it.
  - name: a replica holds copies that are in the graph
    checks:
      - expect:
          of: replica[0].weight.is_leaf
          equals: false
      - expect:
          of: replica[0].weight.requires_grad
          equals: true

  - name: each replica stays on its own GPU
    device: cuda
    requires: {gpus: 2}
    checks: [placement]
