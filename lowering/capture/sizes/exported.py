"""The sizes that a program from `torch.export` serves. There is no model to trace again."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from lowering.calling import symbolic
from lowering.calling.symbolic import Ranges
from lowering.capture.graphs import constraints
from lowering.capture.sizes.declared import AXIS_OF_AN_INT, LARGEST_INT, Declared, Entry
from lowering.capture.sizes.variant import Assumption, Explored, Variant
from lowering.capture.tracing.trace import Traced
from lowering.errors import FormatError
from lowering.support import formula

_SIZE_OF_INPUT = re.compile(r"(L\[[^()]*?)\.size\(\)\[(\d+)\]|(L\[(?:[^\[\]]|\]\[)*\])(?![.\[])")
_LAYOUT_OF_INPUT = re.compile(r"\.(stride|storage_offset)\(\)")
_FUNCTIONS: dict[str, Any] = {
    "float": torch.sym_float,
    "int": torch.sym_int,
    "max": lambda *sizes: functools.reduce(torch.sym_max, sizes),
    "min": lambda *sizes: functools.reduce(torch.sym_min, sizes),
    "sqrt": torch.sym_sqrt,
}
_ASKER = "torch.export"
_AT_LEAST_TWO = (
    "torch.export traces as if no dynamic size were 0 or 1, and does not record where the model "
    "treats those otherwise. Pass the module itself, or, if it treats all sizes alike, the "
    "program's .module() with an example and dynamic_shapes"
)
_T = TypeVar("_T")


def as_explored(traced: Traced, capture: Callable[[Traced, int], _T]) -> Explored[_T]:
    program = traced.program
    placeholders = zip(
        program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True
    )
    inputs = [node for spec, node in placeholders if spec.kind == InputKind.USER_INPUT]
    fakes = [node.meta.get("val") for node in inputs]
    declared = _declared(fakes, [node.name for node in inputs])
    environment = constraints.shape_environment(program) if declared.ranges else None
    for guard in _saved_guards(program, fakes) if declared.ranges else ():
        _impose(guard, environment, declared)
    route = list(_bounds(program, environment, declared))
    needs = functools.partial(_guards, environment, declared.ranges)
    variant = Variant(traced, capture(traced, 0), [route], environment, needs)
    reasons = {x.condition: _AT_LEAST_TWO for x in route if x.is_open}
    return Explored(declared, [variant], reasons)


def _declared(fakes: Sequence[Any], names: Sequence[str]) -> Declared:
    declared = Declared()
    for leaf, (fake, name) in enumerate(zip(fakes, names, strict=True)):
        is_int = isinstance(fake, torch.SymInt)
        sizes = {AXIS_OF_AN_INT: fake.node._expr} if is_int else constraints.dynamic_sizes(fake)
        for axis, size in sizes.items():
            declared.entries.append(Entry(leaf, axis, name, size, may_be_static=True))
            for symbol in sorted(size.free_symbols, key=str):
                bounds = (-LARGEST_INT, LARGEST_INT) if is_int else (0, None)
                declared.ranges.setdefault(symbol, bounds)
    return declared


def _bounds(program: ExportedProgram, environment: Any, declared: Declared) -> Iterator[Assumption]:
    for symbol in declared.ranges:
        traced = environment.var_to_range[symbol]
        bounds = traced & program.range_constraints.get(symbol, traced)
        if bounds.lower.is_Integer:
            yield Assumption(sympy.Ge(symbol, bounds.lower, evaluate=False), False, _ASKER)
        if bounds.upper.is_Integer:
            yield Assumption(symbol <= bounds.upper, False, _ASKER)
    for symbol in declared.ranges.keys() - declared.ints:
        # Whatever range is recorded. A symbol whose example is smaller was traced for that too.
        least = min(2, environment.backed_var_to_val.get(symbol, 2))
        yield Assumption(sympy.Ge(symbol, least, evaluate=False), True, _ASKER)


def _guards(environment: Any, ranges: Ranges) -> list[Assumption]:
    """Those on other symbols concern the strides of the example, which do not matter, or sizes
    from the data, which the graph asserts."""
    guards = map(environment.replace, constraints.guards_in(environment)) if ranges else ()
    return [Assumption(x, False, _ASKER) for x in guards if x.free_symbols <= {*ranges}]


def _impose(guard: str, environment: Any, declared: Declared) -> None:
    """Asking it of the symbols makes it one of their guards, if it is not one already."""
    numbers = {str(s): environment.create_symintnode(s, hint=None) for s in declared.ranges}
    if not formula.evaluate(constraints.checkable(guard, numbers), {**_FUNCTIONS, **numbers}):
        raise FormatError(f"the exported program's own example does not meet its guard {guard}")


def _saved_guards(program: ExportedProgram, fakes: Sequence[Any]) -> list[str]:
    """A program read from a file has its guards only as text."""
    inputs = _inputs_by_source(program, fakes)

    def size(match: re.Match[str]) -> str:
        value = inputs.get(match[1] or match[3])
        if value is None:
            return match[0]
        value = value if match[3] else value.shape[int(match[2])]
        is_symbolic = isinstance(value, torch.SymInt)
        return f"({symbolic.to_formula(value.node.expr) if is_symbolic else value})"

    return [
        symbolic.plain(_SIZE_OF_INPUT.sub(size, code))
        for code in program._guards_code
        if _SIZE_OF_INPUT.search(code) and not _LAYOUT_OF_INPUT.search(code)
    ]


def _inputs_by_source(program: ExportedProgram, fakes: Sequence[Any]) -> Mapping[str, Any]:
    """Each input under the spellings that PyTorch's guards use, such as `L['x'][0]`."""
    call = program.module_call_graph[0].signature
    assert call is not None
    names = call.forward_arg_names or []
    paths, _ = pytree.tree_flatten_with_path(call.in_spec.unflatten(list(range(len(fakes)))))
    inputs = {}
    for (group, key, *rest), index in paths:
        step: Any = key
        if str(group) == "[1]":
            roots = [f"L[{step.key!r}]", f"L['kwargs'][{step.key!r}]"]
        else:
            name = names[step.idx] if step.idx < len(names) else f"args_{step.idx}"
            packed, _, position = name.rpartition("_")
            roots = [f"L[{name!r}]", f"L[{packed!r}][{position}]"]
        for root in roots:
            inputs[root + pytree.keystr(tuple(rest))] = fakes[index]
        inputs[f"L['flat_args'][{index}]"] = fakes[index]
    return inputs
