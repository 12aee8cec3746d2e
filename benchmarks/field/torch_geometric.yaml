# yaml-language-server: $schema=../../schema/spec.schema.json
title: torch-geometric
vars:
  nodes: {shape: [7, 4]}
  edges: {shape: [2, 12], fill: integers, high: 7}
  graphs: {values: [0, 0, 0, 1, 1, 2, 2], dtype: int64}
defaults: {dtype: float32, hunt: {trials: 40}, timeout: 30s}
x-once: &once {dtype: float64, hunt: false}
tests:
  - &aggregations
    name: aggregations
    op: $op
    inputs: {x: $nodes, index: {shape: [7], fill: integers, high: 3}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: SumAggregation, op: {torch_geometric.nn.aggr.SumAggregation: []}}
      - {id: MeanAggregation, op: {torch_geometric.nn.aggr.MeanAggregation: []}}
      - {id: MaxAggregation, op: {torch_geometric.nn.aggr.MaxAggregation: []}}
      - {id: MinAggregation, op: {torch_geometric.nn.aggr.MinAggregation: []}}
      - {id: MulAggregation, op: {torch_geometric.nn.aggr.MulAggregation: []}}
      - {id: VarAggregation, op: {torch_geometric.nn.aggr.VarAggregation: []}}
      - {id: StdAggregation, op: {torch_geometric.nn.aggr.StdAggregation: []}}
      - {id: SoftmaxAggregation, op: {torch_geometric.nn.aggr.SoftmaxAggregation: {learn: true}}}
      - {id: PowerMeanAggregation, op: {torch_geometric.nn.aggr.PowerMeanAggregation: {p: 2.0}}}
      - {id: MedianAggregation, op: {torch_geometric.nn.aggr.MedianAggregation: []}}
      - {id: QuantileAggregation, op: {torch_geometric.nn.aggr.QuantileAggregation: [0.3]}}
      - {id: VariancePreservingAggregation, op: {torch_geometric.nn.aggr.VariancePreservingAggregation: []}}
      - {id: MultiAggregation, op: {torch_geometric.nn.aggr.MultiAggregation: [[sum, mean, min, max]]}}
      - {id: AttentionalAggregation, op: {torch_geometric.nn.aggr.AttentionalAggregation: [{nn.Linear: [4, 1]}]}}
      - {id: DeepSetsAggregation, op: {torch_geometric.nn.aggr.DeepSetsAggregation: [{nn.Linear: [4, 3]}, {nn.Linear: [3, 2]}]}}
  - {<<: [*once, *aggregations], name: "aggregations, as written", checks: [gradcheck, keeps_inputs]}

  - name: a graph's aggregate does not depend on the other graphs
    op: $op
    call: $call
    inputs: {x: {shape: [5, 4]}, other: {shape: [9, 4]}}
    eval: true
    checks: [matches: {op: $plain}]
    cases:
      - {id: SortAggregation, op: {torch_geometric.nn.aggr.SortAggregation: [3]}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}
      - {id: Set2Set, op: {torch_geometric.nn.aggr.Set2Set: [4, 2]}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}
      - {id: SetTransformerAggregation, op: {torch_geometric.nn.aggr.SetTransformerAggregation: [4]}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}
      - {id: GraphMultisetTransformer, op: {torch_geometric.nn.aggr.GraphMultisetTransformer: [4, 2]}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}
      - {id: LCMAggregation, op: {torch_geometric.nn.aggr.LCMAggregation: [4, 4]}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}
      - {id: LSTMAggregation, op: {torch_geometric.nn.aggr.LSTMAggregation: [4, 3]}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}
      - {id: GRUAggregation, op: {torch_geometric.nn.aggr.GRUAggregation: [4, 3]}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}
      - {id: MLPAggregation, op: {torch_geometric.nn.aggr.MLPAggregation: {args: [4, 3, 12], num_layers: 1}}, call: "graphs.together(model, x, other)[:1]", plain: "graphs.alone(model, x)"}

  - name: a graph's norm does not depend on the other graphs
    op: $op
    call: $call
    inputs: {x: {shape: [5, 4]}, other: {shape: [9, 4]}}
    checks: [runs, matches: {op: $plain}]
    cases:
      - {id: GraphNorm, op: {torch_geometric.nn.norm.GraphNorm: [4]}, call: "graphs.together(model, x, other)[:len(x)]", plain: "model(x)"}
      - {id: InstanceNorm, op: {torch_geometric.nn.norm.InstanceNorm: [4]}, call: "graphs.together(model, x, other)[:len(x)]", plain: "model(x)"}
      - {id: LayerNorm, op: {torch_geometric.nn.norm.LayerNorm: [4]}, call: "graphs.together(model, x, other)[:len(x)]", plain: "model(x)"}
      - {id: GraphSizeNorm, op: {torch_geometric.nn.norm.GraphSizeNorm: []}, call: "graphs.together(model, x, other)[:len(x)]", plain: "model(x)"}
      - {id: PairNorm, op: {torch_geometric.nn.norm.PairNorm: []}, call: "graphs.together(model, x, other)[:len(x)]", plain: "model(x)"}
      - {id: MeanSubtractionNorm, op: {torch_geometric.nn.norm.MeanSubtractionNorm: []}, call: "graphs.together(model, x, other)[:len(x)]", plain: "model(x)"}

  - &other_norms
    name: other norms
    op: $op
    call: $call
    inputs: {x: $nodes}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: BatchNorm, op: {torch_geometric.nn.norm.BatchNorm: [4]}, call: "model(x)"}
      - {id: DiffGroupNorm, op: {torch_geometric.nn.norm.DiffGroupNorm: [4, 2]}, call: "model(x)"}
      - {id: MessageNorm, op: {torch_geometric.nn.norm.MessageNorm: [true]}, call: "model(x, x.flip(0))"}
      - {id: HeteroLayerNorm, op: {torch_geometric.nn.norm.HeteroLayerNorm: [4, 2]}, call: "model(x, torch.arange(len(x)) % 2)"}
      - {id: HeteroBatchNorm, op: {torch_geometric.nn.norm.HeteroBatchNorm: [4, 2]}, call: "model(x, torch.arange(len(x)) % 2)"}
  - {<<: [*once, *other_norms], name: "other norms, as written", checks: [gradcheck, keeps_inputs, reloads]}

  - name: utilities over groups
    op: $op
    inputs: {x: {shape: [9]}, other: {shape: [5]}}
    checks: [matches: {op: $plain, gradients: false}]
    cases:
      - {id: softmax, op: "graphs.together(torch_geometric.utils.softmax, x, other)[:len(x)]", plain: "x.softmax(0)"}
      - {id: group_argsort, op: "graphs.together(torch_geometric.utils.group_argsort, x, other, stable=True)[:len(x)]", plain: "x.argsort(stable=True).argsort()"}
      - {id: scatter, op: "graphs.together(torch_geometric.utils.scatter, x, other, reduce='max')[0]", plain: "x.max()"}
      - {id: to_dense_batch, op: "graphs.together(torch_geometric.utils.to_dense_batch, x, other)[0][0, :len(x)]", plain: "x + 0"}
      - {id: segment_logsumexp, op: "torch_geometric.utils.segment_logsumexp(torch.cat([x, other]), torch.tensor([0, len(x), len(x) + len(other)]), 0)[0]", plain: "x.logsumexp(0)"}
      - {id: segment, op: "torch_geometric.utils.segment(torch.cat([x, other]), torch.tensor([0, len(x), len(x) + len(other)]), 'max')[0]", plain: "x.max()"}
      - {id: cumsum, op: "torch_geometric.utils.cumsum(torch.cat([x, other]))[1:]", plain: "torch.cat([x, other]).cumsum(0)"}

  - &utilities_over_edges
    name: utilities over edges
    op: $op
    inputs: {edge_index: $edges, weight: {shape: [12], fill: uniform, low: 0.1, high: 2}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: add_self_loops, op: "torch_geometric.utils.add_self_loops(edge_index, weight, 'mean')"}
      - {id: add_remaining_self_loops, op: "torch_geometric.utils.add_remaining_self_loops(edge_index, weight)"}
      - {id: remove_self_loops, op: "torch_geometric.utils.remove_self_loops(edge_index, weight)"}
      - {id: segregate_self_loops, op: "torch_geometric.utils.segregate_self_loops(edge_index, weight)"}
      - {id: coalesce, op: "torch_geometric.utils.coalesce(edge_index, weight)"}
      - {id: to_undirected, op: "torch_geometric.utils.to_undirected(edge_index, weight)"}
      - {id: sort_edge_index, op: "torch_geometric.utils.sort_edge_index(edge_index, weight)"}
      - {id: get_laplacian, op: "torch_geometric.utils.get_laplacian(edge_index, weight, 'sym')"}
      - {id: to_dense_adj, op: "torch_geometric.utils.to_dense_adj(edge_index, edge_attr=weight)"}
      - {id: remove_isolated_nodes, op: "torch_geometric.utils.remove_isolated_nodes(edge_index, weight)"}
      - {id: get_self_loop_attr, op: "torch_geometric.utils.get_self_loop_attr(edge_index, weight)"}
  - {<<: [*once, *utilities_over_edges], name: "utilities over edges, as written", checks: [gradcheck, keeps_inputs]}

  - &convolutions
    name: convolutions
    op: $op
    inputs: {x: $nodes, edge_index: $edges}
    eval: true
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: GCNConv, op: {torch_geometric.nn.GCNConv: [4, 3]}}
      - {id: ChebConv, op: {torch_geometric.nn.ChebConv: [4, 3, 3]}}
      - {id: SAGEConv, op: {torch_geometric.nn.SAGEConv: {args: [4, 3], normalize: true}}}
      - {id: GraphConv, op: {torch_geometric.nn.GraphConv: [4, 3]}}
      - {id: GatedGraphConv, op: {torch_geometric.nn.GatedGraphConv: [4, 2]}}
      - {id: ResGatedGraphConv, op: {torch_geometric.nn.ResGatedGraphConv: [4, 3]}}
      - {id: GATConv, op: {torch_geometric.nn.GATConv: {args: [4, 3], heads: 2}}}
      - {id: GATv2Conv, op: {torch_geometric.nn.GATv2Conv: {args: [4, 3], heads: 2}}}
      - {id: TransformerConv, op: {torch_geometric.nn.TransformerConv: {args: [4, 3], heads: 2, beta: true}}}
      - {id: AGNNConv, op: {torch_geometric.nn.AGNNConv: []}}
      - {id: TAGConv, op: {torch_geometric.nn.TAGConv: [4, 3]}}
      - {id: GINConv, op: {torch_geometric.nn.GINConv: {args: [{nn.Linear: [4, 3]}], train_eps: true}}}
      - {id: ARMAConv, op: {torch_geometric.nn.ARMAConv: [4, 3, 2, 2]}}
      - {id: SGConv, op: {torch_geometric.nn.SGConv: [4, 3, 2]}}
      - {id: SSGConv, op: {torch_geometric.nn.SSGConv: [4, 3, 0.1]}}
      - {id: APPNP, op: {torch_geometric.nn.APPNP: [2, 0.1]}}
      - {id: MFConv, op: {torch_geometric.nn.MFConv: [4, 3, 3]}}
      - {id: CGConv, op: {torch_geometric.nn.CGConv: [4]}}
      - {id: EdgeConv, op: {torch_geometric.nn.EdgeConv: [{nn.Linear: [8, 3]}]}}
      - {id: FeaStConv, op: {torch_geometric.nn.FeaStConv: [4, 3, 2]}}
      - {id: LEConv, op: {torch_geometric.nn.LEConv: [4, 3]}}
      - {id: ClusterGCNConv, op: {torch_geometric.nn.ClusterGCNConv: [4, 3, 0.5]}}
      - {id: GENConv, op: {torch_geometric.nn.GENConv: {args: [4, 3], norm: layer}}}
      - {id: WLConvContinuous, op: {torch_geometric.nn.WLConvContinuous: []}}
      - {id: FiLMConv, op: {torch_geometric.nn.FiLMConv: [4, 3]}}
      - {id: SuperGATConv, op: {torch_geometric.nn.SuperGATConv: [4, 3]}}
      - {id: EGConv, op: {torch_geometric.nn.EGConv: {args: [4, 4], num_heads: 2, num_bases: 2, aggregators: [symnorm, max]}}}
      - {id: GeneralConv, op: {torch_geometric.nn.GeneralConv: {args: [4, 3], attention: true}}}
      - {id: LGConv, op: {torch_geometric.nn.LGConv: []}}
      - {id: AntiSymmetricConv, op: {torch_geometric.nn.AntiSymmetricConv: [4]}}
      - {id: DirGNNConv, op: {torch_geometric.nn.DirGNNConv: [{torch_geometric.nn.SAGEConv: [4, 3]}]}}
      - {id: MixHopConv, op: {torch_geometric.nn.MixHopConv: [4, 3]}}
      - {id: SimpleConv, op: {torch_geometric.nn.SimpleConv: [mean]}}
      - {id: HypergraphConv, op: {torch_geometric.nn.HypergraphConv: [4, 3]}}
      - {id: GPSConv, op: {torch_geometric.nn.GPSConv: [4, {torch_geometric.nn.GCNConv: [4, 4]}]}}
  - {<<: [*once, *convolutions], name: "convolutions, as written", checks: [gradcheck, keeps_inputs, reloads, invariant: {change: {edge_index: edge_index.flip(1)}}]}

  - &convolutions_with_features_on_edges
    name: convolutions with features on edges
    op: $op
    inputs: {x: $nodes, edge_index: $edges, edge_attr: {shape: [12, 3]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: GINEConv, op: {torch_geometric.nn.GINEConv: {args: [{nn.Linear: [4, 3]}], edge_dim: 3}}}
      - {id: NNConv, op: {torch_geometric.nn.NNConv: [4, 2, {nn.Linear: [3, 8]}]}}
      - {id: GMMConv, op: {torch_geometric.nn.GMMConv: [4, 2, 3, 2]}}
      - {id: PDNConv, op: {torch_geometric.nn.PDNConv: [4, 2, 3, 5]}}
  - {<<: [*once, *convolutions_with_features_on_edges], name: "convolutions with features on edges, as written", checks: [gradcheck, keeps_inputs]}

  - &convolutions_over_points
    name: convolutions over points
    op: $op
    call: $call
    inputs: {x: $nodes, pos: {shape: [7, 3]}, edge_index: $edges}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: PointNetConv, op: {torch_geometric.nn.PointNetConv: [{nn.Linear: [7, 3]}]}, call: "model(x, pos, edge_index)"}
      - {id: PointTransformerConv, op: {torch_geometric.nn.PointTransformerConv: [4, 3]}, call: "model(x, pos, edge_index)"}
      - {id: PPFConv, op: {torch_geometric.nn.PPFConv: [{nn.Linear: [8, 3]}]}, call: "model(x, pos, F.normalize(pos + 1), edge_index)"}
      - {id: PointGNNConv, op: {torch_geometric.nn.PointGNNConv: [{nn.Linear: [4, 3]}, {nn.Linear: [7, 4]}, {nn.Linear: [4, 4]}]}, call: "model(x, pos, edge_index)"}
  - {<<: [*once, *convolutions_over_points], name: "convolutions over points, as written", checks: [gradcheck, keeps_inputs]}

  - name: relations
    op: $op
    inputs: {x: $nodes, edge_index: $edges, edge_type: {shape: [12], fill: integers, high: 3}}
    checks: [matches: {op: $plain}]
    cases:
      - {id: FastRGCNConv, op: {torch_geometric.nn.FastRGCNConv: [4, 6, 3]}, plain: {torch_geometric.nn.RGCNConv: [4, 6, 3]}}
      - {id: FastRGCNConv_2, op: {torch_geometric.nn.FastRGCNConv: {args: [4, 6, 3], num_blocks: 2}}, plain: {torch_geometric.nn.RGCNConv: {args: [4, 6, 3], num_blocks: 2}}}
      - {id: FastRGCNConv_3, op: {torch_geometric.nn.FastRGCNConv: {args: [4, 6, 3], num_bases: 2, aggr: sum}}, plain: {torch_geometric.nn.RGCNConv: {args: [4, 6, 3], num_bases: 2, aggr: sum}}}

  - &dense_layers
    name: dense layers
    op: $op
    call: $call
    inputs: {x: {shape: [3, 5, 4]}, adj: {shape: [3, 5, 5], fill: uniform}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: DenseGCNConv, op: {torch_geometric.nn.DenseGCNConv: [4, 2]}, call: "model(x, adj)"}
      - {id: DenseSAGEConv, op: {torch_geometric.nn.DenseSAGEConv: [4, 2]}, call: "model(x, adj)"}
      - {id: DenseGraphConv, op: {torch_geometric.nn.DenseGraphConv: [4, 2, max]}, call: "model(x, adj)"}
      - {id: DenseGINConv, op: {torch_geometric.nn.DenseGINConv: [{nn.Linear: [4, 2]}]}, call: "model(x, adj)"}
      - {id: DenseGATConv, op: {torch_geometric.nn.DenseGATConv: [4, 2]}, call: "model(x, adj)"}
      - {id: DMoNPooling, op: {torch_geometric.nn.DMoNPooling: [4, 2]}, call: "model(x, adj)"}
  - {<<: [*once, *dense_layers], name: "dense layers, as written", checks: [gradcheck, keeps_inputs, independent_samples]}

  - &dense_pooling
    name: dense pooling
    op: $op
    inputs: {x: {shape: [3, 5, 4]}, adj: {shape: [3, 5, 5], fill: uniform}, s: {shape: [3, 5, 2]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: dense_diff_pool, op: torch_geometric.nn.dense_diff_pool}
      - {id: dense_mincut_pool, op: torch_geometric.nn.dense_mincut_pool}
  - {<<: [*once, *dense_pooling], name: "dense pooling, as written", checks: [gradcheck, keeps_inputs]}

  - &pooling
    name: pooling
    op: $op
    inputs: {x: $nodes, edge_index: $edges}
    checks: [runs]
    cases:
      - {id: TopKPooling, op: {torch_geometric.nn.TopKPooling: [4]}}
      - {id: SAGPooling, op: {torch_geometric.nn.SAGPooling: [4]}}
      - {id: ASAPooling, op: {torch_geometric.nn.ASAPooling: [4]}}
      - {id: EdgePooling, op: {torch_geometric.nn.EdgePooling: [4]}, call: "model(x, edge_index, torch.zeros(len(x), dtype=torch.int64))[0]"}
  - {<<: [*once, *pooling], name: "pooling, as written", checks: [gradcheck, keeps_inputs]}
