"""Compiles some test files as one module, calls it, and judges each file."""

import itertools
import re
import traceback

from stablehlo_suite import cases, checks, polymorphic
from torch_mlir import ir

import lowering
from lowering.foreign.child import load_chlo
from lowering.stablehlo import blocks
from lowering.stablehlo.bindings import new_context


def warm_up():
    """Imports what every compilation needs, before the process forks."""
    lowering.compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }")


def run(paths):
    """The record has an outcome and a cause for each path, or one for a failure of them all."""
    try:
        return {"name": paths, "verdicts": _verdicts(paths)}
    except lowering.Error as error:
        outcome = "crashed" if isinstance(error, lowering.ToolError) else "refused"
        return {"name": paths, "outcome": outcome, "cause": str(error)}
    except Exception:
        return {"name": paths, "outcome": "crashed", "cause": traceback.format_exc(-1)}


def read_only(paths):
    """Compiles nothing. If this dies, StableHLO's own interpreter did."""
    _read(paths)
    return {"name": paths}


def _read(paths):
    verdicts, found = {}, []
    with new_context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        load_chlo()
        for path in paths:
            try:
                found += [(path, case) for case in _cases(path)]
                verdicts[path] = "right", ""
            except cases.Unjudged as error:
                verdicts[path] = "unjudged", str(error)
        return verdicts, found, _joined([case for _, case in found])


def _verdicts(paths):
    verdicts, found, text = _read(paths)
    fast = lowering.compile(text)
    for number in range(max((len(case.calls) for _, case in found), default=0)):
        calls = [(path, *case.calls[number % len(case.calls)]) for path, case in found]
        results = fast(*(x for _, inputs, _ in calls for x in inputs))
        results = iter(results if isinstance(results, tuple) else [results])
        for path, _, expectations in calls:
            for check, expected in expectations:
                failure = check.failure(actual := next(results), expected)
                if failure and verdicts[path][0] != "wrong":
                    is_slight = check.kind != "eq" and checks.is_rounding(actual, expected)
                    verdicts[path] = "inexact" if is_slight else "wrong", failure
    return verdicts


def _cases(path):
    modules = cases.parse(path.read_text())
    checked = [case for module in modules for case in cases.checked_cases(module)]
    return checked or [polymorphic.case(module) for module in modules]


def _joined(found):
    """A module whose `main` calls each case's function."""
    functions, calls, parameters, results = [], [], [], []
    numbers = itertools.count()
    for index, case in enumerate(found):
        own = blocks.functions_of(case.module)
        names = re.compile(rf"@({'|'.join(map(re.escape, own))})(?![\w.])")
        renamed = rf"@case{index}.\1"
        functions += [names.sub(renamed, x.get_asm(use_local_scope=True)) for x in own.values()]
        type_ = case.function.attributes["function_type"].value
        arguments = [f"%x{next(numbers)}" for _ in type_.inputs]
        parameters += [f"{x}: {one}" for x, one in zip(arguments, type_.inputs, strict=True)]
        returned = [(f"%y{next(numbers)}", str(one)) for one in type_.results]
        callee = f"@case{index}.{case.function.attributes['sym_name'].value}"
        names = ", ".join(name for name, _ in returned)
        calls.append(f"{names} = call {callee}({', '.join(arguments)}) : {type_}")
        results += returned
    names, types = (", ".join(result[i] for result in results) for i in (0, 1))
    end = f"return {names} : {types}" if results else "return"
    main = f"func.func @main({', '.join(parameters)}) -> ({types}) {{"
    return "\n".join([main, *calls, end, "}", *functions])
