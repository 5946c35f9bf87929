"""Runs `torch.export` on whatever the user gave as a model."""

import contextlib
import functools
import inspect
import os
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from lowering.capture import fixed_values, patches
from lowering.capture.gradients import tracing as gradients
from lowering.capture.objects.assignments import Assignments
from lowering.capture.objects.replica import replica
from lowering.capture.patches import keywords
from lowering.capture.tracing import assumptions, extent, idioms, reseeding
from lowering.errors import ArgumentError, Error, ExportError, FormatError
from lowering.program.origin import is_user_file


@dataclass(frozen=True)
class Traced:
    """`module` is None where the user gave a program that was exported already."""

    program: ExportedProgram
    module: torch.nn.Module | None
    example: tuple[tuple[Any, ...], dict[str, Any]] | None
    assignments: Assignments = field(default_factory=Assignments)


class _FunctionModule(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.training = False
        try:
            inspect.signature(function)
            self.forward = function
        except ValueError:  # Built-in functions have no signature.
            self.forward = lambda *args, **kwargs: function(*args, **kwargs)


def quietly() -> contextlib.AbstractContextManager[None]:
    """Lets this thread alone trace, and hides its warnings and logs."""
    return patches.applied()


def trace(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> Traced:
    if args is not None and not isinstance(args, tuple | list):
        raise ArgumentError(
            f"argument 'args': expected a tuple of example inputs such as (x,), "
            f"got {type(args).__name__}"
        )
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise ArgumentError(f"argument 'kwargs': expected a dict, got {type(kwargs).__name__}")
    given = None if args is None and kwargs is None else (tuple(args or ()), dict(kwargs or {}))
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise ArgumentError(
                "argument 'dynamic_shapes': the shapes of an exported program are already "
                "decided; pass it to torch.export.export, or pass the module here"
            )
        extent.check_program(model)
        return Traced(model, None, given if given and any(given) else model.example_inputs)
    if not callable(model) or isinstance(model, type):
        raise ArgumentError(
            "argument 'model': expected a module, a function, an ExportedProgram or the path "
            f"of a .pt2 file, got {model if isinstance(model, type) else type(model).__name__}"
        )
    if given is None:
        raise ArgumentError("argument 'args': a module or function needs a tuple of example inputs")
    extent.check_arguments(*given)
    module = as_module(model)
    for path, part in module.named_modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise ExportError(
                f"{f'module {path!r}' if path else 'the model'} is TorchScript, which torch.export "
                "cannot trace; use the module that it was made from"
            )
    export = functools.partial(_export, module, *given, dynamic_shapes)
    attempt = functools.partial(assumptions.settled, module, given, export)
    with quietly():
        program, assignments = gradients.where_needed(
            module, functools.partial(fixed_values.where_needed, module, attempt)
        )
    extent.check_program(program)
    return Traced(program, module, given, assignments)


def as_module(model: Callable[..., Any]) -> torch.nn.Module:
    return model if isinstance(model, torch.nn.Module) else _FunctionModule(model)


def opened(model: Any) -> Any:
    """The program in a `.pt2` file, or a replica of a module or a function, to trace or to run."""
    extent.check_modules(model)
    if isinstance(model, str | os.PathLike):
        return _load(model)
    return replica(model) if callable(model) and not isinstance(model, ExportedProgram) else model


def _load(path: str | os.PathLike[str]) -> ExportedProgram:
    if not os.path.isfile(path):
        raise ArgumentError(f"argument 'model': there is no file {os.fspath(path)}")
    try:
        return torch.export.load(path)
    except Exception as error:
        raise FormatError(
            f"{os.fspath(path)} is not a readable .pt2 file, nor is it named like StableHLO (.mlir "
            f"or .mlirbc): {error}"
        ) from error


def _export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    assignments: Assignments,
) -> ExportedProgram:
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"the example inputs do not fit the model: {error}") from error
    args, kwargs = _without_repeats((args, kwargs))
    try:
        with (
            patches.applied(patches.Stage.EXPORT),
            keywords.listed_once(module, args, kwargs),
            idioms.traced(assignments),
            extent.counting_nodes(),
        ):
            export = functools.partial(
                torch.export.export, module, args, kwargs, dynamic_shapes=dynamic_shapes
            )
            return gradients.at_its_depth(lambda: reseeding.noted(export))
    except Error:
        raise
    except Exception as error:
        problem = failure("torch.export could not capture the model", error)
        raise ExportError(f"{problem}{_advice_on_example(module, args, kwargs)}") from error


def _advice_on_example(module: torch.nn.Module, args: Any, kwargs: Any) -> str:
    parameters = inspect.signature(module.forward).parameters
    if any(isinstance(x, Mapping) and not parameters.keys().isdisjoint(x) for x in args):
        return "\nTo pass the entries of a mapping as keywords, give it as `args`, in no tuple."
    leaves = pytree.tree_leaves((args, kwargs))
    kinds = {isinstance(x, torch.Tensor) for x in leaves if hasattr(x, "__dlpack__")}
    if leaves and kinds != {True}:
        return '\nAn example needs torch tensors, which a tokenizer gives with return_tensors="pt".'
    return ""


def failure(what: str, error: Exception) -> ExportError:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_user_file(f.filename)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return ExportError(f"{what}{place}: {_advice(error)}{type(error).__name__}: {error}")


def _advice(error: Exception) -> str:
    """Comes before PyTorch's own words, which run to many lines."""
    if isinstance(error, GuardOnDataDependentSymNode | DataDependentOutputException):
        return (
            "Python needs a value that depends on the data in a tensor. Write a loop over such "
            "values with lowering.loop_for or torch.while_loop, and a branch with torch.cond. "
            "Read a size with .item(), and not with int().\n"
        )
    if "specialized it to be a constant" in str(error):
        return (
            "the model fixes a size that was declared dynamic. If a Python loop runs over that "
            "size, write it with lowering.loop_for.\n"
        )
    return ""


def _without_repeats(example: Any) -> Any:
    """Export would take a tensor that is passed twice to be one input on every call."""
    seen = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        is_repeat = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone().requires_grad_(tensor.requires_grad) if is_repeat else tensor

    tensors = [id(leaf) for leaf in pytree.tree_leaves(example) if isinstance(leaf, torch.Tensor)]
    if len(set(tensors)) == len(tensors):
        return example
    return pytree.tree_map_only(torch.Tensor, distinct, example)
