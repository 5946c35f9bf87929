"""Calls a library for `cuda` with tensors on a GPU, by the rules of runtime/lowering_device.h."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from lowering.calling.signature import Signature, TensorSpec
from lowering.errors import UnsupportedError
from lowering.execution.gpu import Gpu
from lowering.execution.library import Library, Main, runtime
from lowering.machine.manifest import Manifest
from lowering.support import forks

# A call with more blocks than this allocates in a loop, and the next one will differ.
_MOST_KEPT_BLOCKS = 16


@dataclass
class _Lane:
    """What the calls on one stream share. The stream orders their work, so one arena serves all."""

    queue: "runtime.Queue"
    lock: forks.Lock = field(default_factory=forks.Lock)
    # The last call's blocks that were no results, by their place among its requests.
    kept: dict[int, torch.Tensor] = field(default_factory=dict)


class _Blocks:
    """The device memory of one call."""

    def __init__(self, gpu: Gpu, spare: dict[int, torch.Tensor]) -> None:
        self._gpu, self._spare = gpu, spare
        self._given: dict[int, tuple[int, torch.Tensor]] = {}

    def allocate(self, size: int) -> int:
        place = len(self._given)
        block = self._spare.pop(place, None)
        if block is None or len(block) != size:
            del block  # Its memory may then serve.
            block = self._gpu.allocate(size)
        address = block.data_ptr()
        self._given[address] = place, block
        return address

    def take_results(self, specs: Sequence[TensorSpec], slots: list[int]) -> list[torch.Tensor]:
        numbers, results = iter(slots), []
        for spec in specs:
            _, block = self._given.pop(next(numbers))
            shape = [size if isinstance(size, int) else next(numbers) for size in spec.shape]
            result = block.new_empty(0, dtype=spec.dtype)
            results.append(result.set_(block.untyped_storage(), 0, shape))  # type: ignore[call-overload]
        return results

    def worth_keeping(self) -> dict[int, torch.Tensor]:
        return dict(self._given.values()) if len(self._given) <= _MOST_KEPT_BLOCKS else {}


class GpuLibrary(Library):
    def __init__(self, code: bytes, manifest: Manifest, gpu: Gpu) -> None:
        super().__init__(code, manifest, threads=1)
        self.gpu, self.device = gpu, gpu.device
        self._modules = runtime.new_modules(gpu.handle)
        # The constants that a caller's CUDA graph reads, which new weights must not free.
        self.captured: dict[int, Sequence[torch.Tensor]] = {}

    def prepare(self, weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        specs = [TensorSpec("", torch.uint8, (size,)) for size in self.manifest.constants]
        function, dense = self._bind_prepare(), self._upload(weights)
        slots = [tensor.data_ptr() for tensor in dense]
        blocks = _Blocks(self.gpu, {})
        try:
            queue = self.new_queue(self.gpu.current_stream())
            return blocks.take_results(specs, self.run(function, slots, queue, blocks))
        except (MemoryError, RuntimeError) as error:
            raise self.gpu.explain(error) from error

    def bind_main(self, signature: Signature, constants: Sequence[torch.Tensor]) -> "GpuMain":
        main = GpuMain(self, signature, self._upload(constants))
        # Calls may come on any stream.
        self.gpu.wait()
        return main

    def new_queue(self, stream: int) -> "runtime.Queue":
        return runtime.new_queue(self._modules, stream)

    def run(
        self,
        function: "runtime.Function",
        slots: list[int],
        queue: "runtime.Queue",
        blocks: _Blocks,
    ) -> list[int]:
        outcome = runtime.call_on_gpu(function, slots, queue, blocks.allocate)
        if isinstance(outcome, int):
            raise self.failure(outcome)
        return outcome

    def _upload(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        try:
            return [self.dense(tensor.detach().to(self.device)) for tensor in tensors]
        except torch.OutOfMemoryError as error:
            raise self.gpu.explain(error) from error


class GpuMain(Main):
    _library: GpuLibrary

    def __init__(
        self, library: GpuLibrary, signature: Signature, constants: Sequence[torch.Tensor]
    ) -> None:
        super().__init__(library, signature, constants)
        self._gpu, self._results, self._state = library.gpu, signature.results, signature.state
        self._lanes: dict[int, _Lane] = {}

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        try:
            lane, dense = self._lane(), [*map(self._library.dense, inputs)]
            with lane.lock:
                return self._call_in(lane, dense)
        except (MemoryError, RuntimeError) as error:
            raise self._gpu.explain(error) from error

    def count_replays(self) -> int:
        """The calls that went as a CUDA graph."""
        return sum(runtime.count_replays(lane.queue) for lane in self._lanes.values())

    def profile(self, inputs: Sequence[torch.Tensor], slot_count: int) -> tuple[list, bytes]:
        raise UnsupportedError(
            "kernels on a GPU are timed by torch.profiler or Nsight Systems, under their own names"
        )

    def _lane(self) -> _Lane:
        stream = self._gpu.current_stream()
        if stream not in self._lanes:
            self._gpu.lend(self.constants)
            self._lanes.setdefault(stream, _Lane(self._library.new_queue(stream)))
        return self._lanes[stream]

    def _call_in(self, lane: _Lane, dense: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if is_captured := runtime.is_capturing(lane.queue):
            self._admit_capture()
        if self._state:
            # The old state is dropped as soon as this returns.
            self._gpu.lend(dense[: len(self._state)])
        # A caller's CUDA graph outlives the call, so its memory is from its own pool.
        blocks = _Blocks(self._gpu, {} if is_captured else lane.kept)
        slots = self._library.run(self._function, self._slots(dense), lane.queue, blocks)
        results = blocks.take_results(self._results, slots)
        if not is_captured:
            lane.kept = blocks.worth_keeping()
        return results

    def _admit_capture(self) -> None:
        if self._state:
            raise UnsupportedError(
                f"the model cannot be captured in a CUDA graph, since its state "
                f"'{self._state[0].name}' moves with each call; call it outside the capture, or "
                "pass the state as an argument"
            )
        self._library.captured[id(self.constants)] = self.constants
