"""What `torch.compile(model, backend="lowering")` calls, through an entry point."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import fx
from torch._guards import detect_fake_mode
from torch._inductor import list_mode_options

from lowering.backends.native import NativeBackend, is_for_gpu
from lowering.backends.registry import find_backend
from lowering.capture.composites.selection import Selection
from lowering.capture.patches.scalar_outputs import sizes_from_data
from lowering.errors import ArgumentError
from lowering.integrations.dynamo import attributes, notices, pieces, strides
from lowering.integrations.dynamo.context import Context
from lowering.loops import dynamo as loop_tracing
from lowering.pipeline.options import Options
from lowering.program.preserve import DEFAULT_PRESERVE

_OPTIONS = ("preserve", "target", "threads")

# A program from a `.pt2` file holds loops even where `loop_for` was never imported.
loop_tracing.register()


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Only traces. A partition is compiled when the first call reaches it."""
    chosen = _read_options(options or {}, mode)
    fakes = detect_fake_mode(example_inputs)
    assert fakes is not None
    context = Context(chosen, fakes)
    module, held = attributes.as_inputs(module)
    # A loop's count and sizes come from data, whether or not Dynamo captures such values.
    with sizes_from_data(context.sizes):
        strides.correct(module)
        run = pieces.compile_in_pieces(module, [*example_inputs, *held], context)
    return lambda *args: run(*args, *held)


# `torch.compiler.reset` calls this.
compile_graph.reset = notices.forget  # type: ignore[attr-defined]


def _read_options(given: Mapping[str, Any], mode: str | None) -> Options:
    known = f"its options are {', '.join(map(repr, _OPTIONS))}"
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
    backend = find_backend(given.get("target", "cpu"))
    if not isinstance(backend, NativeBackend) or is_for_gpu(backend):
        raise ArgumentError(f"option 'target': expected a CpuBackend, got '{backend}'")
    return Options(ops, backend, given.get("threads"))
