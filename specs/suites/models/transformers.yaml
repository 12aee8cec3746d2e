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
      architecture: [mamba2, falcon_h1, lfm2, qwen3_next]

  # Each known failure was confirmed in plain torch, with transformers 5.27.1.
  - name: what holds for the others
    matrix:
      architecture: [mamba, falcon_mamba, jamba, bamba, rwkv, recurrent_gemma]
    checks: [causal, independent_samples, reloads]

  - name: padding in the others
    cases:
      - {architecture: mamba}
      - {architecture: falcon_mamba}
      - {architecture: jamba}
      - {architecture: bamba}
      - architecture: rwkv
        known_failure: {reason: "RWKV does not use its attention mask, and warns of that", message: on the left}
      - architecture: recurrent_gemma
        known_failure: {reason: the recurrent block is never given the attention mask, message: on the left}
    checks: [ignores_padding]

  # RecurrentGemma keeps its state inside its layers, and returns no cache.
  - name: the cache in the others
    cases:
      - {architecture: mamba, known_failure: &scan {reason: a scan of several tokens starts from a zero state, message: chunks of 2}}
      - {architecture: falcon_mamba, known_failure: *scan}
      - {architecture: jamba, known_failure: *scan}
      - architecture: bamba
        known_failure: {reason: "without position_ids, positions start at 0 after a cache", message: rotary_emb}
      - architecture: rwkv
        known_failure: {reason: "with one token and a state, the batch is broadcast against itself", message: has shape}
    checks: [same_with_cache]

  - name: eager attention equals sdpa
    op: {tiny_models.decoder: [llama, eager]}
    dtypes: [float64, float32, bfloat16]
    checks:
      - matches: {op: {tiny_models.decoder: [llama, sdpa]}}
