"""Takes one architecture through export and compile, and compares it with eager."""

import collections
import contextlib
import copy
import time
import traceback
from unittest import mock

import torch
from models import outputs
from survey import building, catalogue, handwritten

import lowering
from lowering.capture import patterns

STEPS = ("build", "export", "compile")
_ERRORS = 3  # How many times eager's own error a result may have, and count as rounding.


def run(name, until="compile", dtype="float32", dynamic=()):
    """The record of what happened. See `report.py` for the outcomes."""
    record = {"name": name}
    try:
        if not catalogue.is_text_or_vision(name):
            return record | {"outcome": "other"}
        with torch.no_grad():
            model, draw, record["without_images"] = building.build(name, getattr(torch, dtype))
    except Exception as error:
        problem = str(error) if isinstance(error, building.Unbuilt) else building.describe(error)
        return record | {"outcome": "unbuilt", "cause": problem}
    try:
        with torch.no_grad():
            record["outcome"] = _steps(model, draw, until, dynamic, record)
    except lowering.Error as error:
        outcome = "crashed" if isinstance(error, lowering.ToolError) else "refused"
        record |= {"outcome": outcome, "cause": str(error)[:1000]}
    except Exception:
        record |= {"outcome": "crashed", "cause": traceback.format_exc(-4)}
    return record


def _steps(model, draw, until, dynamic, record):
    example = draw()
    counts = handwritten.count(model, example)
    record["inputs"] = {name: list(value.shape) for name, value in example.items()}
    record["written"] = dict(collections.Counter(kind for kind, _ in counts.elements()))
    if until == "build":
        return "built"
    shapes = _dynamic_shapes(example, dynamic)
    start = time.process_time()
    with _timing_recognition(record):
        program = lowering.export(model, (), example, dynamic_shapes=shapes)
    record["export_seconds"] = round(time.process_time() - start, 3)
    record["ops"] = len(program.source_ops)
    record["missed"], record["surplus"] = handwritten.score(model, counts, program)
    if until == "export":
        return "exported"
    fast, given = lowering.compile(program, threads=1), _resized(draw(), dynamic)
    actual = fast(**given)
    if "random_seed" in program.weights:  # Any difference would pass for eager's own error.
        return "random"
    return _judge(actual, model, given, record)


@contextlib.contextmanager
def _timing_recognition(record):
    record["recognise_seconds"] = 0.0
    recognise = patterns.recognise

    def timed(*args, **kwargs):
        start = time.process_time()
        try:
            return recognise(*args, **kwargs)
        finally:
            record["recognise_seconds"] += time.process_time() - start

    with mock.patch.object(patterns, "recognise", timed):
        yield


def _dynamic_axes(inputs, dynamic):
    """Images in one list of patches have no batch, and only text has a length."""
    batch = len(inputs.get("input_ids", next(iter(inputs.values()))))
    text = inputs["input_ids"].shape if "input_ids" in inputs else None
    return {
        name: [0] * ("batch" in dynamic and len(value) == batch)
        + [1] * ("length" in dynamic and value.shape[:2] == text)
        for name, value in inputs.items()
    }


def _dynamic_shapes(example, dynamic):
    shapes, found = torch.export.ShapesCollection(), _dynamic_axes(example, dynamic)
    for name, axes in found.items():
        shapes[example[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    return shapes if any(found.values()) else None


def _resized(inputs, dynamic):
    for name, axes in _dynamic_axes(inputs, dynamic).items():
        for axis in axes:
            inputs[name] = inputs[name].narrow(axis, 1, inputs[name].shape[axis] - 1).clone()
    return inputs


def _judge(actual, model, given, record):
    """Where eager's own rounding passes the tolerance, a run in a wider type decides."""
    expected = model(**given)
    try:
        record["difference"] = outputs.compare(actual, expected)
        return "matched"
    except AssertionError as error:
        record["cause"] = " ".join(str(error).split())[:400] or "the results' structures differ"
    with contextlib.suppress(AssertionError), _FirstOfTies():
        record["difference"] = outputs.compare(actual, model(**given))
        return "tied"
    wider = torch.float64 if next(model.parameters()).dtype == torch.float32 else torch.float32
    wide = {name: x.to(wider) if x.is_floating_point() else x for name, x in given.items()}
    exact = copy.deepcopy(model).to(wider)(**wide)
    with contextlib.suppress(AssertionError):
        pairs = zip(_tensors(actual, expected), _tensors(exact, expected), strict=True)
        if all(
            _error(ours, best) <= _ERRORS * _error(own, best) for (ours, own), (best, _) in pairs
        ):
            return "rounded"
    return "wrong"


class _FirstOfTies(torch.overrides.TorchFunctionMode):
    """PyTorch leaves it open which of several equal elements `topk` takes."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_topk = function in (torch.topk, torch.Tensor.topk)
        return (_stable_topk if is_topk else function)(*args, **(kwargs or {}))


def _stable_topk(input, k, dim=-1, largest=True, sorted=True):
    both = input.sort(dim=dim, descending=largest, stable=True)
    return torch.return_types.topk([x.narrow(dim, 0, k) for x in both])


def _tensors(actual, expected):
    pairs = outputs.tensor_pairs(actual, expected)
    assert all(a.shape == b.shape for a, b in pairs)
    return [(a, b) for a, b in pairs if a.numel()]


def _error(tensor, exact):
    return torch.where(tensor == exact, 0, tensor.double() - exact.double()).abs().max()


def warm_up():
    """What PyTorch imports and fills in on first use would be paid for in every child."""
    with torch.no_grad():
        model, draw, _ = building.build("llama")
        lowering.export(model, (), draw())
        lowering.compile(torch.nn.ReLU().eval(), (torch.ones(2),), threads=1)(torch.ones(2))
