"""Sees what `forward` assigns to attributes and containers, most of which export would lose.

A tensor that replaces one of its own shape becomes a write to the old one. Any other change is
refused if a later call is known to depend on it, and otherwise noted.
"""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_tensor
from torch.export import ExportedProgram, _trace
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils import _pytree as pytree

from lowering import caches
from lowering.capture.snapshot import ABSENT, Change, Snapshot
from lowering.errors import ExportError

_Pair = tuple[torch.Tensor, torch.Tensor]
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


@dataclass
class Assignments:
    """What was seen during one export."""

    paths: dict[int, str] = field(default_factory=dict)  # Of the model's tensors, by id.
    # For each argument, by position or name, that is a cache which the model returns: its index
    # among the leaves of the output, where a cache is one leaf.
    returned: dict[int | str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    resized: list[Change] = field(default_factory=list)
    input_memories: set[int] = field(default_factory=set)

    def is_in_an_input(self, tensor: torch.Tensor) -> bool:
        return _has_memory(tensor) and _memory(tensor) in self.input_memories

    def check(self, program: ExportedProgram) -> None:
        """Refuses a tensor that is read, and replaced by one that does not fit in its place."""
        specs = program.graph_signature.input_specs
        nodes = zip(specs, program.graph.find_nodes(op="placeholder"), strict=True)
        read = {spec.target for spec, node in nodes if node.users}
        constants = {id(x) for name, x in program.constants.items() if name in read}
        for change in self.resized:
            if change.path in read or constants & {*map(id, _tensors(change.old))}:
                raise ExportError(
                    f"the model reads '{change.path}', which is {_describe(change.old)}, and "
                    f"makes it {_describe(change.new)}; state must keep its shape and dtype, so "
                    "write into a buffer of the full size, or pass it in and return it"
                )


@contextlib.contextmanager
def watching(model: torch.nn.Module) -> Iterator[Assignments]:
    """Surrounds the export of `model`, and leaves the model as it was."""
    outside = Snapshot.of(model)
    seen = Assignments(outside.paths)
    calls = []

    def before(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        given = {key: (x, Snapshot({f"argument {key!r}": x})) for key, x in arguments.items()}
        seen.input_memories.update(map(_memory, filter(_has_memory, _tensors(arguments))))
        calls.append((Snapshot.of(model), given, [(x, x.dim()) for x in _tensors(arguments)]))

    def after(_: Any, _args: Any, output: Any) -> Any:
        held, given, ranks = calls.pop()
        if calls:  # The model calls itself.
            return output
        if any(tensor.dim() != rank for tensor, rank in ranks):  # Export would trip over this.
            raise ExportError(
                "the model changes the rank of an input in place, as with unsqueeze_; use the "
                "form without the underscore"
            )
        for key, (argument, snapshot) in given.items():
            _follow_argument(seen, key, argument, snapshot, output)
        return _write_back(_replacements(seen, held), held, output)

    is_foldable = fake_tensor.should_allow_numbers_as_tensors
    with (
        model.register_forward_pre_hook(before, with_kwargs=True, prepend=True),
        model.register_forward_hook(after),
        # Export's own account of assigned buffers sees only those of the outermost module.
        mock.patch.object(_trace, "register_buffer_assignment_hook"),
        # Tracing would really add a number to a tensor that is no buffer.
        mock.patch.object(
            fake_tensor,
            "should_allow_numbers_as_tensors",
            lambda op: is_foldable(op) and not op._schema.is_mutable,
        ),
    ):
        try:
            yield seen
        finally:
            outside.restore()


def _follow_argument(
    seen: Assignments, key: int | str, argument: Any, snapshot: Snapshot, output: Any
) -> None:
    if caches.is_cache(argument):
        for index, leaf in enumerate(pytree.tree_leaves(output, is_leaf=caches.is_cache)):
            if leaf is argument:
                seen.returned[key] = index
                return
    for change in snapshot.changes():
        if change.is_in_cache:
            raise ExportError(
                f"the model replaces a part of a cache ({change.path}) that it does not return; "
                "make the cache an argument of its own and return it, or use a StaticCache after "
                "calling its early_initialization"
            )
        seen.notes.append(
            f"the model changes a list or dict that it is given ({change.path}), which a compiled "
            "call does not do; return the new value"
        )


def _replacements(seen: Assignments, held: Snapshot) -> list[_Pair]:
    """The assignments that can become writes."""
    found: list[_Pair] = []
    lost = []
    for change in held.changes():
        old, new = change.old, change.new
        if (pairs := _pairs(old, new)) is not None:
            found += pairs
        elif change.is_in_cache:
            raise ExportError(
                f"the model holds a cache that grows or counts in Python ('{change.path}'); use a "
                "StaticCache without sliding windows, and call its early_initialization first"
            )
        elif isinstance(old, torch.Tensor) or (_tensors(old) and _may_be_state(old, new)):
            seen.resized.append(change)
        elif _may_be_state(old, new):
            lost.append(f"'{change.path}'")
    if lost:
        seen.notes.append(
            f"the model assigns to {', '.join(lost[:3])}{' and more' * (len(lost) > 3)}, but every "
            "compiled call starts from the values at export; keep state in a buffer"
        )
    return found


def _pairs(old: Any, new: Any) -> list[_Pair] | None:
    """Each old tensor with its replacement, if the two values have one form."""
    (olds, form), (news, new_form) = pytree.tree_flatten(old), pytree.tree_flatten(new)
    if form != new_form:
        return None
    pairs = [(a, b) for a, b in zip(olds, news, strict=True) if a is not b]
    are_tensors = all(isinstance(x, torch.Tensor) for pair in pairs for x in pair)
    if not are_tensors or not all(fits(b, a) for a, b in pairs):
        return None
    return [(a, b) for a, b in pairs if not isinstance(b, torch.nn.Parameter)]


def _may_be_state(old: Any, new: Any) -> bool:
    """A new attribute cannot have been read, but a counter or a tensor in place of None can."""
    if isinstance(old, _NUMBERS) and not isinstance(old, bool):
        return isinstance(new, (*_NUMBERS, torch.Tensor))
    # PyTorch's recurrent layers make a new list of their parameters.
    computed = [x for x in _tensors(new) if not isinstance(x, torch.nn.Parameter)]
    return old is not ABSENT and bool(computed)


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def _write_back(pairs: list[_Pair], held: Snapshot, output: Any) -> Any:
    pairs = [(old, new) for old, new in pairs if not is_same_view(new, old)]
    if not pairs:
        return output
    overwritten = {_memory(old) for old, _ in pairs}
    replaced = collections.Counter((id(old), id(new)) for old, new in pairs)
    for (old_id, _), count in replaced.items():
        if count < held.holders[old_id]:
            raise ExportError(
                f"the model holds '{held.paths[old_id]}' in several places, and assigns to only "
                "some, or other values to each; start each from a tensor of its own"
            )

    def kept(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone() if _memory(tensor) in overwritten else tensor

    leaves, structure = pytree.tree_flatten(output)
    output = structure.unflatten(pytree.tree_map_only(torch.Tensor, kept, leaves))
    for old, value in [(old, kept(new)) for old, new in pairs]:
        old.detach().copy_(value.detach())
    return output


def _fake(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, fake_tensor.FakeTensor):
        return tensor
    mode: Any = torch._guards.detect_fake_mode()
    return mode.from_tensor(tensor, static_shapes=True)


def _has_memory(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, fake_tensor.FakeTensor) and tensor.layout == torch.strided


def _memory(tensor: torch.Tensor) -> int:
    return _fake(tensor).untyped_storage()._cdata


def fits(new: torch.Tensor, old: torch.Tensor) -> bool:
    is_alike = new.dtype == old.dtype and new.dim() == old.dim()
    return is_alike and statically_known_true(sym_eq(new.shape, old.shape))


def is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    if _memory(a) != _memory(b) or not fits(a, b):
        return False
    return statically_known_true(sym_eq(*((*x.stride(), x.storage_offset()) for x in (a, b))))


def _describe(value: Any) -> str:
    types = [f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in _tensors(value)]
    return ", ".join(types) or "no tensor"
