"""Hugging Face architectures with tiny random weights. Each entry gives a model and its inputs."""

# ruff: noqa: E501

import torch
import transformers
from models.outputs import compare

import lowering

# fmt: off
TEXT = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 4}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = TEXT | {"image_size": 16, "patch_size": 8}
SEQ2SEQ = {
    "vocab_size": 50, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24,
    "encoder_attention_heads": 2, "decoder_attention_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1,
}
SPEECH = TEXT | {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
# fmt: on


def build(name, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings)).eval().requires_grad_(False)
    # Fresh weights are tiny, and biases zero, which would hide most faults.
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.1
    return model


def padding(*shape):
    """The last example is shorter than the others."""
    mask = torch.ones(shape, dtype=torch.int64)
    mask[-1, ..., -shape[-1] // 3 :] = 0
    return mask


def text():
    return {"input_ids": torch.randint(3, 50, (2, 7)), "attention_mask": padding(2, 7)}


def target():
    return {"decoder_input_ids": torch.randint(3, 50, (2, 4))}


def translation():
    return text() | target()


def image(side=16):
    return {"pixel_values": torch.randn(2, 3, side, side)}


def large_image():
    return image(32)


def padded_image():
    return image(32) | {"pixel_mask": padding(2, 32, 32)}


def captioned_image():
    return text() | image()


def audio():
    return {"input_values": torch.randn(2, 200), "attention_mask": padding(2, 200)}


def spectrogram():
    return {"input_features": torch.randn(2, 8, 20)} | target()


def backbone():
    return transformers.ResNetConfig(**RESNET, out_features=["stage2"])


# fmt: off
# Those that every run of the tests compiles.
COMMON = {
    "BertForMaskedLM": (text, TEXT),
    "DetrForObjectDetection": (padded_image, SEQ2SEQ | {"backbone_config": backbone(), "num_queries": 5}),
    "Wav2Vec2ForCTC": (audio, SPEECH),
}

OTHERS = {
    "AlbertModel": (text, TEXT | {"embedding_size": 8}),
    "BartForConditionalGeneration": (translation, SEQ2SEQ),
    "BeitForImageClassification": (image, VISION | {"use_relative_position_bias": True}),
    "BloomForCausalLM": (text, {"vocab_size": 50, "hidden_size": 16, "n_layer": 1, "n_head": 4}),
    "CLIPModel": (captioned_image, {"text_config": TEXT | {"bos_token_id": 1, "eos_token_id": 2}, "vision_config": VISION, "projection_dim": 8}),
    "ConvNextV2ForImageClassification": (large_image, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "DebertaV2ForSequenceClassification": (text, TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 4, "pooler_hidden_size": 16}),
    "Dinov2Model": (image, VISION | {"image_size": 24}),
    "DistilBertForQuestionAnswering": (text, {"vocab_size": 50, "dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 24}),
    "FalconForCausalLM": (text, {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4}),
    "FNetModel": (lambda: {"input_ids": text()["input_ids"]}, TEXT),
    "Gemma2ForCausalLM": (text, DECODER | {"num_hidden_layers": 2, "sliding_window": 4}),
    "GPT2LMHeadModel": (text, {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2}),
    "GPTNeoXForCausalLM": (text, TEXT | {"num_attention_heads": 2}),
    "LlamaForSequenceClassification": (text, DECODER),
    "MambaForCausalLM": (text, {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "state_size": 4}),
    "MistralForCausalLM": (text, DECODER | {"sliding_window": 4}),
    "MixtralForCausalLM": (text, DECODER | {"num_local_experts": 4}),
    "MobileNetV2ForImageClassification": (large_image, {"depth_multiplier": 0.1, "finegrained_output": False, "initializer_range": 0.3}),
    "ModernBertModel": (text, TEXT | {"num_hidden_layers": 2, "local_attention": 4, "pad_token_id": 0}),
    "MPNetModel": (text, TEXT),
    "OPTForCausalLM": (text, TEXT | {"ffn_dim": 24, "word_embed_proj_dim": 16}),
    "Phi3ForCausalLM": (text, DECODER),
    "Qwen3ForCausalLM": (text, DECODER),
    "ResNetForImageClassification": (large_image, RESNET),
    "RobertaForTokenClassification": (text, TEXT),
    "SegformerForSemanticSegmentation": (large_image, {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2], "decoder_hidden_size": 16}),
    "SiglipVisionModel": (image, VISION),
    "SwinForImageClassification": (large_image, {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4}),
    "T5ForConditionalGeneration": (translation, {"vocab_size": 50, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2}),
    "ViTForImageClassification": (image, VISION),
    "WavLMModel": (audio, SPEECH),
    "WhisperForConditionalGeneration": (spectrogram, SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 8}),
    "YolosForObjectDetection": (image, VISION | {"image_size": [32, 24], "num_detection_tokens": 3}),
}
# fmt: on


def check(name, target="cpu"):
    """Compiles with one set of inputs, and compares on another."""
    make_inputs, settings = (COMMON | OTHERS)[name]
    model = build(name, **settings)
    fast, inputs = lowering.compile(model, (), make_inputs(), target=target), make_inputs()
    return compare(fast(**inputs), model(**inputs))
