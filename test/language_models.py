"""Language models with tiny random weights, and comparing their generators with eager."""

# ruff: noqa: E501

import torch
import transformers
from torch.testing import assert_close

# fmt: off
_SPECIAL = {"vocab_size": 61, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = _SPECIAL | {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.3,
}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 4}
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
_PAIRED = _SPECIAL | {"decoder_start_token_id": 1, "d_model": 32}
_TWO_HALVES = _PAIRED | {"init_std": 0.3} | {
    f"{half}_{name}": size for half in ("encoder", "decoder")
    for name, size in {"layers": 3, "attention_heads": 4, "ffn_dim": 48}.items()
}
FAMILIES = {
    "llama": _DECODER,
    "qwen3": _DECODER,
    "phi3": _DECODER | {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 12, "max_position_embeddings": 48},
    "gpt2": _DECODER | {"scale_attn_by_inverse_layer_idx": True},
    "bloom": _DECODER,
    "mistral": _DECODER | {"sliding_window": 6},
    "gemma2": _DECODER | {"sliding_window": 6, "tie_word_embeddings": False},
    "gemma3_text": _DECODER | {"use_bidirectional_attention": True, "tie_word_embeddings": False},
    "mixtral": _DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "lfm2": _DECODER | {"layer_types": ["conv", "full_attention", "conv"]},
    "jamba": _DECODER | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 4},
    "bamba": _DECODER | _MAMBA | {"attn_layer_indices": [1]},
    "mamba": _DECODER | {"state_size": 4},
    "t5": _PAIRED | {"d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "initializer_factor": 2.0},
    "bart": _TWO_HALVES,
    "speech_to_text": _TWO_HALVES | {"input_feat_per_channel": 20, "conv_channels": 16},
    "whisper": _TWO_HALVES | {"num_mel_bins": 8, "max_source_positions": 20, "begin_suppress_tokens": None},
}
# fmt: on
MAX_LENGTH = 40
GREEDY = {"max_new_tokens": 10, "min_new_tokens": 10}


def build(family, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family] | settings)
    kind = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        is_speech = family in ("whisper", "speech_to_text")
        kind = getattr(transformers, f"AutoModelFor{'SpeechSeq2Seq' if is_speech else 'Seq2SeqLM'}")
    return kind.from_config(config).eval()


def prompts(batch, length, seed=0):
    return torch.randint(3, 61, (batch, length), generator=torch.Generator().manual_seed(seed))


def padded(length=9):
    ids, mask = prompts(2, length), torch.ones(2, length, dtype=torch.int64)
    ids[0, :3] = mask[0, :3] = 0
    return {"input_ids": ids, "attention_mask": mask}


def assert_same(generator, model, *args, **given):
    """The same tokens, from the same logits."""
    given = GREEDY | {"return_dict_in_generate": True, "output_logits": True} | given
    results = []
    for source in (generator, model):
        torch.manual_seed(0)
        results.append(source.generate(*args, **given))
    actual, expected = results
    assert type(actual) is type(expected)
    assert_close(actual.sequences, expected.sequences)
    largest = max(logits.abs().max().item() for logits in expected.logits)
    assert_close(actual.logits, expected.logits, rtol=0, atol=1e-4 * largest)
    return actual, expected


def count_fed_tokens(generator, monkeypatch):
    """A list that gets the number of tokens in each step."""
    counts, run = [], generator.decoder.run_in_place

    def counted(inputs, **options):
        counts.append(inputs[0].shape[1])
        return run(inputs, **options)

    monkeypatch.setattr(generator.decoder, "run_in_place", counted)
    return counts


def tokenizer():
    import tokenizers

    # Stop strings are matched after this word.
    words = ["<pad>", "<s>", "</s>", "abcdef", *(f"w{number}" for number in range(4, 61))]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<pad>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>"
    )
