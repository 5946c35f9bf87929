"""The folder that other StableHLO consumers get: an artifact, its weights and its signature."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors
import torch

from lowering.errors import ArgumentError
from lowering.signature import Signature, TensorSpec
from lowering.tensor_files import save_tensors

_FORMAT = "lowering.portable"
_FORMAT_VERSION = 1
_ARTIFACT = "model.mlirbc"
_WEIGHTS = "model.safetensors"
_SIGNATURE = "signature.json"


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
    folder = Path(path)
    specs = [TensorSpec(name, x.dtype, tuple(x.shape)) for name, x in weights.items()]
    description = {
        "format": _FORMAT,
        "version": _FORMAT_VERSION,
        "stablehlo_version": version,
        "weights": [spec.to_json() for spec in specs],
        **signature.to_json(),
        "lengths": [size._asdict() for size in padded],
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The signature goes first and comes back last, so a half-written folder has none.
        (folder / _SIGNATURE).unlink(missing_ok=True)
        (folder / _ARTIFACT).write_bytes(artifact)
        if weights:
            save_tensors(weights, folder / _WEIGHTS)
        else:
            (folder / _WEIGHTS).unlink(missing_ok=True)
        (folder / _SIGNATURE).write_text(json.dumps(description, indent=1) + "\n")
    except (OSError, safetensors.SafetensorError) as error:
        raise ArgumentError(f"cannot write the portable model to {folder}: {error}") from error
