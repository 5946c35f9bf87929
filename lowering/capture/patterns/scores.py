"""Reads what happens to attention's scores between their product and their softmax."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import fx

from lowering.capture.patterns import axes, masks, reading
from lowering.capture.patterns.axes import Placed
from lowering.capture.patterns.reading import Miss, argument, dtype, is_tensor, op, shape

PRODUCTS = ("matmul", "bmm", "mm")
_MOST_STEPS = 12


class Step(NamedTuple):
    """`keep` and `fill` put `number` where `tensor` is false or true.

    `add` adds `tensor` times `number`, and `weigh` multiplies by `tensor` to that power.
    """

    kind: Literal["scale", "weigh", "tanh", "add", "keep", "fill", "floor"]
    dtype: torch.dtype
    number: float = 1
    tensor: Placed | None = None


@dataclass
class Scores:
    """The product is weighed and scaled, capped, given `bias`'s steps, and masked."""

    product: Placed
    nodes: list[fx.Node]  # From the product on.
    weights: list[Step] = field(default_factory=list)
    scale: float = 1
    softcap: float | None = None
    bias: list[Step] = field(default_factory=list)  # They do to any score what they do to 0.
    mask: list[Step] = field(default_factory=list)  # These all put one number.

    @property
    def masked_score(self) -> float:
        return self.mask[0].number if self.mask else -math.inf


def without_shift(node: fx.Node, axis: int) -> fx.Node:
    """A softmax is the same whatever is taken from a whole row."""
    peak = node.args[1] if op(node) == "sub" and not node.kwargs else None
    while isinstance(peak, fx.Node) and (axes.is_copy(peak) or op(peak) in ("getitem", "expand")):
        peak = peak.args[0] if op(peak) != "getitem" or peak.args[1] == 0 else None
    if op(peak) not in ("amax", "max") or not isinstance(peak, fx.Node) or len(peak.args) < 3:
        return node
    scores, dims, keeps_dim = reading.arguments(peak)[:3]
    dims = [dim % len(shape(node)) for dim in (dims if isinstance(dims, list) else [dims])]
    is_shift = scores is node.args[0] and dims == [axis] and keeps_dim
    return argument(node, 0) if is_shift and not reading.is_half(dtype(node)) else node


def read(scores: Placed) -> Scores | None:
    """`None` if they come from no product."""
    found = _steps(scores, _MOST_STEPS)
    if found is None:
        return None
    result, steps = found
    product = result.product
    for step in steps:
        _take(result, step)
    if reading.is_half(dtype(product.node)):
        _check_roundings(steps, dtype(product.node))
    elif any(step.dtype != dtype(product.node) for step in steps):
        raise Miss("its scores change their dtype on the way")
    return result


def _steps(tensor: Placed, most: int) -> tuple[Scores, list[Step]] | None:
    nodes = [tensor.node]
    while axes.is_view(tensor.node) or reading.widens(tensor.node):
        source = tensor._replace(node=argument(tensor.node, 0))
        if (moved := source if reading.widens(tensor.node) else axes.backward(tensor)) is None:
            return None
        tensor = moved
        nodes.insert(0, tensor.node)
    node, labels = tensor
    if op(node) in PRODUCTS:
        return Scores(tensor, nodes), []
    if op(node) == "baddbmm":
        alpha, beta = (reading.scalar(node.kwargs.get(name, 1)) for name in ("alpha", "beta"))
        if not alpha or beta is None:
            return None
        added = Step("add", dtype(node), beta, axes.placed(argument(node, 0), labels))
        steps = [Step("scale", dtype(node), alpha)] * (alpha != 1) + [added] * (beta != 0)
        is_exact = beta == 0 and math.frexp(alpha)[0] == 0.5
        if reading.is_half(dtype(node)) and not is_exact:
            raise Miss("baddbmm rounds its scores once, and the op would at each step")
        return Scores(tensor, nodes), steps
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ()) or reading.is_cast(node)
    for position, operand in enumerate(reading.arguments(node) if most and op(node) else ()):
        is_scores = is_pointwise and is_tensor(operand) and dtype(operand).is_floating_point
        if not (is_scores and shape(operand) == shape(node)):
            continue
        if found := _steps(Placed(operand, labels), most - 1):
            found[0].nodes += nodes
            return found[0], [*found[1], *_step(tensor, position)]
    return None


