"""A compiled model as plain data, and the folder that stores it."""

import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch

from lowering.c_header import render_header
from lowering.errors import ArgumentError, FormatError
from lowering.folders import read_consistently, replacing
from lowering.manifest import Manifest
from lowering.signature import Signature
from lowering.state import State
from lowering.tensor_files import read_bytes, write_file

_FORMAT = "lowering.artifact"
_FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_LIBRARY = "model.so"
_TENSORS = "constants.safetensors"
_HEADER = "model.h"


@dataclass(frozen=True)
class WeightSpec:
    name: str
    dtype: str
    shape: Sequence[int]
    is_kept: bool  # No state_dict has it, so a copy is kept for `update_weights`.


@dataclass(frozen=True)
class Artifact:
    """Preparing needs a machine that can run the library. Until then `constants` is None and
    `weights` has every weight; afterwards it has only the kept ones."""

    library: bytes
    manifest: Manifest
    signature: Signature
    weight_specs: Sequence[WeightSpec]
    weights: Mapping[str, torch.Tensor]
    constants: Sequence[torch.Tensor] | None
    state: State = dataclasses.field(default_factory=lambda: State({}))  # Not among the weights.


def is_artifact(path: str | os.PathLike[str]) -> bool:
    return all(os.path.isfile(Path(path, name)) for name in (_MANIFEST, _LIBRARY))


def write_artifact(artifact: Artifact, path: str | os.PathLike[str]) -> None:
    folder = Path(path).resolve()
    try:
        names = set(os.listdir(folder)) if folder.exists() else set()
        if names == {_HEADER} or not names <= {_MANIFEST, _LIBRARY, _TENSORS, _HEADER}:
            raise ArgumentError(f"cannot save to {path}: it holds files that are no artifact's")
        if folder.exists() and folder.samefile(os.curdir):
            raise ArgumentError(
                f"cannot save to {path}: saving replaces the folder, which is the current one; "
                "name a folder inside it"
            )
        with replacing(folder) as new:
            _write_files(artifact, new)
    except (OSError, safetensors.SafetensorError) as error:
        raise ArgumentError(f"cannot save to {path}: {error}") from error


def read_artifact(path: str | os.PathLike[str]) -> Artifact:
    folder = Path(path)
    if not (folder / _MANIFEST).is_file():
        raise FormatError(f"{folder} is not an artifact: it has no {_MANIFEST}")
    try:
        return read_consistently(folder, _read_files)
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise FormatError(f"the artifact {folder} is damaged: {error!r}") from error


def _write_files(artifact: Artifact, folder: Path) -> None:
    tensors = {f"constant.{index}": x for index, x in enumerate(artifact.constants or ())}
    tensors |= {f"weight.{name}": x for name, x in artifact.weights.items()}
    tensors |= {f"initial.{name}": x for name, x in artifact.state._initial.items()}
    tensors |= {f"state.{name}": x for name, x in artifact.state._values.items()}
    write_file({name: x.cpu() for name, x in tensors.items()}, folder / _TENSORS)
    (folder / _LIBRARY).write_bytes(artifact.library)
    # safetensors makes its file private, whatever the umask.
    shutil.copymode(folder / _LIBRARY, folder / _TENSORS)
    (folder / _HEADER).write_text(render_header(artifact, folder / _TENSORS))
    model = {
        "library": dataclasses.asdict(artifact.manifest),
        "signature": artifact.signature.to_json(),
        "weights": [dataclasses.asdict(spec) for spec in artifact.weight_specs],
        "is_prepared": artifact.constants is not None,
    }
    manifest = {
        "format": _FORMAT,
        "version": _FORMAT_VERSION,
        "sha256": _digests(folder, model),
        "model": model,
    }
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _read_files(folder: Path) -> Artifact:
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise FormatError(f"{folder} is not an artifact: its {_MANIFEST} has another format")
    if manifest["version"] != _FORMAT_VERSION:
        raise FormatError(
            f"{folder} has format version {manifest['version']} and this release reads version "
            f"{_FORMAT_VERSION}; upgrade torch-lowering or compile the model again"
        )
    model = manifest["model"]
    # Native code trusts all three files, so a mismatch would otherwise show as a crash.
    for name, digest in _digests(folder, model).items():
        if digest != manifest["sha256"][name]:
            raise FormatError(f"the artifact {folder} is damaged: {name} has changed")

    library_manifest = Manifest.from_json(model["library"])
    specs = [WeightSpec(**spec) for spec in model["weights"]]
    is_prepared = model["is_prepared"]
    signature = Signature.from_json(model["signature"])
    with safetensors.safe_open(folder / _TENSORS, framework="pt") as stored:
        # A copy is aligned as the ABI requires, and does not change with the file.
        weights = {
            spec.name: stored.get_tensor(f"weight.{spec.name}").clone()
            for spec in specs
            if spec.is_kept or not is_prepared
        }
        state = State({s.name: stored.get_tensor(f"initial.{s.name}") for s in signature.state})
        state.update({name: stored.get_tensor(f"state.{name}") for name in state})
    constants = None
    if is_prepared:
        names = [f"constant.{index}" for index in range(len(library_manifest.constants))]
        on_demand = {names[index] for index in library_manifest.seldom_read}
        constants = read_bytes(folder / _TENSORS, names, on_demand)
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
    digests = {_MANIFEST: hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()}
    for name in (_LIBRARY, _TENSORS):
        with open(folder / name, "rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
