"""Tiny language models with random weights, one for each kind of architecture that the engine supports."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

BASE_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
}
GATED_CONFIG = {**BASE_CONFIG, "intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
MOE_CONFIG = {**GATED_CONFIG, "num_experts_per_tok": 2}

ARCHITECTURES = {
    "llama": GATED_CONFIG,
    "qwen2": GATED_CONFIG,
    "qwen3": GATED_CONFIG,
    "mistral": GATED_CONFIG,
    "gemma": GATED_CONFIG,
    "gemma2": {**GATED_CONFIG, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "gemma3_text": {**GATED_CONFIG, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "phi": {**BASE_CONFIG, "intermediate_size": 64},
    "phi3": GATED_CONFIG,
    "olmo2": GATED_CONFIG,
    "granite": {**GATED_CONFIG, "logits_scaling": 4.0, "attention_multiplier": 0.2},
    "mixtral": {**MOE_CONFIG, "num_local_experts": 4},
    "qwen3_moe": {**MOE_CONFIG, "num_experts": 4, "moe_intermediate_size": 16},
    "gpt_oss": {
        **MOE_CONFIG,
        "num_local_experts": 4,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4},
    },
    "gpt2": {**BASE_CONFIG, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {**BASE_CONFIG, "intermediate_size": 64},
    "bloom": {"hidden_size": 32, "n_layer": 4, "n_head": 4},
    "lfm2": {**GATED_CONFIG, "layer_types": ["conv", "full_attention"] * 2, "block_multiple_of": 8},
}


def build_tiny_model(architecture, *, vocab_size=256, seed=0, **settings):
    """Build a four-block model without end tokens. `settings` override its configuration."""
    defaults = {
        "vocab_size": vocab_size,
        # With the default of 0.02, attention is almost uniform, and a wrong mask is within the tolerance.
        "initializer_range": 0.15,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]),
    }
    config = AutoConfig.for_model(architecture, **{**defaults, **ARCHITECTURES[architecture], **settings})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config).eval()
        for weight in model.parameters():
            if weight.ndim == 1:  # Default norm weights (1) and biases (0) would hide bugs in their use.
                weight.data += 0.1 * torch.randn_like(weight)
    return model
