"""Finds the two files of NVIDIA's toolkit that compiling for a GPU needs."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from lowering.errors import ToolError

_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_WHEEL_FOLDERS = ("nvidia/cuda_nvcc", "nvidia/cu13")  # Of CUDA 12 and 13.
_DEFAULT_FOLDER = Path("/usr/local/cuda")


def find_ptxas() -> Path:
    return _find("bin/ptxas")


def find_libdevice() -> Path:
    # Debian's package puts ptxas in /usr/bin, and this file in the second place.
    return _find(
        "nvvm/libdevice/libdevice.10.bc", "lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"
    )


def _find(*places: str) -> Path:
    for folder in _toolkits():
        for place in places:
            if (folder / place).is_file():
                return (folder / place).absolute()
    raise ToolError(
        f"compiling for a GPU needs NVIDIA's {Path(places[0]).name}: install "
        f"torch-lowering[cuda], or set {_VARIABLES[0]} to a CUDA toolkit that has {places[0]}"
    )


def _toolkits() -> Iterator[Path]:
    yield from (Path(os.environ[name]) for name in _VARIABLES if os.environ.get(name))
    yield from (Path(entry, folder) for folder in _WHEEL_FOLDERS for entry in sys.path if entry)
    if ptxas := shutil.which("ptxas"):
        yield Path(ptxas).resolve().parent.parent
    yield _DEFAULT_FOLDER
