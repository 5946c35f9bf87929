"""The models, and what is measured of each in a process of its own."""

import gc
import logging
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

import lowering
from bench.measure import THREADS, peak_megabytes, reset_peak_megabytes

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# By llama.cpp's names. The last two are also the weights' types.
FORMS = {"F32": torch.float32, "BF16": torch.bfloat16, "Q8_0": torch.int8, "Q4_0": torch.int4}
LARGE = "large"
_GROUP = 32


class Compile(NamedTuple):
    seconds: float
    model_megabytes: float
    peak_megabytes: float  # Beyond the model's.


def load(form: str) -> Any:
    if form == LARGE:
        sizes = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
        heads = {"num_attention_heads": 12, "num_key_value_heads": 2}
        config = transformers.Qwen2Config(tie_word_embeddings=True, **sizes, **heads)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    is_quantized = form.startswith("Q")
    dtype = torch.float32 if is_quantized else FORMS[form]
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype)
    if is_quantized:
        from torchao import quantization as ao

        config = ao.Int8DynamicActivationIntxWeightConfig(FORMS[form], ao.PerGroup(_GROUP))
        ao.quantize_(model, config)
    return model


def prompt(length: int) -> torch.Tensor:
    """A new one each time, or the generator would have it in its cache."""
    return torch.randint(100, 40_000, (1, length))


def quieten() -> None:
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)


def alone(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quieten) as pool:
        return pool.submit(function, *args).result()


def compile_cold(form: str, folder: Path, max_length: int = 2048) -> Compile:
    model = load(form)
    # A loaded model's file is mapped, and would count only once it is read.
    weights = [x for x in model.parameters() if type(x) is torch.nn.Parameter and x.sum().numel()]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LOWERING_CACHE_DIR"] = cache
        before, start = reset_peak_megabytes(), time.perf_counter()
        generator = lowering.compile_generator(model, max_length=max_length, threads=THREADS)
        seconds, peak = time.perf_counter() - start, peak_megabytes() - before
    generator.save(folder)
    return Compile(seconds, sum(x.nbytes for x in weights) / 2**20, peak)


def weight_bytes(generator: Any) -> int:
    """Those that a token reads, which leaves out the table of embeddings."""
    manifest = generator.decoder.artifact.manifest
    return sum(n for i, n in enumerate(manifest.constants) if i not in manifest.seldom_read)


def cache_bytes(generator: Any, length: int) -> int:
    specs = (x for x in generator.decoder.signature.inputs if x.name.startswith("cache"))
    return sum(x.shape[1] * length * x.shape[3] * x.dtype.itemsize for x in specs)


def memory_ratio(folder: Path) -> float:
    """The peak while a saved generator loads and fills its cache, over its weights and cache."""
    _ = lowering.Generator, transformers.LlamaForCausalLM
    gc.collect()
    before = reset_peak_megabytes()
    generator = lowering.load(folder, threads=THREADS)
    generator.generate(prompt(generator.max_length - 32), max_new_tokens=32, min_new_tokens=32)
    needed = weight_bytes(generator) + cache_bytes(generator, generator.max_length)
    return (peak_megabytes() - before) * 2**20 / needed


class _Clock:
    """A streamer, which is given the prompt and then each token."""

    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def seconds(generator: Any, length: int, count: int) -> tuple[float, float]:
    """Until the first token of a call of `generate`, and for each that follows."""
    ids, clock = prompt(length), _Clock()
    generator.generate(ids, max_new_tokens=count + 1, eos_token_id=None, streamer=clock)
    start, _, first, *_, last = clock.times
    return first - start, (last - first) / count
