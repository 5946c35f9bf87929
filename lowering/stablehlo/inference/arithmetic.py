"""Division of sizes in one spelling, so that equal sizes have equal formulas."""

import math
from collections.abc import Iterable, Mapping

import sympy
from torch.utils._sympy.functions import FloorDiv

from lowering.stablehlo import sizes
from lowering.stablehlo.sizes import Size


def floor_divide(size: Size, divisor: Size) -> Size:
    """What stays under the division has no common factor, and a constant below the divisor."""
    if not isinstance(divisor := sizes.of(divisor), int):
        return FloorDiv(size, divisor)
    if isinstance(size, int):
        return size // divisor
    terms = dict(sympy.expand(size).as_coefficients_dict())
    constant = int(terms.pop(sympy.S.One, 0))
    whole = sum(n // divisor * term for term, n in terms.items() if n % divisor == 0)
    terms = {term: n for term, n in terms.items() if n % divisor}
    common = math.gcd(divisor, *map(int, terms.values()))
    divisor //= common
    carried, constant = divmod(constant // common, divisor)
    rest = sum(n // common * term for term, n in terms.items())
    if isinstance(rest, FloorDiv) and rest.divisor.is_Integer:
        rest = floor_divide(rest.base + constant * rest.divisor, divisor * rest.divisor)
    elif terms:
        rest = FloorDiv(rest + constant, divisor)
    return sizes.of(whole + carried + rest)


def symbols_in(sizes: Iterable[Size]) -> set[sympy.Symbol]:
    return {symbol for size in sizes for symbol in getattr(size, "free_symbols", ())}


def substitute(size: Size, values: Mapping[sympy.Symbol, Size]) -> Size:
    if not isinstance(size, sympy.Basic) or not size.args:
        return sizes.of(values.get(size, size))
    operands = [substitute(operand, values) for operand in size.args]
    if isinstance(size, FloorDiv):
        return floor_divide(*operands)
    return sizes.of(sympy.expand(size.func(*operands)))
