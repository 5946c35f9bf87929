"""The process that runs LiteRT's converter, whose MLIR cannot share one with torch-mlir's.

Each line of its input is a request, which it answers on a line. It imports nothing of the package.
"""

import json
import os
import signal
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401  The interpreter looks for its bfloat16.
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from litert_converter import converter_api_ext as converter
from litert_converter.mlir import ir, passmanager

# Of processor time, after which the converter is taken to be going round in circles.
SECONDS, SECONDS_PER_BYTE = 300, 1e-6


def convert(folder: Path, signature: str, inputs: list[str], outputs: list[str]) -> None:
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        converter.prepare_mlir_context(context)
        module = ir.Module.parseFile(str(folder / "model.mlir"))
        converter.set_signature(module.operation, signature, inputs, outputs)
        name_tensors(module, inputs, outputs)
        settings = converter.ConvertToTFLConfig()
        settings.canonicalizing_inf_as_min_max_float = False
        patience = SECONDS + SECONDS_PER_BYTE * (folder / "model.mlir").stat().st_size
        signal.setitimer(signal.ITIMER_VIRTUAL, patience)  # Its signal ends the process.
        try:
            converter.run_convert_to_tfl_passes(module, passmanager.PassManager(), settings)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        converter.export_flatbuffer_to_file(module.operation, str(folder / "model.tflite"))


def name_tensors(module: ir.Module, inputs: list[str], outputs: list[str]) -> None:
    """The converter joins these names with commas, and drops the signature if one holds a comma."""
    lists = {
        key: ir.StringAttr.get(
            ",".join(f"{key}_{i}_{n.replace(',', '_')}" for i, n in enumerate(x))
        )
        for key, x in (("inputs", inputs), ("outputs", outputs))
    }
    module.body.operations[0].attributes["tf.entry_function"] = ir.DictAttr.get(lists)


def try_out(path: Path, runs: bool) -> None:
    """Many kernels look at their operands' types only when they run."""
    for resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        if runs:
            for given in interpreter.get_input_details():
                interpreter.set_tensor(given["index"], np.zeros(given["shape"], given["dtype"]))
            interpreter.invoke()
            for result in interpreter.get_output_details():
                interpreter.get_tensor(result["index"])


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request, error = json.loads(line), None
        folder, runs = Path(request.pop("folder")), request.pop("runs")
        try:
            convert(folder, **request)
            try_out(folder / "model.tflite", runs)
        except Exception as failure:
            error = str(failure)
        print(json.dumps(error), file=answers, flush=True)


if __name__ == "__main__":
    main()
