"""Calls a library for `cuda` with tensors on a GPU, by the rules of runtime/lowering_device.h."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from lowering import forks, native
from lowering.cuda.gpu import Gpu
from lowering.errors import ToolError, UnsupportedError
from lowering.manifest import Manifest
from lowering.native import runtime
from lowering.signature import Signature, TensorSpec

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


class GpuLibrary(native.Library):
    def __init__(self, code: bytes, manifest: Manifest, gpu: Gpu) -> None:
        super().__init__(code, manifest, threads=1)
        self.gpu, self.device = gpu, gpu.device
        self._modules = runtime.new_modules(gpu.handle)

    def prepare(self, weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        specs = [TensorSpec("", torch.uint8, (size,)) for size in self.manifest.constants]
        dense = self._upload(weights)
        slots = [tensor.data_ptr() for tensor in dense]
        lane = self.new_lane(self.gpu.current_stream())
        return self.run(self._bind_prepare(), slots, specs, lane)

    def bind_main(self, signature: Signature, constants: Sequence[torch.Tensor]) -> "GpuMain":
        main = GpuMain(self, signature, self._upload(constants))
        # Calls may come on any stream.
        self.gpu.wait()
        return main

    def new_lane(self, stream: int) -> _Lane:
        return _Lane(runtime.new_queue(self._modules, stream))

    def run(
        self,
        function: "runtime.Function",
        slots: list[int],
        specs: Sequence[TensorSpec],
        lane: _Lane,
    ) -> list[torch.Tensor]:
        with lane.lock:
            try:
                # A caller's CUDA graph outlives the call, so its memory is from its own pool.
                is_captured = runtime.is_capturing(lane.queue)
                blocks = _Blocks(self.gpu, {} if is_captured else lane.kept)
                outcome = runtime.call_on_gpu(function, slots, lane.queue, blocks.allocate)
            except (torch.OutOfMemoryError, MemoryError) as error:
                raise self.gpu.shortage(error) from error
            except RuntimeError as error:
                raise ToolError(f"the call failed on {self.gpu.name}: {error}") from error
            if isinstance(outcome, int):
                raise self.failure(outcome)
            results = blocks.take_results(specs, outcome)
            if not is_captured:
                lane.kept = blocks.worth_keeping()
        return results

    def _upload(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with self.gpu.explaining_shortage():
            return [self.dense(tensor.detach().to(self.device)) for tensor in tensors]


class GpuMain(native.Main):
    _library: GpuLibrary

    def __init__(
        self, library: GpuLibrary, signature: Signature, constants: Sequence[torch.Tensor]
    ) -> None:
        super().__init__(library, signature, constants)
        self._results = signature.results
        self._lanes: dict[int, _Lane] = {}

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        dense = [*map(self._library.dense, inputs)]
        return self._library.run(self._function, self._slots(dense), self._results, self._lane())

    def profile(self, inputs: Sequence[torch.Tensor], slot_count: int) -> tuple[list, bytes]:
        raise UnsupportedError(
            "kernels on a GPU are timed by torch.profiler or Nsight Systems, under their own names"
        )

    def _lane(self) -> _Lane:
        gpu = self._library.gpu
        stream = gpu.current_stream()
        if stream not in self._lanes:
            for constant in self.constants:
                gpu.lend(constant)
            self._lanes.setdefault(stream, self._library.new_lane(stream))
        return self._lanes[stream]
