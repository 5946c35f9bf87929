"""Each kind of cache, and each precision, gives eager's tokens."""

import copy

import language_models as models
import pytest
import torch
import transformers
from language_models import MAX_LENGTH, assert_same, padded, prompts
from torch.testing import assert_close

import lowering
from lowering.execution import profiling

pytestmark = pytest.mark.cpu_only


def compiled(family, **settings):
    model = models.build(family, **settings)
    return lowering.compile_generator(model, max_length=MAX_LENGTH), model


def assert_same_on_texts(generator, model):
    assert_same(generator, model, prompts(1, 9))
    assert_same(generator, model, prompts(1, 1))
    assert_same(generator, model, prompts(1, 2))
    assert_same(generator, model, **padded(), num_beams=3)
    return assert_same(generator, model, **padded())


@pytest.mark.one_in(3)
@pytest.mark.parametrize("family", ["qwen3", "phi3", "gpt2", "bloom", "mistral", "gemma2"])
def test_attention_alone(family):
    actual, expected = assert_same_on_texts(*compiled(family))
    assert expected.sequences[:, -10:].unique().numel() > 2
    assert_close(*(x.cache.layers[0].values[1] for x in (actual, expected)), rtol=1e-4, atol=1e-4)


@pytest.mark.one_in(8)
@pytest.mark.parametrize("family", ["lfm2", "jamba", "bamba", "mamba"])
def test_recurrent_states(family, monkeypatch):
    generator, model = compiled(family)
    assert_same_on_texts(generator, model)
    with pytest.raises((lowering.UnsupportedError, ValueError), match=r"(?i)assist"):
        generator.generate(prompts(1, 5), max_new_tokens=3, prompt_lookup_num_tokens=2)

    first = generator.generate(prompts(1, 14), **models.GREEDY)
    counts = models.count_fed_tokens(generator, monkeypatch)
    assert_same(generator, model, torch.cat([first, prompts(1, 2)], 1))
    assert sum(counts) == 3 + 9
    # The state cannot go back to where this text parts from the last.
    generator.generate(prompts(1, 14), **models.GREEDY)
    assert_same(generator, model, torch.cat([first[:, :-2], prompts(1, 2)], 1))


def matmuls_of_a_step(generator, source, past):
    """The module of each matmul that has work to do."""
    step, one = generator.decoder, torch.ones(1, 1, dtype=torch.int64)
    length = source[0].shape[1] if source else 0
    cache = [x.allocate(1, MAX_LENGTH, length).zero_() for x in generator._decoder.slots]
    inputs = [one, one, one, one.expand(1, past), torch.tensor([0]), *source, *cache]
    events = profiling.record(step.runnable_main(), step.artifact.manifest, inputs)[1].events
    return [x.site.module for x in events if "matmul" in x.site.kernel and x.flops]


@pytest.mark.one_in(2)
def test_a_token_reads_only_the_experts_that_it_picks():
    generator, model = compiled("mixtral")
    assert_same_on_texts(generator, model)
    modules = matmuls_of_a_step(generator, [], past=3)
    # Two of the four experts, with two products each.
    assert modules.count("model.model.layers.2.mlp.experts") == 4


@pytest.mark.one_in(4)
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_an_encoder_decoder_computes_its_cross_keys_once(family, tmp_path):
    generator, model = compiled(family)
    generator.save(tmp_path)
    generator = lowering.load(tmp_path)
    assert_same_on_texts(generator, model)
    assert_same(generator, model, prompts(1, 4), decoder_input_ids=prompts(1, 3))
    source = [torch.randn(1, 5, 32), torch.ones(1, 5, dtype=torch.int64)]
    first, later = (len(matmuls_of_a_step(generator, source, past)) for past in (0, 1))
    assert first - later == 2 * model.config.num_hidden_layers


