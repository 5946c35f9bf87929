"""What the general rules of `configs.py` get wrong, by a pattern of the model type."""

# ruff: noqa: E501

_HYBRID = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
_SLIDING = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}

# fmt: off
OVERRIDES = {
    "aria": {"projector_patch_to_query_dict": {36: 4}},
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1]},
    "blip-2|instructblip.*": {"image_token_index": 149},
    "chameleon|emu3": {"vocabulary_map": {"<image>": 149, "<|extra_200|>": 148}},
    "cvt": {"depth": [1, 2, 3]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 1, "num_hidden_layers": 3, "layer_types": ["sliding_attention", "full_attention", "full_attention"]},
    "dots1": {"n_shared_experts": 1, "n_routed_experts": 8, "num_experts_per_tok": 2},
    "dots3_note_text": {"num_key_value_heads": 4, "swa_num_key_value_heads": 4},
    "esm": {"vocab_size": 150, "pad_token_id": 1, "position_embedding_type": "rotary"},
    "esmc|unlimited_ocr_text": {"num_key_value_heads": 4},
    "falcon_h1": {"mamba_d_ssm": 64},
    "gemma3n_text": _SLIDING | {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.95, 0.0], "intermediate_size": 80},
    "gemma3|shieldgemma2|t5gemma2_encoder": {"mm_tokens_per_image": 9},
    "glm5_next_text": {"index_kpool": 2},
    "gpt_neo": {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 4},
    "granite_docling_vision": {"image_size": 128, "patch_size": 16},
    "granitemoehybrid": _HYBRID,
    "hrm_text": {"H_cycles": 1, "L_cycles": 1, "L_bp_cycles": [1], "num_hidden_layers": 2},
    "hunyuan_v1_.*|hunyuan_vl_text|ministral": {"head_dim": 16},
    "jamba": {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    "janus_vision_model": {"num_image_tokens": 36},
    "janus_vqgan|chameleon_vqgan|emu3_vqgan": {"base_channels": 32, "num_res_blocks": 1},
    "kolibri1_1": {"index_num_heads": 2},
    "layoutlmv3": {"input_size": 64, "coordinate_size": 10, "shape_size": 12},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "llama4_vision_model": {"intermediate_size": 256},
    "lw_detr": {"projector_scale_factors": [1.0]},
    "lw_detr_vit": {"image_size": 128},
    "mamba2": {"num_heads": 8, "n_groups": 2},
    "nemotron": {"num_key_value_heads": 2},
    "qwen(2_5_omni|3_omni_moe)_thinker": {"vision_start_token_id": 149},
    "qwen4_exp_text": {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_budget": 4, "indexer_compress_ratio": 2},
    "recurrent_gemma": {"num_hidden_layers": 2, "block_types": ["recurrent", "attention"], "lru_width": 64},
    "rwkv": {"num_hidden_layers": 2},
    "sam(_hq)?_prompt_encoder": {"image_size": 96},
    "sam(_hq)?_vision_model": {"output_channels": 64, "num_pos_feats": 32, "window_size": 4},
    "sam2_hiera_det_model": {"image_size": [128, 128], "blocks_per_stage": [1, 1, 2, 1], "global_attention_blocks": [3]},
    "sam_hq_mask_decoder": {"vit_dim": 64},
    "swin2sr": {"depths": [2], "num_heads": [6], "image_size": 16},
    "videoprism_vision_model": {"image_size": 72, "num_spatial_layers": 1, "num_temporal_layers": 1, "num_auxiliary_layers": 1},
    "xlstm": {"qk_dim_factor": 1.0},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"], "attention_hidden_size": 128},
    "zoedepth": {"bottleneck_features": 64},
}
# fmt: on

# These take the sections of their rotary embedding from their code if the config has none.
WITH_SECTIONS = (
    r"(qwen2(_5)?_(vl|omni)|glm4v(_moe)?|glm_(image|ocr)|ernie4_5_vl_moe|h(y_v4|unyuan)_vl)_text"
)
