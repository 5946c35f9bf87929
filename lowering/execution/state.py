"""The buffers that a compiled model writes to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from lowering.calling import frameworks
from lowering.calling.frameworks import Device, Tensor, address, dtype_name
from lowering.errors import ArgumentError
from lowering.execution.library import runtime
from lowering.support import forks


class State(Mapping[str, Tensor]):
    """The current value of each buffer that the model writes to, by name. See docs/state.md.

    Calls update these in place, or replace them, so whoever reads one gets a copy.
    """

    def __init__(self, initial: Mapping[str, Tensor]) -> None:
        self._initial = {name: snapshot(value) for name, value in initial.items()}
        self._values = {name: snapshot(value) for name, value in initial.items()}
        self._lock = forks.Lock()

    def __getitem__(self, name: str) -> Tensor:
        return _read({name: self._values[name]})[name]

    def __copy__(self) -> "State":
        twin = State(self._initial)
        twin.update(_read(self._values))
        return twin

    def __contains__(self, name: object) -> bool:
        return name in self._initial

    def __iter__(self) -> Iterator[str]:
        return iter(self._initial)

    def __len__(self) -> int:
        return len(self._initial)

    def __repr__(self) -> str:
        return f"<State({', '.join(self)})>"

    def like(self, name: str) -> Tensor:
        """A tensor with the shape, the dtype and the device of a value."""
        return self._initial[name]

    def to_tensors(self) -> dict[str, Tensor]:
        """The initial and the current values, by the names that an artifact gives them."""
        parts = {"initial": self._initial, "state": _read(self._values)}
        return {f"{part}.{name}": x for part in parts for name, x in parts[part].items()}

    def update(self, values: Mapping[str, Tensor | float]) -> None:
        """Copies in new values. A failure changes nothing.

        Args:
            values: A tensor for some or all of the names. A Python number serves for a 0-d tensor.
        """
        tensors: dict[str, Any] = {}
        for name, value in values.items():
            if name not in self._initial:
                raise ArgumentError(f"'{name}' is not state; the model writes to {list(self)}")
            like = self._initial[name]
            framework, is_float = frameworks.of(like), "float" in str(like.dtype)
            is_number = type(value) is int or (type(value) is float and is_float)
            try:
                value = framework.from_number(value, dtype=like.dtype) if is_number else value
            except (OverflowError, RuntimeError, ValueError) as error:
                raise ArgumentError(
                    f"'{name}' is {like.dtype}, which cannot hold {value}"
                ) from error
            tensors[name] = framework.as_tensor(value, name, False)
            check_weight(name, str(like.dtype), like.shape, tensors[name], framework, like.device)
        copies = self._copy(tensors)
        with self._lock:
            self._values = self._values | copies

    def reset(self) -> None:
        """Goes back to the values that the model had when it was compiled."""
        self.update(self._initial)

    def restart_from(self, values: Mapping[str, Tensor]) -> None:
        self.update(values)
        self._initial = self._initial | self._copy(values)

    def _copy(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: snapshot(x, self._initial[name].device) for name, x in values.items()}

    def moved_to(self, device: Device) -> "State":
        if all(value.device == device for value in self._initial.values()):
            return self
        moved = State({name: value.to(device) for name, value in self._initial.items()})
        moved.update(self._values)
        return moved

    def step(
        self,
        names: Sequence[str],
        function: Callable[[Sequence[Tensor]], list[Tensor]],
    ) -> list[Tensor]:
        """Calls `function` with these values. Its last results are the new ones."""
        with self._lock:
            results = function([self._values[name] for name in names])
            # Another executable may go on to update these in place.
            new = [frameworks.of(x).dense(x) for x in results[-len(names) :]]
            self._values = self._values | dict(zip(names, new, strict=True))
        return results

    def lend(
        self, names: Sequence[str], function: Callable[[list[Tensor]], list[Tensor]]
    ) -> list[Tensor]:
        """Calls `function` with these values, which it updates in place."""
        if not names:
            return function([])
        with self._lock:
            return function([self._values[name] for name in names])


def _read(values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, without what a running call has written so far. It does not wait for that call."""
    here = {name: x for name, x in values.items() if x.device == frameworks.of(x).CPU}
    copies = {name: frameworks.of(x).empty_like(x) for name, x in here.items()}
    runtime.read_committed([(address(x), address(copies[n]), x.nbytes) for n, x in here.items()])
    return {name: copies[name] if name in here else snapshot(x) for name, x in values.items()}


def snapshot(tensor: Tensor, device: Device | None = None) -> Tensor:
    return frameworks.of(tensor).snapshot(tensor, device)


def check_weight(
    name: str, dtype: str, shape: Sequence[int], value: Any, framework: ModuleType, device: object
) -> None:
    """The value may be on the CPU or on `device`."""
    if not isinstance(value, framework.Tensor):
        found = type(value).__name__
    elif value.device not in (framework.CPU, device) or not framework.is_strided(value):
        found = f"a {value.layout} tensor on {value.device}"
    elif dtype_name(value.dtype) != dtype_name(dtype) or list(value.shape) != list(shape):
        found = f"{value.dtype}{list(value.shape)}"
    else:
        return
    place = "CPU" if device == framework.CPU else f"CPU or {device}"
    raise ArgumentError(
        f"weight '{name}': expected a dense {place} tensor {dtype}{list(shape)}, got {found}"
    )
