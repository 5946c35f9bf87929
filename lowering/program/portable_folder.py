"""The folder that other StableHLO consumers get: an artifact, its weights and its signature."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from lowering.calling.signature import Signature, TensorSpec
from lowering.support import folders
from lowering.support.tensor_files import save_tensors

_ARTIFACT = "model.mlirbc"
_WEIGHTS = "model.safetensors"
_FORMAT = folders.FolderFormat(
    name="lowering.portable",
    version=2,
    noun="portable model",
    manifest="signature.json",
    files=(_ARTIFACT, _WEIGHTS),
    marks=(_ARTIFACT,),
)


class PaddedSize(NamedTuple):
    """A size of one of `main`'s results that depends on data, and the size of its buffer."""

    result: int
    dim: int
    buffer: int


def write_portable_folder(
    path: str | os.PathLike[str],
    artifact: bytes,
    version: str,
    weights: Mapping[str, torch.Tensor],
    signature: Signature,
    padded: Sequence[PaddedSize],
) -> None:
    """`weights` are those that the artifact's `main` takes before the inputs."""
    specs = [TensorSpec(name, x.dtype, tuple(x.shape)) for name, x in weights.items()]
    description = {
        "stablehlo_version": version,
        "weights": [spec.to_json() for spec in specs],
        **signature.to_json(),
        # The state is the last of the weights.
        "reuses": [
            {"result": result, "argument": len(weights) - len(signature.state) + position}
            for result, position in signature.updates.items()
        ],
        "lengths": [size._asdict() for size in padded],
    }
    with _FORMAT.writing(path) as new:
        (new / _ARTIFACT).write_bytes(artifact)
        if weights:
            save_tensors(weights, new / _WEIGHTS)
        digests = folders.digests(new, sorted(os.listdir(new)))
        _FORMAT.write_manifest(new, {"sha256": digests, **description})
