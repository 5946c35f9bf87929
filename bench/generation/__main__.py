"""Prints the tables of docs/performance.md on generating text."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

import lowering
from bench import machine
from bench.generation import llama_cpp, onnx_runtime, subjects
from bench.generation.subjects import FORMS, LARGE, SMOL, alone
from bench.measure import THREADS, TOLERANCE, median_ms, relative_error

_PROMPT, _COUNT = 256, 64
_CAPACITIES = (8192, 512)
_TRANSLATED_TOKENS = 48
_SENTENCE = "The old house by the river is wonderful, and its garden is full of apple trees. "


def _spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _compare(ours: Sequence[float], theirs: Sequence[float], tokens: int) -> str:
    rates = (f"{tokens / statistics.median(times):.0f}" for times in (ours, theirs))
    return " | ".join([*rates, _spread([a / b for a, b in zip(ours, theirs, strict=True)])])


def beside_llama_cpp(folder: Path, rounds: int) -> None:
    print(
        "| Weights | Prompt: ours | llama.cpp | Our time over its | Decoding: ours | llama.cpp "
        f"| Our time over its | Share of the bandwidth | Memory | Compile, s |\n|---{'|--:' * 9}|"
    )
    for form in FORMS:
        file, compiled = llama_cpp.convert(SMOL, form), alone(subjects.compile_cold, form, folder)
        memory, generator = (
            alone(subjects.memory_ratio, folder),
            lowering.load(folder, threads=THREADS),
        )
        size = subjects.weight_bytes(generator)
        size += subjects.cache_bytes(generator, _PROMPT + _COUNT // 2)
        reader, found = machine.Reader(size), []
        subjects.seconds(generator, _PROMPT, _COUNT)
        for _ in range(rounds):
            ours = subjects.seconds(generator, _PROMPT, _COUNT)
            share = reader.best_ms() / 1e3 / ours[1]
            found.append((*ours, *llama_cpp.seconds(file, _PROMPT, _COUNT), share))
        prompts, tokens, their_prompts, their_tokens, shares = zip(*found, strict=True)
        print(
            f"| {form} | {_compare(prompts, their_prompts, _PROMPT)} "
            f"| {_compare(tokens, their_tokens, 1)} | {statistics.median(shares):.0%} "
            f"| {memory:.2f} | {compiled.seconds:.1f} |",
            flush=True,
        )


class _StaticDecoder(torch.nn.Module):
    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__()
        self.model, self.cache = model, transformers.StaticCache(model.config, capacity)
        self(subjects.prompt(1))
        self.cache.reset()

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, cache=self.cache).logits


def _time_generator(model: Any, capacity: int) -> Callable[[], float]:
    generator = lowering.compile_generator(model, max_length=capacity, threads=THREADS)
    return lambda: subjects.seconds(generator, _PROMPT, _COUNT)[1]


def _time_static_cache(model: Any, capacity: int) -> Callable[[], float]:
    token = subjects.prompt(1)
    fast = lowering.compile(_StaticDecoder(model, capacity).eval(), (token,), threads=THREADS)
    for _ in range(_PROMPT):
        fast(token)
    counters = {name: _PROMPT for name in fast.state if not fast.state[name].dim()}

    def measure() -> float:
        fast.state.update(counters)
        start = time.perf_counter()
        for _ in range(_COUNT):
            fast(token)
        return time.perf_counter() - start

    return measure


def capacities(_: Path, rounds: int) -> None:
    print(
        f"| In bfloat16 | A token with room for {_CAPACITIES[0]} over {_CAPACITIES[1]} |\n|---|--:|"
    )
    model = subjects.load("BF16")
    for name, prepare in (("Generator", _time_generator), ("`StaticCache`", _time_static_cache)):
        large, small = (prepare(model, capacity) for capacity in _CAPACITIES)
        print(f"| {name} | {_spread([large() / small() for _ in range(3 * rounds)])} |", flush=True)


def _t5() -> tuple[Any, torch.Tensor, list[int], dict[str, Any]]:
    name = "google-t5/t5-small"
    text = f"translate English to German: {_SENTENCE * 3}"
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")["input_ids"]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    return model, ids, [model.config.decoder_start_token_id], {}


def _whisper() -> tuple[Any, torch.Tensor, list[int], dict[str, Any]]:
    name, rate = "openai/whisper-tiny", 16_000
    processor = transformers.AutoProcessor.from_pretrained(name, language="en", task="transcribe")
    noise = torch.randn(10 * rate, generator=torch.Generator().manual_seed(0)).numpy()
    features = processor(noise / 10, sampling_rate=rate, return_tensors="pt")["input_features"]
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    return model, features, processor.tokenizer.prefix_tokens, {"language": "en"}


def encoder_decoders(folder: Path, rounds: int) -> None:
    print(f"| Model | Ours, ms | ONNX Runtime | Eager | Ours / faster peer |\n|---{'|--:' * 4}|")
    for name, load in (("t5-small", _t5), ("whisper-tiny", _whisper)):
        print(f"| {name} | {_time_encoder_decoder(*load(), folder, rounds)} |", flush=True)


def _time_encoder_decoder(
    model: Any, source: torch.Tensor, start: list[int], given: Any, folder: Path, rounds: int
) -> str:
    given = given | dict.fromkeys(("max_new_tokens", "min_new_tokens"), _TRANSLATED_TOKENS)
    generator = lowering.compile_generator(model, threads=THREADS)
    if not torch.equal(generator.generate(source, **given), model.generate(source, **given)):
        raise SystemExit(f"{generator} does not give eager's tokens")
    peer = onnx_runtime.Greedy(model, source, torch.tensor([start]), folder)
    fed, logits = peer.generate(_TRANSLATED_TOKENS)
    if relative_error(logits, model(source, decoder_input_ids=fed).logits[:, -1]) > TOLERANCE:
        raise SystemExit("ONNX Runtime does not give eager's logits")
    calls = [
        lambda: generator.generate(source, **given),
        lambda: peer.generate(_TRANSLATED_TOKENS),
        lambda: model.generate(source, **given),
    ]
    found = [[*map(median_ms, calls)] for _ in range(rounds)]
    times = (f"{statistics.median(column):.0f}" for column in zip(*found, strict=True))
    return " | ".join([*times, _spread([ours / min(peers) for ours, *peers in found])])


def growth(folder: Path, _: int) -> None:
    print(
        "| In bfloat16 | Weights, MiB | Compile, s | Its peak beyond the model, MiB | Prompt, s "
        f"| A token, ms |\n|---{'|--:' * 5}|"
    )
    for name, form in (("SmolLM2", "BF16"), ("Qwen2 with 1.5 billion random weights", LARGE)):
        compiled = alone(subjects.compile_cold, form, folder)
        generator = lowering.load(folder, threads=THREADS)
        prompt, token = min(subjects.seconds(generator, _PROMPT, _COUNT // 4) for _ in range(2))
        print(
            f"| {name} | {compiled.model_megabytes:.0f} | {compiled.seconds:.1f} "
            f"| {compiled.peak_megabytes:.0f} | {prompt:.2f} | {token * 1e3:.1f} |",
            flush=True,
        )


PARTS = {
    "llama.cpp": beside_llama_cpp,
    "capacities": capacities,
    "encoder-decoders": encoder_decoders,
    "growth": growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench generation", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"unknown part {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    subjects.quieten()
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            PARTS[name](Path(folder), arguments.rounds)
        print()


if __name__ == "__main__":
    main()
