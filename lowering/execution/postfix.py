"""A signature's conditions on sizes, in the postfix form that runtime/c/Inputs.cpp evaluates."""

import ast
import functools
from collections.abc import Iterator, Mapping

from lowering.calling.signature import Signature, SymbolicSize
from lowering.support import formula

# The steps are + - * / % ^ = < & |, M for max, F for floor, R for round, ? for a choice, S for an
# input's size, and #N for an integer.
_FORMS: dict[object, str] = {
    ast.Add: "{0} {1} +",
    ast.Sub: "{0} {1} -",
    ast.Mult: "{0} {1} *",
    ast.Div: "{0} {1} /",
    ast.FloorDiv: "{0} {1} / F",
    ast.Mod: "{0} {1} %",
    ast.Pow: "{0} {1} ^",
    ast.LShift: "{0} #2 {1} ^ *",
    ast.RShift: "{0} #2 {1} ^ / F",
    ast.USub: "#0 {0} -",
    ast.UAdd: "{0}",
    ast.Not: "{0} #0 =",
    ast.And: "{0} {1} &",
    ast.Or: "{0} {1} |",
    ast.Eq: "{0} {1} =",
    ast.NotEq: "{0} {1} = #0 =",
    ast.Lt: "{0} {1} <",
    ast.Gt: "{1} {0} <",
    ast.LtE: "{1} {0} < #0 =",
    ast.GtE: "{0} {1} < #0 =",
    "abs": "{0} #0 {0} - M",
    "ceil": "#0 #0 {0} - F -",
    "float": "{0}",
    "floor": "{0} F",
    "max": "{0} {1} M",
    "min": "#0 #0 {0} - #0 {1} - M -",
    "round": "{0} R",
    "sqrt": "{0} #1 #2 / ^",
    **dict.fromkeys(("int", "trunc"), "{0} #0 < #0 #0 {0} - F - {0} F ?"),
}
_NEVER = "#0"


def conditions(signature: Signature) -> Iterator[tuple[str, str]]:
    """Each with the message for a call that does not meet it."""
    steps: dict[str, str] = {}
    words: dict[str, str] = {}
    needed = []
    for position, spec in enumerate(signature.inputs):
        for dim, size in enumerate(spec.shape):
            if not isinstance(size, SymbolicSize):
                continue
            given = f"size_{position}_{dim}"
            steps[given], words[given] = f"#{position} #{dim} S", f"{spec.name}.shape[{dim}]"
            if size.linear is None or size.linear[0] in steps:
                needed.append(f"{given} == ({size})")
                continue
            symbol, scale, offset = size.linear
            solved = given if (scale, offset) == (1, 0) else f"(({given} - {offset}) // {scale})"
            steps[symbol], words[symbol] = to_postfix(solved, steps), formula.rename(solved, words)
            low, high = signature.ranges[symbol]
            needed += [f"({given} - {offset}) % {scale} == 0"] * (scale != 1)
            needed.append(f"{low} <= {symbol}" + ("" if high is None else f" <= {high}"))
    for text in (*needed, *signature.guards):
        spelt = formula.rename(text, words)
        try:
            yield to_postfix(text, steps), f"expected sizes with {spelt}"
        except (KeyError, IndexError, ValueError):
            yield _NEVER, f"only lowering.load can check that {spelt}; specialize the program"


def to_postfix(text: str, names: Mapping[str, str]) -> str:
    def form(node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return names[name]
            case ast.Constant(int() | float() as value):
                numerator, denominator = value.as_integer_ratio()
                if abs(numerator) >= 2**63:
                    raise ValueError(value)
                return f"#{numerator}" + f" #2 #{denominator.bit_length() - 1} ^ /" * (
                    denominator > 1
                )
            case ast.UnaryOp(op, operand):
                return _FORMS[type(op)].format(form(operand))
            case ast.BinOp(left, op, right):
                return _FORMS[type(op)].format(form(left), form(right))
            case ast.BoolOp(op, values):
                return functools.reduce(_FORMS[type(op)].format, map(form, values))
            case ast.Compare(left, ops, rights):
                links = zip(ops, [left, *rights], rights, strict=False)
                tests = (_FORMS[type(op)].format(form(a), form(b)) for op, a, b in links)
                return functools.reduce(_FORMS[ast.And].format, tests)
            case ast.IfExp(test, body, other):
                return f"{form(test)} {form(body)} {form(other)} ?"
            case ast.Call(ast.Name("min" | "max" as name), values):
                return functools.reduce(_FORMS[name].format, map(form, values))
            case ast.Call(ast.Name(name), [value]):
                return _FORMS[name].format(form(value))
        raise ValueError(ast.dump(node))

    return form(ast.parse(text, mode="eval").body)
