"""Keeps what torch's tracers change in the whole process from the threads that do not trace."""

import builtins
import contextlib
import functools
import math
import operator
import random
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch._export.non_strict_utils import _tensor_min_max
from torch._higher_order_ops import utils as control_flow
from torch.export import _trace
from torch.fx import _symbolic_trace

from lowering.capture.patches.registry import (
    Context,
    Stage,
    never_compile,
    patch,
    replaced,
    switched,
)


@patch(Stage.ALWAYS)
def own_module_calls() -> Context:
    """fx would record the calls and the attributes of every thread's modules."""
    thread = threading.get_ident()

    def patch_method(
        original: Any, patcher: Any, cls: type, name: str, new: Any, **rest: Any
    ) -> None:
        here = switched(
            lambda: threading.get_ident() == thread,
            lambda _, /, *args, **kwargs: new(*args, **kwargs),
            getattr(cls, name),
        )
        original(patcher, cls, name, here, **rest)

    return replaced(_symbolic_trace._Patcher, "patch_method", patch_method)


@patch(Stage.ALWAYS)
def own_modes() -> Context:
    """Printing a tensor takes the modes off this stack for a moment, whichever thread does it."""
    modes = torch._ops._ModeStackStateForPreDispatch()
    return replaced(torch._ops, "mode_stack_state_for_pre_dispatch", lambda _: modes)


@patch(Stage.ALWAYS)
@contextlib.contextmanager
def own_flags() -> Iterator[None]:
    """Models, optimizers and `torch.compile` all ask whether they are being traced."""
    with (
        _false_elsewhere(torch.compiler.is_compiling),
        _false_elsewhere(torch.compiler.is_exporting),
        _false_elsewhere(_symbolic_trace.is_fx_tracing),
        _false_elsewhere(_symbolic_trace.is_fx_symbolic_tracing),
    ):
        yield


@contextlib.contextmanager
def _false_elsewhere(question: Any) -> Iterator[None]:
    """Changes the function itself, since many modules have imported it by name."""
    code = question.__code__
    answer = types.FunctionType(code, question.__globals__)

    def stand_in(thread: int, current: Any, answer: Any) -> bool:
        return current() == thread and answer()

    never_compile(stand_in)
    try:
        question.__defaults__ = threading.get_ident(), threading.get_ident, answer
        question.__code__ = stand_in.__code__
        yield
    finally:
        question.__code__ = code
        question.__defaults__ = None


@patch(Stage.ALWAYS)
def flag_not_put_back() -> Context:
    """Eager `torch.cond` saves fx's flag, and would set it again after our trace has ended."""

    @contextlib.contextmanager
    def then_cleared(original: Callable[[], Context]) -> Iterator[None]:
        try:
            with original():
                yield
        finally:
            _symbolic_trace._is_fx_tracing_flag = False

    return replaced(control_flow, "_set_compilation_env", then_cleared, elsewhere=True)


@patch(Stage.ALWAYS)
def own_builtins() -> Context:
    """Export replaces `max`, `min` and `math.pow`, and not quite by their like."""

    @contextlib.contextmanager
    def here(_: Any) -> Iterator[None]:
        with (
            replaced(builtins, "max", _extreme(operator.gt, torch.maximum)),
            replaced(builtins, "min", _extreme(operator.lt, torch.minimum)),
            replaced(math, "pow", _power),
        ):
            yield

    return replaced(_trace, "_override_builtin_ops", here)


def _extreme(beats: Any, of_tensors: Any) -> Callable[..., Any]:
    def find(original: Any, *args: Any, **options: Any) -> Any:
        def pick(best: Any, other: Any) -> Any:
            if isinstance(other, torch.Tensor) and other.is_floating_point():
                return torch.where(beats(other, best), other, best)  # A NaN beats nothing.
            return _tensor_min_max(best, other, real_callable=original, tensor_callable=of_tensors)

        if options or not args:
            return original(*args, **options)
        items = list(args[0]) if len(args) == 1 else args
        return functools.reduce(pick, items) if items else original(items)

    return find


def _power(original: Any, base: Any, exponent: Any) -> Any:
    if isinstance(base, (int, float)) and isinstance(exponent, (int, float)):
        return original(base, exponent)
    power = base**exponent
    return power if isinstance(power, torch.Tensor) else torch.sym_float(power)


@patch(Stage.ALWAYS)
@contextlib.contextmanager
def generators_not_rewound() -> Iterator[None]:
    """Tracing draws nothing, so to restore a generator only repeats other threads' numbers."""
    with (
        replaced(torch.random, "set_rng_state", lambda *_: None),
        replaced(random, "setstate", lambda *_: None),
    ):
        yield


@patch()
@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    """As `torch.compiler.set_stance("force_eager")`, which is for the whole process."""
    shared = eval_frame._stance

    class Stance(threading.local):
        def __getattr__(self, name: str) -> Any:
            return getattr(shared, name)

    own: Any = Stance()
    own.stance, eval_frame._stance = "force_eager", own
    try:
        yield
    finally:
        del own.stance
        if eval_frame._stance is own:
            eval_frame._stance = shared
