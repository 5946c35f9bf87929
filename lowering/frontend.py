"""The front end's two stages in order: capture, then import."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from lowering import caches, foreign
from lowering.capture import (
    constraints,
    examples,
    interface,
    layouts,
    markers,
    modules,
    outcomes,
    size_one,
    source,
    view_writes,
    writes,
)
from lowering.capture.custom_ops import BODY_KEY
from lowering.capture.decompose import decompose, decompositions
from lowering.capture.op_regions import mark_ops
from lowering.capture.origin import Origin
from lowering.capture.probes import Probe
from lowering.capture.selection import Selection, functional_form
from lowering.capture.trace import Traced, opened, quietly, trace
from lowering.capture.training import check_inference_mode
from lowering.errors import UnsupportedError
from lowering.importer import complex_ops
from lowering.importer.convert import Converted, convert
from lowering.importer.rules import RULES
from lowering.importer.sizes import Facts
from lowering.importer.torch_mlir_api import import_graph
from lowering.options import Options
from lowering.preserve import DEFAULT_PRESERVE
from lowering.program import Program
from lowering.report import SourceOp
from lowering.stages import Compilation, Source


def _seeing_into_caches(model: Any) -> contextlib.AbstractContextManager[None]:
    """A traced program, as all of Dynamo's are, needs no registration.

    Dynamo guards on the registry, so a change to it would cause another compile on every call.
    """
    is_traced = isinstance(model, torch.export.ExportedProgram)
    return contextlib.nullcontext() if is_traced else caches.registered()


def _trace(
    model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, preserve: Iterable[Any]
) -> tuple[Traced, Selection]:
    model = opened(model)
    selection = Selection(preserve, modules.paths_of(model))
    with modules.marking_calls(model, selection.modules):
        traced = trace(model, args, kwargs, dynamic_shapes)
    check_inference_mode(traced.program.graph_module, traced.program.graph_signature.user_inputs)
    return traced, selection


class _Capture:
    """`opaque` has the custom ops not to look into, by source node, each with the reason."""

    def __init__(self, traced: Traced, selection: Selection, opaque: Mapping[str, str]) -> None:
        self._selection, self.opaque = selection, dict(opaque)
        edited = source.flat_copy(traced.program)
        self._sources = outcomes.source_nodes(edited.graph_module)
        view_writes.redirect(edited.graph_module)
        self.layouts = layouts.pin(edited)
        written = writes.prepare(edited, traced)
        modules.mark_recorded_calls(edited, selection.modules)
        self._notes = list(traced.assignments.notes)
        for module in source.graph_modules(edited.graph_module):
            self._notes += markers.remove_unpaired(module.graph)
        mark_ops(edited, selection, RULES, self.opaque)
        nodes = self._nodes = {node.name: node for node in source.all_nodes(edited.graph_module)}
        # The custom ops whose bodies were traced without being asked for.
        self.traced_ops = {
            Origin.of(n).node for n in nodes.values() if n.meta.get(BODY_KEY) is False
        }
        self.edited = edited if any(BODY_KEY in node.meta for node in nodes.values()) else None
        self._decompositions = decompositions(keep=RULES)
        self.program = decompose(edited, self._decompositions, {*filter(selection.names, RULES)})
        self.interface = interface.extract(self.program, written)

    def convert(self, ranges: constraints.Ranges) -> Converted:
        graph = self.program.graph
        return convert(
            import_graph(graph),
            graph.find_nodes(op="placeholder"),
            len(self.interface.weights),
            set(filter(self._is_preserved, source.all_nodes(self.program.graph_module))),
            Facts(ranges),
        )

    def probe(
        self, traced: Traced, model: torch.nn.Module, branches: constraints.Branches
    ) -> Probe:
        """The graph that it tries has the bodies of custom ops, which may ask for sizes too."""
        program = traced.program if self.edited is None else self.edited
        inputs, has_state = self.interface.inputs, bool(self.interface.state)
        return Probe(Traced(program, model, traced.example), inputs, self._run, branches, has_state)

    def _run(self, leaves: list[Any]) -> dict[int, Any]:
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        interpreter = fx.Interpreter(self.program.graph_module)
        results = interpreter.run(*self.interface.weights.values(), *tensors)
        computed = (torch.Tensor, *torch.types.py_sym_types)
        outputs = enumerate(self.interface.outputs)
        found = dict(zip((i for i, x in outputs if isinstance(x, computed)), results, strict=False))
        if self.interface.sharing and self.interface.sharing.ties:
            return found  # Here the inputs do not share the memory that the graph counts on.
        # At size 1, a write to a reshaped copy of an input may be a write to a view of it.
        inputs = dict(enumerate(tensors))
        inputs.update(zip(self.interface.written, results[len(found) :], strict=False))
        return found | {len(self.interface.outputs) + i: x for i, x in inputs.items()}

    def _is_preserved(self, node: fx.Node) -> bool:
        if complex_ops.are_involved_in(node):
            return False
        # A condition is asked about the user's own node, if that is a call of the same op.
        written = self._nodes.get(Origin.of(node).node, node)
        is_same = functional_form(written.target) is node.target
        return str(node.target) in RULES and bool(
            self._selection.match(written if is_same else node)
        )

    def report(self, trail: outcomes.Trail) -> tuple[list[SourceOp], list[str]]:
        module = self.program.graph_module
        ops = list(outcomes.describe(self._sources, module, trail, self._decompositions, RULES))
        notes = [*self._selection.unmatched(), *self._notes, *outcomes.unused_calls(trail)]
        notes += outcomes.unhonoured(self._selection.requests, ops)
        notes += outcomes.custom_calls(ops, trail, self.opaque)
        return ops, list(dict.fromkeys(notes))


def _lower(
    traced: Traced, selection: Selection, dynamic_shapes: Any, opaque: Mapping[str, str]
) -> tuple[_Capture, constraints.Ranges, Converted]:
    capture = _Capture(traced, selection, opaque)
    inputs = capture.interface.inputs
    ranges = constraints.ranges_of(capture.program, inputs)
    ranges = size_one.widen(traced, inputs, ranges, dynamic_shapes)
    try:
        return capture, ranges, capture.convert(ranges)
    except UnsupportedError as error:
        refused = {
            node: f"an op in it cannot be lowered: {reason}"
            for node, _, reason in error.ops
            if node in capture.traced_ops and node not in opaque
        }
        if not refused:
            raise
    return _lower(traced, selection, dynamic_shapes, {**opaque, **refused})


def _sizes_served(
    traced: Traced, capture: _Capture, ranges: constraints.Ranges, conditions: Sequence[Any]
) -> tuple[constraints.Ranges, list[str], list[str]]:
    """The ranges and guards that a call is checked against, and notes on them."""
    if not ranges:
        return ranges, [], []
    inputs, model = capture.interface.inputs, traced.module
    guards = constraints.recorded_guards(inputs, ranges)
    if model is not None:
        branches = constraints.unrecorded_guards(traced.branches, inputs, ranges, guards)
        probe = capture.probe(traced, model, branches)
        ranges = size_one.narrow(probe, ranges, conditions)
        needed = size_one.needed_guards(probe, ranges, guards, conditions)
        notes = size_one.unproven(probe, ranges, needed)
        return ranges, constraints.to_guards([*needed, *conditions], ranges), notes
    # Without the model, only the bodies of custom ops can be asked about size 1.
    if capture.edited is not None and traced.example is None:
        ranges = {symbol: (max(low, 2), high) for symbol, (low, high) in ranges.items()}
    elif capture.edited is not None:
        model = traced.program.module(check_guards=False)
        model.validate_inputs = False  # type: ignore[assignment]
        ranges = size_one.narrow(capture.probe(traced, model, {}), ranges, conditions)
    saved = constraints.saved_guards(traced.program, inputs, ranges)
    return ranges, [*constraints.to_guards([*guards, *conditions], ranges), *saved], []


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

    def attempt(given: Any, keywords: Any, shapes: Any) -> Program:
        program = _export(model, given, keywords, shapes, preserve)
        if given is args and keywords is kwargs:
            return program
        return program._replace(example_inputs=program._signature.flatten(args or (), kwargs))

    with quietly(), _seeing_into_caches(model):
        program, notes = examples.with_wide_example(model, args, kwargs, dynamic_shapes, attempt)
    for note in (notes := [*notes, *program._notes]):
        warnings.warn(note, stacklevel=2)
    return program._replace(notes=notes)


def _export(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, preserve: Any) -> Program:
    traced, selection = _trace(model, args, kwargs, dynamic_shapes, preserve)
    dynamic = constraints.dynamic_inputs(traced.program)
    capture, ranges, converted = _lower(traced, selection, dynamic_shapes, {})
    ranges, guards, size_notes = _sizes_served(traced, capture, ranges, converted.conditions)
    signature = interface.describe(traced, capture.interface, ranges, guards)
    signature = dataclasses.replace(signature, layouts=capture.layouts)
    source_ops, notes = capture.report(converted.trail)
    notes += size_notes
    notes += [
        f"dimension {dim} of '{name}' is no longer dynamic: a custom op's body or a decomposition "
        "used its size as a Python int; compute with x.shape, and not with len() or int()"
        for name, dim in sorted(dynamic - constraints.dynamic_inputs(traced.program))
    ]
    return Program(
        text=converted.text,
        checked_text=converted.checked_text,
        composites=converted.composites,
        weights=capture.interface.weights,
        signature=signature,
        example_inputs=signature.flatten(*traced.example) if traced.example else None,
        source_ops=source_ops,
        notes=notes,
    )


def import_torch(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
) -> str:
    """The Torch-dialect IR that `export` converts, for the same arguments."""

    def attempt(args: Any, kwargs: Any, dynamic_shapes: Any) -> str:
        capture = _Capture(*_trace(model, args, kwargs, dynamic_shapes, preserve), opaque={})
        return f"{import_graph(capture.program.graph)}\n"

    with quietly(), _seeing_into_caches(model):
        return examples.with_wide_example(model, args, kwargs, dynamic_shapes, attempt)[0]