def _step(tensor: Placed, position: int) -> list[Step]:
    """What an op does to its operand at `position`."""
    node, name = tensor.node, op(tensor.node)

    def step(kind: Any, number: float = 1, other: Any = None) -> Step:
        return Step(kind, dtype(node), number, other and axes.placed(other, tensor.labels))

    other = argument(node, 1 - position) if position < 2 else None
    number, alpha = reading.scalar(other), reading.scalar(argument(node, 2, "alpha", 1))
    if name == "tanh":
        return [step("tanh")]
    if name == "neg":
        return [step("scale", -1)]
    if name == "mul" or (name == "div" and position == 0 and not node.kwargs):
        if number and math.isfinite(number):
            return [step("scale", number if name == "mul" else 1 / number)] * (number != 1)
        if is_tensor(other) and number is None:
            return [step("weigh", 1 if name == "mul" else -1, other)]
    if name in ("add", "sub") and alpha is not None and (is_tensor(other) or number == 0):
        factor = alpha if name == "add" else -alpha
        own, others = (1, factor) if position == 0 else (factor, 1)
        return [step("scale", own)] * (own != 1) + [step("add", others, other)] * (number != 0)
    fill = reading.scalar(argument(node, 3 - position if name == "where" else 2))
    if name in ("where", "masked_fill") and fill is not None and fill < math.inf:
        condition = argument(node, 0 if name == "where" else 1)
        kind = "keep" if name == "where" and position == 1 else "fill"
        return [step(kind, reading.rounded(fill, dtype(node)), condition)]
    is_floor = name in ("maximum", "clamp_min", "clamp") and argument(node, 2, "max") is None
    if is_floor and number is not None and _absorbs(number, dtype(node)):
        return [step("floor", number)]
    if reading.is_cast(node):
        raise Miss(f"it rounds its scores to {reading.name_of(dtype(node))}")
    raise Miss(f"its scores go through {node.target}, which the op has no step for")


def _absorbs(number: float, kind: torch.dtype) -> bool:
    """Whether adding a score leaves it as it is."""
    return masks.hides(number, kind) and (kind != torch.float16 or number == -math.inf)


def _take(scores: Scores, step: Step) -> None:
    if step.kind in ("tanh", "weigh") and (scores.bias or scores.mask or scores.softcap):
        what = "a tanh" if step.kind == "tanh" else "a product with a tensor"
        raise Miss(f"its scores go through {what} after a mask, a bias or a cap")
    if step.kind == "tanh":
        scores.softcap = 1
    elif step.kind == "weigh":
        scores.weights.append(step)
    elif step.kind == "scale":
        _scale(scores, step)
    elif step.kind in ("keep", "fill"):
        if step.number != scores.masked_score:
            _make_mask_additive(scores)
        scores.mask.append(step)
    else:
        if step.kind == "floor" or scores.masked_score != -math.inf:
            _make_mask_additive(scores)
        scores.bias.append(step)


def _scale(scores: Scores, step: Step) -> None:
    if step.number < 0 and (scores.bias or scores.mask):
        raise Miss("it negates its scores after a mask or a bias")
    scores.scale *= step.number
    scores.softcap = scores.softcap and scores.softcap * abs(step.number)
    scores.bias += [step] * bool(scores.bias)
    score = reading.rounded(scores.masked_score * abs(step.number), step.dtype)
    scores.mask = [x._replace(number=score) for x in scores.mask]


def _make_mask_additive(scores: Scores) -> None:
    if scores.mask and not _absorbs(scores.masked_score, scores.mask[0].dtype):
        raise Miss(f"it changes scores again after it has set some to {scores.masked_score:g}")
    scores.bias, scores.mask = [*scores.bias, *scores.mask], []


def _check_roundings(steps: list[Step], kind: torch.dtype) -> None:
    """The op rounds after one scale, after each step of a cap, and after each addition."""
    letters = {"scale": "s", "weigh": "w", "tanh": "t", "add": "a"}
    spelt = "".join(letters.get(step.kind, "") for step in steps)
    fits = spelt.rstrip("a") in ("", "s", "sts", "ssts") and spelt.count("a") < 3
    fits = fits and all(step.number == 1 for step in steps if step.kind == "add")
    if not fits or any(step.dtype != kind for step in steps if step.kind in ("scale", "tanh")):
        raise Miss(f"it rounds its scores to {reading.name_of(kind)} at other steps than the op")
