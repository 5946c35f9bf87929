"""Calls a compiled library with tensors, by the rules of runtime/lowering_abi.h."""

import contextlib
import enum
import functools
import hashlib
import itertools
import operator
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lowering.calling import frameworks
from lowering.calling.frameworks import DType, Tensor, address
from lowering.calling.signature import Signature, TensorSpec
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
    **dict.fromkeys(("int8", "int16", "int32", "int64"), 0),
    **dict.fromkeys(("uint8", "uint16", "uint32", "uint64"), 1),
    **dict.fromkeys(("float16", "float32", "float64"), 2),
    "bfloat16": 4,
    **dict.fromkeys(("complex32", "complex64", "complex128"), 5),
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e5m2": 12,
}


class Demand(enum.IntEnum):
    """How memory is kept between calls: see runtime/Memory.h."""

    ONCE = 0
    REPEATED = 1
    ALTERNATING = 2


class Library:
    """A loaded library. Its callers check the tensors: wrong ones would corrupt memory."""

    def __init__(
        self, code: bytes, manifest: Manifest, threads: int | None, framework: str = "torch"
    ) -> None:
        self.manifest, self._framework = manifest, frameworks.named(framework)
        self.device, self.demand = self._framework.CPU, Demand.REPEATED
        self._is_guarded = guard_pages.mode(manifest.target) is not None
        self.is_simulated = is_simulated(manifest.target)
        self.dense = _aligned if is_cuda(manifest.target) else self._framework.dense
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

    def prepare(self, weights: Sequence[Tensor]) -> list[Tensor]:
        """The constants that `Main` takes, as bytes. They share no memory with the weights."""
        dense = [*map(self.dense, weights)]
        return self.call(self._bind_prepare(), [*map(address, dense)], dense)

    def bind_main(self, signature: Signature, constants: Sequence[Tensor]) -> "Main":
        return Main(self, signature, constants)

    def call(
        self,
        function: "runtime.Function",
        slots: list[int],
        *arguments: Sequence[Tensor],
        updated: Sequence[Tensor] = (),
        undoes: bool = True,
    ) -> list[Tensor]:
        """`arguments` are the tensors behind the bound slots and the given ones, in order."""
        if not (self.is_simulated or self._is_guarded):
            return self.unpack(runtime.call(function, slots, undoes))
        buffers = [(address(tensor), tensor.nbytes) for tensor in itertools.chain(*arguments)]
        if self.is_simulated:
            return self.unpack(_simulate(function, slots, buffers))
        filled = [(start, size) for start, size in buffers if size]
        guarded = functools.partial(runtime.call_guarded, function, slots, filled)
        results = guard_pages.call(guarded, self._framework, updated)
        if isinstance(results, int):
            raise self.failure(results)
        return results

    def unpack(self, results: Sequence[Any] | int) -> list[Tensor]:
        if isinstance(results, int):
            raise self.failure(results)
        return [*map(self._framework.from_capsule, results)]

    def failure(self, status: int) -> Exception:
        if status == _TOO_LARGE_FOR_DEVICE:
            return UnsupportedError(
                f"a tensor or a size is above {_MOST_DEVICE_ELEMENTS:,} elements, which the "
                "GPU's kernels cannot index; call the model on smaller parts"
            )
        message = self.manifest.checks[status - 1]
        return (MemoryError if message.endswith(TOO_LARGE) else CheckError)(message)

    def _bind_prepare(self) -> "runtime.Function":
        byte = self._framework.dtype_named("uint8")
        results = [_result_type(byte, [size]) for size in self.manifest.constants]
        return runtime.bind(self.handle, "lowering_prepare", [], results, self.threads, Demand.ONCE)


