"""Runs a program on StableHLO's reference interpreter."""

from torch_mlir import ir

from lowering.stablehlo.bindings import new_context, stablehlo
from lowering.stablehlo.weights import to_attribute, to_tensor, typed
from lowering.tools.verification import interpreter


def evaluate(module, tensors):
    """`main`'s results. The module's context must be the current one."""
    main = ir.SymbolTable(module.operation)["main"]
    results = main.attributes["function_type"].value.results
    # The interpreter would abort the process.
    assert all(type_.has_static_shape for type_ in results), module
    values = stablehlo.eval_module(module, [to_attribute(x) for x in tensors])
    return [to_tensor(value) for value in values]


def interpret(program, *args, **kwargs):
    """As another consumer would: specialised to these inputs, and without its checks."""
    inputs = program.signature.flatten(args, kwargs)
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(str(program.specialize(inputs)))
        results = evaluate(module, [*program.weights.values(), *inputs])
    return program.signature.unflatten(typed(program.signature.results, results))


def step_through(program, *args, **kwargs):
    """As `lowering.verify` does: with its checks, and with sizes that depend on the data."""
    inputs = program.signature.flatten(args, kwargs)
    return program.signature.unflatten(interpreter.interpret(program, inputs, seconds=120))
