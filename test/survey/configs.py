"""Shrinks a default config, by the names of its fields."""

import copy
import dataclasses
import re

import transformers
from survey.overrides import OVERRIDES, WITH_SECTIONS

VOCABULARY, FIRST_SPECIAL_TOKEN = 150, 100
WIDTH, HEADS = 64, 4
_PATCHES_PER_SIDE, _LARGEST_SIDE = 6, 224
_RESNET = {"embedding_size": 16, "hidden_sizes": [32, 48, 64, 80]}
_DEPTH = re.compile(
    r"(\w+_)?(num_hidden_layers|num_layers|n_layers?)|(num_)?(en|de)coder_layers|depth|layers"
    r"|[lxr]_layers|num_blocks|resampler_depth|num_layers_per_stack|num_global_layers"
)
_DEPTH_OF_EACH_STAGE = re.compile(
    "depths?|block_sizes|blocks_per_stage|num_block_repeats|n_attn_blocks|stage_num_blocks"
    "|stage_numb_of_layers"
)
# Lists of the layers that are of another kind.
_CHOSEN_LAYERS = re.compile(
    r"global_attn_indexes|fullatt_block_indexes|window_block_ind\w+|mlp_only_layers|moe_layers"
    "|full_attn_idxs|cross_attention_layers|hybrid_layer_ids|attn_layer_indices|index_layers"
    "|rope_scaling_layers"
)
# Lists of the layers whose results are read.
_READ_LAYERS = re.compile(
    "deepstack_visual_indexes|backbone_out_indices|intermediate_hook_ids|extract_layers"
    "|intermediate_layers_indices|intermediate_hidden_state_indices"
)
_TOKEN = re.compile(r"\w*(token_ids?|token_index|_(start|end|newline|patch|pad)_id)")
# A field that matches gets the size if its own is larger. The first match counts.
_COUNTS = {
    r"(\w+_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"\w*ngram_vocab_size_base|\w+_group_vocab|num_hash_buckets|codebook_size|num_embeddings": 130,
    r"split_ngram_parts|group_detr": 2,
    r"max_position_embeddings|n_positions|max_seq_len": 512,
    r"sliding_window(_size)?|attention_chunk_size|local_attention|attention_window(_size)?": 4,
    r"(mamba_)?chunk_size|index_topk": 4,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num": 8,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|n_group|num_expert_group|top_k_experts": 2,
    r"topk_group|first_k_dense_replace|num_dense_layers|moe_layer_start_index": 1,
    r"num_queries|two_stage_num_proposals|num_query_tokens|num_detection_tokens": 10,
    r"hc_sinkhorn_iters": 2,
    r"num_frames|frames_per_clip": 4,
}
_WIDTHS = {
    r"\w*(key_value|kv)\w*_heads|linear_num_key_heads|num_query_groups": HEADS // 2,
    r"mamba_(n|num)_heads": 2 * HEADS,
    r"(\w+_)?(n_head|heads)": HEADS,
    r"rotary_dim": 8,
    r"v_head_dim": 12,
    r"qk_head_dim": 32,
    r"\w*head_?dim|d_kv|d_head|dim_head|kv_channels|mamba_d_head|attention_head_size": 16,
    r"mamba_d_state|(ssm_)?state_size|\w+_rank|hc_lowrank": 12,
    r"(moe|shared\w*|expert\w*)_(intermediate|hidden)_size|share_expert_dim": 40,
    r"\w*(intermediate_(size|dim)|ffn_dim|ffn_hidden_size|feed_?forward)\w*|d_ff|dff|dim_ff"
    "|d_inner|mlp_dim": 80,
    r"\w*hidden_(size|dim)\w*|d_model|n_embd|dim|\w*emb(ed|edding)?_(dim|size)"
    r"|word_embed_proj_dim|\w*(projection|project|output|input)_(dim|size)": WIDTH,
}


def small(config, narrow):
    """A config like this one with few layers, and with `narrow` also with tiny widths."""
    return _shrunk(config, narrow, tokens={})


