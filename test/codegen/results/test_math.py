"""The elementary functions keep the bounds that docs/math.md states."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim

import lowering
from lowering.machine.target import why_not_runnable

PAGE = Path(__file__).parents[3] / "docs/math.md"
BOUNDS = {
    name: {torch.float32: single, torch.float64: double}
    for names, single, double in re.findall(
        r"^\| (`.*`) \| ([\d.]+) \| ([\d.]+|-) \|$", PAGE.read_text(), re.MULTILINE
    )
    for name in re.findall(r"`(\w+)`", names)
}
BINARY = ("pow", "atan2", "fmod")
WITHOUT_FMA = lowering.Target("x86_64-linux-gnu", "x86-64")
COUNT = 20_000


def special_values(dtype):
    info = torch.finfo(dtype)
    ends = np.log([info.max, info.tiny * info.eps]).tolist()
    values = [0, info.tiny * info.eps, info.tiny, info.max, np.inf, np.nan, 0.5, 1, 2, 2.5, 3, 1e30]
    values += [1 + info.eps, 1 - info.eps / 2, 1 / info.eps + 1, 2 / info.eps]
    values += [end + step for end in ends for step in (-0.8, -0.1, 0.1, 0.8)]
    values = torch.tensor(values, dtype=dtype)
    return torch.cartesian_prod(*[torch.cat([values, -values])] * 2).T


def arguments(dtype):
    def within(bound):
        return (torch.rand(COUNT, dtype=torch.float64) * 2 - 1) * bound

    def any_bits():
        return torch.randint(256, (COUNT * dtype.itemsize,), dtype=torch.uint8).view(dtype)

    top, base = np.log(torch.finfo(dtype).max), within(2).abs()
    pairs = [
        special_values(dtype),
        (any_bits(), any_bits()),
        (within(1), within(1)),
        (within(10), within(30).round()),
        (within(top * 1.2), within(3)),
        (within(2**21), within(5)),
        (within(2**31), within(5)),
        (within(6e5).round() * np.pi / 2, within(1)),
        (base, within(top) / base.log()),
    ]
    return [torch.cat([x.to(dtype) for x in column]) for column in zip(*pairs, strict=True)]


def exactly(name, x, y):
    """In a wider type."""
    if name.startswith("erf"):
        return getattr(torch, name)(x.double()).numpy()
    wide = np.float64 if x.dtype == torch.float32 else np.longdouble
    function = getattr(np, re.sub("^a", "arc", name).replace("pow", "power"))
    return function(*(z.numpy().astype(wide) for z in ((x, y) if name in BINARY else (x,))))


def errors_in_ulps(actual, exact):
    """Infinite for a wrong infinity, NaN or sign of zero."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    exponent = np.frexp(np.maximum(abs(exact), info.tiny))[1]
    errors = abs(actual - exact) / np.ldexp(exact.dtype.type(info.eps), exponent - 1)
    is_same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    errors = np.where(np.isfinite(rounded), errors, np.where(is_same, 0, np.inf))
    has_wrong_sign = (rounded == 0) & (np.signbit(actual) != np.signbit(rounded))
    return np.where(np.isnan(errors) | has_wrong_sign, np.inf, errors)


def check_bounds(dtype, target):
    names = [name for name, bounds in BOUNDS.items() if bounds[dtype] != "-"]
    assert {"exp", "log", "sin", *BINARY} <= {*names}

    def model(xs, y):
        return [
            getattr(torch, name)(*((x, y) if name in BINARY else (x,)))
            for name, x in zip(names, xs, strict=True)
        ]

    x, y = arguments(dtype)
    shape = {0: Dim("n")}
    example, shapes = ([x.clone() for _ in names], y), ([shape] * len(names), shape)
    fast = lowering.compile(model, example, dynamic_shapes=shapes, target=target)
    results = fast([x] * len(names), y)
    with np.errstate(all="ignore"):
        for name, result in zip(names, results, strict=True):
            errors = errors_in_ulps(result.numpy(), exactly(name, x, y))
            worst = errors.argmax()
            assert errors[worst] <= float(BOUNDS[name][dtype]), (name, x[worst], y[worst])

    # Three elements are less than a vector, and have other neighbours.
    for picks in torch.randint(len(x), (200, 3)):
        for tail, result in zip(fast([x[picks]] * len(names), y[picks]), results, strict=True):
            np.testing.assert_array_equal(tail, result[picks])


def test_float32():
    check_bounds(torch.float32, "cpu")


@pytest.mark.one_in(6)
@pytest.mark.parametrize(
    ("dtype", "target"),
    [(torch.float64, "cpu"), (torch.float32, WITHOUT_FMA), (torch.float64, WITHOUT_FMA)],
    ids=["float64", "float32-sse2", "float64-sse2"],
)
def test_other_types_and_targets(dtype, target):
    if target != "cpu" and (obstacle := why_not_runnable(target)):
        pytest.skip(obstacle)
    check_bounds(dtype, target)


def test_whole_results_are_exact():
    def model(bases, exponents, twos, tens):
        return bases**exponents, twos.log2(), tens.log10(), twos.log2().exp2()

    for dtype in (torch.float32, torch.float64):
        pairs = torch.cartesian_prod(torch.arange(-16, 17), torch.arange(7))
        bases, exponents = pairs.T.to(dtype).contiguous()
        twos, tens = torch.arange(-149, 128).to(dtype), torch.arange(11).to(dtype)
        args = bases, exponents, (2 ** twos.double()).to(dtype), (10 ** tens.long()).to(dtype)
        expected = (pairs[:, 0] ** pairs[:, 1]).to(dtype), twos, tens, args[2]
        torch.testing.assert_close(lowering.compile(model, args)(*args), expected, rtol=0, atol=0)


def test_integers_that_go_through_floats():
    def model(xs, ys, z):
        pairs = [*zip(xs, ys, strict=True)]
        return [x // y for x, y in pairs], [x % y for x, y in pairs], z.long(), z.long().short()

    xs, ys = [], []
    for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64):
        # Whole vectors of each size, so that some take each way.
        sizes = [min(2**bits, torch.iinfo(dtype).max) for bits in (3, 15, 24, 30, 31, 32, 53, 63)]
        x = torch.cat([size - torch.randint(min(size, 999), (64,)) for size in sizes])
        y = torch.cat([torch.randint(1, 5, (32 * 8,)).view(8, 32), x.view(8, 64)[:, :32] - 1], 1)
        signs = torch.randint(2, (2, len(x))) * 2 - 1 if dtype.is_signed else (1, 1)
        xs.append((x * signs[0]).to(dtype))
        ys.append((y.flatten().clamp(min=1) * signs[1]).to(dtype))
    args = xs, ys, xs[-1].float() * 0.75
    torch.testing.assert_close(lowering.compile(model, args)(*args), model(*args), rtol=0, atol=0)
