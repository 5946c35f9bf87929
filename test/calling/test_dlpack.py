from types import SimpleNamespace

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from execution.c_libraries import copy

import lowering
from lowering.calling.torch_tensors import as_tensor

ARRAY = np.arange(6, dtype=np.float32)


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.tolist = array.__dlpack__, array.tolist


@pytest.mark.parametrize(
    "make",
    [
        lambda: ARRAY,
        lambda: ARRAY[::-2],
        lambda: ARRAY.astype(">f4"),
        lambda: np.broadcast_to(ARRAY[3], 4),
        lambda: np.zeros(3, "u1,f4")["f1"],
        lambda: jnp.asarray(ARRAY),
        lambda: Foreign(ARRAY[::2]),
        lambda: Foreign(ARRAY[::-1]),
    ],
    ids=[
        "plain",
        "reversed",
        "big_endian",
        "read_only",
        "unaligned",
        "jax",
        "other",
        "other_reversed",
    ],
)
def test_an_array_is_read_by_value(make):
    assert copy(torch.float32)(make())[0].tolist() == make().tolist()


def test_an_array_is_checked_like_a_tensor():
    with pytest.raises(lowering.ArgumentError, match=r"expected dtype torch\.float32"):
        copy(torch.float32)(ARRAY.astype(np.float64))
    with pytest.raises(lowering.ArgumentError, match="cannot be read as a tensor"):
        copy(torch.float32)(np.array(["text"]))


class OnGpu:
    """Says that it is on the second GPU, and notes the streams that it is given."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return self.array.__dlpack__()


class OnGpuWithoutVersions(OnGpu):
    def __dlpack__(self, *, stream=None):
        return super().__dlpack__(stream=stream)


@pytest.mark.parametrize("producer", [OnGpu, OnGpuWithoutVersions])
@pytest.mark.parametrize(("current", "passed"), [(0, 1), (0x7F00, 0x7F00)])
def test_a_gpu_array_is_told_the_stream_that_reads_it(producer, current, passed, monkeypatch):
    streams = {1: SimpleNamespace(cuda_stream=current)}
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    array = producer(ARRAY)
    assert as_tensor(array, "x", is_written=False).tolist() == ARRAY.tolist()
    assert array.streams == [passed]
    with pytest.raises(lowering.ArgumentError, match="on a GPU and has a negative stride"):
        as_tensor(producer(ARRAY[::-1]), "x", is_written=False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch has a GPU")
def test_a_gpu_array_is_refused_without_a_gpu():
    with pytest.raises(lowering.ArgumentError, match="'x' cannot be read as a tensor"):
        as_tensor(OnGpu(ARRAY), "x", is_written=False)


def test_a_write_reaches_the_array_or_is_refused():
    fast, array = lowering.compile(lambda x: x.add_(1).sum(), (torch.zeros(6),)), ARRAY.copy()
    fast(array)
    assert array.tolist() == (ARRAY + 1).tolist()
    for lost in (array[::-1], jnp.asarray(array)):
        with pytest.raises(lowering.ArgumentError, match="the model writes to it"):
            fast(lost)


def test_bfloat16_arrays_and_numpy_scalars():
    fast = lowering.compile(torch.mul, (torch.ones(6).bfloat16(), torch.tensor(1.0)))
    assert fast(ARRAY.astype(ml_dtypes.bfloat16), np.float32(2)).tolist() == (ARRAY * 2).tolist()
