"""The ranges and guards under which an exported graph equals its model."""

import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from lowering import formula
from lowering.capture.origin import is_user_file
from lowering.errors import UnsupportedError

Ranges = dict[sympy.Symbol, tuple[int, int | None]]
Branches = dict[Any, set[tuple[str, int]]]  # Conditions on sizes, with the lines that asked.

_SIZE_OF_INPUT = re.compile(r"(L\[[^()]*?)\.size\(\)\[(\d+)\]")
_LAYOUT_OF_INPUT = re.compile(r"\.(stride|storage_offset)\(\)")
_PYTHON_NAMES = {"torch.sym_float": "float", "torch._sym_": "", "torch.sym_": "", "math.": ""}


def linear_form(expr: Any) -> tuple[sympy.Symbol, int, int] | None:
    """(symbol, scale, offset) if `expr` is `scale * symbol + offset`."""
    offset, rest = expr.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    if symbol.is_Symbol and scale.is_Integer and scale > 0 and offset.is_Integer:
        return symbol, int(scale), int(offset)
    return None


def dynamic_sizes(fake: Any) -> dict[int, sympy.Expr]:
    shape: Any = fake.shape if isinstance(fake, torch.Tensor) else ()
    exprs = {i: size.node.expr for i, size in enumerate(shape) if isinstance(size, torch.SymInt)}
    return {dim: expr for dim, expr in exprs.items() if expr.free_symbols}


def dynamic_inputs(program: ExportedProgram) -> set[tuple[str, int]]:
    """Each dynamic dimension, with its input's name. Further tracing can fix one."""
    inputs = program.graph.find_nodes(op="placeholder")
    return {(node.name, dim) for node in inputs for dim in dynamic_sizes(node.meta.get("val"))}


def to_formula(expr: Any) -> str:
    return _plain(PythonPrinter().doprint(expr))


def _plain(text: str) -> str:
    for name, replacement in _PYTHON_NAMES.items():
        text = text.replace(name, replacement)
    return text


def shape_environment(fakes: Sequence[Any]) -> Any:
    """One of them must have a dynamic size."""
    return next(fake for fake in fakes if dynamic_sizes(fake)).fake_mode.shape_env


def ranges_of(program: ExportedProgram, fakes: Sequence[Any]) -> Ranges:
    """The ranges as export records them, but for sizes of 0, which it never traces."""
    ranges: Ranges = {}
    for fake in fakes:
        for expr in dynamic_sizes(fake).values():
            for symbol in sorted(expr.free_symbols, key=str):
                traced = fake.fake_mode.shape_env.var_to_range[symbol]
                declared = program.range_constraints.get(symbol, traced)
                low = max(int(declared.lower), int(traced.lower) if traced.lower > 2 else 1)
                high = min(declared.upper, traced.upper)
                ranges[symbol] = (low, int(high) if high.is_Integer else None)
    return ranges


def recorded_guards(fakes: Sequence[Any], ranges: Ranges) -> dict[Any, str]:
    """Each with the place in PyTorch that asked. `fakes` has the leaves of the model's arguments.

    Conditions on other symbols concern the strides of the example, which do not matter, or sizes
    from the data, which the graph asserts.
    """
    if not ranges:
        return {}
    environment = shape_environment(fakes)
    deferred = itertools.chain.from_iterable(environment.deferred_runtime_asserts.values())
    places = {environment.replace(x.expr): str(x.sloc.framework_loc) for x in environment.guards}
    places |= {environment.replace(assertion.expr): "" for assertion in deferred}
    return {
        guard: place
        for guard, place in places.items()
        if guard != sympy.true and guard.free_symbols <= ranges.keys()
    }


@contextlib.contextmanager
def noting_branches() -> Iterator[Branches]:
    """Collects each condition on sizes that the model's own code finds to hold while it is traced.

    Export records no guard for one that follows from all sizes being at least 2.
    """
    conditions: Branches = {}
    decide = torch.SymBool.__bool__

    def noted(question: Any) -> Any:
        node, caller = question.node, sys._getframe(1)
        if is_user_file(file := caller.f_code.co_filename) and node.hint is not None:
            held = node.expr if node.hint else sympy.Not(node.expr)
            conditions.setdefault(held, set()).add((file, caller.f_lineno))
        return decide.__get__(question)

    # A property is off the stack when PyTorch notes the place that asked for a guard.
    with mock.patch.object(torch.SymBool, "__bool__", property(noted)):
        yield conditions


def unrecorded_guards(
    branches: Branches, fakes: Sequence[Any], ranges: Ranges, recorded: Mapping[Any, str]
) -> Branches:
    """Those of `noting_branches` that a size of 1 may break."""
    environment = shape_environment(fakes)
    found: Branches = {}
    for condition, places in branches.items():
        guard = environment.replace(condition)
        is_open = guard not in recorded and guard.free_symbols <= ranges.keys()
        if is_open and any(guard.subs(symbol, 1) != sympy.true for symbol in guard.free_symbols):
            found.setdefault(guard, set()).update(places)
    return found


def to_guards(conditions: Iterable[Any], ranges: Ranges) -> list[str]:
    return [_checked(to_formula(condition), ranges) for condition in conditions]


def _checked(guard: str, ranges: Ranges) -> str:
    try:
        if set(formula.symbols(guard)) <= set(map(str, ranges)):
            return guard
    except ValueError:
        pass
    raise UnsupportedError(
        f"the exported graph relies on {guard}, which cannot be checked on a call; "
        "make those sizes static"
    )


def saved_guards(program: ExportedProgram, fakes: Sequence[Any], ranges: Ranges) -> list[str]:
    """A program read from a file has its guards only as text."""
    inputs = _inputs_by_source(program, fakes)

    def size(match: re.Match[str]) -> str:
        if match[1] not in inputs:
            return match[0]
        value = inputs[match[1]].shape[int(match[2])]
        return f"({to_formula(value.node.expr) if isinstance(value, torch.SymInt) else value})"

    return [
        _checked(_plain(_SIZE_OF_INPUT.sub(size, code)), ranges)
        for code in program._guards_code
        if ".size()" in code and not _LAYOUT_OF_INPUT.search(code)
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
