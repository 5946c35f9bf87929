"""Calls a compiled library with torch tensors, by the rules of runtime/lowering_abi.h."""

import functools
import hashlib
import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from lowering.calling.signature import CPU, Signature, TensorSpec
from lowering.errors import TOO_LARGE, CheckError, ToolError, UnsupportedError
from lowering.machine import guard_pages
from lowering.machine.manifest import Manifest
from lowering.machine.target import is_cuda, is_simulated

try:
    import lowering._runtime as runtime
except ImportError as error:
    raise ToolError(
        f"the runtime cannot be loaded ({error}): run `./dev setup` or reinstall the package"
    ) from error

_DYNAMIC_SIZE = -1
# These three are from runtime/lowering_device.h.
_DEVICE_ALIGNMENT = 16
_TOO_LARGE_FOR_DEVICE = -2
_MOST_DEVICE_ELEMENTS = 2_000_000_000
_DLPACK_CODES = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32, torch.int64), 0),
    **dict.fromkeys((torch.uint8, torch.uint16, torch.uint32, torch.uint64), 1),
    **dict.fromkeys((torch.float16, torch.float32, torch.float64), 2),
    torch.bfloat16: 4,
    **dict.fromkeys((torch.complex32, torch.complex64, torch.complex128), 5),
    torch.bool: 6,
}


class Library:
    """A loaded library. Its callers check the tensors: wrong ones would corrupt memory."""

    device = CPU

    def __init__(self, code: bytes, manifest: Manifest, threads: int | None) -> None:
        self.manifest = manifest
        self._is_guarded = guard_pages.mode(manifest.target) is not None
        self.is_simulated = is_simulated(manifest.target)
        self.dense = _aligned if is_cuda(manifest.target) else _dense
        self.threads = runtime.usable_cpu_count() if threads is None else threads
        try:
            # The file stays for as long as the library does, for profilers and debuggers.
            folder = tempfile.mkdtemp(prefix="lowering-")
            weakref.finalize(self, _release, folder, os.getpid())
            self.path = Path(folder, f"{hashlib.sha256(code).hexdigest()}.so")
            self.path.write_bytes(code)
            self.handle = runtime.open_library(os.fsencode(self.path))
        except (OSError, RuntimeError) as error:
            raise ToolError(f"the compiled library cannot be loaded: {error}") from error

    def prepare(self, weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The constants that `Main` takes, as bytes. They share no memory with the weights."""
        dense = [*map(self.dense, weights)]
        return self.call(self._bind_prepare(), [tensor.data_ptr() for tensor in dense], dense)

    def bind_main(self, signature: Signature, constants: Sequence[torch.Tensor]) -> "Main":
        return Main(self, signature, constants)

    def call(
        self, function: "runtime.Function", slots: list[int], *arguments: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        """`arguments` are the tensors behind the bound slots and the given ones, in order."""
        if self.is_simulated:
            results = _simulate(function, slots, itertools.chain(*arguments))
        elif self._is_guarded:
            guarded = functools.partial(runtime.call_guarded, function, slots)
            results = guard_pages.call(guarded, itertools.chain(*arguments))
        else:
            results = runtime.call(function, slots)
        return self.unpack(results)

    def unpack(self, results: Sequence[Any] | int) -> list[torch.Tensor]:
        if isinstance(results, int):
            raise self.failure(results)
        return [*map(torch.from_dlpack, results)]

    def failure(self, status: int) -> Exception:
        if status == _TOO_LARGE_FOR_DEVICE:
            return UnsupportedError(
                f"a tensor or a size is above {_MOST_DEVICE_ELEMENTS:,} elements, which the "
                "GPU's kernels cannot index; call the model on smaller parts"
            )
        message = self.manifest.checks[status - 1]
        return (MemoryError if message.endswith(TOO_LARGE) else CheckError)(message)

    def _bind_prepare(self) -> "runtime.Function":
        results = [_result_type(torch.uint8, [size]) for size in self.manifest.constants]
        return runtime.bind(self.handle, "lowering_prepare", [], results, self.threads, False)


class Main:
    """`lowering_main`, bound to its constants. It takes the state, then the inputs."""

    def __init__(
        self, library: Library, signature: Signature, constants: Sequence[torch.Tensor]
    ) -> None:
        self._library = library
        # The extension holds only their addresses.
        self.constants = [*map(library.dense, constants)]
        self._dynamic_dims = [_dynamic_dims(spec) for spec in (*signature.state, *signature.inputs)]
        self._function = runtime.bind(
            library.handle,
            "lowering_main",
            [constant.data_ptr() for constant in self.constants],
            [_result_type(spec.dtype, spec.shape) for spec in signature.results],
            library.threads,
            True,
        )

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        dense = [*map(self._library.dense, inputs)]
        return self._library.call(self._function, self._slots(dense), self.constants, dense)

    def profile(
        self, inputs: Sequence[torch.Tensor], slot_count: int
    ) -> tuple[list[torch.Tensor], bytes]:
        """The results, and the records of runtime/ProfiledCall.h."""
        if self._library.is_simulated:
            raise UnsupportedError("the simulator's times say nothing about a GPU's")
        dense = [_dense(tensor) for tensor in inputs]
        results, records = runtime.call_profiled(self._function, self._slots(dense), slot_count)
        return self._library.unpack(results), records

    def _slots(self, dense: Sequence[torch.Tensor]) -> list[int]:
        if not any(self._dynamic_dims):
            return [*map(torch.Tensor.data_ptr, dense)]
        slots = []
        for tensor, dims in zip(dense, self._dynamic_dims, strict=True):
            slots.append(tensor.data_ptr())
            slots += map(tensor.size, dims)
        return slots


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its memory holds its values in row-major order, else a copy."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj():
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _aligned(tensor: torch.Tensor) -> torch.Tensor:
    dense = _dense(tensor)
    return dense.detach().clone() if dense.data_ptr() % _DEVICE_ALIGNMENT else dense


def _simulate(
    function: "runtime.Function", slots: list[int], arguments: Iterable[torch.Tensor]
) -> list[Any] | int:
    buffers = [(tensor.data_ptr(), tensor.nbytes) for tensor in arguments]
    try:
        return runtime.call_simulated(function, slots, buffers)
    except RuntimeError as fault:
        raise ToolError(f"the simulator found a fault: {fault}") from None


def _dynamic_dims(spec: TensorSpec) -> list[int]:
    return [dim for dim, size in enumerate(spec.shape) if not isinstance(size, int)]


def _result_type(dtype: torch.dtype, shape: Sequence[object]) -> tuple[int, int, list[int]]:
    if dtype not in _DLPACK_CODES:
        raise UnsupportedError(f"compiled code cannot return a tensor of {dtype}")
    sizes = [size if isinstance(size, int) else _DYNAMIC_SIZE for size in shape]
    return _DLPACK_CODES[dtype], dtype.itemsize * 8, sizes


def _release(folder: str, creator: int) -> None:
    runtime.empty_cache()
    # A forked child shares the folder with its parent.
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
