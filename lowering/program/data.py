"""An exported model: StableHLO, its weights and its signature, in memory and on disk."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from lowering.calling import weight_forms
from lowering.calling.signature import Signature
from lowering.program.source_ops import Recognition, SourceOp, recognitions
from lowering.support import folders, local_paths
from lowering.support.tensor_files import read_file, save_tensors

_MANIFEST = "program.json"
_TEXT = "program.mlir"
_CHECKED_TEXT = "checked.mlir"
_WEIGHTS = "weights.safetensors"
_EXAMPLE_INPUTS = "inputs.safetensors"
_FORMAT = folders.FolderFormat(
    name="lowering.program",
    version=2,
    noun="program",
    manifest=_MANIFEST,
    files=(_TEXT, _CHECKED_TEXT, _WEIGHTS, _EXAMPLE_INPUTS),
    marks=(_MANIFEST, _CHECKED_TEXT),
)


@dataclass(frozen=True)
class Composite:
    """One use of a `stablehlo.composite`."""

    name: str
    version: int
    attributes: dict[str, Any]


@dataclass(eq=False, kw_only=True)
class ProgramData:
    """All that a `lowering.Program` holds. That class adds the methods that need MLIR."""

    clean_text: str  # For other consumers: folded, and without the checks that they do not know.
    checked_text: str  # As the rules wrote it, with the run-time checks. Every rewrite starts here.
    composites: list[Composite]
    weights: dict[str, torch.Tensor]
    signature: Signature
    example_inputs: Sequence[torch.Tensor] | None
    # The outputs whose channels are last for the example. Like its strides, they are not saved.
    example_channels_last: tuple[int, ...] = ()
    source_ops: Sequence[SourceOp] = ()
    notes: Sequence[str] = ()
    made_for: str = ""  # The target whose form it has, unless that is built in.
    narrowed_for: tuple[str, Sequence[str]] | None = None  # A target, and the dtypes that it has.

    def __post_init__(self) -> None:
        self.composites, self.weights = list(self.composites), dict(self.weights)
        self.source_ops, self.notes = tuple(self.source_ops), tuple(self.notes)

    def __str__(self) -> str:
        return local_paths.from_module(self.clean_text)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{spec.name}: {spec}" for spec in self.signature.inputs)
        return (
            f"<Program({inputs}), {len(self.weights)} weights, {len(self.composites)} composites>"
        )

    @property
    def recognitions(self) -> list[Recognition]:
        """Each hand-written op that was recognised, and each look-alike that was not."""
        return recognitions(self.source_ops)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, for `lowering.compile` and the commands to read.

        Args:
            path: A folder. A program that was saved there before is replaced.

        Example:
            >>> program.save("saved")
        """
        ops = [dataclasses.replace(op, file=os.path.basename(op.file)) for op in self.source_ops]
        packed = self._packed_weights()
        fields = {
            "weights": list(self.weights),
            "nibbles": {name: list(self.weights[name].shape) for name in packed},
            "composites": [dataclasses.asdict(composite) for composite in self.composites],
            "signature": self.signature.to_json(),
            "has_example_inputs": self.example_inputs is not None,
            "source_ops": [dataclasses.asdict(op) for op in ops],
            "notes": list(map(local_paths.from_message, self.notes)),
            "made_for": self.made_for,
            **({"narrowed_for": self.narrowed_for} if self.narrowed_for else {}),
        }
        examples = {str(index): x for index, x in enumerate(self.example_inputs or ())}
        with _FORMAT.writing(path) as new:
            (new / _TEXT).write_bytes(str(self).encode())
            (new / _CHECKED_TEXT).write_bytes(local_paths.from_module(self.checked_text).encode())
            save_tensors(self.weights | packed, new / _WEIGHTS)
            save_tensors(examples, new / _EXAMPLE_INPUTS)
            _FORMAT.write_manifest(new, {"sha256": _digests(new, fields), **fields})

    def _packed_weights(self) -> dict[str, torch.Tensor]:
        """In a model with 4-bit values, the weights that lose nothing at two to a byte."""
        if not any(weight_forms.has_four_bits(use.attributes) for use in self.composites):
            return {}
        return {
            name: weight_forms.encode("nibbles", weight, name)
            for name, weight in self.weights.items()
            if weight_forms.fits("nibbles", weight)
        }

    def constants(self) -> dict[str, torch.Tensor]:
        """The weights that the model does not write to. They come first."""
        count = len(self.weights) - len(self.signature.state)
        return dict(list(self.weights.items())[:count])

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def is_saved_program(path: str | os.PathLike[str]) -> bool:
    return _FORMAT.is_in(Path(path))


def load_program(path: str | os.PathLike[str]) -> ProgramData:
    """Opens what `Program.save` wrote."""
    return _FORMAT.read(path, _read)


def _digests(folder: Path, fields: Mapping[str, Any]) -> dict[str, str]:
    return {_MANIFEST: folders.digest_of_json(fields), **folders.digests(folder, _FORMAT.files)}


def _read(folder: Path, manifest: dict[str, Any]) -> ProgramData:
    saved = manifest.pop("sha256")
    del manifest["format"]
    # Version 1 has digests of its texts alone.
    if manifest.pop("version") == 1 and _MANIFEST not in saved:
        folders.check_digests(folders.digests(folder, (_TEXT, _CHECKED_TEXT)), saved)
    else:
        folders.check_digests(_digests(folder, manifest), saved)
    signature = Signature.from_json(manifest["signature"])
    weights = read_file(folder / _WEIGHTS)
    for name, shape in manifest.get("nibbles", {}).items():
        weights[name] = weight_forms.decode("nibbles", weights[name], shape)
    examples = None
    if manifest["has_example_inputs"]:
        stored = read_file(folder / _EXAMPLE_INPUTS)
        examples = [stored[str(index)] for index in range(len(signature.inputs))]
    return ProgramData(
        clean_text=(folder / _TEXT).read_bytes().decode(),
        checked_text=(folder / _CHECKED_TEXT).read_bytes().decode(),
        composites=[Composite(**composite) for composite in manifest["composites"]],
        weights={name: weights[name] for name in manifest["weights"]},
        signature=signature,
        example_inputs=examples,
        source_ops=[_read_source_op(op) for op in manifest["source_ops"]],
        notes=manifest["notes"],
        made_for=manifest.get("made_for", ""),
        narrowed_for=(target[0], target[1]) if (target := manifest.get("narrowed_for")) else None,
    )


def _read_source_op(data: Any) -> SourceOp:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in dict(data).items()
    }
    return SourceOp(**fields)
