"""One small Llama, through all that `generate` offers, and from a saved folder."""

import copy
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import language_models as models
import pytest
import torch
import transformers
from docs.pages import ROOT
from execution.test_from_c import build as build_c
from language_models import GREEDY, MAX_LENGTH, assert_same, padded, prompts
from torch.testing import assert_close

import lowering
from lowering import cli
from lowering.generation import decoder

pytestmark = pytest.mark.cpu_only


@pytest.fixture(scope="module")
def model():
    return models.build("llama")


@pytest.fixture(scope="module")
def generator(model):
    return lowering.compile_generator(model, max_length=MAX_LENGTH, threads=2)


@pytest.fixture(scope="module")
def saved(generator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generator")
    generator.save(folder, tokenizer=models.tokenizer())
    return folder


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"do_sample": True, "top_k": 20, "temperature": 1.5, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
        {"suppress_tokens": list(range(3, 60)), "begin_suppress_tokens": list(range(60, 90))},
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"prefill_chunk_size": 4},
    ],
    ids=str,
)
def test_a_padded_batch(generator, model, given):
    _, expected = assert_same(generator, model, **padded(), **given)
    assert expected.sequences[:, -10:].unique().numel() > 2


@pytest.mark.parametrize("given", [{"prompt_lookup_num_tokens": 3}, {"guidance_scale": 2}], ids=str)
def test_methods_that_call_the_model_in_other_ways(generator, model, given):
    assert_same(generator, model, prompts(1, 4).repeat(1, 3), min_new_tokens=None, **given)


def test_stop_strings_and_a_streamer(generator, model):
    ids, tokenizer = prompts(1, 5), models.tokenizer()
    stop = tokenizer.decode(model.generate(ids, **GREEDY)[0, 8])
    given = {"max_new_tokens": 10, "stop_strings": [stop], "tokenizer": tokenizer}
    streamer, expected = transformers.TextIteratorStreamer(tokenizer), model.generate(ids, **given)
    assert_close(generator.generate(ids, streamer=streamer, **given), expected)
    assert expected.shape[1] < 15
    assert "".join(streamer) == tokenizer.decode(expected[0])


def test_a_further_turn_feeds_only_what_is_new(generator, model, monkeypatch):
    first = generator.generate(prompts(1, 8, seed=1), **GREEDY)
    counts = models.count_fed_tokens(generator, monkeypatch)
    for text, fed in [
        (torch.cat([first, prompts(1, 4)], 1), 5),
        (torch.cat([first[:, :6], first[:, 6:9] % 50 + 4], 1), 3),
        (first[:, :5], 1),
    ]:
        counts.clear()
        assert_close(generator.generate(text, **GREEDY), model.generate(text, **GREEDY))
        assert counts[0] == fed
    # The same ids are another text under another mask.
    assert_same(generator, model, first[:, :5], attention_mask=torch.tensor([[0, 1, 1, 1, 1]]))


def test_a_returned_cache_stays_as_it_was(generator, model):
    actual, expected = assert_same(generator, model, prompts(1, 8))
    generator.generate(prompts(1, 20, seed=2), **GREEDY)
    assert_close(actual.cache.layers[2].keys, expected.cache.layers[2].keys, rtol=1e-4, atol=1e-4)
    assert_close([*pickle.loads(pickle.dumps(actual.cache))], [*actual.cache])
    longer = torch.cat([actual.sequences, prompts(1, 3)], 1)
    for cache in (copy.deepcopy(actual.cache), actual.cache):
        found = generator.generate(longer, cache=cache, **GREEDY)
        assert_close(found, model.generate(longer, **GREEDY))


def test_a_long_prompt_is_fed_in_parts(generator, model, monkeypatch):
    monkeypatch.setattr(decoder, "_MOST_TOKENS_AT_ONCE", 8)
    generator.generate(prompts(3, 1), max_new_tokens=1)
    counts = models.count_fed_tokens(generator, monkeypatch)
    assert_same(generator, model, **padded(21))
    assert counts[:4] == [8, 8, 5, 1]


def test_new_weights_leave_no_old_cache(saved):
    generator, other = lowering.load(saved), models.build("llama", initializer_range=0.2)
    with torch.inference_mode():
        generator.generate(prompts(1, 8), **GREEDY)
    generator.decoder.update_weights({f"model.{n}": x for n, x in other.state_dict().items()})
    assert_same(generator, other, prompts(1, 8))


