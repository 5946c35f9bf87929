"""The GPU that compiled code runs on: the driver's view of it, and PyTorch's."""

import functools
from collections.abc import Sequence

import torch

from lowering.errors import ToolError, UnsupportedError
from lowering.execution.library import runtime
from lowering.machine.target import Target

_DRIVER = b"libcuda.so.1"
_OLDEST_CHIP = 80


class Gpu:
    """Memory and streams are PyTorch's, so that compiled code mixes freely with eager's."""

    def __init__(self, index: int) -> None:
        self.handle, name, self.chip = runtime.open_gpu(_DRIVER, index)
        self.name = f"cuda:{index} ({name.decode(errors='replace')})"
        self.index, self.device = index, torch.device("cuda", index)

    def current_stream(self) -> int:
        # As Inductor does: a `torch.cuda.Stream` takes microseconds to make.
        return torch._C._cuda_getCurrentRawStream(self.index)

    def allocate(self, size: int) -> torch.Tensor:
        """Bytes for work on the current stream. An empty tensor would have no address."""
        return torch.empty(max(size, 1), dtype=torch.uint8, device=self.device)

    def lend(self, tensors: Sequence[torch.Tensor]) -> None:
        """Keeps their memory from being reused until the current stream is done with it."""
        stream = torch.cuda.current_stream(self.index)
        for tensor in tensors:
            tensor.record_stream(stream)

    def wait(self) -> None:
        torch.cuda.current_stream(self.index).synchronize()

    def explain(self, error: Exception) -> Exception:
        """What to raise in place of PyTorch's or the driver's error."""
        if isinstance(error, torch.OutOfMemoryError | MemoryError):
            return MemoryError(
                f"{self.name} ran out of memory; free other tensors or use smaller inputs. {error}"
            )
        return ToolError(f"the call failed on {self.name}: {error}")


def find_gpu(target: Target) -> Gpu:
    """PyTorch's current GPU. Raises UnsupportedError if code for `target` cannot run on it."""
    index = _current_index()
    try:
        gpu = _open(index or 0)
    except RuntimeError as error:
        raise UnsupportedError(str(error)) from None
    if gpu.chip < int(target.chip.removeprefix("sm_")):
        way_out = f"compile with CudaBackend(chip='sm_{_OLDEST_CHIP}')"
        if gpu.chip < _OLDEST_CHIP:
            way_out = f"no kernel runs on a GPU before sm_{_OLDEST_CHIP}, so use the target 'cpu'"
        raise UnsupportedError(
            f"it was built for {target.chip} and {gpu.name} is only sm_{gpu.chip}; {way_out}"
        )
    if index is None:
        raise UnsupportedError(
            f"PyTorch {torch.__version__} cannot make tensors on {gpu.name}; install a build of it "
            "for CUDA"
        )
    return gpu


def _current_index() -> int | None:
    return torch.cuda.current_device() if torch.cuda.is_available() else None


@functools.cache
def _open(index: int) -> Gpu:
    return Gpu(index)
