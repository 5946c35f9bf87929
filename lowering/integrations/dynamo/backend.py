"""What `torch.compile(model, backend="lowering")` calls, through an entry point."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import fx
from torch._inductor import list_mode_options

from lowering.capture.composites.selection import Selection
from lowering.errors import ArgumentError
from lowering.integrations.dynamo import nodes, notices, quantized_weights
from lowering.integrations.dynamo.partition import Context
from lowering.integrations.dynamo.plan import Plan
from lowering.loops import dynamo as loop_tracing
from lowering.pipeline.options import Options
from lowering.program.preserve import DEFAULT_PRESERVE

_OPTIONS = ("preserve", "threads")

# A program from a `.pt2` file holds loops even where `loop_for` was never imported.
loop_tracing.register()


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Only plans. A partition is compiled from the first tensors that reach it."""
    context = Context(_read_options(options or {}, mode), notices.Notices())
    graph, with_parts = quantized_weights.take_apart(module.graph)
    inputs = graph.find_nodes(op="placeholder")
    output = graph.output_node()
    early = nodes.known_at_entry(graph)
    body = [n for n in graph.nodes if n.op not in ("placeholder", "output")]
    body.sort(key=lambda node: node not in early)
    eager = {node for node in body if node in early or not nodes.is_tensor_code(node)}
    for node in body:
        if node not in early and (reason := nodes.why_opaque(node)):
            context.notices.stays_eager(node, nodes.name_of(node), reason)
    plan = Plan(body, set(output.all_input_nodes), context.partition, eager=eager)

    def run(*args: Any) -> Any:
        values = dict(zip(inputs, with_parts(args), strict=True))
        plan(values)
        return nodes.substitute(output.args[0], values)

    return run


# `torch.compiler.reset` calls this.
compile_graph.reset = notices.forget  # type: ignore[attr-defined]


def _read_options(given: Mapping[str, Any], mode: str | None) -> Options:
    known = f"its options are {' and '.join(map(repr, _OPTIONS))}"
    # A mode chooses among Inductor's methods, and callers pass one whatever the backend.
    if mode is not None and mode not in (modes := list_mode_options()):
        raise ArgumentError(f"torch.compile has no mode {mode!r}; it has {', '.join(modes)}")
    if unknown := [repr(name) for name in given if name not in _OPTIONS]:
        raise ArgumentError(f"the backend 'lowering' has no option {', '.join(unknown)}; {known}")
    preserve = given.get("preserve", DEFAULT_PRESERVE)
    if isinstance(preserve, Iterator):  # Only the first graph would see its entries.
        raise ArgumentError(f"option 'preserve': expected a list, got {preserve!r}")
    for request in Selection(preserve).modules:
        warnings.warn(
            f"preserve: {request.label} has no effect under torch.compile, which inlines modules; "
            "use lowering.export to keep it",
            stacklevel=1,
        )
    ops = [entry for entry in preserve if not isinstance(entry, type)]
    return Options(ops, threads=given.get("threads"))
