"""Runs a flat program on LiteRT's interpreter."""

import importlib

import numpy as np
import torch

from lowering.backends.interface import Runner
from lowering.calling.torch_tensors import from_numpy
from lowering.integrations.compilers.arrays import to_numpy
from lowering.integrations.tflite import converter
from lowering.program.data import ProgramData
from lowering.support import forks


def make_runner(program: ProgramData, *, delegates: bool) -> Runner:
    inputs = [f"input_{index}" for index in range(len(program.signature.inputs))]
    outputs = [f"output_{index}" for index in range(len(program.signature.results))]
    if not outputs:
        return lambda *_: []
    content = converter.convert(program, inputs, outputs)
    importlib.import_module("ml_dtypes")  # The interpreter looks for its bfloat16.
    litert = importlib.import_module("ai_edge_litert.interpreter")
    kinds = litert.OpResolverType
    resolver = kinds.AUTO if delegates else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    call, lock = interpreter.get_signature_runner(), forks.Lock()

    def run(*tensors: torch.Tensor) -> list[torch.Tensor]:
        with lock:
            results = call(**dict(zip(inputs, map(to_numpy, tensors), strict=True)))
        return [from_numpy(np.asarray(results[name])) for name in outputs]

    return run
