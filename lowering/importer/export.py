"""The front end's two stages in order: capture, then import."""

import contextlib
import dataclasses
import gc
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from lowering.capture.composites import modules
from lowering.capture.composites.selection import Selection
from lowering.capture.gradients import tracing, whole
from lowering.capture.graphs.training import check_inference_mode
from lowering.capture.patches.containers import seeing_into_caches
from lowering.capture.python_state import agreement
from lowering.capture.repeats.ops import Unrepeatable
from lowering.capture.repeats.tracing import layers_once
from lowering.capture.sizes import declared, exploration, exported
from lowering.capture.sizes.variant import Explored
from lowering.capture.tracing.trace import Traced, opened, quietly, trace
from lowering.errors import Error
from lowering.importer.captured import Captured
from lowering.importer.rules import RULES
from lowering.importer.torch_mlir_api import import_graph
from lowering.importer.variants import to_program
from lowering.program.data import ProgramData
from lowering.program.source import Source

_log = logging.getLogger(__name__)
_ALLOCATIONS_PER_COLLECTION = 50_000


def _seeing_into_caches(model: Any) -> contextlib.AbstractContextManager[None]:
    """A traced program, as all of Dynamo's are, needs no registration.

    Dynamo guards on the registry, so a change to it would cause another compile on every call.
    """
    is_traced = isinstance(model, torch.export.ExportedProgram)
    return contextlib.nullcontext() if is_traced else seeing_into_caches()


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Each full collection goes through PyTorch's million objects. The caller holds the lock."""
    first, *others = gc.get_threshold()
    gc.set_threshold(first and max(first, _ALLOCATIONS_PER_COLLECTION), *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)


def _capture(source: Source, preserve: Any) -> Explored[Captured]:
    """The model's graphs. It has several if it treats some of the declared sizes otherwise."""
    model, args, kwargs = opened(source.model), source.args, source.kwargs
    paths, selections = modules.paths_of(model), []
    wanted = declared.read(model, args, kwargs, source.dynamic_shapes)

    def trace_once() -> Traced:
        selections.append(Selection(preserve, paths))
        sharing = layers_once(model) if source.shares_layers else contextlib.nullcontext()
        keeping = tracing.keeping(lambda: whole.kept(selections[-1].ops, RULES))
        with modules.marking_calls(model, selections[-1].modules), sharing, keeping:
            traced = trace(model, args, kwargs, source.dynamic_shapes if wanted is None else None)
        program = traced.program
        if not tracing.differentiates(program):
            check_inference_mode(program.graph_module, program.graph_signature.user_inputs)
        return traced

    def capture(traced: Traced, number: int) -> Captured:
        return Captured(traced, selections[-1], {}, prefix=f"case{number}_" if number else "")

    if wanted is not None and wanted.entries:
        return agreement.reached(lambda: exploration.explore(wanted, trace_once, capture))
    return exported.as_explored(trace_once(), capture)


def export(source: Source, preserve: Iterable[Any]) -> ProgramData:
    try:
        with quietly(), _seeing_into_caches(source.model), collecting_seldom():
            return to_program(_capture(source, preserve))
    except (Error, Unrepeatable) as error:
        if not source.shares_layers:
            raise
        _log.info("tracing each layer, as sharing them failed: %s", error)
    return export(dataclasses.replace(source, shares_layers=False), preserve)


def import_torch(source: Source, preserve: Iterable[Any]) -> str:
    """The Torch-dialect IR that `export` converts first."""
    with quietly(), _seeing_into_caches(source.model):
        explored = _capture(source, preserve)
        return f"{import_graph(explored.variants[0].capture.program.graph)}\n"
