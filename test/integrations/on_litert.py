"""`on_litert.py ARTIFACT ARRAYS` converts and runs a program whose weights are embedded.

The last array is the expected result. LiteRT brings an MLIR of its own, so this runs apart.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from litert_converter import converter_api_ext as converter
from litert_converter.mlir import ir, passmanager
from litert_converter.mlir.dialects import stablehlo

*arrays, expected = np.load(sys.argv[2]).values()
inputs = {f"input{index}": array for index, array in enumerate(arrays)}
with ir.Context() as context, ir.Location.unknown():
    converter.prepare_mlir_context(context)
    module = stablehlo.deserialize_portable_artifact(context, Path(sys.argv[1]).read_bytes())
    converter.set_signature(module.operation, "main", list(inputs), ["output"])
    settings = converter.ConvertToTFLConfig()
    converter.run_convert_to_tfl_passes(module, passmanager.PassManager(), settings)
    model = converter.export_flatbuffer_to_bytes(module.operation)

# XNNPACK has kernels for some composites. Without it, their bodies run.
for resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    result = interpreter.get_signature_runner()(**inputs)["output"]
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, err_msg=str(resolver))
