"""Follows each call of a layer along the tapes of earlier ones, or records it as a new one."""

import contextlib
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch

from lowering.capture.graphs import memory
from lowering.capture.patches import hooks
from lowering.capture.repeats import ops, tape
from lowering.capture.repeats.tape import Step, Tape, Value

_LEAST_LAYERS = 3


@contextlib.contextmanager
def layers_once(model: nn.Module) -> Iterator[None]:
    """A layer is an outermost module in a `ModuleList`."""
    # Export calls proxies of the modules, which share their attributes.
    paths = {
        id(vars(layer)): f"{path}.{index}"
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) >= _LEAST_LAYERS
        for index, layer in enumerate(module)
        if layer is not None
    }
    tapes: weakref.WeakKeyDictionary[Any, dict[int, Tape]] = weakref.WeakKeyDictionary()
    numbers, is_inside = itertools.count(), False

    def call(original: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_inside
        mode = None if is_inside or id(vars(module)) not in paths else proxy_tensor.get_proxy_mode()
        if mode is None:
            return original(module, *args, **kwargs)
        known = tapes.setdefault(mode.tracer, {})
        layer = _Layer(mode.tracer, known, next(numbers), paths[id(vars(module))])
        is_inside = True
        try:
            with layer:
                result = original(module, *args, **kwargs)
        finally:
            is_inside = False
        layer.finish()
        return result

    with hooks.module_calls(call):
        yield


class _Layer(TorchFunctionMode):
    """One call. While it follows tapes, its results are stand-ins that are in no graph."""

    def __init__(self, tracer: Any, tapes: dict[int, Tape], number: int, path: str) -> None:
        super().__init__()
        self._tracer, self._tapes, self._number, self._path = tracer, tapes, number, path
        self._candidates = dict(tapes)
        self._begin: fx.Node | None = None  # Once it is traced in earnest.
        self._steps: list[Step] = []
        self._skipped: list[tuple[Any, Any, list[int]]] = []
        # Which stand-ins are left at the end shows what the layer has handed out.
        self._values: list[weakref.ref[torch.Tensor]] = []
        self._held: dict[int, torch.Tensor] = {}
        self._numbers = torch.utils.weak.WeakIdKeyDictionary()
        self._inputs: list[int] = []
        self._memories: list[set[int]] = []
        self._is_repeatable = True

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        call = args, kwargs or {}
        if tape.only_asks(function) or not any(map(torch.is_tensor, tape.leaves(call))):
            return function(*call[0], **call[1])
        known = len(self._inputs)
        template = tape.mapped(self._name_input, call)
        new = self._inputs[known:]
        forms = [tape.form(self._held[number], self._memories) for number in new]
        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        key = function, tape.frozen(template), forms, autocast
        if self._begin is None:
            position = len(self._steps)
            self._keep_candidates(
                lambda x: position < len(x.steps) and x.steps[position].key == key
            )
            if self._candidates:
                self._skipped.append((function, template, new))
                return self._follow(next(iter(self._candidates.values())), position)
            self._catch_up()
        self._note_inputs(new)
        results = function(*call[0], **call[1])
        self._steps.append(Step(key, tape.mapped(self._name_result, results)))
        return results

    def finish(self) -> None:
        self._keep_candidates(lambda x: len(x.steps) == len(self._steps))
        if self._begin is None and self._candidates and self._repeat(min(self._candidates)):
            return
        if self._begin is None:
            self._catch_up()
        written = self._find_written()
        self._note(ops.END, [self._held[number] for number in written or ()])
        if self._is_repeatable and written is not None:
            values = [self._held[number] for number in range(len(self._values))]
            self._tapes[self._number] = Tape(self._steps, values, self._inputs, written)

    def _keep_candidates(self, fits: Any) -> None:
        self._candidates = {number: x for number, x in self._candidates.items() if fits(x)}

    def _add(self, tensor: torch.Tensor, is_held: bool) -> Value:
        number = self._numbers[tensor] = len(self._values)
        self._values.append(weakref.ref(tensor))
        if is_held:
            self._held[number] = tensor
        return Value(number)

    def _name_input(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        if x not in self._numbers:
            self._inputs.append(self._add(x, is_held=True).number)
        return Value(self._numbers[x])

    def _name_result(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor) and x in self._numbers:
            return Value(self._numbers[x])
        if isinstance(x, FakeTensor):
            return self._add(x, is_held=True)
        # A number would come from the elements, which differ from layer to layer.
        self._is_repeatable &= x is None
        return None

    def _follow(self, earlier: Tape, position: int) -> Any:
        def stand_in(value: Value | None) -> torch.Tensor | None:
            if value is None:
                return None
            if value.number < len(self._values):
                return self._values[value.number]()
            self._add(copy := _shallow_copy(earlier.values[value.number]), is_held=False)
            return copy

        self._steps.append(earlier.steps[position])
        return tape.mapped(stand_in, self._steps[-1].results)

    def _catch_up(self) -> None:
        """Makes the calls that were skipped."""
        self._note(ops.BEGIN, [])
        self._begin = next(iter(reversed(self._tracer.graph.nodes)))
        for (function, template, new), step in zip(self._skipped, self._steps, strict=True):
            self._note_inputs(new)
            args, kwargs = tape.mapped(
                lambda x: self._held[x.number] if isinstance(x, Value) else x, template
            )
            results = tape.leaves(function(*args, **kwargs))
            for value, result in zip(tape.leaves(step.results), results, strict=True):
                if value is not None and value.number not in self._held:
                    self._make_real(value.number, result)

    def _make_real(self, number: int, traced: torch.Tensor) -> None:
        if (stand_in := self._values[number]()) is not None:
            proxy = proxy_tensor.get_proxy_slot(traced, self._tracer)
            torch._C._swap_tensor_impl(stand_in, traced)
            proxy_tensor.set_proxy_slot(stand_in, self._tracer, proxy)
        self._held[number] = traced if stand_in is None else stand_in

    def _note(self, role: str, values: Sequence[torch.Tensor]) -> None:
        ops.NOTE(self._number, self._path, role, values)

    def _note_inputs(self, numbers: Sequence[int]) -> None:
        if numbers:
            self._note(ops.INPUT, self._parts(numbers))

    def _parts(self, numbers: Sequence[int]) -> list[torch.Tensor]:
        return [part for number in numbers for part in tape.parts(self._held[number], getattr)]

    def _find_written(self) -> list[int] | None:
        """The inputs that the layer writes to. None if a repetition could not do the same."""
        nodes = reversed(self._tracer.graph.nodes)
        own = list(itertools.takewhile(lambda node: node is not self._begin, nodes))
        if any(_is_opaque(node) for node in own):
            return None
        changed = memory.memories([x for node in own for x in memory.declared_writes(node)])
        inputs = {number: self._held[number] for number in self._inputs}
        written = [n for n, x in inputs.items() if memory.memories([*tape.parts(x)]) & changed]
        places = [memory.memories(inputs[n]) for n in written if isinstance(inputs[n], FakeTensor)]
        if [self._memories.count(place) for place in places] != [1] * len(written):
            return None
        # Each use of a constant gets a fake tensor with a storage of its own.
        has_constants = any(
            not isinstance(part, FakeTensor) for x in inputs.values() for part in tape.parts(x)
        )
        return None if has_constants and changed.difference(*places) else written

    def _repeat(self, number: int) -> bool:
        """False if what the layer hands out shares memory, which one op's results cannot."""
        earlier = self._tapes[number]
        given = [n for n, x in enumerate(self._values) if n not in self._held and x() is not None]
        places = [memory.memories(earlier.values[n]) for n in given]
        taken = memory.memories([x for n in earlier.inputs for x in tape.parts(earlier.values[n])])
        if len(taken.union(*places)) < len(taken) + len(places):
            return False
        like = [earlier.values[n] for n in (*given, *earlier.written)]
        results = ops.REPEAT(number, self._path, self._parts(self._inputs), like)
        for n, result in zip(given, results, strict=False):
            self._make_real(n, result)
        for n, result in zip(earlier.written, results[len(given) :], strict=True):
            self._held[n].copy_(result)
        return True


def _is_opaque(node: fx.Node) -> bool:
    """Whether it changes a tensor's shape, or goes with a number that comes from data."""
    if node.target is torch.ops.aten._assert_async.msg:  # As `fixed_values` leaves for each.
        return True
    is_reshaping = torch.Tag.inplace_view in getattr(node.target, "tags", ())
    changes_shape = is_reshaping and node.target is not torch.ops.aten.detach_.default
    return changes_shape or bool(node.meta.get("unbacked_bindings"))


def _shallow_copy(fake: Any) -> torch.Tensor:
    """Another object with its sizes, made without the arithmetic on them that an op would do."""
    device = fake.fake_device
    with (
        torch._C.DisableTorchFunction(),
        no_dispatch(),
        in_kernel_invocation_manager(fake.fake_mode),
    ):
        return FakeTensor(fake.fake_mode, fake, device, requires_grad=False)
