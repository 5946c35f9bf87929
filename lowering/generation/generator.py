"""A compiled language model, and the folder that stores it."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import torch
import transformers

from lowering.calling import hf_caches
from lowering.calling.structure import qualified_name
from lowering.execution.executable import Executable
from lowering.execution.loaded import load_executable
from lowering.generation.decoder import Decoder
from lowering.generation.folder import CONFIG, DECODER, ENCODER, FORMAT, SETTINGS, TOKENIZER
from lowering.generation.layout import Slot, Traits
from lowering.generation.shell import create_shell
from lowering.support import openmp


class Generator:
    """A compiled language model. See docs/generating.md.

    `lowering.compile_generator` and `lowering.load` return one.

    Attributes:
        max_length: The most tokens that a text may have, with its prompt.
        decoder: The `Executable` that makes one step.
        encoder: The `Executable` of an encoder-decoder's first half, or else None.
    """

    def __init__(
        self, kind: type, config: Any, settings: Any, decoder: Decoder, encoder: Executable | None
    ) -> None:
        self.max_length, self.decoder, self.encoder = decoder.max_length, decoder.step, encoder
        self._kind, self._decoder = kind, decoder
        self._shell = create_shell(kind, config, settings, decoder, encoder)

    def __repr__(self) -> str:
        return f"<Generator of {self._kind.__name__}, max_length={self.max_length}>"

    @property
    def config(self) -> Any:
        """The model's."""
        return self._shell.config

    @property
    def generation_config(self) -> Any:
        """The defaults of `generate`, which start as a copy of the model's. They may be changed."""
        return self._shell.generation_config

    @generation_config.setter
    def generation_config(self, settings: Any) -> None:
        self._shell.generation_config = settings

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """Takes and returns what the model's own `generate` does."""
        torch.get_num_threads()  # A thread's first op would set the count again.
        # An assistant runs in eager, and needs PyTorch's threads.
        with contextlib.nullcontext() if kwargs.get("assistant_model") else openmp.unused():
            return self._shell.generate(*args, **kwargs)

    def save(self, path: str | os.PathLike[str], *, tokenizer: Any = None) -> None:
        """Writes the code, the weights and the settings, for `lowering.load`.

        Args:
            path: A folder. A generator that was saved there before is replaced.
            tokenizer: It is saved in the folder `tokenizer`, where `lowering generate` finds it.
        """
        fields = {"class": qualified_name(self._kind), **dataclasses.asdict(self._decoder.traits)}
        with FORMAT.writing(path) as new:
            self.decoder.save(new / DECODER)
            if self.encoder is not None:
                self.encoder.save(new / ENCODER)
            if tokenizer is not None:
                tokenizer.save_pretrained(new / TOKENIZER)
            self.config.to_json_file(new / CONFIG)
            self.generation_config.to_json_file(new / SETTINGS)
            FORMAT.write_manifest(new, fields)


def load_generator(path: str | os.PathLike[str], threads: int | None) -> Generator:
    return FORMAT.read(path, functools.partial(_read, threads))


def _read(threads: int | None, folder: Path, manifest: dict[str, Any]) -> Generator:
    hf_caches.can_import(manifest["class"].partition(":")[0])
    kind = hf_caches.find(manifest["class"], _subclasses(transformers.PreTrainedModel))
    config = kind.config_class.from_json_file(folder / CONFIG)
    settings = transformers.GenerationConfig.from_pretrained(folder)
    slots = [Slot(**fields) for fields in manifest["slots"]]
    traits = Traits(slots, *(manifest[x] for x in ("max_length", "is_causal", "starts_at_zero")))
    step = load_executable(folder / DECODER, threads, "torch")
    encoder = (
        load_executable(folder / ENCODER, threads, "torch") if config.is_encoder_decoder else None
    )
    return Generator(kind, config, settings, Decoder(step, traits), encoder)


def _subclasses(kind: Any) -> list[type]:
    """Each before its own, so that a model's class comes before that of its shell."""
    return [kind, *(found for child in kind.__subclasses__() for found in _subclasses(child))]
