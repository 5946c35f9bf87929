"""Takes one operator through export, compile and run, against eager."""

import dataclasses
import re
import traceback
import warnings

import torch

import lowering
from lowering.capture.trace import quietly
from operators import samples
from operators.invariants import INVARIANTS
from operators.judge import mismatch
from operators.results import CRASH, NOT_COUNTED, PASS, REFUSED, WRONG, Result

# Refusals that report a fault of ours, and no limit.
_FAULTS = re.compile("does not handle these arguments|cannot import its arguments")
_SEVERITY = [NOT_COUNTED, PASS, REFUSED, CRASH, WRONG]
_SAMPLES, _SAMPLES_OTHERWISE = {"float32": 8}, 4
_UNINITIALISED = re.compile(r"(new_)?empty")


class _Batch(torch.nn.Module):
    """All the samples in one function, since most of a compilation's cost is fixed."""

    def __init__(self, chosen):
        super().__init__()
        self.chosen = chosen

    def forward(self, *inputs):
        return [sample(tensors) for sample, tensors in zip(self.chosen, inputs, strict=True)]

    def inputs(self):
        return tuple(sample.fresh_tensors() for sample in self.chosen)


def warm_up():
    """Imports all that a compilation needs, so that forked workers need not."""
    lowering.compile(torch.nn.Softplus(), (torch.ones(2),))


def run(name, dtypes, count=None, seed=0, verbose=False):
    """A result for each dtype."""
    results, groups = [], {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in dtypes:
            try:
                wanted = count or _SAMPLES.get(dtype, _SAMPLES_OTHERWISE)
                groups[dtype] = samples.choose(name, dtype, wanted, seed)
            except samples.NotCounted as reason:
                results.append(Result(name, dtype, NOT_COUNTED, str(reason)))
        outcomes = iter(_try(name, list(groups.values()), verbose) if groups else ())
        for dtype, chosen in groups.items():
            own = [next(outcomes) for _ in chosen]
            worst = max(own, key=lambda outcome: _SEVERITY.index(outcome[0]))
            counted = [s for s, o in zip(chosen, own, strict=True) if o[0] != NOT_COUNTED]
            core = samples.core_ops(counted) if worst[0] == PASS else []
            results.append(Result(name, dtype, *worst, samples=len(counted), core=core))
    return results


def _try(name, groups, verbose):
    """An (outcome, detail) for each sample. What fails as a whole is tried again in parts."""
    chosen = [sample for group in groups for sample in group]
    batch = _Batch(chosen).eval()
    inputs = batch.inputs()
    try:
        results = lowering.compile(batch, batch.inputs())(*inputs)
    except Exception as error:
        if len(chosen) > 1:
            parts = groups if len(groups) > 1 else [[sample] for sample in chosen]
            return [outcome for part in parts for outcome in _try(name, [part], verbose)]
        if verbose:
            traceback.print_exc()
        return [_classify(batch, error)]
    faults = [_fault(name, *row) for row in zip(chosen, results, inputs, strict=True)]
    return [
        (WRONG, f"{fault}; {sample}") if fault else (PASS, "")
        for sample, fault in zip(chosen, faults, strict=True)
    ]


def _fault(name, sample, results, tensors):
    """Compares the results, and then the inputs, which the operator may have written to."""
    invariant = INVARIANTS.get(name, lambda results, *_, **__: results)

    def given(*args, **kwargs):
        return invariant(results, *args, **kwargs)

    def eager(*args, **kwargs):
        return invariant(sample.function(*args, **kwargs), *args, **kwargs)

    try:
        actual = dataclasses.replace(sample, function=given)(tensors)
    except (IndexError, RuntimeError, ValueError) as error:
        return f"the results are malformed: {error}"
    oracle = _WithInputs(sample.position, eager, sample.arguments)
    expected = oracle(sample.fresh_tensors())
    return mismatch(oracle, (actual, tensors), expected, values=not _UNINITIALISED.match(name))


class _WithInputs(samples.Sample):
    def __call__(self, tensors):
        return super().__call__(tensors), tensors


def _classify(batch, error):
    try:
        with quietly():
            torch.export.export(batch, batch.inputs())
    except Exception as reason:
        return NOT_COUNTED, f"torch.export does not capture it: {type(reason).__name__}"
    text = " ".join(re.sub(r" at \S+:\d+( \(in [^)]*\))?", "", str(error)).split())
    if refused := getattr(error, "ops", ()):
        text = "; ".join(dict.fromkeys(f"{op}: {reason}" for _, op, reason in refused))
        if through := re.findall(r"\(through (\S+)\)", str(error)):
            text += f" (through {', '.join(dict.fromkeys(through))})"
    is_named = isinstance(error, lowering.UnsupportedError | lowering.ExportError) and (
        refused or re.match("cannot lower|the model is in training mode|the input '", text)
    )
    if is_named and not _FAULTS.search(text):
        return REFUSED, text
    return CRASH, f"{type(error).__name__}: {text[:400]}; {batch.chosen[0]}"
