"""Sizes as sympy has them, and as a signature spells them."""

from typing import Any

import sympy
from torch.utils._sympy.printers import PythonPrinter

Ranges = dict[sympy.Symbol, tuple[int, int | None]]

_PYTHON_NAMES = {"torch.sym_float": "float", "torch._sym_": "", "torch.sym_": "", "math.": ""}


def linear_form(expr: Any) -> tuple[sympy.Symbol, int, int] | None:
    """(symbol, scale, offset) if `expr` is `scale * symbol + offset`."""
    offset, rest = expr.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    if symbol.is_Symbol and scale.is_Integer and scale > 0 and offset.is_Integer:
        return symbol, int(scale), int(offset)
    return None


def to_formula(expr: Any) -> str:
    return plain(PythonPrinter().doprint(expr))


def plain(text: str) -> str:
    for name, replacement in _PYTHON_NAMES.items():
        text = text.replace(name, replacement)
    return text
