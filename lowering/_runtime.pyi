"""The runtime's extension, from runtime/python/. Nothing here checks a call's slots."""

from collections.abc import Callable
from typing import Any, NewType

Library = NewType("Library", object)
Function = NewType("Function", object)
Gpu = NewType("Gpu", object)
Modules = NewType("Modules", object)
Queue = NewType("Queue", object)

def open_library(path: bytes, /) -> Library:
    """Raises RuntimeError if the library cannot be loaded or has another ABI version."""

def bind(
    library: Library,
    name: str,
    leading_slots: list[int],
    results: list[tuple[int, int, list[int]]],
    threads: int,
    demand: int,
    updated_slots: list[int] = ...,
    /,
) -> Function:
    """Fixes all that is the same in each call of a function.

    A result is DLPack's type code, the bits of an element, and a shape with -1 for each dynamic
    size. `demand` is a `Demand` of runtime/Memory.h, which says what memory is kept.

    The last results go into the arguments at `updated_slots`, all or none, and are not returned.
    """

def call(function: Function, trailing_slots: list[int], undoes: bool = True, /) -> list[Any] | int:
    """Runs without the GIL. Returns a DLPack capsule for each result, or a check's status.

    Signals' handlers run meanwhile, and one that raises ends the call. Unless it `undoes`, a call
    that fails may leave some of its writes, and needs no room for what they replace.
    """

def call_profiled(
    function: Function, trailing_slots: list[int], slot_count: int, /
) -> tuple[list[Any] | int, bytes]:
    """Like `call`, and also the int64 records of runtime/ProfiledCall.h."""

def call_guarded(
    function: Function,
    trailing_slots: list[int],
    buffers: list[tuple[int, int]],
    guards_end: bool,
    /,
) -> list[Any] | int:
    """Like `call`, with a guard page at the start or the end of every buffer.

    `buffers` has the address and the bytes of each argument that is not empty, in order.
    """

def call_simulated(
    function: Function, trailing_slots: list[int], buffers: list[tuple[int, int]], /
) -> list[Any] | int:
    """Like `call`, for a library for `cuda-sim`. Raises RuntimeError if it finds a fault.

    `buffers` has the address and the bytes of each argument.
    """

def read_committed(copies: list[tuple[int, int, int]], /) -> None:
    """Copies from an address to another, so many bytes, as no running call has changed them."""

def open_gpu(driver: bytes, index: int, /) -> tuple[Gpu, bytes, int]:
    """Loads the driver. Also gives the GPU's name, and 80 for sm_80. Raises RuntimeError."""

def new_modules(gpu: Gpu, /) -> Modules:
    """Where one library's kernels are kept once they are loaded."""

def new_queue(modules: Modules, stream: int, /) -> Queue:
    """Where the CUDA graphs of calls on `stream` are kept. It serves one call at a time."""

def is_capturing(queue: Queue, /) -> bool: ...
def count_replays(queue: Queue, /) -> int: ...
def call_on_gpu(
    function: Function, trailing_slots: list[int], queue: Queue, allocate: Callable[[int], int], /
) -> list[int] | int:
    """Returns the results' slots, or a check's status. The work may still be running.

    `allocate` gives the address of so many bytes on the device.
    """

def has_negative_stride(capsule: object, /) -> bool: ...
def usable_memory(root: str = "", /) -> int: ...
def usable_cpu_count(root: str = "", /) -> int: ...
def cpu_features() -> dict[str, bool]:
    """Whether this machine has each extension that code may need, by LLVM's names."""

def spare_cores(count: int, /) -> None:
    """Makes all calls leave so many more cores to other work, or fewer if it is negative."""

def empty_cache() -> None: ...
