import pytest
import torch
from ordinary_models import follows_eager
from torch import randn
from torch.export import Dim

from lowering.capture.decompositions import DECOMPOSITIONS

OPS = sorted((op for op in DECOMPOSITIONS if "_foreach_" in str(op)), key=str)
GROUPS = [OPS[start::37] for start in range(37)]


def arguments(op, xs, ys):
    for position, formal in enumerate(x for x in op._schema.arguments if not x.kwarg_only):
        kind = str(formal.type)
        if kind == "List[Tensor]":
            others = [y.T for y in ys] if formal.name == "mat2" else ys
            yield others if position else [x.clone() for x in xs]
        elif kind == "Tensor":
            yield ys[0][0, :2] if formal.name == "scalars" else ys[0][0, 0]
        elif kind in ("number", "List[number]"):
            yield 1.5 if kind == "number" else [2, 0.5]


@pytest.mark.one_in(len(GROUPS))
@pytest.mark.parametrize("ops", GROUPS)
def test_each_op(ops):
    def model(xs, ys):
        results = {}
        for op in ops:
            function = getattr(torch, op.overloadpacket.__name__, op)
            has_alpha = any(formal.name == "alpha" for formal in op._schema.arguments)
            results[str(op)] = function(*arguments(op, xs, ys), **{"alpha": 2} if has_alpha else {})
        return results

    def lists(n):
        return tuple([torch.rand(n, 3) * 0.8 + 0.1, torch.rand(2, n) * 0.8 + 0.1] for _ in "xy")

    size = Dim("size", min=2)
    follows_eager(model, lists(4), lists(5), shapes=([{0: size}, {1: size}],) * 2, within=1e-4)


def tangled(a, b, counts):
    torch._foreach_add_([a, b, a], [b, a, b])
    torch._foreach_mul_([a[1:], b.T], 2)
    torch._foreach_sub_([a], [a.flip(1)])
    torch._foreach_copy_([counts], [b[0]])
    return torch._foreach_maximum([counts], 1.5)


def test_an_item_sees_the_writes_before_it():
    follows_eager(tangled, (randn(3, 3), randn(3, 3), torch.arange(3)), within=0)


@pytest.mark.filterwarnings("ignore:lowering.*runs in eager")
def test_torch_compile_keeps_the_writes():
    def shift(x):
        torch._foreach_sub_([x], [x.flip(0)])
        return x.sum()

    x = torch.arange(3.0)
    torch.compile(shift, backend="lowering")(x)
    assert x.tolist() == [-2, 0, 2]
