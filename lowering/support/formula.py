"""Arithmetic on named sizes, kept as Python text and quick to evaluate."""

import ast
import functools
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

_FUNCTIONS: dict[str, Any] = {
    "abs": abs,
    "ceil": math.ceil,
    "float": float,
    "floor": math.floor,
    "int": int,
    "max": max,
    "min": min,
    "round": round,
    "sqrt": math.sqrt,
    "trunc": math.trunc,
}
_GLOBALS = {"__builtins__": {}, **_FUNCTIONS}
_SYNTAX = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Name, ast.Load, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_LONGEST_SHOWN = 160
_NAME = re.compile(r"\b[A-Za-z_]\w*")


@functools.cache
def parse(text: str) -> CodeType:
    """Compiles a formula. It may come from a file, so all but arithmetic is a ValueError."""
    try:
        tree = ast.parse(text, mode="eval")
    except SyntaxError as error:
        raise ValueError(f"{text!r} is not a size formula") from error
    for node in ast.walk(tree):
        is_number = isinstance(node, ast.Constant) and isinstance(node.value, int | float)
        if not is_number and not isinstance(node, _SYNTAX):
            raise ValueError(f"{text!r} is not a size formula")
    return compile(tree, "<size formula>", "eval")


def evaluate(text: str, sizes: Mapping[str, int]) -> Any:
    """The formula's value, or None where it has none at these sizes."""
    try:
        return eval(parse(text), _GLOBALS, sizes)
    except ArithmeticError:
        return None


def symbols(text: str) -> list[str]:
    return [name for name in parse(text).co_names if name not in _FUNCTIONS]


def normal(text: str) -> str:
    """In the spelling that `first_broken` gives."""
    return ast.unparse(ast.parse(text, mode="eval"))


def either(cases: Sequence[Sequence[str]]) -> str:
    """Holds if all the conditions of one of the cases do."""
    return normal(" or ".join(" and ".join(f"({text})" for text in case) for case in cases))


def first_broken(text: str, sizes: Mapping[str, int]) -> str:
    """Of a formula from `either` that does not hold, the condition where the nearest case ends."""

    def operands(node: ast.expr, kind: type) -> list[ast.expr]:
        return node.values if isinstance(node, ast.BoolOp) and type(node.op) is kind else [node]

    ends = []
    for case in operands(ast.parse(text, mode="eval").body, ast.Or):
        parts = enumerate(map(ast.unparse, operands(case, ast.And)))
        ends += [(index, part) for index, part in parts if not evaluate(part, sizes)][:1]
    return max(ends, key=lambda end: end[0])[1]


def brief(text: str) -> str:
    return textwrap.shorten(text, _LONGEST_SHOWN, placeholder=" ...")


def rename(text: str, names: Mapping[str, str]) -> str:
    return _NAME.sub(lambda match: names.get(match[0], match[0]), text)
