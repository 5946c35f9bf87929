"""Arithmetic on named sizes, kept as Python text and quick to evaluate."""

import ast
import functools
import math
import re
from collections.abc import Mapping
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


def rename(text: str, names: Mapping[str, str]) -> str:
    return _NAME.sub(lambda match: names.get(match[0], match[0]), text)
