"""Brings a foreign module to StableHLO alone, in a `main` that calls only composites."""

from collections.abc import Mapping

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.errors import FormatError, cannot_compile
from lowering.stablehlo import blocks, inlining, kinds
from lowering.stablehlo.locations import place

_INTEGERS = {f"{kind}{bits}" for kind in ("i", "ui") for bits in (8, 16, 32, 64)}
_NUMPY_TYPES = {"i1", *_INTEGERS, "f16", "f32", "f64"}
_HELD_TYPES = {*_NUMPY_TYPES, "bf16", "f8E4M3FN", "f8E5M2"}
_MOST_OPS = 1_000_000
_DEEPEST_NESTING = 64


def normalize(module: ir.Module, name: str) -> None:
    _find_main(module, name)
    _run(module, "symbol-dce", name)
    functions, known = blocks.functions_of(module), dict[tuple[str, int], int]()
    for function in functions.values():
        _measure(function, functions, name, known, depth=0)
    _remove_annotations(module)
    inlining.inline_where(module, lambda op: not _can_stay(op))
    _run(module, "symbol-dce", name)
    deprecated = "stablehlo-legalize-deprecated-ops{fail-on-unused=false}"
    _run(module, f"func.func(chlo-legalize-to-stablehlo,{deprecated})", name)
    names = {op.name for op in blocks.nested_operations(module.operation)}
    # What a function of CHLO leaves on dynamic sizes. Its broadcasts leave more, and are refused.
    if {x for x in names if not x.startswith(("stablehlo.", "func."))} == {"shape.shape_of"}:
        _run(module, "func.func(shape-legalize-to-stablehlo),reconcile-unrealized-casts", name)


def _find_main(module: ir.Module, name: str) -> None:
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


def _can_stay(call: ir.Operation) -> bool:
    if call.name != kinds.COMPOSITE or len(call.regions) or blocks.is_on_scalars(call):
        return False
    types = [x.type for x in (*call.operands, *call.results)]
    # Whoever knows it by name would misread any other.
    if not all(map(_is_held_as_it_is, types)):
        return False
    settings = blocks.settings_of(call)
    # A kernel of ours would take it to follow docs/composites.md.
    is_lookalike = (
        blocks.name_of(call).startswith(("aten.", "lowering."))
        and blocks.version_of(call) == 1
        and not _names_operands(settings, len(call.operands))
    )
    # The bindings cannot even look at a complex attribute.
    return not is_lookalike and "complex<" not in str(settings) and _is_plain(settings)


def _is_held_as_it_is(type_: ir.Type) -> bool:
    is_static = isinstance(type_, ir.RankedTensorType) and type_.has_static_shape
    return is_static and str(type_.element_type) in _HELD_TYPES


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
        return str(attribute.type.element_type) in _NUMPY_TYPES
    return isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.StringAttr)


def _run(module: ir.Module, passes: str, name: str) -> None:
    try:
        PassManager.parse(f"builtin.module({passes})").run(module.operation)
    except ir.MLIRError as error:
        problems = (f"{place(x.location, name)}: {x.message}" for x in error.error_diagnostics)
        raise cannot_compile(*problems) from error
