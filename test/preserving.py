"""Exports a model, and compares both its StableHLO and its compiled code with eager."""

import warnings

import torch
from interpreter import interpret

import lowering


def ramp(*shape, dtype=torch.float32):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).to(dtype)


def names(program):
    return [composite.name for composite in program.composites]


def bodies(program, name):
    return str(program).count(f"func.func private @{name}.impl")


def checked(model, args, *other_args, exported=None, compiled=False, tolerance=None, **options):
    """The program, which must export without a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        program = lowering.export(exported or model, args, **options)
    assert program.portable("1.15.0")
    fast = lowering.compile(program) if compiled else None
    for inputs in (args, *other_args):
        expected = model(*inputs)
        limits = {"equal_nan": True, "rtol": tolerance, "atol": tolerance}
        torch.testing.assert_close(interpret(program, *inputs), expected, **limits)
        if fast:
            torch.testing.assert_close(fast(*inputs), expected, **limits)
    return program


def checked_exactly(model, *calls, **options):
    return checked(model, *calls, compiled=True, tolerance=0, **options)