class Main:
    """`lowering_main`, bound to its constants. It takes the state, then the inputs."""

    def __init__(self, library: Library, signature: Signature, constants: Sequence[Tensor]) -> None:
        self._library = library
        # The extension holds only their addresses.
        self.constants = [*map(library.dense, constants)]
        self._dynamic_dims = [_dynamic_dims(spec) for spec in (*signature.state, *signature.inputs)]
        self._to_dense = [library.dense] * len(self._dynamic_dims)
        self._framework = frameworks.named(signature.framework)
        for position in signature.channels_last:
            self._to_dense[len(signature.state) + position] = self._framework.dense_channels_last
        self._channels_last_outputs = signature.channels_last_outputs
        # A GPU's checks come after its writes, so it leaves its arguments alone.
        self._updated = [] if is_cuda(library.manifest.target) else [*signature.updates.values()]
        counts = (1 + len(dims) for dims in self._dynamic_dims)
        first_slots = [*itertools.accumulate(counts, initial=len(self.constants))]
        self._function = runtime.bind(
            library.handle,
            "lowering_main",
            [*map(address, self.constants)],
            [_result_type(spec.dtype, spec.shape) for spec in signature.stored_results],
            library.threads,
            library.demand,
            [first_slots[position] for position in self._updated],
        )

    @property
    def updates_in_place(self) -> bool:
        return bool(self._updated)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """All the results. It leaves `inputs` as they are."""
        if self._updated:
            inputs, copies = self._with_copies(inputs)
            return [*self.update(inputs, undoes=False), *copies]
        return self.update(inputs)

    def update(self, inputs: Sequence[Tensor], undoes: bool = True) -> list[Tensor]:
        """Only the outputs. The inputs that it updates must be dense, and overlap no other."""
        dense = [*map(operator.call, self._to_dense, inputs)]
        updated = [dense[position] for position in self._updated]
        slots = self._slots(dense)
        outputs = self._library.call(
            self._function, slots, self.constants, dense, updated=updated, undoes=undoes
        )
        return self._in_logical_order(outputs)

    def profile(self, inputs: Sequence[Tensor], slot_count: int) -> tuple[list[Tensor], bytes]:
        """The results, and the records of runtime/ProfiledCall.h."""
        if self._library.is_simulated:
            raise UnsupportedError("the simulator's times say nothing about a GPU's")
        dense, copies = self._with_copies([*map(operator.call, self._to_dense, inputs)])
        results, records = runtime.call_profiled(self._function, self._slots(dense), slot_count)
        return [*self._in_logical_order(self._library.unpack(results)), *copies], records

    def _in_logical_order(self, outputs: list[Tensor]) -> list[Tensor]:
        for position in self._channels_last_outputs:
            outputs[position] = self._framework.move_axis(outputs[position], -1, 1)
        return outputs

    def _with_copies(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        copies = {i: frameworks.of(inputs[i]).snapshot(inputs[i]) for i in self._updated}
        return [copies.get(i, x) for i, x in enumerate(inputs)], [*copies.values()]

    def _slots(self, dense: Sequence[Tensor]) -> list[int]:
        if not any(self._dynamic_dims):
            return [*map(address, dense)]
        slots = []
        for tensor, dims in zip(dense, self._dynamic_dims, strict=True):
            slots.append(address(tensor))
            slots += map(tensor.shape.__getitem__, dims)
        return slots


@contextlib.contextmanager
def sparing_a_core() -> Iterator[None]:
    """For a thread that is busy beside calls, which meanwhile use one thread less."""
    runtime.spare_cores(1)
    try:
        yield
    finally:
        runtime.spare_cores(-1)


def _aligned(tensor: Tensor) -> Tensor:
    framework = frameworks.of(tensor)
    dense = framework.dense(tensor)
    return framework.snapshot(dense) if address(dense) % _DEVICE_ALIGNMENT else dense


def _simulate(
    function: "runtime.Function", slots: list[int], buffers: list[tuple[int, int]]
) -> list[Any] | int:
    try:
        return runtime.call_simulated(function, slots, buffers)
    except RuntimeError as fault:
        raise ToolError(f"the simulator found a fault: {fault}") from None


def _dynamic_dims(spec: TensorSpec) -> list[int]:
    return [dim for dim, size in enumerate(spec.shape) if not isinstance(size, int)]


def _result_type(dtype: DType, shape: Sequence[object]) -> tuple[int, int, list[int]]:
    if (code := _DLPACK_CODES.get(frameworks.dtype_name(dtype))) is None:
        raise UnsupportedError(f"compiled code cannot return a tensor of {dtype}")
    sizes = [size if isinstance(size, int) else _DYNAMIC_SIZE for size in shape]
    return code, dtype.itemsize * 8, sizes


def _release(folder: str, creator: int) -> None:
    runtime.empty_cache()
    # A forked child shares the folder with its parent.
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
