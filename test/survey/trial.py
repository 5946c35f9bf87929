"""Takes one architecture through export and compile, and compares it with eager."""

import collections
import contextlib
import copy
import importlib
import time
import traceback
from unittest import mock

import torch
from models import outputs
from survey import building, catalogue, handwritten
from torch.utils import _pytree as pytree

import lowering

STEPS = ("build", "export", "compile")
_HALF_ERRORS = 4  # How many times eager's own error a result in half precision may have.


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
    try:
        record["difference"] = _compare(fast, model, given)
    except AssertionError as error:
        record["cause"] = " ".join(str(error).split())[:400] or "the results' structures differ"
        return "wrong"
    return "matched"


@contextlib.contextmanager
def _timing_recognition(record):
    record["recognise_seconds"] = 0.0
    try:
        patterns = importlib.import_module("lowering.capture.patterns")
        recognise = patterns.recognise
    except (ImportError, AttributeError):
        yield
        return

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


def _compare(fast, model, given):
    """Half precision is held against float32, beside eager's own error."""
    if all(weight.dtype.itemsize > 2 for weight in model.parameters()):
        return outputs.compare_call(fast, model, **given)
    wide = pytree.tree_map(lambda x: x.float() if x.is_floating_point() else x, given)
    exact = copy.deepcopy(model).float()(**wide)
    ours, eagers = (float(outputs.distance(run(**given), exact)) for run in (fast, model))
    assert ours <= _HALF_ERRORS * eagers, f"it is {ours} from float32, and eager is {eagers}"
    return f"{ours:.1e}"


def warm_up():
    """What PyTorch imports and fills in on first use would be paid for in every child."""
    with torch.no_grad():
        model, draw, _ = building.build("llama")
        lowering.export(model, (), draw())
        lowering.compile(torch.nn.ReLU().eval(), (torch.ones(2),), threads=1)(torch.ones(2))
