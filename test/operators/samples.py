"""PyTorch's OpInfo operators, and the calls of each that a run tries."""

import copy
import functools
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import torch
from operators.results import SAMPLES
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils import _pytree as pytree

OPERATORS = {op.full_name: op for op in opinfo.op_db}
ELEMENTWISE = [
    name
    for name, op in OPERATORS.items()
    if isinstance(op, opinfo.UnaryUfuncInfo | opinfo.BinaryUfuncInfo)
]
_MAGNITUDES = (0.0, 1e-20, 1e-3, 0.5, 1.0, 2.0, 2.5, 3.0, 70.0, 100.0, 1e4, 1e20, math.inf)


class NotCounted(Exception):
    """The operator is outside the count, for the reason given."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One call. Its tensors are the compiled function's inputs, and the rest are constants."""

    operator: str
    position: int
    function: Callable
    arguments: tuple  # (args, kwargs)

    @functools.cached_property
    def tensors(self):
        return [x for x in pytree.tree_leaves(self.arguments) if isinstance(x, torch.Tensor)]

    def fresh_tensors(self):
        """Copies with the same strides and storage, since a call may write to them."""
        if any(x.layout != torch.strided for x in self.tensors):
            return [x.clone() for x in self.tensors]
        return copy.deepcopy(self.tensors)

    def __call__(self, tensors):
        supply = iter(tensors)
        args, kwargs = pytree.tree_map(
            lambda x: next(supply) if isinstance(x, torch.Tensor) else x,
            self.arguments,
            is_leaf=lambda x: isinstance(x, torch.Size),
        )
        # OpInfo would reseed around the call, which hides that it is random.
        with mock.patch.object(opinfo, "wrapper_set_seed", call_plainly):
            return self.function(*args, **kwargs)

    def __str__(self):
        def brief(x):
            is_tensor = isinstance(x, torch.Tensor)
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" if is_tensor else x

        args, kwargs = pytree.tree_map(brief, self.arguments)
        return f"sample {self.position} {args} {kwargs or ''}".replace("'", "").strip()


def call_plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


def supported(name, dtypes):
    return [d for d in dtypes if OPERATORS[name].supports_dtype(getattr(torch, d), "cpu")]


def choose(name, dtype, count=None, seed=0):
    """One sample from each of `count` equal stretches of the operator's list.

    The choice differs from one dtype to the next, so that together they cover more of the list.
    """
    listed = _every_sample(OPERATORS[name], getattr(torch, dtype), seed)
    count = count or SAMPLES[dtype]
    chooser = random.Random(f"{name} {dtype} {seed}")
    edges = [len(listed) * i // count for i in range(count + 1)]
    chosen, kinds = [], set()
    for start, end in itertools.pairwise(edges):
        for sample in chooser.sample(listed[start:end], end - start):
            kinds.add(kind := _kind_of(sample))
            if kind in ("deterministic", "empty"):
                chosen.append(sample)
                break
    if "random" in kinds and "deterministic" not in kinds:
        raise NotCounted("it is random")
    if not chosen:
        raise NotCounted("eager runs none of its samples on the CPU")
    return chosen


def extremes(name, dtype):
    """An elementwise operator on the edges of a dtype, or on every pair of them."""
    op, dtype = OPERATORS[name], getattr(torch, dtype)
    if dtype.is_floating_point:
        x = torch.tensor([*_MAGNITUDES, *(-m for m in _MAGNITUDES), math.nan], dtype=dtype)
    elif dtype == torch.bool:
        x = torch.tensor([False, True])
    else:
        # Eager's process dies dividing the lowest integer by -1.
        highest = torch.iinfo(dtype).max
        x = torch.tensor([0, 1, 2, 7, 64, highest, -1, -2, -7, -highest]).to(dtype)
    (_, *args), kwargs = _every_sample(op, dtype, 0)[0].arguments
    choices = [(x, *args)]
    if isinstance(op, opinfo.BinaryUfuncInfo):
        degrees = x[x.double().abs() <= 100] if "polynomial" in name else x
        choices = [(x[:, None], y, *args[1:]) for y in (degrees, x[x != 0])]
    for choice in choices:
        if _kind_of(sample := Sample(name, 0, op.op, (choice, kwargs))) == "deterministic":
            return [sample]
    raise NotCounted("eager has no answer for these values")


def _every_sample(op, dtype, seed):
    torch.manual_seed(seed)
    random.seed(seed)
    listed = op.sample_inputs_func(op, "cpu", dtype, False)
    return [
        Sample(op.full_name, position, op.op, ((one.input, *one.args), one.kwargs))
        for position, one in enumerate(listed)
    ]


def _kind_of(sample):
    before = torch.get_rng_state()
    try:
        results = pytree.tree_leaves(sample(sample.fresh_tensors()))
    except Exception:
        return "invalid"
    if not torch.equal(before, torch.get_rng_state()):
        return "random"
    has_values = any(not isinstance(x, torch.Tensor) or x.numel() for x in results)
    return "deterministic" if has_values else "empty"
