"""Takes one operator through export, compile and run, against eager.

Much of a compilation's cost is fixed, so all the samples of all the dtypes go into one model.
"""

import dataclasses
import functools
import re
import traceback
import warnings

import torch
from operators import samples
from operators.invariants import INVARIANTS
from operators.judge import mismatch
from operators.results import CRASH, NOT_COUNTED, PASS, REFUSED, WRONG, Result
from torch._export import utils as export_utils

import lowering
from lowering.capture.tracing.trace import quietly

# Refusals that report a fault of ours, and no limit.
_FAULTS = re.compile("does not handle these arguments|cannot import its arguments")
_REFUSALS = re.compile(
    "cannot lower|the model is in training mode|the input '"
    r"|the target (needs static shapes|'\S+' cannot take this program)"
)
_SAMPLE_NUMBER = re.compile(r"(?:in module 'calls\.|argument 'inputs_)(\d+)")
_PLACE = re.compile(r" at \S+:\d+| in module '[^']*'| \(in [^)]*\)")
SEVERITY = [NOT_COUNTED, PASS, REFUSED, CRASH, WRONG]
_UNINITIALISED = re.compile(r"(new_)?empty")


class _Call(torch.nn.Module):
    """A module, so that a refusal says which sample it is about."""

    def __init__(self, sample):
        super().__init__()
        self.forward = lambda tensors: sample(tensors)


class _Batch(torch.nn.Module):
    def __init__(self, chosen):
        super().__init__()
        self.calls = torch.nn.ModuleList(map(_Call, chosen))
        self.inputs = lambda: tuple(sample.fresh_tensors() for sample in chosen)
        self.eval()

    def forward(self, *inputs):
        results, errors = [], {}
        for number, (call, tensors) in enumerate(zip(self.calls, inputs, strict=True)):
            try:
                results.append(call(tensors))
            except Exception as error:
                errors[number] = error
                # Export would blame the next sample for the sizes that this one left unbound.
                if mode := torch._guards.detect_fake_mode(tensors):
                    mode.shape_env.pending_fresh_unbacked_symbols.clear()
        if errors:
            raise _Untraceable(errors) from next(iter(errors.values()))
        return results


class _Untraceable(Exception):
    """Holds the exception of each sample that raised one, by its number in the batch."""


def warm_up(target="cpu"):
    """Imports all that a compilation needs, so that forked workers need not."""
    # Export would list PyTorch's ops anew 50 times for each model, in a fifth of a run's time.
    export_utils._materialize_cpp_cia_ops = functools.cache(export_utils._materialize_cpp_cia_ops)
    for one in target.split(","):
        lowering.compile(torch.nn.Softplus(), (torch.ones(2),), target=one)


