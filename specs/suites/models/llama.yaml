# yaml-language-server: $schema=../../../schema/spec.schema.json
title: A tiny Llama, sharded
defaults:
  requires: {packages: [transformers], env: [SPECRUNNER_SLOW]}
  timeout: 15min
  op: {llama.tiny: []}
  call: model(input_ids, labels=input_ids)
  # Its norms and its loss compute in float32, whatever the dtype of the weights.
  dtype: float32
  inputs:
    input_ids: {shape: [5, 8], fill: integers, high: 64}
  train:
    loss: output.loss
    optimizer: {optim.AdamW: {lr: 0.001}}
    clip_grad_norm: 1
    steps: 4
tests:
  - name: tensor parallelism trains like one process
    parallel:
      mode: tensor_parallel
      plan:
        model.embed_tokens: rowwise
        model.layers.*.input_layernorm: sequence
        model.layers.*.self_attn.q_proj: colwise
        model.layers.*.self_attn.k_proj: colwise
        model.layers.*.self_attn.v_proj: colwise
        model.layers.*.self_attn.o_proj: rowwise
        model.layers.*.mlp.gate_proj: colwise
        model.layers.*.mlp.up_proj: colwise
        model.layers.*.mlp.down_proj: rowwise
        lm_head: colwise
    checks: [same_as_single, ranks_agree, checkpoint]
  - name: FSDP with tensor parallelism trains like one process
    parallel: {mode: custom, wrap: llama.shard, mesh: {data: 2, tensor: 2}}
    checks:
      - same_as_single
      - ranks_agree
      - checkpoint: {save: llama.save, load: llama.load, world_size: 2}
  - name: recomputation and accumulation change nothing
    checks:
      - trains_like: {op: {llama.tiny: {recompute: true}}}
      - trains_like: {accumulate: 2}
