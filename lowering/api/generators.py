"""`lowering.compile_generator`."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from lowering.errors import ArgumentError
from lowering.execution.loaded import NativeExecutable
from lowering.generation.building import LEAST_LENGTH, find_sources
from lowering.generation.decoder import Decoder
from lowering.generation.generator import Generator
from lowering.pipeline.driver import build_executable
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation


def compile_generator(
    model: Any,
    *,
    max_length: int = 2048,
    threads: int | None = None,
    example: Mapping[str, torch.Tensor] | None = None,
) -> Generator:
    """Compiles a `transformers` model for this CPU, to generate text. See docs/generating.md.

    Args:
        model: A model that has `generate`, in any precision.
        max_length: The most tokens that a text may have, with its prompt.
        threads: As for `compile`.
        example: What the processor gives for one input of the encoder. Only an encoder that takes
            neither token ids nor a mel spectrogram needs it.
    """
    if not (isinstance(model, transformers.PreTrainedModel) and model.can_generate()):
        raise ArgumentError(
            f"argument 'model': expected a transformers model that has generate, got "
            f"{type(model).__name__}; load it with a class such as AutoModelForCausalLM"
        )
    if type(max_length) is not int or max_length < LEAST_LENGTH:
        raise ArgumentError(
            f"argument 'max_length': expected an int of at least {LEAST_LENGTH}, got {max_length!r}"
        )
    options = Options(threads=threads)
    with torch.no_grad():  # As in `generate`. Some models ask.
        sources = find_sources(model, max_length, example)
        step = build_executable(Compilation(sources.decoder, options))
        encoder = (
            build_executable(Compilation(sources.encoder, options)) if sources.encoder else None
        )
    assert isinstance(step, NativeExecutable)
    config, settings = copy.deepcopy((model.config, model.generation_config))
    decoder = Decoder(step, sources.traits)
    return Generator(type(model), config, settings, decoder, encoder)
