"""The target `iree`: IREE's code for this CPU."""

import threading

import numpy as np
import torch

from lowering import Backend, Program, UnsupportedError
from lowering.backends.interface import Runner
from lowering.calling.torch_tensors import from_numpy
from lowering.integrations.compilers.arrays import PORTABLE_VERSION, to_numpy

try:
    import iree.compiler
    import iree.runtime
except ImportError as error:
    raise ImportError(f"{error}; run `pip install 'torch-lowering[iree]'`") from error

_FLAGS = [
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-i64-to-i32=false",
    "--iree-input-demote-f64-to-f32=false",
]


class Iree(Backend):
    def compile(self, program: Program) -> Runner:
        try:
            code = iree.compiler.compile_str(program.portable(PORTABLE_VERSION), extra_args=_FLAGS)
        except iree.compiler.CompilerToolError as error:
            reasons = [line for line in str(error).splitlines() if "error: " in line]
            raise UnsupportedError(
                f"IREE refuses the program: {(reasons or [error])[0]}"
            ) from error
        main = iree.runtime.load_vm_flatbuffer(code, driver="local-sync").main
        weights = [to_numpy(x) for x in program.weights.values()]
        # A context runs one call at a time.
        lock = threading.Lock()

        def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
            with lock:
                results = main(*weights, *map(to_numpy, inputs))
            results = results if isinstance(results, tuple | list) else [results]
            return [from_numpy(np.array(x.to_host())) for x in results if x is not None]

        return run
