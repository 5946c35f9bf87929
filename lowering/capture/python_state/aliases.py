"""A kept tensor is a copy. This sees where eager's would show a later write, or go out of date."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from lowering.capture.graphs import memory
from lowering.capture.objects.assignments import Pair
from lowering.capture.python_state import forms, recipes
from lowering.capture.python_state.plan import Plan, Replanned, Treatment


class Aliases:
    """A memory goes by the path of one of the model's tensors in it."""

    def __init__(self, plan: Plan, held: Mapping[str, torch.Tensor]) -> None:
        # For `recipes.source_of`.
        self.paths = {recipes.node_of(x) or id(x): path for path, x in held.items()}
        self._plan = plan
        self._by_storage = {recipes.storage(x): path for path, x in held.items()}
        self._by_path = {path: self._by_storage[recipes.storage(x)] for path, x in held.items()}
        self._written: set[str] = set()
        self._assigned: set[str] = set()

    def note_writes(self, nodes: Sequence[fx.Node], made: Mapping[str, Any]) -> None:
        """`made` has the values that the call started with, by path."""
        owners: dict[Any, Any] = memory.owners(nodes)
        written = {owners.get(x, x) for node in nodes for x in memory.written_by(node)}
        sources = (recipes.source_of(node, self.paths) for node in written)
        self._written |= {self._by_path[x] for x in sources if isinstance(x, str)}
        for path, tensor in made.items():
            is_shared = path in self._plan.aliases and isinstance(tensor, torch.Tensor)
            if is_shared and owners.get(recipes.node_of(tensor)) in written:
                self._give_up(path)

    def note_left(
        self, nodes: Sequence[fx.Node], left: Mapping[str, torch.Tensor], pairs: Sequence[Pair]
    ) -> None:
        """Takes the tensors that a call leaves in new places, and in place of others."""
        owners: dict[Any, Any] = memory.owners(nodes)

        def place(tensor: torch.Tensor) -> str | int:
            """A view of a plain attribute is fake, and so has another storage than that."""
            owner = owners.get(recipes.node_of(tensor))
            source = owner and recipes.source_of(owner, self.paths)
            if isinstance(source, str):
                return self._by_path[source]
            return self._by_storage.get(recipes.storage(tensor), recipes.storage(tensor))

        self._assigned |= {str(place(old)) for old, _ in pairs}
        successors = {place(new): str(place(old)) for old, new in pairs}
        places = [*map(place, left.values())]
        for path, where in zip(left, places, strict=True):
            others = [where, successors.get(where), "" if places.count(where) > 1 else None]
            if shared := {x for x in others if isinstance(x, str)}:
                self._plan.aliases[path] = self._plan.aliases.get(path, frozenset()) | shared

    def check(self, kept: Iterable[forms.Form]) -> None:
        """For when every call has been traced. It may change the plan."""
        for form in kept:
            shared = self._plan.aliases.get(form.path, frozenset())
            if isinstance(form, forms.Stored) and shared & self._written:
                self._give_up(form.path)
            sources = form.recipe.sources if isinstance(form, forms.Built) else []
            if isinstance(form, forms.Held):
                sources, shared = [form.source], frozenset([self._by_path[form.source]])
            memories = {self._by_path[x] for x in sources if isinstance(x, str)}
            if memories & (self._assigned | (self._written - shared)):
                self._plan.treat(form.path, Treatment.VARIABLE)

    def _give_up(self, path: str) -> None:
        if self._plan.treatment(path) < Treatment.UNKNOWN:
            self._plan.treat(path, Treatment.UNKNOWN)
            raise Replanned
        self._plan.refuse(path, "it shares memory that is written to", "keep a clone of it")