def run(name, dtypes, choose, verbose=False, target="cpu"):
    """A result for each dtype: that of the worst sample in `choose(name, dtype)`."""
    results, groups = [], {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in dtypes:
            try:
                groups[dtype] = choose(name, dtype)
            except samples.NotCounted as reason:
                results.append(Result(name, dtype, NOT_COUNTED, str(reason)))
        trial = Trial(verbose, target)
        trial.settle(list(groups.values()))
        for dtype, chosen in groups.items():
            outcomes = {s: trial.outcomes[s] for s in chosen if s in trial.outcomes}
            worst = max(outcomes.values(), key=lambda outcome: SEVERITY.index(outcome[0]))
            counted = sum(outcome != NOT_COUNTED for outcome, _ in outcomes.values())
            results.append(Result(name, dtype, *worst, samples=counted))
    return results


class Trial:
    def __init__(self, verbose=False, target="cpu"):
        self._verbose, self._target = verbose, target
        self.outcomes = {}  # An (outcome, detail) for each sample.

    def settle(self, groups):
        """Finds the outcomes of lists of samples. A list is given up at its first crash."""
        chosen = [sample for group in groups for sample in group]
        if not chosen:
            return
        batch = _Batch(chosen)
        calls = {target: batch.inputs() for target in self._target.split(",")}
        try:
            program = lowering.export(batch, batch.inputs())
            results = {t: lowering.compile(program, target=t)(*xs) for t, xs in calls.items()}
        except Exception as error:
            if self._verbose:
                traceback.print_exc()
            blamed = _uncaptured(batch, error) or _refused(error)
            if not blamed and len(chosen) == 1:
                blamed = {0: outcome_of(error)}
        else:
            for number, sample in enumerate(chosen):
                faults = [
                    f"on {target}, " * (len(calls) > 1) + fault
                    for target, inputs in calls.items()
                    if (fault := fault_in(sample, results[target][number], inputs[number]))
                ]
                self._record(sample, *((WRONG, faults[0]) if faults else (PASS, "")))
            return
        for number, outcome in blamed.items():
            self._record(chosen[number], *outcome)
        if blamed:
            self.settle([[s for s in group if s not in self.outcomes] for group in groups])
        elif len(groups) > 1:
            self.settle(groups[: len(groups) // 2])
            self.settle(groups[len(groups) // 2 :])
        else:
            for sample in chosen:
                self.settle([[sample]])
                if self.outcomes[sample][0] == CRASH:
                    break

    def failures(self):
        return [
            f"{outcome}: {sample.operator}: {detail}"
            for sample, (outcome, detail) in self.outcomes.items()
            if outcome != PASS
        ]

    def _record(self, sample, outcome, detail):
        is_fault = outcome in (WRONG, CRASH)
        self.outcomes[sample] = outcome, f"{detail}; {sample}" if is_fault else detail


def _uncaptured(batch, error):
    """The samples that `torch.export` fails on by itself."""
    if not isinstance(error, lowering.ExportError):
        return {}
    try:
        with quietly():
            torch.export.export(batch, batch.inputs())
    except _Untraceable as untraceable:
        (errors,) = untraceable.args
    except Exception as reason:
        errors = {0: reason} if len(batch.calls) == 1 else {}
    else:
        errors = {}
    detail = "torch.export does not capture it"
    return {number: (NOT_COUNTED, f"{detail}: {type(e).__name__}") for number, e in errors.items()}


def _refused(error):
    """The samples that a refusal names, each with the first reason given."""
    if not isinstance(error, lowering.UnsupportedError) or not _REFUSALS.match(str(error)):
        return {}
    blamed = {}
    for line in str(error).splitlines():
        if found := _SAMPLE_NUMBER.search(line):
            number, is_fault = int(found[1]), _FAULTS.search(line)
            if is_fault or number not in blamed:
                blamed[number] = CRASH if is_fault else REFUSED, brief(line)
    return blamed


def outcome_of(error):
    text = str(error)
    if isinstance(error, lowering.Error) and _REFUSALS.match(text) and not _FAULTS.search(text):
        return REFUSED, brief(text)
    return CRASH, f"{type(error).__name__}: {brief(text)[:400]}"


def brief(error):
    text = re.sub(r"(?<=\w)\n(?=[A-Z])", ". ", str(error))
    return " ".join(_PLACE.sub("", re.sub(r" 'inputs_[\d_]+'", "", text)).split())


def fault_in(sample, results, tensors):
    """Compares the results, and then the inputs, which the operator may have written to."""
    name = sample.operator
    invariant = INVARIANTS.get(name, lambda results, *_, **__: results)

    def given(*args, **kwargs):
        return invariant(results, *args, **kwargs)

    def eager(*args, **kwargs):
        return invariant(sample.function(*args, **kwargs), *args, **kwargs)

    try:
        actual = dataclasses.replace(sample, function=given)(tensors)
    except (IndexError, RuntimeError, ValueError) as error:
        return f"the results are malformed: {error}"
    oracle = _WithInputs(name, sample.position, eager, sample.arguments)
    expected = oracle(sample.fresh_tensors())
    return mismatch(oracle, (actual, tensors), expected, values=not _UNINITIALISED.match(name))


class _WithInputs(samples.Sample):
    def __call__(self, tensors):
        return super().__call__(tensors), tensors
