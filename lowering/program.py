"""An exported model: StableHLO, its weights and its signature, in memory and on disk."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from lowering.errors import ArgumentError, FormatError
from lowering.signature import Signature

_FORMAT = "lowering.program"
_FORMAT_VERSION = 1
_MANIFEST = "program.json"
_TEXT = "program.mlir"
_CHECKED_TEXT = "checked.mlir"
_WEIGHTS = "weights.safetensors"
_EXAMPLE_INPUTS = "inputs.safetensors"


@dataclass(frozen=True)
class Composite:
    """One use of a `stablehlo.composite`."""

    name: str
    version: int
    attributes: dict[str, Any]


class Program:
    """What `lowering.export` returns. `str(program)` is its StableHLO."""

    def __init__(
        self,
        *,
        text: str,
        checked_text: str,
        composites: Sequence[Composite],
        weights: Mapping[str, torch.Tensor],
        signature: Signature,
        example_inputs: Sequence[torch.Tensor] | None,
        source_ops: Sequence[Any] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self.composites = list(composites)
        self.weights = dict(weights)
        self._text = text
        self._checked_text = checked_text
        self._signature = signature
        self._example_inputs = None if example_inputs is None else tuple(example_inputs)
        self._source_ops = tuple(source_ops)
        self._notes = tuple(notes)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        inputs = ", ".join(f"{spec.name}: {spec}" for spec in self._signature.inputs)
        return (
            f"<Program({inputs}), {len(self.weights)} weights, {len(self.composites)} composites>"
        )

    def portable(self, version: str) -> bytes:
        """The program as a portable artifact for the given StableHLO version, such as "1.15.0"."""
        # Imported late, so that a saved program opens without torch-mlir.
        from lowering.importer.torch_mlir_api import serialize

        return serialize(self._text, version)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program as a folder, replacing a program saved there before."""
        folder = Path(path)
        texts = {_TEXT: self._text.encode(), _CHECKED_TEXT: self._checked_text.encode()}
        manifest = {
            "format": _FORMAT,
            "version": _FORMAT_VERSION,
            "sha256": {name: hashlib.sha256(text).hexdigest() for name, text in texts.items()},
            "weights": list(self.weights),
            "composites": [dataclasses.asdict(composite) for composite in self.composites],
            "signature": self._signature.to_json(),
            "has_example_inputs": self._example_inputs is not None,
        }
        examples = {str(index): x for index, x in enumerate(self._example_inputs or ())}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # The manifest goes first and comes back last: a half-written folder is no program.
            (folder / _MANIFEST).unlink(missing_ok=True)
            for name, text in texts.items():
                (folder / name).write_bytes(text)
            _save_tensors(self.weights, folder / _WEIGHTS)
            _save_tensors(examples, folder / _EXAMPLE_INPUTS)
            (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
        except (OSError, safetensors.SafetensorError) as error:
            raise ArgumentError(f"cannot save the program to {folder}: {error}") from error


def is_saved_program(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / _MANIFEST).is_file()


def load_program(path: str | os.PathLike[str]) -> Program:
    """Opens what `Program.save` wrote."""
    folder = Path(path)
    if not is_saved_program(folder):
        raise FormatError(f"{folder} is not a saved program: it has no {_MANIFEST}")
    try:
        return _read(folder)
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise FormatError(f"the saved program {folder} is damaged: {error!r}") from error


def _read(folder: Path) -> Program:
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if manifest["format"] != _FORMAT:
        raise FormatError(f"{folder} is not a saved program: its format is {manifest['format']!r}")
    if manifest["version"] != _FORMAT_VERSION:
        raise FormatError(
            f"{folder} has format version {manifest['version']} and this release reads version "
            f"{_FORMAT_VERSION}; upgrade torch-lowering or export the model again"
        )
    texts = {name: (folder / name).read_bytes() for name in (_TEXT, _CHECKED_TEXT)}
    for name, text in texts.items():
        if hashlib.sha256(text).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} has changed since it was saved")
    signature = Signature.from_json(manifest["signature"])
    weights = safetensors.torch.load_file(folder / _WEIGHTS)
    examples = None
    if manifest["has_example_inputs"]:
        stored = safetensors.torch.load_file(folder / _EXAMPLE_INPUTS)
        examples = [stored[str(index)] for index in range(len(signature.inputs))]
    return Program(
        text=texts[_TEXT].decode(),
        checked_text=texts[_CHECKED_TEXT].decode(),
        composites=[Composite(**composite) for composite in manifest["composites"]],
        weights={name: weights[name] for name in manifest["weights"]},
        signature=signature,
        example_inputs=examples,
    )


def _save_tensors(tensors: Mapping[str, torch.Tensor], path: Path) -> None:
    # safetensors refuses tensors that share memory, so only those are copied.
    storages = set()
    separate = {}
    for name, tensor in tensors.items():
        dense = tensor.detach().cpu().contiguous()
        storage = dense.untyped_storage().data_ptr()
        separate[name] = dense.clone() if storage in storages else dense
        storages.add(storage)
    # A loaded program maps this file, so it is replaced and never overwritten in place.
    partial = path.with_suffix(".partial")
    safetensors.torch.save_file(separate, partial)
    partial.replace(path)
