"""Tiny models with random weights, built from a library's own classes."""

import inspect

_SMALL = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "sliding_window": 4,
    "num_experts": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    # The usual 0.02 makes attention nearly uniform, which hides where it looks.
    "initializer_range": 0.1,
}
_GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 4}
_SLIDING = {"layer_types": ["sliding_attention", "full_attention"]}
_OWN = {
    "gpt2": _GPT2,
    "gptj": _GPT2 | {"rotary_dim": 4},
    "gpt_bigcode": _GPT2,
    "gpt_neo": {
        "num_layers": 2,
        "num_heads": 4,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 4,
    },
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "bloom": {"n_layer": 2, "n_head": 4},
    "mpt": {"d_model": 32, "n_heads": 4, "n_layers": 2, "max_seq_len": 64},
    "qwen2": _SLIDING | {"use_sliding_window": True},
    "gemma3_text": _SLIDING,
    "cohere2": _SLIDING,
    "mamba": {"state_size": 4},
    "falcon_mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 8, "n_groups": 1, "chunk_size": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "mamba_d_state": 4, "use_mamba_kernels": False},
    "bamba": _MAMBA2 | {"attn_layer_indices": [1]},
    "falcon_h1": _MAMBA2 | {"mamba_d_ssm": 64},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "recurrent_gemma": {
        "lru_width": 32,
        "attention_window_size": 4,
        "block_types": ["recurrent", "attention"],
    },
    "qwen3_next": {
        "layer_types": ["linear_attention", "full_attention"],
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    },
    "deepseek_v3": {
        **dict.fromkeys(
            ("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 8
        ),
        **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
        "n_routed_experts": 4,
        "num_key_value_heads": 4,
    },
}


def decoder(architecture, attention=None):
    """A causal language model from transformers, with two layers and a width of 32."""
    import transformers

    config_class = transformers.CONFIG_MAPPING[architecture]
    known = inspect.signature(config_class).parameters
    settings = {name: value for name, value in _SMALL.items() if name in known} | _OWN.get(architecture, {})
    return transformers.AutoModelForCausalLM.from_config(
        config_class(**settings), attn_implementation=attention
    )


def classifier(architecture, **settings):
    """An image classifier from timm, for ten classes."""
    import timm

    return timm.create_model(architecture, num_classes=10, **settings)
