"""Sees what `forward` does to the containers and objects that it is given."""

import itertools
from typing import Any

import torch
from torch.utils import _pytree as pytree

from lowering.calling import hf_caches
from lowering.calling.argument_edits import Edit
from lowering.capture.objects import assignments
from lowering.capture.objects.snapshot import Change, Record, Snapshot, is_same
from lowering.capture.objects.tables import ABSENT
from lowering.capture.python_state.plan import Refusal
from lowering.errors import ExportError

_RESULTS = (torch.Tensor, bool, int, float, str, type(None), *torch.types.py_sym_types)


class Arguments:
    """Those of one traced call, by position or name."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._values: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        self.snapshots = {key: Snapshot({f"argument {key}": x}) for key, x in self._values.items()}
        self._ranks = [(x, x.dim()) for x in assignments.tensors_in(self._values)]

    def settle(self, output: Any) -> tuple[Any, dict[int | str, int], tuple[Edit, ...]]:
        """The output with the values for the edits, then `Assignments.returned`, and the edits."""
        if any(tensor.dim() != rank for tensor, rank in self._ranks):  # Export would trip over it.
            raise ExportError(
                "the model changes the rank of an input in place, as with unsqueeze_; use the "
                "form without the underscore"
            )
        leaves = pytree.tree_leaves(output, is_leaf=hf_caches.is_cache)
        returned, edits = {}, []
        values: list[Any] = []
        for key, snapshot in self.snapshots.items():
            argument = self._values[key]
            places = [i for i, leaf in enumerate(leaves) if leaf is argument]
            changes = list(snapshot.changes())
            if hf_caches.is_cache(argument) and places:
                returned[key] = places[0]
                continue
            for record, group in itertools.groupby(changes, lambda change: change.record):
                edits.append(_edit(key, snapshot, record, list(group), values, output))
        return (output, values) if edits else output, returned, tuple(edits)

    def restore(self) -> None:
        for snapshot in self.snapshots.values():
            snapshot.restore()


def _refuse_counts(changes: list[Change]) -> None:
    """The count is fixed at export, so the cache would serve one call, and no other."""
    for change in changes:
        if type(change.old) is int:
            raise Refusal(
                change.path,
                "a count that a cache keeps in Python, as one with sliding windows does; let the "
                "model hold the cache, or use lowering.compile_generator",
            )


def _edit(
    key: int | str,
    snapshot: Snapshot,
    record: Record,
    changes: list[Change],
    values: list[Any],
    output: Any,
) -> Edit:
    """Appends to `values`."""
    if record.is_in_cache:
        _refuse_counts(changes)
        raise Refusal(
            changes[0].path,
            "a part of a cache that it does not return; make the cache an argument of its own and "
            "return it, or use a StaticCache after calling its early_initialization",
        )
    steps: list[Any] = []
    inner = record.owner
    while id(inner) != next(iter(snapshot.objects)):
        holder = snapshot.holders[id(inner)][0]
        steps, inner = [holder.key, *steps], holder.record.owner
    removed, moved, assigned = [], [], []
    for change in changes:
        is_plain = all(type(x) in (int, str) for x in (*steps, change.key))
        if not is_plain or isinstance(record.owner, set | torch.nn.Module):
            raise Refusal(change.path, _CANNOT)
        earlier = [k for k, x in record.before.items() if is_same(x, change.new)]
        if change.new is ABSENT:
            removed.append(change.key)
        elif earlier:
            moved.append([change.key, earlier[0]])
        elif all(isinstance(x, _RESULTS) for x in pytree.tree_leaves(change.new)):
            assigned.append([change.key, len(values)])
            values.append(change.new)
        else:
            raise Refusal(change.path, _CANNOT)
    return Edit(key, steps, removed, moved, assigned, output is record.owner)


_CANNOT = "which a compiled call cannot do to the caller's; return the new value"
