"""A language model with each way of keeping a KV cache generates the tokens that eager does."""

import pytest
import torch
import transformers
from docs.pages import blocks
from models import architectures, generation
from torch.export import Dim
from torch.testing import assert_close

import lowering

PROMPT = torch.tensor([[1, 7, 30, 12, 44]])
COUNT, LENGTH = 8, 16


@pytest.fixture(scope="module")
def llama():
    model = architectures.build("LlamaForCausalLM", initializer_range=0.5, **architectures.DECODER)
    expected = generation.generate_eagerly(model, PROMPT, COUNT)
    assert expected[0, -COUNT:].unique().numel() > 2
    return model, expected


@pytest.mark.one_in(2)
def test_a_static_cache_as_state(llama, tmp_path):
    model, expected = llama
    fast = generation.compile_decoder(model, LENGTH)
    assert_close(generation.generate(fast, PROMPT, COUNT), expected)
    assert fast.state["cache.layers.0.cumulative_length"] == expected.numel() - 1
    with pytest.raises(lowering.CheckError):
        fast(PROMPT)

    fast.state.reset()
    fast(PROMPT[:, :2])
    fast.save(tmp_path / "halfway")
    resumed = generation.generate(lowering.load(tmp_path / "halfway"), PROMPT[:, 2:], COUNT)
    assert_close(resumed, expected[:, 2:])


# None of their configurations has both `num_key_value_heads` and `head_dim`.
FAMILIES = {
    "GPT2LMHeadModel": {},
    "Qwen2ForCausalLM": {"num_key_value_heads": 2, "num_hidden_layers": 2},
    "Phi3ForCausalLM": {"num_key_value_heads": 2},
}


@pytest.mark.one_in(len(FAMILIES))
@pytest.mark.parametrize("name", FAMILIES)
def test_the_manual_generates_as_eager_does(name):
    settings = architectures.TEXT | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    model = architectures.build(name, initializer_range=0.5, **settings | FAMILIES[name])
    names = {"torch": torch, "transformers": transformers, "lowering": lowering}
    names |= {"model": model, "prompt": PROMPT}
    exec(next(x.text for x in blocks("models") if "class Decoder" in x.text), names)
    expected = generation.generate_eagerly(model, PROMPT, 32)
    assert expected[0, -32:].unique().numel() > 2
    assert_close(torch.cat(names["tokens"], 1), expected)


@pytest.mark.one_in(2)
def test_a_static_cache_as_an_argument(llama, tmp_path):
    model, expected = llama
    cache, shapes = generation.static_cache(model, LENGTH), torch.export.ShapesCollection()
    shapes[PROMPT] = {1: Dim("tokens", max=LENGTH - 1)}
    given = {"cache": cache}
    lowering.compile(model, (PROMPT,), given, dynamic_shapes=shapes).save(tmp_path / "llama")
    fast = lowering.load(tmp_path / "llama")
    assert_close(generation.generate(lambda x: fast(x, **given).logits, PROMPT, COUNT), expected)
    assert fast(PROMPT[:, :1], **given).cache is cache
    assert cache.get_seq_length() == expected.numel()


@pytest.mark.one_in(2)
def test_a_growing_cache_as_an_argument(llama):
    model, expected = llama
    cache, shapes = model(PROMPT).cache, torch.export.ShapesCollection()
    for layer in cache.layers:
        shapes[layer.keys] = shapes[layer.values] = {2: Dim.DYNAMIC}
    first, given = expected[:, 5:6], {"cache": cache}
    fast = lowering.compile(model, (first,), given, dynamic_shapes=shapes)
    actual = generation.generate(lambda x: fast(x, **given).logits, first, COUNT - 1)
    assert_close(actual, expected[:, 5:])


@pytest.mark.one_in(3)
@torch.no_grad()
def test_a_static_cache_with_a_sliding_window_as_state():
    settings = architectures.DECODER | {"sliding_window": 4, "initializer_range": 0.5}
    model = architectures.build("MistralForCausalLM", **settings)
    fast = lowering.compile(generation.Decoder(model, LENGTH), (PROMPT[:, :1],))
    expected = generation.generate_eagerly(model, PROMPT[:, :1], COUNT)
    assert_close(generation.generate(fast, PROMPT[:, :1], COUNT), expected)


@pytest.mark.one_in(2)
def test_a_growing_cache_cannot_be_state(llama):
    decoder = generation.Decoder(llama[0], LENGTH)
    decoder.cache = transformers.DynamicCache()
    with pytest.raises(lowering.ExportError, match="compile_generator"):
        lowering.export(decoder, (PROMPT,))
    assert not decoder.cache.layers
