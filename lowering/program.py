"""An exported model: StableHLO, its weights and its signature, in memory and on disk."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from lowering.errors import ArgumentError, FormatError
from lowering.folders import replacing_files
from lowering.portable_folder import write_portable_folder
from lowering.report import SourceOp
from lowering.signature import Signature
from lowering.tensor_files import save_tensors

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
        source_ops: Sequence[SourceOp] = (),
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

    # These methods import late, so that a saved program opens without torch-mlir.

    def explain(self, format: str = "table") -> str:
        """What became of each op and which CPU kernel holds it, as "table", "json" or "html"."""
        from lowering.explanation import explain
        from lowering.stages import Compilation

        return explain(Compilation.of(self), format)

    def specialize(self, shapes: Mapping[str, Any] | Sequence[Any]) -> "Program":
        """The static program for inputs of these shapes, with the same composites.

        `shapes` has a shape for each tensor input in order, or for each dynamic one by name. A
        tensor stands for its shape.
        """
        from lowering.rewrites import programs

        return programs.specialize(self, shapes)

    def inline(self, keep: Iterable[Any] = ()) -> "Program":
        """The program with every composite replaced by its body, but for those named in `keep`."""
        from lowering.rewrites import programs

        return programs.inline(self, keep)

    def for_target(self, target: Any) -> "Program":
        """The program with the composites that `target` takes, and every other one inlined.

        A vendor profile first rewrites ours into its own. `explain` says why it declines any.
        """
        from lowering.backends.claiming import adapt
        from lowering.backends.registry import find_backend

        return adapt(self, find_backend(target))

    def portable(
        self,
        version: str,
        path: str | os.PathLike[str] | None = None,
        *,
        embed_weights: bool = False,
    ) -> bytes:
        """The program as a portable artifact for the given StableHLO version, such as "1.15.0".

        With `embed_weights`, the weights are constants and `main` takes only the state and the
        inputs. With `path`, it is also written to that folder, beside its weights and signature.

        With static inputs, a result whose size depends on data is a static buffer, and `main`
        returns each such size after the results.
        """
        from lowering.rewrites import programs

        artifact, padded = programs.portable(self, version, embed_weights)
        if path is not None:
            embedded = self._constants() if embed_weights else {}
            weights = {name: x for name, x in self.weights.items() if name not in embedded}
            write_portable_folder(path, artifact, version, weights, self._signature, padded)
        return artifact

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
            "source_ops": [dataclasses.asdict(op) for op in self._source_ops],
            "notes": list(self._notes),
        }
        examples = {str(index): x for index, x in enumerate(self._example_inputs or ())}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing_files(folder, _MANIFEST) as new:
                for name, text in texts.items():
                    (new / name).write_bytes(text)
                save_tensors(self.weights, new / _WEIGHTS)
                save_tensors(examples, new / _EXAMPLE_INPUTS)
                (new / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
        except (OSError, safetensors.SafetensorError) as error:
            raise ArgumentError(f"cannot save the program to {folder}: {error}") from error

    def save_test(self, path: str | os.PathLike[str]) -> None:
        """Writes a lit test: one `.mlir` file with the program, its example and their results."""
        from lowering.verification.verifier import save_test

        save_test(self, Path(path))

    def _constants(self) -> dict[str, torch.Tensor]:
        """The weights that the model does not write to. They come first."""
        count = len(self.weights) - len(self._signature.state)
        return dict(list(self.weights.items())[:count])

    def _replace(self, **changes: Any) -> "Program":
        parts = {name.removeprefix("_"): value for name, value in vars(self).items()}
        return Program(**(parts | changes))


def is_saved_program(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path, _MANIFEST))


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
        source_ops=[_read_source_op(op) for op in manifest["source_ops"]],
        notes=manifest["notes"],
    )


def _read_source_op(data: Any) -> SourceOp:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in dict(data).items()
    }
    return SourceOp(**fields)
