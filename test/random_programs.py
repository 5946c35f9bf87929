"""Random programs that slice, branch on sizes, and write to views, inputs and state.

A program is Python text, so a failure can be pasted into a test. Every value in it is a matrix of
small whole numbers, so that results are exact. Eager runs it at any size.
"""

import random

import torch
import torch.nn.functional as F
from torch import nn

_BOUNDS = ("", "", "1", "2", "5", "-1", "-2", "-4")
_QUESTIONS = ("{n} == 1", "{n} > 1", "{n} == 0", "{n} % 2", "{n} < 4", "{n} == {m}", "k > 2")
_VALUES = (
    "{a}[{rows}, {columns}]",
    "{a}[{rows}]",
    "{a}[:k]",
    "{a}[:, k:]",
    "{a}.T",
    "{a}.flip({dim})",
    "{a}.cumsum({dim})",
    "{a}.sum({dim}, keepdim=True)",
    "{a} - {a}.sum({dim}, keepdim=True)",
    "{a} * 2 + {b}.sum() % 3",
    "{a} + k",
    "{a} + torch.arange({a}.shape[1])",
    "({a} @ {a}.T) % 5",
    "{a}.reshape(1, {a}.numel())",
    "{a}.contiguous()",
    "{a}.repeat(2, 1)",
    "{a}.tril()",
    "torch.cat([{a}, {a}[{rows}]])",
    "F.pad({a}, (0, -{a}.shape[1] % 4, 1, 0))",
    "torch.where({a} > 2, {a}, -{a})",
    "overlap({a}, {b})",
    "{a} + self.total.sum()",
    "{a} + 1 if {question} else {a}[{rows}] * 2",
)
_WRITES = (
    "{a}.add_(1)",
    "{a}[{rows}] *= 2",
    "{a}[{rows}, {columns}] = 3",
    "{a}[:, {columns}] += {b}.sum() % 3",
    "{a}[1:] = {a}[:-1].clone()",
    "{a}.T[{rows}].neg_()",
    "{a}.masked_fill_({a} > 3, 0)",
    "self.total += {a}.sum() % 5",
    "self.total = self.total.flip(0) + {a}.shape[{dim}]",
    "if {question}: {a}.sub_(2)",
)


def overlap(a, b):
    rows, columns = min(a.shape[0], b.shape[0]), min(a.shape[1], b.shape[1])
    return a[:rows, :columns] + b[:rows, :columns]


def write(seed, steps=6):
    rng, names, lines = random.Random(seed), ["x", "y"], ["x.add_(1)", "self.total += 1"]

    def span():
        return f"{rng.choice(_BOUNDS)}:{rng.choice(_BOUNDS)}{rng.choice(['', '', '', ':2'])}"

    for _ in range(steps):
        a, b = rng.choice(names[-3:]), rng.choice(names)
        sizes = {"n": f"{a}.shape[{rng.randrange(2)}]", "m": f"{b}.shape[{rng.randrange(2)}]"}
        parts = {"a": a, "b": b, "rows": span(), "columns": span(), "dim": rng.randrange(2)}
        parts["question"] = rng.choice(_QUESTIONS).format(**sizes)
        if rng.random() < 0.4:
            lines.append(rng.choice(_WRITES).format(**parts))
        else:
            names.append(f"v{len(names)}")
            lines.append(f"{names[-1]} = {rng.choice(_VALUES).format(**parts)}")
    body = [*lines, f"return {', '.join(f'{name} * 1' for name in names[-3:])}"]
    return "\n    ".join(["def forward(self, x, y, k):", *body])


def build(text):
    scope = {"torch": torch, "F": F, "overlap": overlap}
    exec(compile(text, "random_program.py", "exec"), scope)
    model = type("Program", (nn.Module,), {"forward": scope["forward"]})()
    model.register_buffer("total", torch.arange(3.0))
    return model.eval()


def call(rng, sizes):
    """`x` and `y` have the same columns."""
    rows, other_rows, columns = sizes
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    x, y = (torch.randint(6, (n, columns), generator=generator).float() for n in (rows, other_rows))
    return x, y, rng.randrange(6)
