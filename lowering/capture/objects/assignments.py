"""Turns a tensor that replaces one of its own shape into a write to the old one."""

import collections
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils import _pytree as pytree

from lowering.calling.argument_edits import Edit
from lowering.capture.graphs.memory import memories
from lowering.capture.objects.snapshot import Change, Snapshot

Pair = tuple[torch.Tensor, torch.Tensor]


@dataclass
class Assignments:
    """What was seen during one export."""

    paths: dict[int, str] = field(default_factory=dict)  # Of the model's tensors, by id.
    # For each argument, by position or name, that is a cache which the model returns: its index
    # among the leaves of the output, where a cache is one leaf.
    returned: dict[int | str, int] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    variables: tuple[str, ...] = ()  # The names of the buffers that stand for Python's state.
    input_memories: set[int] = field(default_factory=set)

    def is_in_an_input(self, tensor: torch.Tensor) -> bool:
        return _has_memory(tensor) and bool(memories(tensor) & self.input_memories)

    def note_inputs(self, arguments: Any) -> None:
        self.input_memories |= memories([*filter(_has_memory, tensors_in(arguments))])


def replacements(changes: Iterable[Change], held: Snapshot) -> dict[Change, list[Pair]]:
    """The changes that can become writes, each with its old and new tensors."""
    changes = list(changes)
    found = {x: pairs for x in changes if (pairs := _pairs(x.old, x.new)) is not None}
    counts = collections.Counter((id(a), id(b)) for pairs in found.values() for a, b in pairs)
    kept = Snapshot({str(i): x.new for i, x in enumerate(changes) if x not in found}).objects

    def is_seen_elsewhere(change: Change) -> bool:
        if isinstance(change.old, list | dict) and id(change.old) in kept:
            return True
        return any(counts[id(a), id(b)] < len(held.holders[id(a)]) for a, b in found[change])

    return {change: pairs for change, pairs in found.items() if not is_seen_elsewhere(change)}


def _pairs(old: Any, new: Any) -> list[Pair] | None:
    """Each old tensor with its replacement, if the two values have one form."""
    (olds, form), (news, new_form) = pytree.tree_flatten(old), pytree.tree_flatten(new)
    if form != new_form:
        return None
    pairs = [(a, b) for a, b in zip(olds, news, strict=True) if a is not b and not _is_twin(a, b)]
    are_tensors = all(isinstance(x, torch.Tensor) for pair in pairs for x in pair)
    if not are_tensors or any(isinstance(b, torch.nn.Parameter) for _, b in pairs):
        return None
    return pairs if all(fits(b, a) for a, b in pairs) else None


def _is_twin(old: Any, new: Any) -> bool:
    """PyTorch's recurrent layers list their parameters anew when export gives them fake ones."""
    if type(old) is type(new) is weakref.ref:
        return isinstance(new(), torch.nn.Parameter)
    are_parameters = all(isinstance(x, torch.nn.Parameter) for x in (old, new))
    return are_parameters and _has_memory(new) and not _has_memory(old)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def write_back(pairs: list[Pair], output: Any) -> Any:
    """Gives the output, with a copy of any part that these writes would change."""
    pairs = [(old, new) for old, new in pairs if not is_same_view(new, old)]
    if not pairs:
        return output
    overwritten = memories([_fake(old) for old, _ in pairs])

    def kept(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone() if memories(_fake(tensor)) & overwritten else tensor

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


def fits(new: torch.Tensor, old: torch.Tensor) -> bool:
    is_alike = new.dtype == old.dtype and new.dim() == old.dim()
    return is_alike and statically_known_true(sym_eq(new.shape, old.shape))


def is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not memories(_fake(a)) & memories(_fake(b)) or not fits(a, b):
        return False
    return statically_known_true(sym_eq(*((*x.stride(), x.storage_offset()) for x in (a, b))))
