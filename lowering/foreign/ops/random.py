"""Random bits, laid out as XLA's are."""

from collections.abc import Sequence

import torch

from lowering.foreign import elements
from lowering.foreign.ops.conversion import UNSIGNED, reinterpreted
from lowering.foreign.table import Op, translates
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.numerics.random_bits import halves, joined, philox, threefry
from lowering.stablehlo.registry import Refusal
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor


@translates(
    "rng_bit_generator @stablehlo.dynamic_rng_bit_generator",
    note="The bits are XLA's. `DEFAULT` is `PHILOX`, as on its CPU.",
)
def random_bits(op: Op, state: Tensor, *_: Tensor) -> list[Tensor]:
    is_threefry = stablehlo.RngAlgorithmAttr(op["rng_algorithm"]).value == "THREE_FRY"
    if state.dtype != torch.uint64 or state.shape not in [(2,), (2 if is_threefry else 3,)]:
        raise Refusal("its state must be two ui64, or three for PHILOX", "bitcast it to those")
    element = elements.of(op.operation.results[1])
    key, *counter = (hlo.narrow(state, 0, i, 1).reshape(()) for i in range(state.shape[0]))
    if is_threefry:
        bits, after = _by_threefry(halves(key), counter[0], op.shape_from(1), element.bits == 64)
    else:
        both = [*counter, key][:2]
        bits, after = _by_philox(halves(key), both, op.shape_from(1), element.bits == 64)
    state = hlo.concatenate([x.reshape([1]) for x in (key, *after[: len(counter)])], 0)
    bits = bits.to(UNSIGNED[element.dtype.itemsize])
    return [state, element.from_bits(reinterpreted(bits, element.dtype))]


def _counted(start: Tensor, shape: Shape) -> Tensor:
    return start.builder.iota(sizes.product(shape), torch.uint64).reshape(shape) + start


def _woven(words: Sequence[Tensor], axis: int, length: Size) -> Tensor:
    """Takes from each tensor in turn along `axis`, until that has `length`."""
    shape = words[0].shape
    apart = [x.reshape((*shape[: axis + 1], 1, *shape[axis + 1 :])) for x in words]
    woven = hlo.concatenate(apart, axis + 1).reshape(
        words[0].resized(axis, len(words) * shape[axis])
    )
    return hlo.narrow(woven, axis, 0, length)


def _by_threefry(
    key: list[Tensor], counter: Tensor, shape: Shape, is_long: bool
) -> tuple[Tensor, list[Tensor]]:
    if is_long or 0 in shape:
        bits = joined(*threefry(key, halves(_counted(counter, shape))))
        return bits, [counter + sizes.product(shape)]
    # The two words of a counter lie side by side along the first even axis, or else the longest.
    whole = shape or (1,)
    if len(whole) > 1 and not sizes.is_static(whole):
        raise Refusal("THREE_FRY lays out its bits by the sizes, which are dynamic", "use PHILOX")
    axes = range(len(whole))
    axis = next((i for i in axes if whole[i] % 2 == 0), max(axes, key=whole.__getitem__))
    half = (*whole[:axis], sizes.ceil_divide(whole[axis], 2), *whole[axis + 1 :])
    bits = _woven(threefry(key, halves(_counted(counter, half))), axis, whole[axis])
    return bits.reshape(shape), [counter + sizes.product(half)]


def _by_philox(
    key: list[Tensor], counter: list[Tensor], shape: Shape, is_long: bool
) -> tuple[Tensor, list[Tensor]]:
    low, high = counter
    steps = sizes.ceil_divide(total := sizes.product(shape), 2 if is_long else 4)

    def carried(advanced: Tensor) -> list[Tensor]:
        return [advanced, high + (advanced < low).to(torch.uint64)]

    if total == 0:
        return low.broadcast(shape), counter
    words = philox(key, [word for x in carried(_counted(low, (steps,))) for word in halves(x)])
    words = [joined(*words[:2]), joined(*words[2:])] if is_long else words
    return _woven(words, 0, total).reshape(shape), carried(low + steps)
