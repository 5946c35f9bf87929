"""Compares the gradients of `torch.compile`'s backend with eager's, on OpInfo's samples."""

import dataclasses
import functools
import traceback
import warnings
from unittest import mock

import torch
from operators import invariants, judge, samples
from operators.results import CRASH, NOT_COUNTED, PASS, REFUSED, WRONG, Result
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils import _pytree as pytree

from lowering.execution.library import Main

SAMPLES = 4
_PREFIX = "lowering: "
_WITH_FREE_SIGNS = ("linalg.eigh", "linalg.svd", "svd")


def run(name, dtypes, count=None, seed=0, verbose=False, target=None):
    """An operator is refused if its gradients are right, and a part of it ran in eager."""
    return [Result(name, dtype, *_try(name, dtype, count, seed, verbose)) for dtype in dtypes]


def _try(name, dtype, count, seed, verbose):
    try:
        chosen = samples.choose(name, dtype, count or SAMPLES, seed)
    except samples.NotCounted as reason:
        return NOT_COUNTED, str(reason)
    if name in _WITH_FREE_SIGNS:
        chosen = [dataclasses.replace(x, function=_invariant(name, x.function)) for x in chosen]
    calls = [call for sample in chosen if (call := _with_wanted(sample))]
    if not (calls and samples.OPERATORS[name].supports_autograd):
        return NOT_COUNTED, "eager has no gradient for its samples"
    torch.compiler.reset()
    try:
        update = mock.patch.object(Main, "update", autospec=True, side_effect=Main.update)
        with warnings.catch_warnings(record=True) as caught, update as native_calls:
            warnings.simplefilter("always")
            found = _gradients(calls, functools.partial(torch.compile, backend="lowering"))
    except Exception as error:
        if verbose:
            traceback.print_exc()
        return CRASH, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", len(calls)
    for (sample, wanted), actual in zip(calls, found, strict=True):
        oracle = dataclasses.replace(sample, function=functools.partial(_in_eager, sample, wanted))
        expected = oracle(sample.fresh_tensors())
        if name.endswith("prod") and not all(x.isfinite().all() for x in sample.tensors):
            # Eager divides a product by each factor, where a trace multiplies the others.
            pairs = zip(actual[-len(wanted) :], expected[-len(wanted) :], strict=True)
            expected[-len(wanted) :] = [_unless_nan(theirs, ours) for ours, theirs in pairs]
        if fault := judge.mismatch(oracle, actual, expected):
            return WRONG, f"{sample}: {fault}", len(calls)
    notes = [str(each.message) for each in caught if str(each.message).startswith(_PREFIX)]
    if notes:
        subject, _, reason = notes[0].removeprefix(_PREFIX).partition(" runs in eager: ")
        return REFUSED, f"{subject.partition(' at /')[0]}: {reason}", len(calls)
    if not native_calls.called:
        return NOT_COUNTED, "it only makes views, or Dynamo does not trace it"
    return PASS, "", len(calls)


def _invariant(name, function):
    def call(*args, **kwargs):
        return invariants.INVARIANTS[name](function(*args, **kwargs), *args, **kwargs)

    return call


def _unless_nan(expected, other):
    return None if expected is None else torch.where(expected.isnan(), other, expected)


def _with_wanted(sample):
    """The sample, and the tensors that eager can differentiate by: all floats, or the first."""
    if any(x.layout != torch.strided for x in sample.tensors):
        return None
    floats = [i for i, x in enumerate(sample.tensors) if x.is_floating_point()]
    for wanted in (floats, floats[:1]):
        try:
            (found,) = _gradients([(sample, wanted)], lambda function: function)
        except Exception:
            continue
        return None if any(getattr(x, "is_sparse", False) for x in found) else (sample, wanted)
    return None


def _in_eager(sample, wanted, *args, **kwargs):
    call = dataclasses.replace(sample, arguments=(args, kwargs))
    return _gradients([(call, wanted)], lambda function: function)[0]


def _gradients(calls, compiler):
    """For each call: its results, then the gradients. All are compiled together, to save time."""
    function, leaves, arguments = calls[0][0].function, [], []
    for sample, wanted in calls:
        tensors = [x.detach() for x in sample.fresh_tensors()]
        leaves.append([tensors[i].requires_grad_() for i in wanted])
        arguments.append(dataclasses.replace(sample, function=lambda *a, **k: (a, k))(tensors))

    def call_all():
        return [function(*args, **kwargs) for args, kwargs in arguments]

    with mock.patch.object(opinfo, "wrapper_set_seed", samples.call_plainly):
        results = [pytree.tree_leaves(each) for each in compiler(call_all)()]
    tracked = [y for each in results for y in each if getattr(y, "requires_grad", False)]
    seeds = [torch.arange(1.0, y.numel() + 1).cos().view(y.shape).to(y.dtype) for y in tracked]
    found = iter(torch.autograd.grad(tracked, pytree.tree_leaves(leaves), seeds, allow_unused=True))
    return [[*own, *(next(found) for _ in xs)] for own, xs in zip(results, leaves, strict=True)]
