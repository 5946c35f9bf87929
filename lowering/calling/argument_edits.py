"""What a model does to a list, dict or object that it is given, done again to the caller's."""

import functools
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lowering.calling import structure
from lowering.errors import ArgumentError


@dataclass(frozen=True)
class Edit:
    """A model with edits has the output `(its own, the new values)`."""

    argument: Any  # Its name, or its position while the model is traced.
    steps: Sequence[int | str]  # The keys and attributes that lead from it to the container.
    removed: Sequence[int | str]
    moved: Sequence[Sequence[int | str]]  # A key, and the key that held its value before.
    assigned: Sequence[Sequence[Any]]  # A key, and an index among the new values.
    is_returned: bool  # Whether the container is the model's output.

    def named(self, positional: Sequence[str]) -> "Edit":
        key = self.argument
        return replace(self, argument=positional[key] if isinstance(key, int) else key)

    def container(self, arguments: Mapping[str, Any]) -> Any:
        return functools.reduce(_entry, self.steps, arguments[self.argument])

    def check(self, arguments: Mapping[str, Any], specs: Mapping[str, structure.Structure]) -> None:
        container = self.container(arguments)
        parts = (
            part
            for name, spec in specs.items()
            for _, part in structure.leaves(arguments[name], spec, name, lambda x: x is container)
        )
        if _is_indexed(container) and not isinstance(container, MutableMapping | MutableSequence):
            problem = f"so it cannot be a {type(container).__name__}"
        elif sum(part is container for part in parts) > 1:
            problem = "so it must not be passed twice"
        else:
            return
        name = self.argument + "".join(f"[{step!r}]" for step in self.steps)
        raise ArgumentError(f"argument '{name}': the model changes it, {problem}")


def apply(edits: Sequence[Edit], arguments: Mapping[str, Any], results: tuple[Any, Any]) -> Any:
    """Gives the model's own output."""
    output, values = results
    for edit, container in [(edit, edit.container(arguments)) for edit in edits]:
        entries = {key: _entry(container, before) for key, before in edit.moved}
        entries |= {key: values[index] for key, index in edit.assigned}
        for key in reversed(edit.removed):
            container.__delitem__(key) if _is_indexed(container) else delattr(container, str(key))
        for key, value in sorted(entries.items()) if _is_list(container) else entries.items():
            if _is_list(container) and key == len(container):
                container.append(value)
            elif _is_indexed(container):
                container[key] = value
            else:
                setattr(container, str(key), value)
        output = container if edit.is_returned else output
    return output


def _is_list(container: Any) -> bool:
    return isinstance(container, Sequence)


def _is_indexed(container: Any) -> bool:
    return isinstance(container, Mapping | Sequence)


def _entry(container: Any, key: Any) -> Any:
    return container[key] if _is_indexed(container) else getattr(container, key)
