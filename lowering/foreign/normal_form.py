"""Brings a foreign module to the form of our own: a static `main` that calls only composites."""

from collections.abc import Mapping, Sequence

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.errors import ArgumentError, FormatError, cannot_compile
from lowering.foreign import admission, input_name
from lowering.stablehlo import blocks, inlining, kinds
from lowering.stablehlo.locations import place

Shapes = Mapping[str, Sequence[int]]

_MOST_OPS = 1_000_000
_DEEPEST_NESTING = 64


def normalize(module: ir.Module, name: str, shapes: Shapes) -> None:
    main = _find_main(module, name)
    _measure(main, blocks.functions_of(module), name, {}, depth=0)
    _remove_annotations(module)
    types = _input_types(main, shapes)
    is_dynamic = types != list(blocks.entry_block(main).arguments.types)
    inlining.inline_where(module, lambda op: not _can_stay(op))
    _run(module, "symbol-dce", name)
    _run(module, "func.func(chlo-legalize-to-stablehlo,stablehlo-legalize-deprecated-ops)", name)
    if is_dynamic:
        listed = ",".join(map(str, types))
        _run(
            module, f"stablehlo-refine-arguments{{types='{listed}'}},stablehlo-refine-shapes", name
        )
    _run(
        module, "func.func(stablehlo-canonicalize-dynamism,stablehlo-check-shape-assertions)", name
    )
    if any(map(_has_batching_dims, blocks.nested_operations(module.operation))):
        _run(module, "stablehlo-compatibility-expander{target=1.0.0}", name)


def _find_main(module: ir.Module, name: str) -> ir.Operation:
    """Renames the entry point, and makes every other function private."""
    for op in list(module.body.operations):
        if op.operation.name != "func.func":
            raise cannot_compile(
                f"{place(op.location, name)}: {op.operation.name} is not supported"
            )
    functions = blocks.functions_of(module)
    public = [
        symbol
        for symbol, function in functions.items()
        if "sym_visibility" not in function.attributes
        or function.attributes["sym_visibility"].value == "public"
    ]
    entry = "main" if "main" in functions or len(public) != 1 else public[0]
    if entry not in functions or not functions[entry].regions[0].blocks:
        raise FormatError(f"{name} needs a function @main, or else just one that is public")
    for function in functions.values():
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    del functions[entry].attributes["sym_visibility"]
    ir.SymbolTable.replace_all_symbol_uses(entry, "main", module.operation)
    functions[entry].attributes["sym_name"] = ir.StringAttr.get("main")
    return functions[entry]


def _measure(
    op: ir.Operation,
    functions: Mapping[str, ir.Operation],
    name: str,
    known: dict[tuple[str, int], int],
    depth: int,
) -> int:
    """The number of ops that `op` stands for once all is inlined, which must be within limits."""
    if depth > _DEEPEST_NESTING:
        raise cannot_compile(
            f"{place(op.location, name)}: {op.name} is recursive, or is in more than "
            f"{_DEEPEST_NESTING} levels of calls and regions; use a loop"
        )
    count = 1
    if op.name in inlining.CALLEES:
        callee = op.attributes[inlining.CALLEES[op.name]].value
        if (callee, depth) not in known:
            known[callee, depth] = _measure(functions[callee], functions, name, known, depth)
        count = known[callee, depth]
    for region in op.regions:
        if len(region.blocks) != 1:
            raise cannot_compile(f"{place(op.location, name)}: {op.name} needs a body of one block")
        for inner in region.blocks[0].operations:
            count += _measure(inner.operation, functions, name, known, depth + 1)
    if count > _MOST_OPS:
        raise cannot_compile(f"{name} has more than {_MOST_OPS:,} ops once its calls are inlined")
    return count


def _remove_annotations(module: ir.Module) -> None:
    """Shardings, layouts and the like, which do not change what is computed."""
    for op in (module.operation, *blocks.nested_operations(module.operation)):
        for key in list(op.attributes):
            if "." in key or key in ("arg_attrs", "res_attrs"):
                del op.attributes[key]
        is_hint = admission.describe(op) == "stablehlo.custom_call @Sharding"
        if is_hint and [x.type for x in op.operands] == [x.type for x in op.results]:
            blocks.replace(op, list(op.operands))


def _can_stay(call: ir.Operation) -> bool:
    if call.name != kinds.COMPOSITE or len(call.regions) or blocks.is_on_scalars(call):
        return False
    types = [x.type for x in (*call.operands, *call.results)]
    # Upstream's refinement of shapes does not enter a composite.
    if not all(isinstance(x, ir.RankedTensorType) and x.has_static_shape for x in types):
        return False
    settings = blocks.settings_of(call)
    # A kernel of ours would take it to follow docs/composites.md.
    is_lookalike = (
        blocks.name_of(call).startswith(("aten.", "lowering."))
        and blocks.version_of(call) == 1
        and not _names_operands(settings, len(call.operands))
    )
    return not is_lookalike and _is_plain(settings)


def _names_operands(settings: ir.DictAttr, count: int) -> bool:
    if "operand_names" not in settings or not isinstance(settings["operand_names"], ir.ArrayAttr):
        return False
    return [isinstance(x, ir.StringAttr) for x in settings["operand_names"]] == [True] * count


def _is_plain(attribute: ir.Attribute) -> bool:
    """Whether it can be saved as JSON, and read by an MLIR without the producer's dialects."""
    if isinstance(attribute, ir.DictAttr):
        return all(_is_plain(entry.attr) for entry in attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return all(map(_is_plain, attribute))
    if isinstance(attribute, ir.DenseElementsAttr):
        return str(attribute.type.element_type) in admission.ELEMENT_TYPES - {"bf16"}
    return isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.StringAttr)


def _input_types(main: ir.Operation, shapes: Shapes) -> list[ir.Type]:
    types = {input_name(i): x.type for i, x in enumerate(blocks.entry_block(main).arguments)}
    expected = ", ".join(f"{name}: {type_}" for name, type_ in types.items())
    for name, shape in shapes.items():
        type_ = types.get(name)
        if not isinstance(type_, ir.RankedTensorType) or not _fits(shape, type_):
            raise ArgumentError(f"argument '{name}': got shape {shape}; main takes {expected}")
        types[name] = ir.RankedTensorType.get(shape, type_.element_type)
    for name, type_ in types.items():
        if isinstance(type_, ir.RankedTensorType) and not type_.has_static_shape:
            raise ArgumentError(
                f"argument '{name}' is a {type_}, and StableHLO does not say how dynamic sizes "
                f"relate; pass example arguments, or run `lowering export --shape {name}=...`"
            )
    return list(types.values())


def _fits(shape: Sequence[int], type_: ir.RankedTensorType) -> bool:
    return len(shape) == type_.rank and all(
        type_.is_dynamic_dim(dim) or type_.shape[dim] == size for dim, size in enumerate(shape)
    )


def _has_batching_dims(op: ir.Operation) -> bool:
    keys = {
        "stablehlo.gather": "dimension_numbers",
        "stablehlo.scatter": "scatter_dimension_numbers",
    }
    return op.name in keys and "batching_dims" in str(op.attributes[keys[op.name]])


def _run(module: ir.Module, passes: str, name: str) -> None:
    try:
        PassManager.parse(f"builtin.module({passes})").run(module.operation)
    except ir.MLIRError as error:
        problems = (f"{place(x.location, name)}: {x.message}" for x in error.error_diagnostics)
        raise cannot_compile(*problems) from error
