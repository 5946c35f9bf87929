"""Random ops as functions of uniform numbers. Only export uses these: they are not eager's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_LIBRARY = torch.library.Library("lowering", "FRAGMENT")
_LIBRARY.define(
    "draw(SymInt[] size, ScalarType dtype) -> Tensor", tags=torch.Tag.nondeterministic_seeded
)
_LIBRARY.impl(
    "draw", lambda size, dtype: torch.rand(size, dtype=dtype), "CompositeExplicitAutograd"
)
torch.library.register_fake(
    "lowering::draw", lambda size, dtype: torch.empty(size, dtype=dtype), lib=_LIBRARY
)
# A `draw` once it has been given the generator's state, and a number that no other has.
_LIBRARY.define(
    "uniform(Tensor seed, Tensor calls, int stream, SymInt[] size, ScalarType dtype) -> Tensor"
)
# The functional form of `bernoulli_`. PyTorch's own is row-major, and so draws in another order.
_LIBRARY.define(
    "bernoulli_like(Tensor self, float p) -> Tensor", tags=torch.Tag.nondeterministic_seeded
)
_LIBRARY.impl(
    "bernoulli_like", lambda x, p: torch.empty_like(x).bernoulli_(p), "CompositeExplicitAutograd"
)
torch.library.register_fake(
    "lowering::bernoulli_like", lambda x, p: torch.empty_like(x), lib=_LIBRARY
)
BERNOULLI_LIKE: Any = torch.ops.lowering.bernoulli_like.default
DRAW: Any = torch.ops.lowering.draw.default
UNIFORM: Any = torch.ops.lowering.uniform.default

RANDOM: dict[Any, Callable[..., Any]] = {}
_WIDEST_RANGE = 2**32  # Beyond it, 53 bits would make some integers likelier than others.


def _drawing(*ops: Any) -> Callable[[Callable[..., Any]], Any]:
    def register(function: Callable[..., Any]) -> Any:
        def decompose(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
            return function(*args, **kwargs) if generator is None else NotImplemented

        RANDOM.update(dict.fromkeys(ops, decompose))
        return function

    return register


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _uniform(like: Tensor) -> Tensor:
    return DRAW(like.shape, _wide(like.dtype))


def _like(x: Tensor, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return aten.copy(torch.empty_like(x, dtype=dtype), values)


@_drawing(aten.rand.default)
def _fractions(size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> Any:
    dtype = dtype or torch.get_default_dtype()
    return DRAW(size, dtype) if dtype.is_floating_point else NotImplemented


@_drawing(aten.randn.default)
def _randn(size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> Any:
    """By Box and Muller's transform."""
    if not (dtype := dtype or torch.get_default_dtype()).is_floating_point:
        return NotImplemented
    radius, turn = DRAW(size, _wide(dtype)), DRAW(size, _wide(dtype))
    return ((-2 * (1 - radius).log()).sqrt() * (turn * math.tau).cos()).to(dtype)


@_drawing(aten.randint.low)
def _randint(low: int, high: int, size: Sequence[int], dtype: Any = None, **_: Any) -> Any:
    if isinstance(high - low, int) and high - low > _WIDEST_RANGE:
        return NotImplemented
    torch._check(low < high, lambda: "its range must not be empty")
    steps = (DRAW(size, torch.float64) * (high - low)).long().clamp(max=high - low - 1)
    return (steps + low).to(dtype or torch.int64)


