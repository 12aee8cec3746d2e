# yaml-language-server: $schema=../../schema/spec.schema.json
title: diffusers
defaults: {dtype: float32, hunt: {trials: 25}, timeout: 30s}
x-once: &once {dtype: float64, hunt: false}
tests:
  - &layers_over_tokens
    name: layers over tokens
    op: $op
    inputs: {x: {shape: [3, 5, 8]}}
    eval: true
    checks: [matches: {dtype: float64}]
    cases:
      - {id: RMSNorm, op: {diffusers.models.normalization.RMSNorm: {args: [8, 1e-06], bias: true}}}
      - {id: MochiRMSNorm, op: {diffusers.models.normalization.MochiRMSNorm: [8, 1e-06]}}
      - {id: FP32LayerNorm, op: {diffusers.models.normalization.FP32LayerNorm: [8]}}
      - {id: LpNorm, op: {diffusers.models.normalization.LpNorm: []}}
      - {id: GEGLU, op: {diffusers.models.activations.GEGLU: [8, 4]}}
      - {id: SwiGLU, op: {diffusers.models.activations.SwiGLU: [8, 4]}}
      - {id: ApproximateGELU, op: {diffusers.models.activations.ApproximateGELU: [8, 4]}}
      - {id: FP32SiLU, op: {diffusers.models.activations.FP32SiLU: []}}
      - {id: FeedForward, op: {diffusers.models.attention.FeedForward: [8]}}
      - {id: BasicTransformerBlock, op: {diffusers.models.attention.BasicTransformerBlock: [8, 2, 4]}}
      - {id: Attention, op: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4, qk_norm: rms_norm}}}
      - {id: AttentionPooling, op: {diffusers.models.embeddings.AttentionPooling: [2, 8]}}
      - {id: TextTimeEmbedding, op: {diffusers.models.embeddings.TextTimeEmbedding: [8, 4, 2]}}
      - {id: HunyuanDiTAttentionPool, op: {diffusers.models.embeddings.HunyuanDiTAttentionPool: [5, 8, 2]}}
      - {id: SinusoidalPositionalEmbedding, op: {diffusers.models.embeddings.SinusoidalPositionalEmbedding: [8]}}
      - {id: IPAdapterPlusImageProjection, op: {diffusers.models.embeddings.IPAdapterPlusImageProjection: [8, 4, 8, 1, 4, 2, 2]}}
      - {id: Upsample1D, op: {diffusers.models.upsampling.Upsample1D: [5, true]}}
      - {id: Downsample1D, op: {diffusers.models.downsampling.Downsample1D: [5, true]}}
  - {<<: [*once, *layers_over_tokens], name: "layers over tokens, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}

  - &layers_with_a_condition
    name: layers with a condition
    op: $op
    call: $call
    inputs: {x: {shape: [3, 5, 8]}, e: {shape: [3, 8]}}
    eval: true
    checks: [matches: {dtype: float64}]
    cases:
      - {id: AdaLayerNorm, op: {diffusers.models.normalization.AdaLayerNorm: {args: [8], chunk_dim: 1}}, call: "model(x, temb=e)"}
      - {id: AdaLayerNormZero, op: {diffusers.models.normalization.AdaLayerNormZero: [8]}, call: "model(x, emb=e)"}
      - {id: AdaLayerNormZeroSingle, op: {diffusers.models.normalization.AdaLayerNormZeroSingle: [8]}, call: "model(x, e)"}
      - {id: AdaLayerNormContinuous, op: {diffusers.models.normalization.AdaLayerNormContinuous: [8, 8]}, call: "model(x, e)"}
      - {id: SD35AdaLayerNormZeroX, op: {diffusers.models.normalization.SD35AdaLayerNormZeroX: [8]}, call: "model(x, e)"}
      - {id: LuminaRMSNormZero, op: {diffusers.models.normalization.LuminaRMSNormZero: [8, 1e-05, true]}, call: "model(x, e)"}
      - {id: LuminaLayerNormContinuous, op: {diffusers.models.normalization.LuminaLayerNormContinuous: [8, 8]}, call: "model(x, e)"}
      - {id: CogVideoXLayerNormZero, op: {diffusers.models.normalization.CogVideoXLayerNormZero: [8, 8]}, call: "model(x, x.flip(1), e)"}
      - {id: AdaGroupNorm, op: {diffusers.models.normalization.AdaGroupNorm: [8, 5, 1]}, call: "model(x[..., None], e)"}
  - {<<: [*once, *layers_with_a_condition], name: "layers with a condition, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}

  - &layers_over_images
    name: layers over images
    op: $op
    call: $call
    inputs: {x: {shape: [3, 4, 6, 8]}}
    eval: true
    checks: [matches: {dtype: float64}]
    cases:
      - {id: GlobalResponseNorm, op: {diffusers.models.normalization.GlobalResponseNorm: [8]}, call: "model(x)"}
      - {id: Upsample2D, op: {diffusers.models.upsampling.Upsample2D: [4, true]}, call: "model(x)"}
      - {id: FirUpsample2D, op: {diffusers.models.upsampling.FirUpsample2D: [4]}, call: "model(x)"}
      - {id: FirUpsample2D_2, op: {diffusers.models.upsampling.FirUpsample2D: [4, 4, true]}, call: "model(x)"}
      - {id: KUpsample2D, op: {diffusers.models.upsampling.KUpsample2D: []}, call: "model(x)"}
      - {id: CogVideoXUpsample3D, op: {diffusers.models.upsampling.CogVideoXUpsample3D: {args: [4, 2], compress_time: true}}, call: "model(x[..., None])"}
      - {id: Downsample2D, op: {diffusers.models.downsampling.Downsample2D: [4, true]}, call: "model(x)"}
      - {id: FirDownsample2D, op: {diffusers.models.downsampling.FirDownsample2D: [4, 4, true]}, call: "model(x)"}
      - {id: KDownsample2D, op: {diffusers.models.downsampling.KDownsample2D: []}, call: "model(x)"}
      - {id: CogVideoXDownsample3D, op: {diffusers.models.downsampling.CogVideoXDownsample3D: {args: [4, 2], padding: 1, compress_time: true}}, call: "model(x[..., None])"}
      - {id: PatchEmbed, op: {diffusers.models.embeddings.PatchEmbed: [6, 8, 2, 4, 8]}, call: "model(x)"}
      - {id: ResnetBlock2D, op: {diffusers.models.resnet.ResnetBlock2D: {in_channels: 4, temb_channels: null, groups: 2}}, call: "model(x, None)"}
      - {id: TemporalConvLayer, op: {diffusers.models.resnet.TemporalConvLayer: {args: [4], norm_num_groups: 2}}, call: "model(x)"}
      - {id: Attention, op: {diffusers.models.attention_processor.Attention: {args: [4], heads: 2, dim_head: 4, norm_num_groups: 2}}, call: "model(x)"}
      - {id: SanaMultiscaleLinearAttention, op: {diffusers.models.attention_processor.SanaMultiscaleLinearAttention: {args: [4, 4], attention_head_dim: 2}}, call: "model(x)"}
  - {<<: [*once, *layers_over_images], name: "layers over images, as written", checks: [gradcheck, keeps_inputs, independent_samples, reloads]}

  - &attention_with_a_mask
    name: attention with a mask
    op: $op
    call: $call
    inputs: {x: {shape: [3, 5, 8]}, mask: {shape: [3, 5], fill: ones, dtype: bool}}
    eval: true
    checks: [runs]
    cases:
      - {id: AttnProcessor2_0, op: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4, processor: {diffusers.models.attention_processor.AttnProcessor2_0: []}}}, call: "model(x, attention_mask=(mask[:, None].to(x.dtype) - 1) * 10000)"}
      - {id: AttnProcessor, op: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4, processor: {diffusers.models.attention_processor.AttnProcessor: []}}}, call: "model(x, attention_mask=(mask[:, None].to(x.dtype) - 1) * 10000)"}
      - {id: MochiAttentionPool, op: {diffusers.models.embeddings.MochiAttentionPool: [2, 8]}, call: "model(x, mask)[:, None].expand(-1, x.shape[1], -1)"}
  - {<<: [*once, *attention_with_a_mask], name: "attention with a mask, as written", checks: [independent_samples, ignores_padding: {mask: mask}]}

  - name: attention processors agree
    op: $op
    inputs: {x: {shape: [3, 5, 8]}}
    checks: [matches: {op: $plain}]
    cases:
      - {id: AttnProcessor, op: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4, processor: {diffusers.models.attention_processor.AttnProcessor: []}}}, plain: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4}}}
      - {id: AttnProcessor_with_norm, op: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4, qk_norm: layer_norm, processor: {diffusers.models.attention_processor.AttnProcessor: []}}}, plain: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4, qk_norm: layer_norm}}}
      - {id: SlicedAttnProcessor, op: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4, processor: {diffusers.models.attention_processor.SlicedAttnProcessor: [2]}}}, plain: {diffusers.models.attention_processor.Attention: {args: [8], heads: 2, dim_head: 4}}}
