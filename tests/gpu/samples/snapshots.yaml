tests:
  - name: drifting
    op: device_ops.drift
    devices: [DEVICE]
    inputs: {x: {shape: [4, 5]}}
    checks: [snapshot: {gradients: true}]
