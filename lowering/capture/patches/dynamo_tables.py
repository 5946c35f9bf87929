"""Keeps our stand-ins out of the tables of functions that Dynamo fills once."""

import contextlib

from torch._dynamo import trace_rules, utils, variables

from lowering.capture.patches.registry import Context, Stage, patch

TABLES = (
    trace_rules._numpy_function_ids,
    utils._torch_numpy_callable_id_map,
    variables.misc.get_np_to_tnp_map,
    variables.misc.get_tnp_to_np_map,
    variables.BuiltinVariable._constant_fold_functions,
    variables.TorchInGraphFunctionVariable._get_handlers,
    variables.UserDefinedObjectVariable._supported_random_functions,
)


@patch(Stage.ALWAYS)
def tables_filled_first() -> Context:
    """Filled during a trace, they would lack the real functions for the rest of the process.

    One holds only addresses, so any function that came to have a stand-in's would pass for NumPy's.
    """
    for fill in TABLES:
        fill()
    return contextlib.nullcontext()
