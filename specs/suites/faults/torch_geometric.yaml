# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Faults of torch-geometric 2.8
defaults:
  requires: {packages: ["torch_geometric==2.8.*"], env: [SPECRUNNER_SLOW]}
tests:
  - name: the gradient of HeteroBatchNorm
    op: {torch_geometric.nn.HeteroBatchNorm: [4, 1]}
    inputs: {x: {shape: [3, 4]}, type_vec: {values: [0, 0, 0], dtype: int64}}
    checks: [gradcheck]
    known_failure: {reason: it takes the mean and variance under no_grad, message: The gradient for `x` is wrong}

  - name: a graph's aggregate does not depend on the other graphs
    op: $op
    call: model(x, index)[0]
    inputs: {x: {shape: [3, 4]}, index: {values: [0, 1, 1], dtype: int64}}
    checks: [matches: {op: "model(x[:1], index[:1])[0]"}]
    cases:
      - {id: LSTM, op: {torch_geometric.nn.aggr.LSTMAggregation: [4, 3]}}
      - {id: GRU, op: {torch_geometric.nn.aggr.GRUAggregation: [4, 3]}}
      - {id: LCM, op: {torch_geometric.nn.aggr.LCMAggregation: [4, 3]}}
    known_failure: {reason: it reads the zeros that pad a graph to the largest one, message: "`output` differs"}

  - name: LayerNorm of one graph, with and without a batch vector
    op: {torch_geometric.nn.LayerNorm: [4]}
    inputs: {x: {shape: [2, 4], std: 0.001}, batch: {values: [0, 0], dtype: int64}}
    checks: [matches: {op: model(x)}]
    known_failure: {reason: one adds eps to the variance and the other to its root, message: "`output` differs"}

  - name: ASAPooling in float64
    op: {torch_geometric.nn.ASAPooling: [4]}
    dtype: float64
    inputs: {x: {shape: [2, 4]}, edge_index: {values: [[0, 1], [1, 0]], dtype: int64}}
    checks: [runs]
    known_failure: {reason: its adjacency matrix is always float32, message: expected scalar type Double}
