# yaml-language-server: $schema=../schema/spec.schema.json
title: Modules
vars: {width: 8}
tests:
  # For a module, `gradcheck` covers the parameters as well as the inputs.
  - name: layer norm
    op: {nn.LayerNorm: [$width]}
    inputs:
      input: {shape: [4, $width]}

  - name: a chain of layers
    op: [{nn.Linear: [$width, 2 * $width]}, nn.ReLU, {nn.Linear: [2 * $width, 1]}]
    inputs:
      x: {shape: [4, $width]}
    checks:
      - gradcheck
      - runs: {every_parameter: true}

  # `cases` lists rows of variables by hand, and even the op may be one.
  - name: recurrent layers
    op: $layer
    cases:
      - {id: gru, layer: {nn.GRU: [$width, 4]}}
      - {id: lstm, layer: {nn.LSTM: [$width, 4]}}
    inputs:
      input: {shape: [5, 2, $width]}
    checks:
      - gradcheck
      - expect:
          of: output[0]
          shape: [5, 2, 4]

  # `call` replaces the plain call, and knows the op as `model`.
  - name: self-attention
    op: {nn.MultiheadAttention: {embed_dim: $width, num_heads: 2}}
    call: model(x, x, x)
    inputs:
      x: {shape: [5, 2, $width]}

  - name: chosen weights give a known answer
    op: {nn.Linear: [2, 1]}
    weights:
      weight: {values: [[2, -1]]}
      bias: 0.5
    inputs:
      input: {values: [[3, 4]]}
    checks:
      - expect: {equals: [[2.5]]}

  - name: dropout is off in evaluation
    op: {nn.Dropout: [0.5]}
    eval: true
    inputs:
      input: {shape: [16]}
    checks:
      - expect:
          equals:
            formula: input