def _shaped(draw: Callable[..., Any]) -> Callable[..., Any]:
    def like(x: Tensor, *args: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
        values = draw(*args, x.shape, dtype=dtype or x.dtype)
        return values if values is NotImplemented else _like(x, values, dtype)

    return like


def _below(high: int, size: Sequence[int], **settings: Any) -> Any:
    return _randint(0, high, size, **settings)


_drawing(aten.randint.default)(_below)
_drawing(aten.rand_like.default)(_shaped(_fractions))
_drawing(aten.randn_like.default)(_shaped(_randn))
_drawing(aten.randint_like.default, aten.random.to)(_shaped(_below))
_drawing(aten.randint_like.low_dtype)(_shaped(_randint))


@_drawing(aten.randperm.default)
def _randperm(count: int, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return DRAW([count], torch.float64).argsort().to(dtype or torch.int64)


@_drawing(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor, BERNOULLI_LIKE)
def _bernoulli(x: Tensor, p: Any = None) -> Tensor:
    p = x if p is None else p
    if isinstance(p, Tensor):
        torch._assert_async(((p >= 0) & (p <= 1)).all(), "its probabilities must be in [0, 1]")
    else:
        torch._check(0 <= p <= 1, lambda: "its probability must be in [0, 1]")
    return _like(x, _uniform(x) < p)


@_drawing(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = _like(x, _uniform(x) >= p, torch.bool)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept


@_drawing(aten.uniform.default)
def _between(x: Tensor, low: float = 0, high: float = 1) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    torch._check(low <= high, lambda: "its range must not be empty")
    values = (DRAW(x.shape, x.dtype).to(_wide(x.dtype)) * (high - low) + low).to(x.dtype)
    return _like(x, torch.where(values < high, values, low))  # Rounding may reach the end.


@_drawing(aten.normal_functional.default)
def _normal_like(x: Tensor, mean: float = 0, std: float = 1) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    return _like(x, _normal(mean, std, x.shape, dtype=x.dtype))


@_drawing(
    *(getattr(aten.normal, f"{a}_{b}") for a in ("Tensor", "float") for b in ("Tensor", "float"))
)
def _normal(mean: Any, std: Any = 1, size: Any = None, dtype: Any = None, **_: Any) -> Any:
    if isinstance(std, Tensor):
        torch._assert_async((std >= 0).all(), "its deviations must not be negative")
    else:
        torch._check(std >= 0, lambda: "its deviation must not be negative")
    if given := [x for x in (mean, std) if isinstance(x, Tensor)]:
        size, dtype = torch.broadcast_shapes(*(x.shape for x in given)), given[0].dtype
    values = _randn(size, dtype)
    return values if values is NotImplemented else (values * std + mean).to(values.dtype)


@_drawing(aten.log_normal.default)
def _log_normal(x: Tensor, mean: float = 1, std: float = 2) -> Tensor:
    return _like(x, _normal(mean, std, x.shape, dtype=_wide(x.dtype)).exp())


@_drawing(aten.exponential.default)
def _exponential(x: Tensor, lambd: float = 1) -> Tensor:
    """Never 0, since callers divide by it or take its logarithm."""
    torch._check(lambd > 0, lambda: "its rate must be positive")
    least = torch.finfo(_wide(x.dtype)).eps / 4
    return _like(x, (-(1 - _uniform(x)).log()).clamp(min=least) / lambd)


@_drawing(aten.geometric.default)
def _geometric(x: Tensor, p: float) -> Tensor:
    torch._check(0 < p < 1, lambda: "its probability must be between 0 and 1")
    return _like(x, ((1 - _uniform(x)).log() / math.log1p(-p)).floor() + 1)


@_drawing(aten.cauchy.default)
def _cauchy(x: Tensor, median: float = 0, sigma: float = 1) -> Tensor:
    torch._check(sigma > 0, lambda: "its scale must be positive")
    return _like(x, ((_uniform(x) - 0.5) * math.pi).tan() * sigma + median)


@_drawing(aten.multinomial.default)
def _multinomial(weights: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    is_valid = ((weights >= 0) & weights.isfinite()).all() & (weights.sum(-1) > 0).all()
    torch._assert_async(is_valid, "its weights must be finite, not negative, and not all 0")
    if replacement and num_samples != 1:
        ends = weights.double().cumsum(-1)
        points = DRAW([*weights.shape[:-1], num_samples], torch.float64) * ends[..., -1:]
        return torch.searchsorted(ends, points, right=True).clamp(max=weights.shape[-1] - 1)
    # Each class arrives after a time that is exponential, with its weight as the rate.
    wide = weights.to(_wide(weights.dtype))
    speeds = wide / _exponential(wide)
    return speeds.argmax(-1, keepdim=True) if num_samples == 1 else speeds.topk(num_samples).indices
