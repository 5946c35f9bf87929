"""RNN, GRU and LSTM, with one loop for each layer and direction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lowering.stablehlo import control, hlo, prefixes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where


@dataclass(frozen=True)
class _Weights:
    """Those of one layer in one direction."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None
    projection: Tensor | None


# From the input's and the hidden state's parts of the gates, and the states, to the next states.
_Cell = Callable[..., list[Tensor]]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[1] // count
    return [hlo.narrow(x, 1, index * width, width) for index in range(count)]


def _gru(given: Tensor, recurrent: Tensor, h: Tensor) -> list[Tensor]:
    (r, z, n), (hr, hz, hn) = _gates(given, 3), _gates(recurrent, 3)
    new = (n + (r + hr).apply("logistic") * hn).apply("tanh")
    return [(h - new) * (z + hz).apply("logistic") + new]


def _lstm(given: Tensor, recurrent: Tensor, _h: Tensor, c: Tensor) -> list[Tensor]:
    i, f, g, o = _gates(given + recurrent, 4)
    c = f.apply("logistic") * c + i.apply("logistic") * g.apply("tanh")
    return [o.apply("logistic") * c.apply("tanh"), c]


_CELLS: dict[str, _Cell] = {
    "rnn_tanh": lambda given, recurrent, _: [(given + recurrent).apply("tanh")],
    "rnn_relu": lambda given, recurrent, _: [(given + recurrent).maximum(0)],
    "gru": _gru,
    "lstm": _lstm,
}


class _Padded:
    """Every sequence has every step, along one axis."""

    def __init__(self, op: Call, x: Tensor, axis: int) -> None:
        self._axis, self.length = axis, x.shape[axis]
        op.require(self.length >= 1, "a sequence must have at least one step")

    def read(self, x: Tensor, step: Tensor) -> Tensor:
        rows = hlo.dynamic_slice(x, {self._axis: step}, x.resized(self._axis, 1))
        return rows.reshape([x.shape[1 - self._axis], x.shape[2]])

    def write(self, x: Tensor, step: Tensor, rows: Tensor) -> Tensor:
        rows = rows.reshape(x.resized(self._axis, 1))
        return hlo.dynamic_update_slice(x, rows, {self._axis: step})

    def advance(self, step: Tensor, old: Tensor, new: Tensor) -> Tensor:
        return new


class _Packed:
    """A step has rows for only the first sequences. The others idle, which keeps shapes fixed."""

    def __init__(self, op: Call, x: Tensor, counts: Tensor, batch: Size) -> None:
        (self.length,), self._counts = counts.shape, counts
        self._sequences, self._rows = op.builder.iota(batch), x.shape[0]
        self._starts = prefixes.cumulative("add", counts, 0) - counts
        steps = op.builder.iota(self.length)
        before = hlo.take(counts, 0, (steps - 1).maximum(0))
        op.require(self.length >= 1, "a sequence must have at least one step")
        op.check((counts > 0) & (counts <= before), "batch_sizes must be positive and not grow")
        op.check((steps > 0) | counts.eq(batch), "the state must have one row for each sequence")
        total = hlo.reduce("add", counts, [0])
        op.check(total.eq(self._rows), "batch_sizes must add up to the number of rows of data")

    def _positions(self, step: Tensor) -> Tensor:
        return self._sequences + hlo.take(self._starts, 0, step)

    def _is_active(self, step: Tensor) -> Tensor:
        return self._sequences < hlo.take(self._counts, 0, step)

    def read(self, x: Tensor, step: Tensor) -> Tensor:
        return hlo.take(x, 0, self._positions(step).minimum(self._rows - 1))

    def write(self, x: Tensor, step: Tensor, rows: Tensor) -> Tensor:
        dropped = -1
        return hlo.scatter(
            x, {0: where(self._is_active(step), self._positions(step), dropped)}, 0, rows
        )

    def advance(self, step: Tensor, old: Tensor, new: Tensor) -> Tensor:
        return where(self._is_active(step).broadcast(old.shape, [0]), new, old)


@rule("lowering::recurrent")
def recurrent(
    op: Call,
    x: Tensor,
    batch_sizes: Tensor | None,
    hx: Sequence[Tensor],
    params: Sequence[Tensor],
    cell: str,
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    steps = (
        _Padded(op, x, int(batch_first))
        if batch_sizes is None
        else _Packed(op, x, batch_sizes, hx[0].shape[1])
    )
    x, directions = x.to(op.math_dtype), 1 + bidirectional
    weights = _grouped([one.to(x.dtype) for one in params], layers * directions, has_biases)
    finals: list[list[Tensor]] = []
    for _ in range(layers):
        outputs = []
        for is_reversed in range(directions):
            initial = [
                hlo.narrow(h, 0, len(finals), 1).reshape(h.shape[1:]).to(x.dtype) for h in hx
            ]
            output, *last = _run(steps, _CELLS[cell], next(weights), x, initial, bool(is_reversed))
            outputs.append(output)
            finals.append([state.reshape([1, *state.shape]) for state in last])
        x = hlo.concatenate(outputs, x.rank - 1)
    return [x, *(hlo.concatenate(states, 0) for states in zip(*finals, strict=True))]


def _grouped(params: Sequence[Tensor], count: int, has_biases: bool) -> Iterator[_Weights]:
    size = len(params) // count
    for start in range(0, len(params), size):
        w_ih, w_hh, *rest = params[start : start + size]
        b_ih, b_hh = (rest.pop(0), rest.pop(0)) if has_biases else (None, None)
        yield _Weights(w_ih, w_hh, b_ih, b_hh, rest[0] if rest else None)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = hlo.dot(x, weight, (x.rank - 1, 1))
    return product if bias is None else product + bias


def _run(
    steps: _Padded | _Packed,
    cell: _Cell,
    weights: _Weights,
    x: Tensor,
    initial: Sequence[Tensor],
    is_reversed: bool,
) -> list[Tensor]:
    """The hidden state of every step, then the last states."""
    # The input's part of the gates is one large product, for all steps.
    given = _linear(x, weights.input, weights.input_bias)

    def iteration(i: Tensor, output: Tensor, *old: Tensor) -> list[Tensor]:
        step = -i + (steps.length - 1) if is_reversed else i
        recurrent = _linear(old[0], weights.hidden, weights.hidden_bias)
        new = cell(steps.read(given, step), recurrent, *old)
        if weights.projection is not None:
            new[0] = _linear(new[0], weights.projection, None)
        new = [steps.advance(step, *pair) for pair in zip(old, new, strict=True)]
        return [steps.write(output, step, new[0]), *new]

    output = x.builder.full(x.resized(x.rank - 1, initial[0].shape[1]), 0, x.dtype)
    return control.for_loop(steps.length, [output, *initial], iteration)
