"""Compiles one operator with every dimension dynamic, and calls it at other sizes against eager."""

import random
import traceback
import warnings

import torch
from operators import resizing, samples, trial
from operators.results import CRASH, NOT_COUNTED, PASS, REFUSED, WRONG, Result

import lowering

_CANDIDATES = 8


def choose(name, dtype, count, seed=0):
    """Up to `count` samples that have a dimension which eager lets change, each with its calls."""
    listed = samples.choose(name, dtype, max(_CANDIDATES, count), seed)
    dense = [s for s in listed if all(x.layout == torch.strided for x in s.tensors)]
    random.Random(f"{name} {seed}").shuffle(dense)
    dense.sort(key=_interest, reverse=True)
    for sample in map(resizing.widened, dense):
        valid, invalid = resizing.other_calls(sample)
        if valid:
            yield sample, valid, invalid


def _interest(sample):
    """A sample with elements comes first, and then one with several dimensions."""
    sizes = resizing.sizes_of(sample).values()
    return 0 not in sizes, min(sum(size > 1 for size in sizes), 2)


def run(name, dtypes, count=1, seed=0, verbose=False, target="cpu"):
    """A result for each dtype: that of the worst of `count` samples that work at a static size."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [_run(name, dtype, count, seed, verbose, target) for dtype in dtypes]


def _run(name, dtype, count, seed, verbose, target):
    outcomes, reason = [], "eager lets no dimension of an input change"
    try:
        for calls in choose(name, dtype, count, seed):
            if found := judge(*calls, verbose, target):
                outcomes += found
                if (count := count - 1) == 0:
                    break
            else:
                reason = "it does not work at a static size either"
    except samples.NotCounted as error:
        reason = str(error)
    if not outcomes:
        return Result(name, dtype, NOT_COUNTED, reason)
    outcome, detail, size = max(outcomes, key=lambda o: (trial.SEVERITY.index(o[0]), o[2]))
    return Result(name, dtype, outcome, detail, samples=len(outcomes), size=size)


def judge(sample, valid, invalid, verbose=False, target="cpu"):
    """For each call its outcome, the detail, and its smallest new size, with 2 for any above 1.

    There are none if the sample fails at its own static sizes too.
    """
    shapes = [[torch.export.Dim.AUTO] * x.ndim for x in sample.tensors]
    example = sample.fresh_tensors()
    try:
        compiled = lowering.compile(
            lambda tensors: sample(tensors), (example,), dynamic_shapes=(shapes,), target=target
        )
    except Exception as error:
        if verbose:
            traceback.print_exc()
        static = trial.Trial(target=target)
        static.settle([[sample]])
        if static.outcomes[sample][0] != PASS:
            return []
        is_export = isinstance(error, lowering.ExportError)
        outcome, detail = (REFUSED, trial.brief(error)) if is_export else trial.outcome_of(error)
        return [(outcome, f"{detail[:300]}; {sample}", 2)]
    outcomes = []
    for call in (sample, *valid, *invalid):
        outcome, detail = _call(compiled, call, call not in invalid)
        changed = resizing.sizes_of(call).items() - resizing.sizes_of(sample).items()
        smallest = min([2, *(size for _, size in changed)])
        outcomes.append((outcome, detail and f"{detail}; {call}", smallest))
        if verbose and outcome != PASS:
            print(f"  {outcome} {call.operator}: {outcomes[-1][1]}")
    return outcomes


def _call(compiled, call, is_valid):
    tensors = call.fresh_tensors()
    try:
        results = compiled(tensors)
    except (lowering.ArgumentError, lowering.CheckError) as error:
        return (REFUSED, trial.brief(error)) if is_valid else (PASS, "")
    except Exception as error:
        return CRASH, f"{type(error).__name__}: {trial.brief(error)[:400]}"
    fault = trial.fault_in(call, results, tensors) if is_valid else "a result, where eager raises"
    return (WRONG, fault) if fault else (PASS, "")
