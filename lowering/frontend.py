"""The front end's two stages in order: capture, then import."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lowering.capture import constraints, interface, selection, size_one
from lowering.capture.decompose import decompose
from lowering.capture.trace import quietly, trace
from lowering.capture.training import check_inference_mode
from lowering.importer.convert import convert
from lowering.importer.rules import RULES
from lowering.importer.sizes import Facts
from lowering.importer.torch_mlir_api import import_graph
from lowering.preserve import DEFAULT_PRESERVE
from lowering.program import Program


class _Capture:
    def __init__(
        self, model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, preserve: Iterable[Any]
    ) -> None:
        self.preserved = selection.resolve(preserve, RULES)
        self.traced = trace(model, args, kwargs, dynamic_shapes)
        check_inference_mode(self.traced.program.graph_module)
        selection.check_honoured(self.traced.program.graph_module, self.preserved, RULES)
        self.program = decompose(self.traced.program, keep=RULES)
        self.interface = interface.extract(self.program)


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
    need none of them. `preserve` lists op overloads, op packets or their names, and replaces the
    defaults. The program shares the model's weights.
    """
    with quietly():
        capture = _Capture(model, args, kwargs, dynamic_shapes, preserve)
        traced, graph, inputs = capture.traced, capture.program.graph, capture.interface.inputs
        ranges = constraints.ranges_of(capture.program, inputs)
        ranges = size_one.widen(traced, inputs, ranges, dynamic_shapes)
        converted = convert(
            import_graph(graph),
            graph.find_nodes(op="placeholder"),
            capture.preserved,
            Facts(ranges),
            capture.interface.problems,
        )
        # This runs the model, so it waits until the model is known to write to nothing.
        ranges = size_one.narrow(traced, inputs, ranges)
        guards = constraints.guards_of(traced, inputs, ranges)
        guards += constraints.to_guards(converted.conditions, ranges)
        signature = interface.describe(traced, capture.interface, ranges, guards)
    return Program(
        text=converted.text,
        checked_text=converted.checked_text,
        composites=converted.composites,
        weights=capture.interface.weights,
        signature=signature,
        example_inputs=signature.flatten(*traced.example) if traced.example else None,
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
    with quietly():
        capture = _Capture(model, args, kwargs, dynamic_shapes, preserve)
        return f"{import_graph(capture.program.graph)}\n"
