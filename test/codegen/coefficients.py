"""Writes passes/cpu/Coefficients.h: `python test/codegen/coefficients.py`.

Each polynomial minimises the largest relative error of the function that it is part of. All
arithmetic is mpmath's, so every machine gives the same digits.
"""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp

HEADER = Path(__file__).parents[2] / "passes/cpu/Coefficients.h"
SINGLE, DOUBLE = 24, 53
POINTS, ROUNDS = 120, 12
Function = Callable[[Any], Any]


def rounded(x: Any, bits: int) -> Any:
    with mp.workprec(bits):
        return +x


def fit(wanted: Function, weight: Function, ends: tuple[Any, Any], terms: int, bits: int) -> list:
    """The lowest power is rounded first, and the higher ones make up for that."""
    low, high = ends
    xs = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * POINTS)) ** 2 for i in range(POINTS)]
    rows = [[weight(x) * x**power for power in range(terms)] for x in xs]
    missing, shares = [weight(x) * wanted(x) for x in xs], [mp.mpf(1)] * POINTS

    def solve(first: int) -> Any:
        columns = list(zip(*rows, strict=True))[first:]
        weighted = [[a * b for a, b in zip(column, shares, strict=True)] for column in columns]
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
        return mp.lu_solve(normal, [mp.fdot(a, missing) for a in weighted])

    # Lawson's method: least squares, with more weight each time where the error is large.
    for _ in range(ROUNDS):
        best = solve(0)
        errors = [abs(mp.fdot(row, best) - y) for row, y in zip(rows, missing, strict=True)]
        shares = [a * b / max(errors) for a, b in zip(shares, errors, strict=True)]
    result = []
    for power in range(terms):
        result.append(rounded(solve(power)[0], bits))
        missing = [y - row[power] * result[-1] for row, y in zip(rows, missing, strict=True)]
    print(f"{terms} terms leave an error of 2^{float(mp.log(max(map(abs, missing)), 2)):.1f}")
    return result[::-1]


def pieces(x: Any, *bits: int) -> list:
    """Numbers of so many bits each, whose sum is close to `x`."""
    return [head := rounded(x, bits[0]), *pieces(x - head, *bits[1:])] if bits else []


def array(name: str, values: list) -> str:
    return f"constexpr double {name}[] = {{{', '.join(repr(float(x)) for x in values)}}};"


def for_each_type(name: str, single: list, double: list) -> str:
    both = f"constexpr Fit {name} = {{{name}Single, {name}Double}};"
    return "\n".join([array(f"{name}Single", single), array(f"{name}Double", double), both])


def fits(name: str, wanted: Function, weight: Function, ends: Any, single: int, double: int) -> str:
    return for_each_type(
        name, fit(wanted, weight, ends, single, SINGLE), fit(wanted, weight, ends, double, DOUBLE)
    )


def of_root(function: Function) -> Function:
    return lambda square: function(mp.sqrt(square))


def tables() -> dict[str, str]:
    # The ranges allow for a whole number that was rounded the wrong way.
    octave, octant = (-0.3467, 0.3467), (0, mp.mpf(0.84) ** 2)
    atanh = 0, (3 - 2 * mp.sqrt(2)) ** 2

    def exp_rest(r: Any) -> Any:
        return (mp.expm1(r) - r) / r**2

    log_rest = of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3)
    sin_rest = of_root(lambda r: (mp.sin(r) - r) / r**3)
    cos_rest = of_root(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4)
    atan_rest = of_root(lambda x: (mp.atan(x) - x) / x**3)
    log2_over_s = of_root(lambda s: 2 * mp.atanh(s) / s / mp.ln2)
    long_log = fit(
        lambda z: (log_rest(z) - mp.mpf(2) / 3) / z, lambda z: z**2 / 2, atanh, 8, DOUBLE
    )
    short_exp2 = fit(lambda r: (2**r - 1) / r, lambda r: r / 2**r, (-0.5, 0.5), 7, DOUBLE)
    return {
        "exp(r) = 1 + r + r^2 P(r)": fits(
            "kExp", exp_rest, lambda r: r**2 / mp.exp(r), octave, 5, 10
        ),
        "expm1(r) = r + r^2 P(r)": fits(
            "kExpm1", exp_rest, lambda r: r**2 / mp.expm1(r), octave, 6, 11
        ),
        "2^r = P(r), for a result in f32": array("kShortExp2", [*short_exp2, 1]),
        "2 atanh(s) = 2 s + s^3 P(s^2)": fits("kLog", log_rest, lambda z: z / 2, atanh, 3, 7),
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)": array("kLongLog", long_log),
        "2 atanh(s) / ln(2) = s P(s^2), for a result in f32": array(
            "kShortLog2", fit(log2_over_s, lambda z: 1 / log2_over_s(z), atanh, 5, DOUBLE)
        ),
        "sin(r) = r + r^3 P(r^2)": fits("kSin", sin_rest, lambda z: z, octant, 3, 6),
        "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)": fits("kCos", cos_rest, lambda z: z**2, octant, 3, 6),
        "atan(x) = x + x^3 P(x^2)": fits("kAtan", atan_rest, lambda z: z, (0, 1), 9, 20),
        "Sums": "\n".join(
            [
                for_each_type("kLn2", pieces(mp.ln2, 15, SINGLE), pieces(mp.ln2, 42, DOUBLE)),
                for_each_type(
                    "kHalfPi", pieces(mp.pi / 2, *[SINGLE] * 3), pieces(mp.pi / 2, *[DOUBLE] * 3)
                ),
                array("kHalfPiInShortPieces", pieces(mp.pi / 2, 33, 33, 33, DOUBLE)),
                array("kTwoThirds", pieces(mp.mpf(2) / 3, DOUBLE, DOUBLE)),
            ]
        ),
    }


if __name__ == "__main__":
    with mp.workprec(400):
        body = "\n\n".join(f"// {meaning}\n{text}" for meaning, text in tables().items())
    HEADER.write_text(
        "// Written by test/codegen/coefficients.py.\n\n"
        "#ifndef LOWERING_CPU_COEFFICIENTS_H\n#define LOWERING_CPU_COEFFICIENTS_H\n\n"
        '#include "cpu/Reals.h"\n\nnamespace mlir::lowering::elementary {\n\n'
        f"{body}\n\n"
        "} // namespace mlir::lowering::elementary\n\n#endif\n"
    )
    subprocess.run(["clang-format-22", "-i", HEADER], check=True)
