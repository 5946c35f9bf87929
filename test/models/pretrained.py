"""Pretrained models, loaded the ordinary way. Each check gives words for its result."""

import torch
import transformers
from models import generation
from models.outputs import compare_call

import lowering

NEW_TOKENS = 32


def compare(target, model, make_inputs, dynamic_shapes=None):
    """`make_inputs(0)` is the example, and the two are compared on `make_inputs(1)` as well."""
    fast = lowering.compile(model, (), make_inputs(0), dynamic_shapes=dynamic_shapes, target=target)
    return "; ".join(compare_call(fast, model, **make_inputs(call)) for call in (0, 1))


def bert(target):
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [["Paris is the capital of France.", "Hello."], ["One", "more batch", "of other sizes"]]
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    calls = [dict(tokenizer(batch, padding=True, return_tensors="pt")) for batch in texts]
    model = transformers.AutoModel.from_pretrained(name)
    return compare(target, model, calls.__getitem__, dict.fromkeys(calls[0], sizes))


def detr(target):
    def inputs(call):
        mask = torch.ones(1, 256, 320, dtype=torch.int64)
        mask[..., 320 - 64 * call :] = 0
        blobs = torch.nn.functional.interpolate(torch.randn(1, 3, 8, 10), (256, 320))
        return {"pixel_values": blobs, "pixel_mask": mask}

    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return compare(target, model, inputs)


def wav2vec2(target):
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return compare(target, model, lambda _: {"input_values": torch.randn(1, 32000)})


def smollm2(target):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    fast = generation.compile_decoder(model, 128, target)
    for text in ("The capital of France is", "def fibonacci(n):"):
        prompt = tokenizer(text, return_tensors="pt").input_ids
        fast.state.reset()
        expected = generation.generate_eagerly(model, prompt, NEW_TOKENS)
        torch.testing.assert_close(generation.generate(fast, prompt, NEW_TOKENS), expected)
    return f"the same {NEW_TOKENS} tokens after each prompt"


def compare_generator(model, *calls):
    generator = lowering.compile_generator(model)
    for given in calls:
        expected = model.generate(**given, max_new_tokens=NEW_TOKENS)
        torch.testing.assert_close(generator.generate(**given, max_new_tokens=NEW_TOKENS), expected)
    return f"the same tokens in {len(calls)} calls"


def with_texts(kind, name, *texts, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    one, both = (tokenizer(x, padding=True, return_tensors="pt") for x in (texts[:1], texts))
    model = kind.from_pretrained(name, dtype=torch.float32)
    return compare_generator(model, one, both, {**both, "num_beams": 3})


def smollm2_generator(_):
    texts = "The capital of France is", "def fibonacci(n):\n    if n < 2:"
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return with_texts(transformers.AutoModelForCausalLM, name, *texts, padding_side="left")


def t5_generator(_):
    texts = "translate English to German: The house is old.", "translate English to French: Hello."
    return with_texts(transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small", *texts)


def whisper_generator(_):
    name, rate = "openai/whisper-tiny", 16_000
    times = torch.arange(40 * rate) / rate
    chirps = (2000 * (times % 3) * (1 + times % 3)).sin().numpy() / 10
    process = transformers.AutoProcessor.from_pretrained(name)
    options = {"sampling_rate": rate, "return_tensors": "pt", "return_attention_mask": True}
    short = process(chirps[: 3 * rate], **options)
    long = process(chirps, truncation=False, padding="longest", **options)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    beams, stamps = {"num_beams": 3, "language": "de"}, {"return_timestamps": True}
    return compare_generator(model, short, {**short, **beams}, {**long, **stamps})


GENERATORS = smollm2_generator, t5_generator, whisper_generator
CHECKS = {check.__name__: check for check in (bert, detr, wav2vec2, smollm2, *GENERATORS)}
