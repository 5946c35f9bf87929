"""Runs libraries for `cuda` on the stand-in driver of driver/, with CPU tensors."""

import ctypes
import functools
import gc
import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path

import torch

import lowering
from lowering.execution import gpu

RUNTIME = Path(__file__).parents[3] / "runtime"
SIMULATOR = ("../Heap", "../Memory", "Fiber", "Grid", "SharedMemory", "Warp")


def build_driver(folder):
    wheel = importlib.metadata.distribution("nvidia-cuda-runtime-cu12")
    headers = wheel.locate_file("nvidia/cuda_runtime/include")
    sources = [*Path(__file__).with_name("driver").glob("*.cpp")]
    sources += [RUNTIME / f"simulator/{name}.cpp" for name in SIMULATOR]
    flags = ["-std=c++17", "-shared", "-fPIC", "-I", RUNTIME, "-isystem", headers]
    library = folder / "libcuda.so"
    subprocess.run([shutil.which("c++") or "clang++", *flags, *sources, "-o", library], check=True)
    return library


class StandIn:
    """Also stands in for PyTorch's side of the GPU."""

    def __init__(self, library, monkeypatch):
        self.stream, self.allocated, self.lent, self.has_memory = 0, [], [], True
        self._driver = ctypes.CDLL(library)
        self._driver.standInTakeTrace.restype = ctypes.c_char_p
        self._changed = set()
        self.set("chip", 80)
        monkeypatch.setattr(gpu, "_DRIVER", os.fsencode(library))
        monkeypatch.setattr(gpu, "_open", functools.cache(functools.partial(_Gpu, self)))
        monkeypatch.setattr(gpu, "_current_index", lambda: 0)

    def set(self, name, value):
        self._changed.add(name)
        self._driver.standInSet(name.encode(), ctypes.c_int64(value))

    def reset(self):
        for name in tuple(self._changed):
            self.set(name, 0)

    def take_trace(self):
        return self._driver.standInTakeTrace().decode().splitlines()[1:]

    def count_live_objects(self):
        gc.collect()
        return self._driver.standInCountLiveObjects()

    def compile(self, program, chip="sm_80", schedules=None):
        def build(simulated):
            target = lowering.CudaBackend(chip=chip, simulated=simulated)
            return lowering.compile(program, target=target, schedules=schedules)

        self._learn_kernels(build(simulated=True))
        executable = build(simulated=False)
        self.take_trace()
        return executable

    def _learn_kernels(self, twin):
        path = twin._library.path
        command = [shutil.which("llvm-nm") or "nm", "--defined-only", path]
        lines = subprocess.check_output(command, text=True).splitlines()
        offsets = {name: int(offset, 16) for offset, _, name in map(str.split, lines)}
        library = ctypes.CDLL(path)
        base = ctypes.cast(library.lowering_main, ctypes.c_void_p).value - offsets["lowering_main"]
        for name, offset in offsets.items():
            if name.endswith(".code"):
                self.set(name.removesuffix(".code"), base + offset)


class _Gpu(gpu.Gpu):
    def __init__(self, stand_in, index):
        super().__init__(index)
        self._stand_in, self.device = stand_in, torch.device("cpu")

    def current_stream(self):
        return self._stand_in.stream

    def allocate(self, size):
        if not self._stand_in.has_memory:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self._stand_in.allocated.append(size)
        return super().allocate(size).fill_(255)

    def lend(self, tensors):
        self._stand_in.lent += [(tensor.data_ptr(), self._stand_in.stream) for tensor in tensors]

    def wait(self):
        pass
