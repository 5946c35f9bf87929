"""Recurrent layers one sequence at a time, with the state stored in the operands' dtype."""

import functools

import torch
from planted import assert_is_caught, assert_passes, each_case, each_mistake

from lowering.tools.conformance.samples import recurrent


def step(mistake, cell, x, h, c, w_ih, w_hh, b_ih, b_hh, w_hr):
    if mistake == "only 128 inputs are multiplied":
        x, w_ih = x[:128], w_ih[:, :128]
    if mistake == "the hidden bias is dropped":
        b_hh = 0 * b_hh
    a, b = w_ih @ x + b_ih, w_hh @ h + b_hh
    tanh = torch.tanh
    if mistake == "tanh as a ratio of exponentials":
        tanh = lambda z: ((2 * z).exp() - 1) / ((2 * z).exp() + 1)  # noqa: E731
    if cell == "gru":
        (r, z, n), (hr, hz, hn) = a.chunk(3), b.chunk(3)
        r, z = (r + hr).sigmoid(), (z + hz).sigmoid()
        r, z = (z, r) if mistake == "gates in the order z, r, n" else (r, z)
        new = tanh(n + r * hn)
        if mistake == "the reset comes before the product":
            new = tanh(n + (w_hh @ (r * h) + b_hh).chunk(3)[2])
        if mistake == "the two biases are merged":
            new = tanh(n + r * (w_hh @ h).chunk(3)[2] + b_hh.chunk(3)[2])
        z = 1 - z if mistake == "the update gate is reversed" else z
        return (1 - z) * new + z * h, c
    if cell == "lstm":
        i, f, g, o = (a + b).chunk(4)
        f, g, o = (g, o, f) if mistake == "gates in the order i, o, f, g" else (f, g, o)
        f = f + 1 if mistake == "the forget gate has a bias of one" else f
        c = f.sigmoid() * c + i.sigmoid() * tanh(g)
        c = c.clamp(-10, 10) if mistake == "the cell is clipped at 10" else c
        h = o.sigmoid() * tanh(c)
        if w_hr is not None:
            h = h[: len(w_hr)] if mistake == "the projection is a slice" else w_hr @ h
        return h, c
    if cell == "rnn_relu":
        return (a + b).clamp(0, 6 if mistake == "relu6 stands in" else None), c
    return tanh(a + b), c


def run_sequence(mistake, cell, x, states, params, has_biases, layers, directions, dtype):
    """`x` is `[steps, width]`, and each of `states` is `[layers * directions, width]`."""
    size, finals = len(params) // (layers * directions), []
    for layer in range(layers):
        outputs = []
        for way in range(directions):
            index = layer * directions + way
            w_ih, w_hh, *rest = params[index * size : (index + 1) * size]
            biases = rest[:2] if has_biases else [w_ih.new_zeros(len(w_ih))] * 2
            w_hr = rest[-1] if len(rest) % 2 else None
            if mistake == "states are ordered by direction":
                index = way * layers + layer
            h, c = states[0][index], states[-1][index]
            h = 0 * h if mistake == "the first state is zero" else h
            c = 0 * c if mistake == "the first cell is zero" else c
            rows = []
            for count, row in enumerate(x.flip(0) if way else x):
                if mistake == "the state restarts after 128 steps" and count == 128:
                    h = states[0][index]
                h, c = step(mistake, cell, row, h, c, w_ih, w_hh, *biases, w_hr)
                rows.append(h := h.to(dtype).to(x.dtype))
            is_flipped = way and mistake != "the reverse output is not put back in order"
            outputs.append(torch.stack(rows[::-1] if is_flipped else rows))
            is_last_row = mistake == "the last state is the output's last row"
            finals.append((outputs[-1][-1] if is_last_row else h, c))
        x = torch.cat(outputs, 1)
    return x, *(torch.stack(parts) for parts in [*zip(*finals, strict=True)][: len(states)])


def layers(cell, mistake, hx, params, input=None, data=None, batch_sizes=None, **settings):
    dtype = params[0].dtype
    wide = torch.promote_types(dtype, torch.float32)
    states = [x.to(wide) for x in (hx if cell == "lstm" else [hx])]
    batch, params = states[0].size(1), [x.to(wide) for x in params]
    given = input if data is None else data
    x = given.flatten(0, -2).to(wide)
    if data is not None:
        starts = batch_sizes.cumsum(0) - batch_sizes
        places = [(starts + n)[batch_sizes > n] for n in range(batch)]
    elif settings["batch_first"] and mistake != "batch_first is ignored":
        places = torch.arange(len(x)).view(batch, -1)
    else:
        places = torch.arange(len(x)).view(-1, batch).T
    directions = 1 + settings["bidirectional"]
    rest = params, settings["has_biases"], settings["num_layers"], directions, dtype
    output, finals = x.new_empty(len(x), states[0].size(2) * directions), []
    for n, rows in enumerate(places):
        sequence = x[rows]
        if mistake == "short sequences run on through zeros":
            sequence = torch.cat([sequence, x.new_zeros(len(places[0]) - len(rows), x.size(1))])
        own = [
            state[:, n % 64 if mistake == "states wrap at 64 sequences" else n] for state in states
        ]
        result, *last = run_sequence(mistake, cell, sequence, own, *rest)
        output[rows] = result[: len(rows)]
        finals.append(last)
    stacked = (torch.stack(parts, 1) for parts in zip(*finals, strict=True))
    return [x.to(dtype) for x in (output.view(*given.shape[:-1], -1), *stacked)]


KERNELS = {name: functools.partial(layers, name.split(".")[1]) for name in recurrent.SAMPLES}
# For each case, the mistakes that it shows.
MISTAKES = {
    "rnn_tanh.input: wide states, float32": ["only 128 inputs are multiplied"],
    "rnn_tanh.data: one layer, float32": ["the hidden bias is dropped"],
    "lstm.input: one layer, float32": [
        "tanh as a ratio of exponentials",
        "gates in the order i, o, f, g",
        "the forget gate has a bias of one",
        "the cell is clipped at 10",
        "the first cell is zero",
    ],
    "rnn_relu.input: one layer, float32": ["relu6 stands in"],
    "gru.input: one layer, float32": [
        "gates in the order z, r, n",
        "the reset comes before the product",
        "the two biases are merged",
        "the update gate is reversed",
        "the first state is zero",
    ],
    "lstm.data: a projection, float32": ["the projection is a slice"],
    "gru.input: three layers both ways, float32": ["states are ordered by direction"],
    "gru.input: many steps, float32": ["the state restarts after 128 steps"],
    "gru.input: both directions, float32": [
        "the reverse output is not put back in order",
        "the last state is the output's last row",
    ],
    "lstm.input: the batch first, float32": ["batch_first is ignored"],
    "gru.data: one layer, float32": ["short sequences run on through zeros"],
    "rnn_relu.data: a large batch, float32": ["states wrap at 64 sequences"],
}


@each_mistake(MISTAKES, one_in=21)
def test_a_mistake_is_caught(case, mistake):
    assert_is_caught(KERNELS, case, mistake)


@each_case(KERNELS, one_in=250)
def test_a_right_kernel_passes(chip, case):
    assert_passes(chip, case)
