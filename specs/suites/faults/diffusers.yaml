# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Faults of diffusers 0.44
defaults:
  requires: {packages: ["diffusers==0.44.*"], env: [SPECRUNNER_SLOW]}
  checks: [runs]
tests:
  - name: AttnProcessor agrees with the default processor
    op:
      diffusers.models.attention_processor.Attention:
        query_dim: 8
        qk_norm: layer_norm
        processor: {diffusers.models.attention_processor.AttnProcessor: []}
    inputs: {x: {shape: [1, 2, 8]}}
    checks:
      - matches:
          op: {diffusers.models.attention_processor.Attention: {query_dim: 8, qk_norm: layer_norm}}
    known_failure: {reason: it ignores qk_norm, message: "`norm_q.weight` is missing"}

  - name: PatchEmbed of an image that is not square
    op: {diffusers.models.embeddings.PatchEmbed: {height: 6, width: 8, patch_size: 2, in_channels: 1, embed_dim: 8}}
    inputs: {x: {shape: [1, 1, 6, 8]}}
    known_failure: {reason: its table of positions is square, message: must match the size}

  - name: Attention takes a transposed image
    op: {diffusers.models.attention_processor.Attention: {query_dim: 4}}
    inputs: {x: {shape: [1, 4, 2, 2], layout: transposed}}
    known_failure: {reason: it takes a view of its input, message: view size is not compatible}
