# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Decoders from transformers, tiny and with random weights
defaults:
  requires: {packages: [transformers], env: [SPECRUNNER_SLOW]}
  op: {tiny_models.decoder: [$architecture]}
  eval: true
  dtypes: [float32, bfloat16]
  inputs:
    input_ids: {shape: [2, 10], fill: integers, low: 3, high: 64}
  checks: [causal, ignores_padding, same_with_cache, independent_samples, reloads]
tests:
  - name: plain attention
    matrix:
      architecture: [llama, gpt2, gptj, gpt_neox, gpt_bigcode, opt, bloom, falcon, mpt, phi, olmo2, qwen3]

  - name: sliding windows
    matrix:
      architecture: [mistral, qwen2, gemma2, gemma3_text, cohere2, starcoder2, gpt_neo]

  - name: mixtures of experts
    matrix:
      architecture: [mixtral, qwen3_moe, olmoe, gpt_oss, deepseek_v3]

  - name: state spaces and hybrids
    matrix:
      architecture: [mamba, mamba2, falcon_mamba, rwkv, jamba, bamba, falcon_h1, lfm2, qwen3_next, recurrent_gemma]

  - name: eager attention equals sdpa
    op: {tiny_models.decoder: [llama, eager]}
    dtypes: [float64, float32, bfloat16]
    checks:
      - matches: {op: {tiny_models.decoder: [llama, sdpa]}}
