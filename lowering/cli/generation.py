"""`lowering generate`."""

import logging
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from lowering.api.generators import compile_generator
from lowering.cli.progress import logging_to
from lowering.errors import ArgumentError
from lowering.generation.folder import FORMAT, TOKENIZER
from lowering.generation.generator import Generator, load_generator

# The messages that the pipeline logs for each executable.
_STAGES = 7
_BAR = "compiling {bar:20} {n}/{total} [{elapsed}] {desc}"


def generate(arguments: Namespace) -> None:
    transformers.logging.disable_progress_bar()
    is_saved = FORMAT.is_in(Path(arguments.model))
    tokenizer = _load_tokenizer(arguments.model, is_saved)
    inputs = _encode(tokenizer, arguments)
    generator = _load(arguments) if is_saved else _compile(arguments)
    if arguments.output:
        generator.save(arguments.output, tokenizer=tokenizer)
    prompt_length = 1 if generator.encoder else inputs["input_ids"].shape[1]
    room = max(generator.max_length - prompt_length, 1)
    settings: dict[str, Any] = {"max_new_tokens": min(arguments.max_new_tokens, room)}
    if arguments.temperature is not None:
        settings["do_sample"] = arguments.temperature > 0
        settings |= {"temperature": arguments.temperature} if settings["do_sample"] else {}
    if arguments.seed is not None:
        torch.manual_seed(arguments.seed)
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    # Beams have no text to show before they end.
    generator.generate(**inputs, **settings, num_beams=1, max_length=None, streamer=streamer)


def _load_tokenizer(name: str, is_saved: bool) -> Any:
    if is_saved and not Path(name, TOKENIZER).is_dir():
        raise ArgumentError(f"{name} has no tokenizer; save the generator with tokenizer=...")
    try:
        return transformers.AutoTokenizer.from_pretrained(
            Path(name, TOKENIZER) if is_saved else name
        )
    except (OSError, ValueError) as error:
        raise ArgumentError(f"no tokenizer can be loaded from '{name}': {error}") from error


def _encode(tokenizer: Any, arguments: Namespace) -> dict[str, torch.Tensor]:
    prompt = arguments.prompt
    if prompt == "-":
        prompt = sys.stdin.read().removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n")
    if tokenizer.chat_template and not arguments.raw:
        chat = [{"role": "user", "content": prompt}]
        found = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    else:
        found = tokenizer([prompt], return_tensors="pt")
    if not found["input_ids"].numel():
        raise ArgumentError("the prompt has no tokens; give some text")
    return {name: found[name] for name in ("input_ids", "attention_mask") if name in found}


def _load(arguments: Namespace) -> Generator:
    if arguments.max_length or arguments.dtype:
        raise ArgumentError(
            f"{arguments.model} is compiled already: --max-length and --dtype do not apply"
        )
    return load_generator(arguments.model, arguments.threads)


def _compile(arguments: Namespace) -> Generator:
    try:
        is_paired = transformers.AutoConfig.from_pretrained(arguments.model).is_encoder_decoder
        kind = (
            transformers.AutoModelForSeq2SeqLM if is_paired else transformers.AutoModelForCausalLM
        )
        model = kind.from_pretrained(arguments.model, dtype=arguments.dtype or "auto")
    except (OSError, ValueError) as error:
        raise ArgumentError(f"'{arguments.model}' is no model of text to text: {error}") from error
    settings = {"max_length": arguments.max_length} if arguments.max_length else {}
    stages = _STAGES * (1 + is_paired)
    bar = tqdm(total=stages, bar_format=_BAR, disable=arguments.quiet, leave=False, mininterval=0)
    with bar, logging_to(_Stages(bar)):
        return compile_generator(model, threads=arguments.threads, **settings)


class _Stages(logging.Handler):
    def __init__(self, bar: tqdm) -> None:
        super().__init__(logging.INFO)
        self.bar = bar

    def emit(self, record: logging.LogRecord) -> None:
        self.bar.set_description_str(record.getMessage().partition(":")[0], refresh=False)
        self.bar.update(self.bar.n < self.bar.total)
