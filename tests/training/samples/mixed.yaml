tests:
  - name: two checks raise, and two do not
    op: nets.Unpicklable
    inputs: {x: {shape: [12, 6]}}
    matrix: {mode: [ddp, data_parallel]}
    parallel: {mode: $mode}
    checks: [same_as_single, checkpoint, {expect: {of: model.absent, equals: 1}}, loss_decreases]
