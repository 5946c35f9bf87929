"""Reads a test file as functions that take its inputs and return what it checks."""

import re
from typing import NamedTuple

import torch
from stablehlo_suite.checks import CHECKS
from torch_mlir import ir

from lowering.foreign import literals
from lowering.foreign.table import key_of
from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.weights import evaluated, to_tensor

# The check dialect is not loaded. Its op with a literal becomes a constant and a generic op.
_CONSTANT_CHECK = re.compile(
    r'"?(check\.expect_\w+)_const(?: +|"\()(%[\w#]+)(?:,|\) <\{value =)\s*'
    r"(dense<.*?>\s*:\s*(tensor<[\w<>]+>))(?: *(\{tolerance[^}]*\})|\}> : [^\n]*)?",
    re.DOTALL,
)


class Unjudged(Exception):
    """Nothing says what the program should give."""


class Case(NamedTuple):
    module: ir.Module
    function: ir.Operation
    calls: list  # The inputs, and for each result a check and the expected tensor.


def parse(text):
    """The modules of a file."""
    try:
        parts = re.split(r"^// -----$", _CONSTANT_CHECK.sub(_spelled_out, text), flags=re.M)
        modules = [ir.Module.parse(part) for part in parts]
    except ir.MLIRError as error:
        raise Unjudged(f"it cannot be read: {error}") from None
    for module in modules:
        literals.make_plain(module, "")
    return modules


def _spelled_out(check):
    (name, actual, literal, type_, settings), expected = check.groups(""), f"%e{check.start()}"
    call = f'"{name}"({actual}, {expected}) {settings} : ({type_}, {type_}) -> ()'
    return f"{expected} = stablehlo.constant {literal} {call}"


def checked_cases(module):
    """One for each function that has checks."""
    functions = blocks.functions_of(module)
    return [
        _case(module, function, functions)
        for function in functions.values()
        if any(key_of(op) in CHECKS for op in blocks.operations(function))
    ]


def _case(module, function, functions):
    block, inputs, results, expectations = blocks.entry_block(function), [], [], []
    end = blocks.split(block)[1]
    for op in blocks.operations(function):
        if op.name == "func.call" and op.attributes["callee"].value == "inputs":
            # As arguments, so that nothing is folded away.
            inputs += [_constant(x, functions) for x in op.results]
            blocks.replace(op, [block.add_argument(x.type, op.location) for x in op.results])
        elif (check := CHECKS.get(key_of(op))) is not None:
            actual, expected = _compared(op, functions)
            if "tolerance" in op.attributes:
                check = check._replace(tolerance=op.attributes["tolerance"].value)
            with ir.InsertionPoint(end):
                results.append(_readable(actual))
            expectations.append((check, expected))
            unread = list(op.results)
            with ir.InsertionPoint(op):
                true = ir.Attribute.parse("dense<true> : tensor<i1>")
                where = op.location, ir.InsertionPoint.current
                blocks.replace(op, [blocks.constant(true, *where) for _ in unread])
    ir.Operation.create("func.return", [], results, ip=ir.InsertionPoint(end))
    end.erase()
    blocks.update_type(function)
    return Case(module, function, [(inputs, expectations)])


def _compared(check, functions):
    for actual, expected in (check.operands, reversed(list(check.operands))):
        if (value := _constant(expected, functions)) is not None:
            return actual, value
    raise Unjudged("a check compares two computed values")


def _constant(value, functions):
    kind, op = kinds.producer(value)
    if kind == "func.call":
        callee = functions[op.attributes["callee"].value]
        return _constant(blocks.returned(callee)[list(op.results).index(value)], functions)
    if kind == "complex":
        parts = [_constant(x, functions) for x in op.operands]
        return None if any(x is None for x in parts) else torch.complex(*parts)
    return tensor_of(op.attributes["value"]) if kind == "constant" else None


def _wider(element):
    """For a type that PyTorch cannot compare, one that holds all its values."""
    if isinstance(element, ir.FloatType) and element.width < 16:
        return ir.F32Type.get()
    is_narrow = isinstance(element, ir.IntegerType) and 1 < element.width < 8
    return ir.IntegerType.get_signless(8) if is_narrow else None


def _readable(value):
    if (wider := _wider(value.type.element_type)) is None:
        return value
    type_ = ir.RankedTensorType.get(value.type.shape, wider)
    return ir.Operation.create("stablehlo.convert", [type_], [value]).result


def tensor_of(value):
    wider = _wider(value.type.element_type)
    return to_tensor(value if wider is None else evaluated("convert", value, wider))
