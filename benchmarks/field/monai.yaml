# yaml-language-server: $schema=../../schema/spec.schema.json
title: MONAI
vars:
  logits: {shape: [3, 4, 6, 7]}
  image: {shape: [3, 2, 8, 9], fill: uniform}
defaults: {dtype: float32, hunt: {trials: 40}, timeout: 30s}
x-once: &once {dtype: float64, hunt: false}
tests:
  - &losses_of_logits_and_a_mask
    name: losses of logits and a mask
    op: $op
    inputs: {input: $logits, target: {shape: [3, 4, 6, 7], fill: bernoulli, requires_grad: false}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: DiceLoss, op: {monai.losses.DiceLoss: {sigmoid: true}}}
      - {id: DiceLoss_2, op: {monai.losses.DiceLoss: {softmax: true, squared_pred: true, jaccard: true, soft_label: true}}}
      - {id: MaskedDiceLoss, op: {monai.losses.MaskedDiceLoss: {sigmoid: true}}}
      - {id: GeneralizedDiceLoss, op: {monai.losses.GeneralizedDiceLoss: {softmax: true}}}
      - {id: DiceCELoss, op: {monai.losses.DiceCELoss: {softmax: true}}}
      - {id: DiceFocalLoss, op: {monai.losses.DiceFocalLoss: {sigmoid: true}}}
      - {id: GeneralizedDiceFocalLoss, op: {monai.losses.GeneralizedDiceFocalLoss: {sigmoid: true}}}
      - {id: FocalLoss, op: {monai.losses.FocalLoss: []}}
      - {id: FocalLoss_2, op: {monai.losses.FocalLoss: {gamma: 0.5, alpha: 0.25}}}
      - {id: FocalLoss_3, op: {monai.losses.FocalLoss: {gamma: 0.5, use_softmax: true}}}
      - {id: TverskyLoss, op: {monai.losses.TverskyLoss: {sigmoid: true, alpha: 0.3, beta: 0.7}}}
      - {id: MCCLoss, op: {monai.losses.MCCLoss: {sigmoid: true}}}
      - {id: BoundaryLoss, op: {monai.losses.BoundaryLoss: {sigmoid: true}}}
      - {id: SoftclDiceLoss, op: {monai.losses.SoftclDiceLoss: {sigmoid: true}}}
      - {id: SoftDiceclDiceLoss, op: {monai.losses.SoftDiceclDiceLoss: {sigmoid: true}}}
      - {id: SoftL1ACELoss, op: {monai.losses.SoftL1ACELoss: {sigmoid: true}}}
      - {id: HardL1ACELoss, op: {monai.losses.HardL1ACELoss: {sigmoid: true}}}
      - {id: HausdorffDTLoss, op: {monai.losses.HausdorffDTLoss: {sigmoid: true}}}
      - {id: LogHausdorffDTLoss, op: {monai.losses.LogHausdorffDTLoss: {sigmoid: true}}}
  - {<<: [*once, *losses_of_logits_and_a_mask], name: "losses of logits and a mask, as written", checks: [gradcheck, keeps_inputs]}

  - name: a batch's loss is the mean of its samples'
    op: $op
    call: $call
    inputs: {x: $logits, y: {shape: [3, 4, 6, 7], fill: bernoulli, requires_grad: false}}
    checks: [matches: {op: $plain}]
    cases:
      - {id: DiceLoss, op: {monai.losses.DiceLoss: {sigmoid: true}}, call: "model(x, y)", plain: "batches.mean_of_each(model, x, y)"}
      - {id: GeneralizedDiceLoss, op: {monai.losses.GeneralizedDiceLoss: {sigmoid: true}}, call: "model(x, y)", plain: "batches.mean_of_each(model, x, y)"}
      - {id: TverskyLoss, op: {monai.losses.TverskyLoss: {sigmoid: true}}, call: "model(x, y)", plain: "batches.mean_of_each(model, x, y)"}
      - {id: FocalLoss, op: {monai.losses.FocalLoss: []}, call: "model(x, y)", plain: "batches.mean_of_each(model, x, y)"}
      - {id: MCCLoss, op: {monai.losses.MCCLoss: {sigmoid: true}}, call: "model(x, y)", plain: "batches.mean_of_each(model, x, y)"}
      - {id: HausdorffDTLoss, op: {monai.losses.HausdorffDTLoss: {sigmoid: true}}, call: "model(x, y)", plain: "batches.mean_of_each(model, x, y)"}
      - {id: SoftL1ACELoss, op: {monai.losses.SoftL1ACELoss: {sigmoid: true}}, call: "model(x, y)", plain: "batches.mean_of_each(model, x, y)"}
      - {id: GeneralizedWassersteinDiceLoss, op: {monai.losses.GeneralizedWassersteinDiceLoss: [{numpy.array: [[[0, 1, 1, 1], [1, 0, 0.5, 1], [1, 0.5, 0, 1], [1, 1, 1, 0]]]}]}, call: "model(x, y.argmax(1))", plain: "batches.mean_of_each(model, x, y.argmax(1))"}
      - {id: GeneralizedWassersteinDiceLoss_2, op: {monai.losses.GeneralizedWassersteinDiceLoss: [{numpy.array: [[[0, 1, 1, 1], [1, 0, 0.5, 1], [1, 0.5, 0, 1], [1, 1, 1, 0]]]}, GDL]}, call: "model(x, y.argmax(1))", plain: "batches.mean_of_each(model, x, y.argmax(1))"}

  - &losses_of_labels
    name: losses of labels
    op: $op
    call: $call
    inputs: {x: {shape: [3, 2, 6, 7]}, labels: {shape: [3, 6, 7], fill: integers, high: 2}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: NACLLoss, op: {monai.losses.NACLLoss: [2, 2]}, call: "model(x, labels)"}
      - {id: AsymmetricUnifiedFocalLoss, op: {monai.losses.AsymmetricUnifiedFocalLoss: []}, call: "model(x.softmax(1), F.one_hot(labels, 2).movedim(3, 1))"}
      - {id: AUCMLoss, op: {monai.losses.AUCMLoss: []}, call: "model(x[:, :1].sigmoid(), labels[:, None].to(x.dtype))"}
      - {id: GeneralizedWassersteinDiceLoss, op: {monai.losses.GeneralizedWassersteinDiceLoss: [{numpy.array: [[[0, 1], [1, 0]]]}]}, call: "model(x, labels)"}
  - {<<: [*once, *losses_of_labels], name: "losses of labels, as written", checks: [gradcheck, keeps_inputs]}

  - &losses_between_images
    name: losses between images
    op: $op
    inputs: {a: $image, b: $image}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: LocalNormalizedCrossCorrelationLoss, op: {monai.losses.LocalNormalizedCrossCorrelationLoss: [2]}}
      - {id: LocalNormalizedCrossCorrelationLoss_2, op: {monai.losses.LocalNormalizedCrossCorrelationLoss: [2, 5, gaussian]}}
      - {id: GlobalMutualInformationLoss, op: {monai.losses.GlobalMutualInformationLoss: []}}
      - {id: GlobalMutualInformationLoss_2, op: {monai.losses.GlobalMutualInformationLoss: [b-spline]}}
      - {id: SSIMLoss, op: {monai.losses.SSIMLoss: {args: [2], win_size: 3}}}
      - {id: JukeboxLoss, op: {monai.losses.JukeboxLoss: [2]}}
      - {id: MultiScaleLoss, op: {monai.losses.MultiScaleLoss: [{nn.MSELoss: []}, [0, 1]]}}
  - {<<: [*once, *losses_between_images], name: "losses between images, as written", checks: [gradcheck, keeps_inputs]}

  - &losses_between_embeddings
    name: losses between embeddings
    op: $op
    inputs: {a: {shape: [5, 6]}, b: {shape: [5, 6]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: ContrastiveLoss, op: {monai.losses.ContrastiveLoss: []}}
      - {id: ContrastiveLoss_2, op: {monai.losses.ContrastiveLoss: [0.01]}}
      - {id: BarlowTwinsLoss, op: {monai.losses.BarlowTwinsLoss: []}}
  - {<<: [*once, *losses_between_embeddings], name: "losses between embeddings, as written", checks: [gradcheck, keeps_inputs]}

  - &losses_of_a_field
    name: losses of a field
    op: $op
    call: $call
    inputs: {pred: {shape: [3, 2, 6, 7]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: BendingEnergyLoss, op: {monai.losses.BendingEnergyLoss: [true]}, call: "model(pred)"}
      - {id: DiffusionLoss, op: {monai.losses.DiffusionLoss: [true]}, call: "model(pred)"}
      - {id: PatchAdversarialLoss, op: {monai.losses.PatchAdversarialLoss: {criterion: hinge}}, call: "model(pred, True, True)"}
  - {<<: [*once, *losses_of_a_field], name: "losses of a field, as written", checks: [gradcheck, keeps_inputs]}

  - &metrics_of_images
    name: metrics of images
    op: $op
    inputs: {a: {shape: [3, 2, 8, 9], fill: uniform, requires_grad: false}, b: {shape: [3, 2, 8, 9], fill: uniform, requires_grad: false}}
    checks: [matches: {dtype: float64}]
    cases:
      - {id: MSEMetric, op: "monai.metrics.MSEMetric()(a, b)"}
      - {id: MAEMetric, op: "monai.metrics.MAEMetric()(a, b)"}
      - {id: RMSEMetric, op: "monai.metrics.RMSEMetric()(a, b)"}
      - {id: MAPEMetric, op: "monai.metrics.MAPEMetric()(a, b)"}
      - {id: PSNRMetric, op: "monai.metrics.PSNRMetric(1.0)(a, b)"}
      - {id: SSIMMetric, op: "monai.metrics.SSIMMetric(2, win_size=3)(a, b)"}
      - {id: compute_mmd, op: "monai.metrics.compute_mmd(a, b, None)"}
      - {id: compute_variance, op: "monai.metrics.compute_variance(a * b)"}
      - {id: label_quality_score, op: "monai.metrics.label_quality_score(a, b)"}
  - {<<: [*once, *metrics_of_images], name: "metrics of images, as written", checks: [keeps_inputs]}

  - name: metrics of masks
    op: $op
    inputs: {a: {shape: [3, 2, 8, 9], fill: bernoulli, requires_grad: false}, b: {shape: [3, 2, 8, 9], fill: bernoulli, requires_grad: false}}
    <<: *once
    checks: [keeps_inputs, independent_samples]
    cases:
      - {id: compute_dice, op: monai.metrics.compute_dice}
      - {id: compute_iou, op: monai.metrics.compute_iou}
      - {id: compute_generalized_dice, op: monai.metrics.compute_generalized_dice}
      - {id: get_confusion_matrix, op: monai.metrics.get_confusion_matrix}
      - {id: compute_hausdorff_distance, op: monai.metrics.compute_hausdorff_distance}
      - {id: compute_average_surface_distance, op: monai.metrics.compute_average_surface_distance}
      - {id: compute_absolute_volume_difference, op: monai.metrics.compute_absolute_volume_difference}
      - {id: compute_surface_dice, op: "monai.metrics.compute_surface_dice(a, b, [1.0])"}

  - &layers
    name: layers
    op: $op
    inputs: {x: {shape: [3, 4, 6, 8]}}
    eval: true
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: GaussianFilter, op: {monai.networks.layers.GaussianFilter: {args: [2, 0.7], requires_grad: true}}}
      - {id: MedianFilter, op: {monai.networks.layers.MedianFilter: [1, 2]}}
      - {id: MeanFilter, op: {monai.networks.layers.MeanFilter: [2, 3]}}
      - {id: LaplaceFilter, op: {monai.networks.layers.LaplaceFilter: [2, 3]}}
      - {id: SharpenFilter, op: {monai.networks.layers.SharpenFilter: [2, 3]}}
      - {id: EllipticalFilter, op: {monai.networks.layers.EllipticalFilter: [2, 3]}}
      - {id: SavitzkyGolayFilter, op: {monai.networks.layers.SavitzkyGolayFilter: [3, 1]}}
      - {id: HilbertTransform, op: {monai.networks.layers.HilbertTransform: []}}
      - {id: ChannelPad, op: {monai.networks.layers.ChannelPad: [2, 4, 7]}}
      - {id: Flatten, op: {monai.networks.layers.Flatten: []}}
      - {id: LayerNormNd, op: {monai.networks.layers.LayerNormNd: [4, 2]}}
      - {id: Swish, op: {monai.networks.blocks.Swish: []}}
      - {id: MemoryEfficientSwish, op: {monai.networks.blocks.MemoryEfficientSwish: []}}
      - {id: Mish, op: {monai.networks.blocks.Mish: []}}
      - {id: GEGLU, op: {monai.networks.blocks.GEGLU: []}}
      - {id: ChannelSELayer, op: {monai.networks.blocks.ChannelSELayer: [2, 4]}}
      - {id: ResidualSELayer, op: {monai.networks.blocks.ResidualSELayer: [2, 4]}}
      - {id: ResidualUnit, op: {monai.networks.blocks.ResidualUnit: [2, 4, 5]}}
      - {id: MaxAvgPool, op: {monai.networks.blocks.MaxAvgPool: [2, 2]}}
      - {id: SubpixelUpsample, op: {monai.networks.blocks.SubpixelUpsample: [2, 4]}}
      - {id: SubpixelDownsample, op: {monai.networks.blocks.SubpixelDownsample: [2, 4]}}
      - {id: UpSample, op: {monai.networks.blocks.UpSample: {args: [2, 4], mode: nontrainable}}}
      - {id: SimpleASPP, op: {monai.networks.blocks.SimpleASPP: [2, 4, 2]}}
      - {id: SpatialAttentionBlock, op: {monai.networks.blocks.SpatialAttentionBlock: {args: [2, 4], norm_num_groups: 2}}}
      - {id: CABlock, op: {monai.networks.blocks.CABlock: [2, 4, 2, true]}}
      - {id: MedNeXtBlock, op: {monai.networks.blocks.MedNeXtBlock: {args: [4, 4], kernel_size: 3, dim: "2d", global_resp_norm: true}}}
      - {id: UnetResBlock, op: {monai.networks.blocks.UnetResBlock: [2, 4, 5, 3, 1, instance]}}
      - {id: PatchEmbed, op: {monai.networks.blocks.PatchEmbed: {args: [2, 4, 6], spatial_dims: 2}}}
      - {id: FactorizedReduceBlock, op: {monai.networks.blocks.FactorizedReduceBlock: [4, 6, 2]}}
  - {<<: [*once, *layers], name: "layers, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}

  - &causal_attention
    name: causal attention
    op: $op
    inputs: {x: {shape: [3, 5, 8]}}
    eval: true
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: SABlock, op: {monai.networks.blocks.SABlock: {args: [8, 2], causal: true, sequence_length: 5}}}
      - {id: SABlock_2, op: {monai.networks.blocks.SABlock: {args: [8, 2], causal: true, sequence_length: 5, use_flash_attention: true}}}
      - {id: CrossAttentionBlock, op: {monai.networks.blocks.CrossAttentionBlock: {args: [8, 2], causal: true, sequence_length: 5}}}
      - {id: TransformerBlock, op: {monai.networks.blocks.TransformerBlock: {args: [8, 6, 2], causal: true, sequence_length: 5}}}
  - {<<: [*once, *causal_attention], name: "causal attention, as written", checks: [causal, independent_samples, reloads, gradcheck]}

  - &warps
    name: warps
    op: $op
    call: $call
    inputs: {x: {shape: [3, 2, 6, 7]}, field: {shape: [3, 2, 6, 7]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: Warp, op: {monai.networks.blocks.Warp: []}, call: "model(x, field)"}
      - {id: DVF2DDF, op: {monai.networks.blocks.DVF2DDF: [2]}, call: "model(field) * x"}
      - {id: AffineTransform, op: {monai.networks.layers.AffineTransform: []}, call: "model(x, field[:, :, 0, :3])"}
  - {<<: [*once, *warps], name: "warps, as written", checks: [gradcheck, keeps_inputs, independent_samples]}
