# yaml-language-server: $schema=../../schema/spec.schema.json
title: fla-core, under Triton's interpreter
vars:
  rows: {shape: [4, 32]}
  heads: {shape: [2, 5, 3, 16]}
defaults:
  env: {TRITON_INTERPRET: "1"}
  imports: untuned
  dtype: float32
  hunt: {trials: 25, vary: [values, layouts, memory, reuse]}
  timeout: 60s
  op: $op
  checks: [matches: {op: $plain}]
tests:
  - name: activations
    inputs: {x: $rows}
    cases:
      - {id: sigmoid, op: fla.modules.activations.sigmoid, plain: x.sigmoid()}
      - {id: logsigmoid, op: fla.modules.activations.logsigmoid, plain: F.logsigmoid(x)}
      - {id: swish, op: fla.modules.activations.swish, plain: F.silu(x)}
      - {id: swiglu, op: "fla.modules.activations.swiglu(x, x.flip(0))", plain: F.silu(x) * x.flip(0)}
      - {id: l2norm, op: fla.modules.norm.l2norm.l2norm, plain: "x * (x.square().sum(-1, True) + 1e-6).rsqrt()"}
      - id: token_shift
        op: fla.modules.token_shift.token_shift(x[None])
        plain: F.pad(x[None], [0, 0, 1, -1]) - x

  - name: recurrences
    inputs: {q: $heads, k: $heads, v: $heads}
    cases:
      - id: linear_attn
        op: fla.ops.linear_attn.fused_recurrent_linear_attn(q, k, v)[0]
        plain: fla.ops.linear_attn.naive.naive_recurrent_linear_attn(q, k, v)[0]
      - id: hgrn
        op: fla.ops.hgrn.fused_recurrent_hgrn((q + k).flatten(2), F.logsigmoid(v).flatten(2))[0]
        plain: fla.ops.hgrn.naive.naive_recurrent_hgrn((q + k).flatten(2), F.logsigmoid(v).flatten(2))[0]
