"""The containers that are not Python's own: those registered with PyTorch, and caches."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from torch.utils import _pytree as pytree

from lowering.calling import hf_caches, structure
from lowering.calling.structure import Structure


class _Registered(Structure):
    @property
    def keys(self) -> Sequence[Any] | None:
        is_struct = issubclass(self.kind, tuple) and hasattr(self.kind, "n_sequence_fields")
        if is_struct:
            return self.kind.__match_args__
        return structure.keys_in(self.context, self.children)

    @property
    def is_cache(self) -> bool:
        return hf_caches.is_cache_class(self.kind)

    def join(self, values: list[Any]) -> Any:
        built = pytree.SUPPORTED_NODES[self.kind].unflatten_fn(values, self.context)
        if isinstance(built, OrderedDict):
            # Its constructor may sort the keys, as a `ModelOutput`'s does, which has indices too.
            for key in filter(built.__contains__, self.keys or ()):
                built.move_to_end(key)
        return built

    def split(self, value: Any, name: str) -> Sequence[Any]:
        found = type(value).__name__
        if type(value) is self.kind:
            children, context = pytree.SUPPORTED_NODES[self.kind].flatten_fn(value)
            if context == self.context and len(children) == len(self.children):
                return children
            found = f"fields {context}"
        expected = f"a {self.kind.__name__} with the exported fields {self.context}"
        raise structure.misfit(name, expected, found)


class _Cache(Structure):
    def join(self, values: list[Any]) -> Any:
        return hf_caches.unflatten(values, self.context)

    def split(self, value: Any, name: str) -> Sequence[Any]:
        found = type(value).__name__
        if hf_caches.is_cache(value):
            children, context = hf_caches.flatten(value)
            if context == self.context:
                return children
            found = f"a {found} with {context[1]}"
        expected = f"a {self.context[0].rpartition(':')[2]} with the fields {self.keys}"
        raise structure.misfit(name, expected, found)


def structure_of(spec: pytree.TreeSpec) -> Structure:
    """It stays valid once the classes of caches are no longer registered."""
    if spec.is_leaf():
        return structure.LEAF
    children = tuple(map(structure_of, spec.children()))
    if pytree.SUPPORTED_NODES[spec.type].flatten_fn is hf_caches.flatten:
        return _Cache(structure.CACHE, spec.context, children)
    form = Structure if spec.type in structure.PYTHONS_OWN else _Registered
    return form(spec.type, spec.context, children)


def find_container(name: str, context: Any, children: tuple[Structure, ...]) -> Structure | None:
    """The one that was saved under this name. None if it is of transformers, which is missing."""
    is_cache = name == structure.CACHE_NAME
    if not hf_caches.can_import(hf_caches.MODULE if is_cache else name.partition(":")[0]):
        return None
    if is_cache:
        return _Cache(structure.CACHE, context, children)
    return _Registered(hf_caches.find(name, pytree.SUPPORTED_NODES), context, children)