@pytest.mark.one_in(3)
def test_whisper_keeps_its_own_generate():
    generator, model = compiled("whisper")
    for given in ({}, {"num_beams": 2}, {"attention_mask": torch.ones(2, 40)}):
        features = torch.randn(2, 8, 40)
        expected = model.generate(features, max_new_tokens=8, **given)
        assert_close(generator.generate(features, max_new_tokens=8, **given), expected)
    assert_same(generator, model, features)
    prompt = {f"decoder_{name}": x for name, x in padded(6).items()}
    assert_same(generator, model, features, **prompt)

    # Long audio drops out of the batch as it ends.
    long, mask = torch.randn(2, 8, 160), torch.arange(160) < torch.tensor([[160], [70]])
    stamps = {"no_timestamps_token_id": 40, "prev_sot_token_id": 39, "max_length": 30}
    for settings in (generator.generation_config, model.generation_config):
        vars(settings).update(stamps, max_initial_timestamp_index=1, _from_model_config=False)
    given = {"attention_mask": mask.long(), "return_timestamps": True, "max_new_tokens": 6}
    assert_close(generator.generate(long, **given), model.generate(long, **given))


@pytest.mark.one_in(6)
def test_an_encoder_that_needs_an_example():
    model, features = models.build("speech_to_text"), torch.randn(2, 50, 20)
    mask = (torch.arange(50) < torch.tensor([[50], [31]])).long()
    with pytest.raises(lowering.ArgumentError, match="as `example`"):
        lowering.compile_generator(model)
    given = {"input_features": features, "attention_mask": mask}
    generator = lowering.compile_generator(model, max_length=MAX_LENGTH, example=given)
    assert_same(generator, model, **given)
    assert_same(generator, model, features[:1, :12], attention_mask=mask[:1, :12])
    with pytest.raises(lowering.ArgumentError, match="missing argument 'attention_mask'"):
        generator.generate(features, max_new_tokens=2)


@pytest.mark.one_in(4)
def test_a_prompt_that_is_read_both_ways_is_not_reused():
    generator, model = compiled("gemma3_text")
    first = generator.generate(prompts(1, 9), **models.GREEDY)
    assert_same(generator, model, torch.cat([first[:, :9], prompts(1, 4, seed=1)], 1))


def quantized(bits):
    def convert(model):
        from torchao import quantization as ao

        ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(bits, ao.PerGroup(32)))
        return model

    return convert


def with_small_weights(model):
    from torchao import quantization as ao

    ao.quantize_(model, ao.Int8WeightOnlyConfig())
    return model


PRECISIONS = {
    "bfloat16": lambda model: model.bfloat16(),
    "float16": lambda model: model.half(),
    "w8": with_small_weights,
    "a8w8": quantized(torch.int8),
    "a8w4": quantized(torch.int4),
}


@pytest.mark.one_in(5)
@pytest.mark.parametrize("precision", PRECISIONS)
@torch.no_grad()
def test_low_precision_errs_no_more_than_eager(precision):
    exact = models.build("llama", intermediate_size=64, initializer_range=0.1)
    model = PRECISIONS[precision](copy.deepcopy(exact))
    generator = lowering.compile_generator(model, max_length=MAX_LENGTH)
    given = {"return_dict_in_generate": True, "output_logits": True, **models.GREEDY}
    found = generator.generate(prompts(8, 20), **given)
    wanted, eager = (x(found.sequences).logits[:, 19:-1].float() for x in (exact, model))
    assert (torch.stack(found.logits, 1) - wanted).norm() < 1.1 * (eager - wanted).norm()


def test_a_cache_with_more_in_it_is_refused(monkeypatch):
    class Counting(transformers.cache_utils.DynamicLayer):
        pass

    kinds = transformers.cache_utils.DYNAMIC_LAYER_TYPE_MAPPING
    monkeypatch.setitem(kinds, "full_attention", Counting)
    with pytest.raises(lowering.UnsupportedError, match="layer 0 of its cache is a Counting"):
        compiled("llama")
