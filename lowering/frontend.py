"""The front end's two stages in order: capture, then import."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from lowering import caches, foreign
from lowering.capture import modules
from lowering.capture.python_state import agreement
from lowering.capture.selection import Selection
from lowering.capture.sizes import declared, exploration, exported
from lowering.capture.sizes.variant import Explored
from lowering.capture.trace import Traced, opened, quietly, trace
from lowering.capture.training import check_inference_mode
from lowering.captured import Captured
from lowering.importer.torch_mlir_api import import_graph
from lowering.options import Options
from lowering.preserve import DEFAULT_PRESERVE
from lowering.program import Program
from lowering.stages import Compilation, Source
from lowering.variants import to_program


def _seeing_into_caches(model: Any) -> contextlib.AbstractContextManager[None]:
    """A traced program, as all of Dynamo's are, needs no registration.

    Dynamo guards on the registry, so a change to it would cause another compile on every call.
    """
    is_traced = isinstance(model, torch.export.ExportedProgram)
    return contextlib.nullcontext() if is_traced else caches.registered()


def _capture(source: Source, preserve: Any) -> Explored[Captured]:
    """The model's graphs. It has several if it treats some of the declared sizes otherwise."""
    model, args, kwargs = opened(source.model), source.args, source.kwargs
    paths, selections = modules.paths_of(model), []
    wanted = declared.read(model, args, kwargs, source.dynamic_shapes)

    def trace_once() -> Traced:
        selections.append(Selection(preserve, paths))
        with modules.marking_calls(model, selections[-1].modules):
            traced = trace(model, args, kwargs, source.dynamic_shapes if wanted is None else None)
        program = traced.program
        check_inference_mode(program.graph_module, program.graph_signature.user_inputs)
        return traced

    def capture(traced: Traced, number: int) -> Captured:
        return Captured(traced, selections[-1], {}, prefix=f"case{number}_" if number else "")

    if wanted is not None and wanted.entries:
        return agreement.reached(lambda: exploration.explore(wanted, trace_once, capture))
    return exported.as_explored(trace_once(), capture)


def export(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
) -> Program:
    """Exports a model as StableHLO, with the ops in `preserve` kept whole as composites.

    `model` is a module, a function, an `ExportedProgram` or the path of a `.pt2` file. `args`,
    `kwargs` and `dynamic_shapes` are those of `torch.export.export`; the last two kinds of model
    need none of them. `preserve` lists ops, their names, module classes or module paths, and
    replaces the defaults. The program shares the model's weights. `model` may also be StableHLO
    from another producer, as text, bytes or a path.
    """
    preserve = list(preserve) if isinstance(preserve, Iterator) else preserve
    if foreign.is_stablehlo(model):
        return Compilation(Source(model, args, kwargs, dynamic_shapes), Options(preserve)).program()
    with quietly(), _seeing_into_caches(model):
        program = to_program(_capture(Source(model, args, kwargs, dynamic_shapes), preserve))
    for note in program._notes:
        warnings.warn(note, stacklevel=2)
    return program


def import_torch(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
) -> str:
    """The Torch-dialect IR that `export` converts first, for the same arguments."""
    with quietly(), _seeing_into_caches(model):
        explored = _capture(Source(model, args, kwargs, dynamic_shapes), preserve)
        return f"{import_graph(explored.variants[0].capture.program.graph)}\n"
