"""Inputs and results for the programs of `dynamic/`, which have neither.

Such a program takes the values of its dimension variables first, and does not say how its dynamic
sizes follow from them. So sizes are tried until StableHLO's own passes can make it static, and its
interpreter then gives the results.
"""

import itertools

import torch
from stablehlo_suite.cases import Case, Unjudged, tensor_of
from stablehlo_suite.checks import Check
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.foreign import elements
from lowering.stablehlo import blocks
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.weights import to_attribute

_VARIABLES = ((4, 6, 8), (7, 5, 9))  # For each call.
_MOST_TRIES = 500


def case(module):
    main = blocks.functions_of(module).get("main")
    if main is None or not _variable_count(main):
        raise Unjudged("it has no checks")
    return Case(module, main, [_call(module, main, variables) for variables in _VARIABLES])


def _variable_count(main):
    given = dict(main.attributes).get("arg_attrs")
    flags = [
        str(x.type) == "tensor<i64>" and not (given and len(given[position]))
        for position, x in enumerate(blocks.entry_block(main).arguments)
    ]
    return [*flags, False].index(False)


def _call(module, main, variables):
    count = _variable_count(main)
    types = [x.type for x in blocks.entry_block(main).arguments][count:]
    tries = itertools.islice(_shapes(types, variables[:count]), _MOST_TRIES)
    # A slice that starts where an input says becomes static only with that input, so 0 is tried.
    for shapes, fixes_integers in itertools.product(tries, (False, True)):
        generator, known = torch.Generator().manual_seed(0), list(range(count))
        inputs = list(map(torch.tensor, variables[:count]))
        for shape, type_ in zip(shapes, types, strict=True):
            inputs.append(_random(shape, elements.of_type(type_).dtype, generator))
            if fixes_integers and isinstance(type_.element_type, ir.IntegerType):
                known.append(len(inputs) - 1)
                inputs[-1].zero_()
        if (static := _made_static(module, inputs, known)) is not None:
            results = _interpret(static, [x for i, x in enumerate(inputs) if i not in known])
            return inputs, [(Check("near"), x) for x in results]
    raise Unjudged("no sizes were found at which StableHLO's passes make it static")


def _shapes(types, variables):
    sizes = [*variables]
    sizes += [x for n in variables for x in (2 * n, n + 1, 2 * n + 1, 2 * n - 1, n - 1, n + 2)]
    count = sum(extent < 0 for type_ in types for extent in type_.shape)
    plain = itertools.product(variables, repeat=count)
    for chosen in map(iter, itertools.chain(plain, itertools.product(sizes, repeat=count))):
        yield [[next(chosen) if n < 0 else n for n in type_.shape] for type_ in types]


def _made_static(module, inputs, known):
    """With constants for the inputs at the `known` positions, and the shapes of the others."""
    copy = ir.Module.parse(str(module))
    main = blocks.functions_of(copy)["main"]
    block = blocks.entry_block(main)
    types = [
        ir.RankedTensorType.get(x.shape, block.arguments[position].type.element_type)
        for position, x in enumerate(inputs)
        if position not in known
    ]
    for position in reversed(known):
        where = ir.InsertionPoint.at_block_begin(block)
        value = blocks.constant(to_attribute(inputs[position]), main.location, where)
        block.arguments[position].replace_all_uses_with(value)
        block.erase_argument(position)
    if "arg_attrs" in main.attributes:
        del main.attributes["arg_attrs"]
    blocks.update_type(main)
    arguments = f"stablehlo-refine-arguments{{types='{','.join(map(str, types))}'}}," * bool(types)
    passes = f"inline,{arguments}stablehlo-refine-shapes,func.func(stablehlo-canonicalize-dynamism)"
    try:
        PassManager.parse(f"builtin.module({passes})").run(copy.operation)
    except ir.MLIRError:
        return None
    return copy if "?" not in str(copy) else None


def _random(shape, dtype, generator):
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    low, high = (0, 2) if dtype == torch.bool else (-2 * dtype.is_signed, 9)
    return torch.randint(low, high, shape, generator=generator).to(dtype)


def _interpret(module, inputs):
    """Complex numbers cross by their parts, since the bindings cannot hold them."""
    main, attributes = blocks.functions_of(module)["main"], []
    block = blocks.entry_block(main)
    with ir.InsertionPoint.at_block_begin(block):
        for x in inputs:
            parts = [to_attribute(part) for part in ([x.real, x.imag] if x.is_complex() else [x])]
            new, *imag = (block.add_argument(part.type, main.location) for part in parts)
            if imag:
                new = ir.Operation.create(
                    "stablehlo.complex", None, [new, *imag], infer_type=True
                ).result
            block.arguments[0].replace_all_uses_with(new)
            block.erase_argument(0)
            attributes += parts
    end = blocks.split(block)[1]
    with ir.InsertionPoint(end):
        groups = [
            [
                ir.Operation.create(f"stablehlo.{name}", None, [x], infer_type=True).result
                for name in ("real", "imag")
            ]
            if isinstance(x.type.element_type, ir.ComplexType)
            else [x]
            for x in end.operands
        ]
        ir.Operation.create("func.return", [], [x for group in groups for x in group])
    end.erase()
    blocks.update_type(main)
    results = map(tensor_of, stablehlo.eval_module(module, attributes))
    return [torch.complex(next(results), next(results)) if x[1:] else next(results) for x in groups]