def _shrunk(config, narrow, tokens):
    if config.model_type == "timm_backbone":  # That library is not needed for a ResNet.
        config = transformers.ResNetConfig(out_indices=config.out_indices, **_RESNET)
    fields = _fields(config)
    has_stages = any(_is_list(v) and _DEPTH_OF_EACH_STAGE.fullmatch(k) for k, v in fields.items())
    # A stage's widths follow from each other, in a way of its own for each model.
    sizes = _COUNTS | (_WIDTHS if narrow and not has_stages else {})
    found = dict(fields)
    for name, value in fields.items():
        if isinstance(value, transformers.PreTrainedConfig):
            found[name] = _shrunk(value, narrow, tokens)
        elif _TOKEN.fullmatch(name):
            found[name] = _token(value, tokens)
        elif _is_list(value) and _DEPTH_OF_EACH_STAGE.fullmatch(name):
            # Every other layer of a stage shifts its windows.
            found[name] = [min(value[0], 1 + ("window_size" in fields))] + [1] * len(value[1:])
        elif name in ("vision_feature_layer", "vision_feature_layers") and value:
            found[name] = [-1] * len(value) if _is_list(value) else -1
        elif type(value) is int:
            size = next((n for key, n in sizes.items() if re.fullmatch(key, name)), value)
            found[name] = 1 if _DEPTH.fullmatch(name) and value > 0 else min(value, size)
    if not has_stages:
        found |= _layers(config, fields)
    if size := found.get("image_size"):
        patch = found.get("patch_size")
        is_flat = type(patch) is int and not has_stages
        side = patch * _PATCHES_PER_SIDE if is_flat else _LARGEST_SIDE
        found["image_size"] = [min(n, side) for n in size] if _is_list(size) else min(size, side)
    if narrow:
        _fit_heads(config, fields, found)
    for pattern, settings in OVERRIDES.items():
        found |= settings if re.fullmatch(pattern, config.model_type) else {}
    return type(config)(**found)


def _fields(config):
    values = vars(config)
    names = [field.name for field in dataclasses.fields(config)]
    found = {name: copy.deepcopy(values[name]) for name in names if name in values}
    if indices := values.get("_out_indices"):
        found = {name: value for name, value in found.items() if not name.startswith("_out_")}
        found["out_indices"] = list(indices)
    return found


def _is_list(value):
    return isinstance(value, list | tuple) and len(value) > 0


def _token(value, tokens):
    if _is_list(value):
        return [_token(one, tokens) for one in value]
    if type(value) is not int or value < FIRST_SPECIAL_TOKEN:
        return value
    return tokens.setdefault(value, FIRST_SPECIAL_TOKEN + len(tokens))


def _layers(config, fields):
    """The fields that describe a few layers, among which is each kind that the model has."""
    key = config.attribute_map.get("num_hidden_layers", "num_hidden_layers")
    depth = fields.get(key)
    if type(depth) is not int or depth < 1:
        return {}
    lists = {name: value for name, value in fields.items() if _is_list(value)}
    chosen = {name: value for name, value in lists.items() if _CHOSEN_LAYERS.fullmatch(name)}
    read = {name: value for name, value in lists.items() if _READ_LAYERS.fullmatch(name)}
    each = {k: v for k, v in lists.items() if len(v) == depth and k not in chosen | read}
    traits = [
        {(name, i in value) for name, value in chosen.items()}
        | {(name, _kind(value[i])) for name, value in each.items() if name != "kv_source_layers"}
        | {("dense", i < (fields.get("first_k_dense_replace") or 0))}
        for i in range(depth)
    ]
    kept, missing = [], set().union(*traits)
    while missing:
        kept.append(max(range(depth), key=lambda i: len(traits[i] & missing)))
        missing -= traits[kept[-1]]
    outputs = len(fields.get("out_indices") or ())
    needed = max([outputs, *map(len, read.values())])
    kept = sorted(kept + [i for i in range(depth) if i not in kept][: max(needed - len(kept), 0)])
    found = {key: len(kept)}
    found |= {name: [value[i] for i in kept] for name, value in each.items()}
    if "kv_source_layers" in fields:
        found["kv_source_layers"] = None
    found |= {k: [n for n, i in enumerate(kept) if i in value] for k, value in chosen.items()}
    found |= {name: list(range(len(value))) for name, value in read.items()}
    if outputs:
        found["out_indices"] = list(range(len(kept) - outputs + 1, len(kept) + 1))
    return found


def _kind(value):
    return value if isinstance(value, str) else bool(value)


def _fit_heads(config, fields, found):
    if "kv_lora_rank" in fields:  # Latent attention has keys for every head.
        found["num_key_value_heads"] = HEADS
        if fields.get("head_dim") == fields["qk_nope_head_dim"] + fields["qk_rope_head_dim"]:
            found["head_dim"] = found["qk_nope_head_dim"] + found["qk_rope_head_dim"]
    # A multimodal rotary embedding divides a head's frequencies among time, height and width.
    rope = found.get("rope_parameters")
    if isinstance(rope, dict) and "rope_theta" in rope:
        if re.fullmatch(WITH_SECTIONS, config.model_type):
            rope.setdefault("mrope_section", [1, 1, 1])
        pairs = int(WIDTH // HEADS * rope.get("partial_rotary_factor", 1)) // 2
        if sections := rope.get("mrope_section"):
            share = pairs // len(sections)
            rope["mrope_section"] = [share] * (len(sections) - 1) + [share + pairs % len(sections)]