def test_threads_generate_at_once(generator, model):
    texts = [prompts(1, 6, seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        found = [*pool.map(lambda ids: generator.generate(ids, **GREEDY), texts)]
    assert_close(found, [model.generate(ids, **GREEDY) for ids in texts])


def test_a_step_neither_copies_nor_packs_the_cache(generator):
    kernels = {kernel.name: kernel for kernel in generator.decoder.kernels}
    sized = [name for name in kernels if f"x{MAX_LENGTH}x" in name]
    assert sum(kernels[name].calls for name in sized) == 6
    assert all(name.endswith("_in_place") for name in sized)
    assert not [name for name in kernels if name.startswith("pack")]
    assert [x.schedule["group"] for n, x in kernels.items() if n.startswith("attention")] == [2]


@pytest.mark.parametrize(
    ("given", "kind", "words"),
    [
        ({"input_ids": prompts(1, 41)}, "Argument", "has 41 tokens, .* max_length=40"),
        ({"input_ids": prompts(1, 35)}, "Argument", "lower max_new_tokens"),
        ({"input_ids": prompts(1, 3) + 61}, "Check", "embed_tokens"),
        ({"input_ids": prompts(1, 3).float()}, "Argument", "expected token ids"),
        ({"inputs_embeds": torch.ones(1, 3, 32)}, "Unsupported", "'inputs_embeds'"),
        ({**padded(), "output_hidden_states": True}, "Unsupported", "'output_hidden_states'"),
        ({**padded(), "cache": transformers.DynamicCache()}, "Argument", "leave it out"),
    ],
)
def test_a_refusal_leaves_it_working(generator, model, given, kind, words):
    with pytest.raises(getattr(lowering, f"{kind}Error"), match=words):
        generator.generate(**given, **GREEDY)
    assert_same(generator, model, prompts(1, 3))


def test_other_ways_in_point_here(generator, model):
    with pytest.raises(lowering.UnsupportedError, match="compile_generator"):
        generator.decoder.generate(prompts(1, 3))
    with pytest.raises(lowering.ArgumentError, match="compile_generator"):
        lowering.compile(model.generate, (prompts(1, 3),))
    with pytest.raises(lowering.ArgumentError, match="AutoModelForCausalLM"):
        lowering.compile_generator(model.model)


def test_it_saves_over_itself_and_loads(generator, model, tmp_path):
    generator.save(tmp_path, tokenizer=models.tokenizer())
    (tmp_path / ".git").mkdir()  # So that the files have to move in.
    loaded = lowering.load(tmp_path, threads=1)
    loaded.generation_config.repetition_penalty = 2.0
    loaded.save(tmp_path)
    assert not (tmp_path / "tokenizer").exists()
    expected = model.generate(**padded(), repetition_penalty=2.0, **GREEDY)
    assert_close(lowering.load(tmp_path).generate(**padded(), **GREEDY), expected)
    (tmp_path / "generator.json").write_text('{"format": "lowering.generator", "version": 1}')
    with pytest.raises(lowering.FormatError, match="damaged"):
        lowering.load(tmp_path)


def test_the_c_example_decodes(saved, model, tmp_path):
    program = build_c(saved / "decoder", tmp_path / "program", source=ROOT / "examples/generate.c")
    ids = prompts(1, 6)
    printed = subprocess.check_output(
        [program, saved / "decoder", "10", *map(str, ids[0].tolist())]
    )
    expected = model.generate(ids, max_new_tokens=10, eos_token_id=None)
    assert [*map(int, printed.split())] == expected[0, 6:].tolist()


def expected_text(model):
    tokens = model.generate(torch.tensor([[5, 9, 7]]), max_new_tokens=6)[0, 3:]
    return models.tokenizer().decode(tokens, skip_special_tokens=True)


def test_the_command_takes_a_saved_generator(saved, model, capsys):
    words = ["generate", str(saved), "--prompt", "w5 w9 w7", "--max-new-tokens", "6"]
    assert cli.main(words) == 0
    assert capsys.readouterr().out.strip() == expected_text(model)
    assert cli.main([*words, "--dtype", "float16"]) == 1
    assert "is compiled already" in capsys.readouterr().err


@pytest.mark.one_in(3)
def test_the_command_compiles_under_a_bar(model, tmp_path, capsys):
    for part in (model, models.tokenizer()):
        part.save_pretrained(tmp_path / "model")
    words = ["--prompt", "w5 w9 w7", "--max-new-tokens", "6", "-o", str(tmp_path / "saved")]
    assert cli.main(["generate", str(tmp_path / "model"), *words]) == 0
    printed = capsys.readouterr()
    assert (printed.out.strip(), "7/7" in printed.err) == (expected_text(model), True)
    assert lowering.load(tmp_path / "saved").max_length == 2048
