"""An exported model: StableHLO, its weights and its signature, in memory and on disk."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from lowering import folders, local_paths
from lowering.portable_folder import write_portable_folder
from lowering.report import SourceOp
from lowering.signature import Signature
from lowering.tensor_files import save_tensors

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
        return local_paths.from_module(self._text)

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
        ops = [dataclasses.replace(op, file=os.path.basename(op.file)) for op in self._source_ops]
        fields = {
            "weights": list(self.weights),
            "composites": [dataclasses.asdict(composite) for composite in self.composites],
            "signature": self._signature.to_json(),
            "has_example_inputs": self._example_inputs is not None,
            "source_ops": [dataclasses.asdict(op) for op in ops],
            "notes": list(map(local_paths.from_message, self._notes)),
        }
        examples = {str(index): x for index, x in enumerate(self._example_inputs or ())}
        with _FORMAT.writing(path) as new:
            (new / _TEXT).write_bytes(str(self).encode())
            (new / _CHECKED_TEXT).write_bytes(local_paths.from_module(self._checked_text).encode())
            save_tensors(self.weights, new / _WEIGHTS)
            save_tensors(examples, new / _EXAMPLE_INPUTS)
            _FORMAT.write_manifest(new, {"sha256": _digests(new, fields), **fields})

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
    return _FORMAT.is_in(Path(path))


def load_program(path: str | os.PathLike[str]) -> Program:
    """Opens what `Program.save` wrote."""
    return _FORMAT.read(path, _read)


def _digests(folder: Path, fields: Mapping[str, Any]) -> dict[str, str]:
    return {_MANIFEST: folders.digest_of_json(fields), **folders.digests(folder, _FORMAT.files)}


def _read(folder: Path, manifest: dict[str, Any]) -> Program:
    saved = manifest.pop("sha256")
    del manifest["format"]
    # Version 1 has digests of its texts alone.
    if manifest.pop("version") == 1 and _MANIFEST not in saved:
        folders.check_digests(folders.digests(folder, (_TEXT, _CHECKED_TEXT)), saved)
    else:
        folders.check_digests(_digests(folder, manifest), saved)
    signature = Signature.from_json(manifest["signature"])
    weights = safetensors.torch.load_file(folder / _WEIGHTS)
    examples = None
    if manifest["has_example_inputs"]:
        stored = safetensors.torch.load_file(folder / _EXAMPLE_INPUTS)
        examples = [stored[str(index)] for index in range(len(signature.inputs))]
    return Program(
        text=(folder / _TEXT).read_bytes().decode(),
        checked_text=(folder / _CHECKED_TEXT).read_bytes().decode(),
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
