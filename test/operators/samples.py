"""PyTorch's OpInfo operators, and the calls of each that a run tries."""

import copy
import functools
import random
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

OPERATORS = {op.full_name: op for op in opinfo.op_db}


class NotCounted(Exception):
    """The operator is outside the count, for the reason given."""


@dataclass(frozen=True)
class Sample:
    """One call. Its tensors are the compiled function's inputs, and the rest are constants."""

    position: int
    function: Callable
    arguments: tuple  # (args, kwargs)

    @functools.cached_property
    def tensors(self):
        return [x for x in pytree.tree_leaves(self.arguments) if isinstance(x, torch.Tensor)]

    def fresh_tensors(self):
        """Copies with the same strides and storage, since a call may write to them."""
        return copy.deepcopy(self.tensors)

    def __call__(self, tensors):
        supply = iter(tensors)
        args, kwargs = pytree.tree_map(
            lambda x: next(supply) if isinstance(x, torch.Tensor) else x,
            self.arguments,
            is_leaf=lambda x: isinstance(x, torch.Size),
        )
        # OpInfo would reseed around the call, which hides that it is random.
        with mock.patch.object(opinfo, "wrapper_set_seed", _call):
            return self.function(*args, **kwargs)

    def __str__(self):
        def brief(x):
            is_tensor = isinstance(x, torch.Tensor)
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" if is_tensor else x

        args, kwargs = pytree.tree_map(brief, self.arguments)
        return f"sample {self.position} {args} {kwargs or ''}".replace("'", "").strip()


def _call(function, *args, **kwargs):
    return function(*args, **kwargs)


def supported(name, dtypes):
    return [d for d in dtypes if OPERATORS[name].supports_dtype(getattr(torch, d), "cpu")]


def choose(name, dtype, count, seed):
    """One sample from each of `count` equal stretches of the operator's list.

    The choice differs from one dtype to the next, so that together they cover more of the list.
    """
    usable = _deterministic(_every_sample(OPERATORS[name], getattr(torch, dtype), seed))
    if len(usable) <= count:
        return usable
    chooser = random.Random(f"{name} {dtype} {seed}")
    edges = [len(usable) * i // count for i in range(count + 1)]
    return [chooser.choice(usable[edges[i] : edges[i + 1]]) for i in range(count)]


def _every_sample(op, dtype, seed):
    torch.manual_seed(seed)
    random.seed(seed)
    listed = op.sample_inputs_func(op, "cpu", dtype, False)
    return [
        Sample(position, op.op, ((one.input, *one.args), one.kwargs))
        for position, one in enumerate(listed)
    ]


def _deterministic(samples):
    kept, random_count = [], 0
    for sample in samples:
        before = torch.get_rng_state()
        try:
            sample(sample.fresh_tensors())
        except Exception:
            continue  # Eager has no answer to compare with.
        if torch.equal(before, torch.get_rng_state()):
            kept.append(sample)
        else:
            random_count += 1
    if random_count > len(kept) or (random_count and not any(map(_has_values, kept))):
        raise NotCounted("it is random")
    if not kept:
        raise NotCounted("eager runs none of its samples on the CPU")
    return kept


def _has_values(sample):
    results = pytree.tree_leaves(sample(sample.fresh_tensors()))
    return any(x.numel() for x in results if isinstance(x, torch.Tensor))


def core_ops(samples):
    """The Core ATen ops that eager dispatches for these calls."""
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if torch.Tag.core in op.tags:
                seen.add(str(op))
            return op(*args, **(kwargs or {}))

    for sample in samples:
        tensors = sample.fresh_tensors()
        with Recorder():
            sample(tensors)
    return sorted(seen)
