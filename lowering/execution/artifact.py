"""A compiled model as plain data, and the folder that stores it."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowering.calling import frameworks
from lowering.calling.frameworks import Tensor
from lowering.calling.signature import Signature
from lowering.calling.weight_forms import Form, held_shape
from lowering.execution.state import State
from lowering.machine.manifest import Manifest
from lowering.support import folders, local_paths
from lowering.support.tensor_bytes import read_bytes

_MANIFEST = "manifest.json"
_LIBRARY = "model.so"
_TENSORS = "constants.safetensors"
_HEADER = "model.h"
_FORMAT = folders.FolderFormat(
    name="lowering.artifact",
    version=2,
    noun="artifact",
    manifest=_MANIFEST,
    files=(_LIBRARY, _TENSORS, _HEADER),
    marks=(_LIBRARY, _TENSORS),
    is_exclusive=True,  # The C runtime knows of no pending save.
)


@dataclass(frozen=True)
class WeightSpec:
    name: str
    dtype: str
    shape: Sequence[int]
    is_kept: bool  # No state_dict has it, so a copy is kept for `update_weights`.
    form: Form = "plain"  # How the library takes it. The dtype and the shape are the model's.


@dataclass(frozen=True)
class Artifact:
    """Preparing needs a machine that can run the library. Until then `constants` is None and
    `weights` has every weight; afterwards it has only the kept ones. Each is in its form."""

    library: bytes
    manifest: Manifest
    signature: Signature
    weight_specs: Sequence[WeightSpec]
    weights: Mapping[str, Tensor]
    constants: Sequence[Tensor] | None
    state: State = dataclasses.field(default_factory=lambda: State({}))  # Not among the weights.


def is_artifact(path: str | os.PathLike[str]) -> bool:
    return _FORMAT.is_in(Path(path), _LIBRARY)


def write_artifact(artifact: Artifact, path: str | os.PathLike[str]) -> None:
    checks = tuple(map(local_paths.from_message, artifact.manifest.checks))
    manifest = dataclasses.replace(artifact.manifest, checks=checks)
    with _FORMAT.writing(path) as new:
        _write_files(dataclasses.replace(artifact, manifest=manifest), new)


def read_artifact(path: str | os.PathLike[str], framework: str = "torch") -> Artifact:
    return _FORMAT.read(path, functools.partial(_read_files, framework))


def _write_files(artifact: Artifact, folder: Path) -> None:
    from lowering.execution.c_header import render_header
    from lowering.support.tensor_files import write_file

    tensors = {f"constant.{index}": x for index, x in enumerate(artifact.constants or ())}
    tensors |= {f"weight.{name}": x for name, x in artifact.weights.items()}
    tensors |= artifact.state.to_tensors()
    write_file({name: x.cpu() for name, x in tensors.items()}, folder / _TENSORS)
    (folder / _LIBRARY).write_bytes(artifact.library)
    (folder / _HEADER).write_text(render_header(artifact, folder / _TENSORS))
    model = {
        "library": dataclasses.asdict(artifact.manifest),
        "signature": artifact.signature.to_json(),
        "weights": [dataclasses.asdict(spec) for spec in artifact.weight_specs],
        "is_prepared": artifact.constants is not None,
    }
    _FORMAT.write_manifest(folder, {"sha256": _digests(folder, model), "model": model})


def _read_files(framework: str, folder: Path, manifest: dict[str, Any]) -> Artifact:
    model = manifest["model"]
    # Native code trusts all three files, so a mismatch would otherwise show as a crash.
    folders.check_digests(_digests(folder, model), manifest["sha256"])

    library_manifest = Manifest.from_json(model["library"])
    specs = [WeightSpec(**spec) for spec in model["weights"]]
    is_prepared = model["is_prepared"]
    signature = Signature.from_json(model["signature"], framework)
    on_demand = {f"constant.{index}" for index in library_manifest.seldom_read}
    stored = read_bytes(folder / _TENSORS, on_demand)

    def read(name: str, dtype: object, shape: Sequence[Any]) -> Tensor:
        from_bytes = frameworks.named(framework).from_bytes
        return from_bytes(stored[name], frameworks.dtype_name(dtype), shape)

    weights = {
        spec.name: read(f"weight.{spec.name}", spec.dtype, held_shape(spec.form, spec.shape))
        for spec in specs
        if spec.is_kept or not is_prepared
    }
    state = State({s.name: read(f"initial.{s.name}", s.dtype, s.shape) for s in signature.state})
    state.update({s.name: read(f"state.{s.name}", s.dtype, s.shape) for s in signature.state})
    constants = None
    if is_prepared:
        sizes = enumerate(library_manifest.constants)
        constants = [read(f"constant.{index}", "uint8", [size]) for index, size in sizes]
    return Artifact(
        library=(folder / _LIBRARY).read_bytes(),
        manifest=library_manifest,
        signature=signature,
        weight_specs=specs,
        weights=weights,
        constants=constants,
        state=state,
    )


def _digests(folder: Path, model: Any) -> dict[str, str]:
    return {
        _MANIFEST: folders.digest_of_json(model),
        **folders.digests(folder, (_LIBRARY, _TENSORS)),
    }
