"""Remembers the traced ops that read no input's data, so that they can be run for real."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakTensorKeyDictionary

from lowering.capture.fixed_values import ratios
from lowering.capture.fixed_values.ratios import Unknown

_SYMBOLIC = torch.types.py_sym_types


@dataclass(frozen=True, eq=False)
class _Slot:
    """Stands for a traced tensor. PyTorch would copy a new one that anyone else held, untraced."""

    storage: torch.UntypedStorage | None  # None if it is not dense.
    dtype: torch.dtype
    is_single: bool


@dataclass(frozen=True)
class _Step:
    op: Any
    arguments: Any  # The positional ones, and the keywords.
    results: list[Any]
    changed: set[int]  # The memories that it makes or writes to.


class Tape:
    """A memory is told by the address of its storage, which the tape keeps alive."""

    def __init__(self, model: torch.nn.Module, state: Collection[int]) -> None:
        """`state` has the memories of real tensors whose values count as unknown."""
        self.written: set[int] = set()  # The real memories that the model writes to.
        self._state = state
        self._held = {id(tensor): (tensor, name) for tensor, name in _held_tensors(model)}
        self._slots = WeakTensorKeyDictionary()
        self._steps: list[_Step] = []
        self._modes: list[Any] = []
        self._real: dict[_Slot, Tensor] = {}
        self._weights: dict[int, tuple[int, str]] = {}  # The real memory and name for a traced one.
        self._known: set[int] = set()

    def record(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        args, kwargs, result = pytree.tree_map_only(Tensor, self._slot, (args, kwargs, result))
        read, results = pytree.tree_leaves((args, kwargs)), pytree.tree_leaves(result)
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        written = _memories([given.get(a.name) for a in op._schema.arguments if a.is_write])
        self.written.update(self._weights[x][0] for x in written & self._weights.keys())
        is_known = (
            op.namespace == "aten"
            and torch.Tag.nondeterministic_seeded not in op.tags
            and written.isdisjoint(self._weights)
            and all(x.storage is not None for x in (*read, *results) if isinstance(x, _Slot))
            and _memories(read) <= self._known
            and not has_free_unbacked_symbols([x for x in read if isinstance(x, _SYMBOLIC)])
        )
        if is_known:
            self._steps.append(_Step(op, (args, kwargs), results, written | _memories(results)))
            self._known |= _memories(results)
        else:
            self._known -= written

    def number_in(self, tensor: Tensor) -> tuple[Any, dict[int, str]]:
        """A number that may be symbolic, and the names of the real memories that it depends on."""
        slot = self._slot(tensor)
        if slot.storage is None:
            raise Unknown
        value, weights = self._replayed(slot)
        return ratios.number(value, slot.dtype), weights

    def real(self, tree: Any) -> tuple[Any, dict[int, str]]:
        """The same with real tensors for the traced ones, and those names."""
        values, weights = self._replayed(pytree.tree_map_only(Tensor, self._slot, tree))
        if any(isinstance(x, (ratios.Ratio, *_SYMBOLIC)) for x in pytree.tree_leaves(values)):
            raise Unknown
        return values, weights

    def _replayed(self, slots: Any) -> tuple[Any, dict[int, str]]:
        needed, steps = _memories(slots), []
        if not needed <= self._known:
            raise Unknown
        for step in reversed(self._steps):
            if step.changed & needed:
                steps.append(step)
                needed |= _memories(step.arguments)
        values: dict[_Slot, Any] = dict(self._real)

        def value_of(x: Any) -> Any:
            if isinstance(x, _Slot) and x not in values:
                raise Unknown
            if isinstance(x, _SYMBOLIC) and x.node.expr.is_number:
                return x.node.pytype(x.node.expr)
            return values[x] if isinstance(x, _Slot) else x

        for step in reversed(steps):
            results = pytree.tree_leaves(_run(step, *pytree.tree_map(value_of, step.arguments)))
            pairs = zip(step.results, results, strict=True)
            values.update((key, value) for key, value in pairs if isinstance(key, _Slot))
        weights = dict(self._weights[x] for x in needed & self._weights.keys())
        return pytree.tree_map(value_of, slots), weights

    def _slot(self, tensor: Tensor) -> _Slot:
        """Export traces the model's own tensors as fakes, and any other that it finds as itself."""
        if isinstance(tensor, FakeTensor) and tensor.fake_mode not in self._modes:
            self._modes.append(tensor.fake_mode)
            for real, name in self._held.values():
                if (fake := tensor.fake_mode.fake_tensor_converter._get_memo(real)) is not None:
                    self._add_weight(self._slot(fake), real, name)
        if tensor not in self._slots:
            storage = tensor.untyped_storage() if _is_dense(tensor) else None
            slot = _Slot(storage, tensor.dtype, statically_known_true(tensor.numel() == 1))
            self._slots[tensor] = slot
            if type(tensor) in (Tensor, torch.nn.Parameter):
                self._add_weight(slot, *self._held.get(id(tensor), (tensor, "")))
        return self._slots[tensor]

    def _add_weight(self, slot: _Slot, real: Tensor, name: str) -> None:
        for traced in _memories(slot):
            memory = real.untyped_storage()._cdata
            self._real[slot], self._weights[traced] = real, (memory, name)
            if memory not in self._state and memory not in self.written:
                self._known.add(traced)


def _run(step: _Step, args: Any, kwargs: Any) -> Any:
    leaves = pytree.tree_leaves((args, kwargs))
    if not any(isinstance(x, (ratios.Ratio, *_SYMBOLIC)) for x in leaves):
        with ratios.for_real():
            return step.op(*args, **kwargs)
    # A fraction has no memory, so its views would miss a write.
    if step.op._schema.is_mutable or [x.is_single for x in step.results] != [True]:
        raise Unknown
    return ratios.apply(step.op, args, kwargs, step.results[0].dtype)


def _held_tensors(model: torch.nn.Module) -> Iterator[tuple[Tensor, str]]:
    for path, module in model.named_modules():
        # The last name of a tensor counts, so the tables of weights come last.
        for name, value in (vars(module) | module._parameters | module._buffers).items():
            for leaf in pytree.tree_leaves(value):
                if isinstance(leaf, Tensor):
                    yield leaf, f"{path}.{name}".removeprefix(".")


def _is_dense(tensor: Tensor) -> bool:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return tensor.layout == torch.strided and not (is_wrapped or tensor.is_nested)


def _memories(tree: Any) -> set[int]:
    slots = (x for x in pytree.tree_leaves(tree) if isinstance(x, _Slot))
    return {slot.storage._cdata for slot in slots if slot.storage is not None}
