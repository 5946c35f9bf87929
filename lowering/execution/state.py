"""The buffers that a compiled model writes to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from lowering.calling.signature import CPU
from lowering.errors import ArgumentError
from lowering.support import forks


class State(Mapping[str, torch.Tensor]):
    """The current value of each buffer that the model writes to, by name. See docs/state.md.

    A call returns each new value in memory of its own, which then replaces the old one. So nothing
    is copied back, a failed call changes nothing, and a tensor read earlier stays as it was.
    """

    def __init__(self, initial: Mapping[str, torch.Tensor]) -> None:
        self._initial = {name: snapshot(value) for name, value in initial.items()}
        self._values = {name: snapshot(value) for name, value in initial.items()}
        self._lock = forks.Lock()

    def __getitem__(self, name: str) -> torch.Tensor:
        # An alias, so that reshaping it in place cannot change what native code is given.
        return self._values[name].detach()

    def __iter__(self) -> Iterator[str]:
        return iter(self._initial)

    def __len__(self) -> int:
        return len(self._initial)

    def __repr__(self) -> str:
        return f"<State({', '.join(self)})>"

    def to_tensors(self) -> dict[str, torch.Tensor]:
        """The initial and the current values, by the names that an artifact gives them."""
        parts = {"initial": self._initial, "state": self._values}
        return {f"{part}.{name}": x for part in parts for name, x in parts[part].items()}

    def update(self, values: Mapping[str, torch.Tensor | float]) -> None:
        """Copies in new values. A failure changes nothing.

        Args:
            values: A tensor for some or all of the names. A Python number serves for a 0-d tensor.
        """
        tensors: dict[str, Any] = {}
        for name, value in values.items():
            if name not in self._initial:
                raise ArgumentError(f"'{name}' is not state; the model writes to {list(self)}")
            like = self._initial[name]
            is_number = type(value) is int or (type(value) is float and like.is_floating_point())
            tensors[name] = torch.tensor(value, dtype=like.dtype) if is_number else value
            check_weight(name, str(like.dtype), like.shape, tensors[name], like.device)
        copies = self._copy(tensors)
        with self._lock:
            self._values = self._values | copies

    def reset(self) -> None:
        """Goes back to the values that the model had when it was compiled."""
        self.update(self._initial)

    def restart_from(self, values: Mapping[str, torch.Tensor]) -> None:
        self.update(values)
        self._initial = self._initial | self._copy(values)

    def _copy(self, values: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: snapshot(x, self._initial[name].device) for name, x in values.items()}

    def moved_to(self, device: torch.device) -> "State":
        if all(value.device == device for value in self._initial.values()):
            return self
        moved = State({name: value.to(device) for name, value in self._initial.items()})
        moved.update(self._values)
        return moved

    def step(
        self,
        names: Sequence[str],
        function: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]],
    ) -> list[torch.Tensor]:
        """Calls `function` with these values. Its last results are the new ones."""
        with self._lock:
            results = function([self._values[name] for name in names])
            self._values = self._values | dict(zip(names, results[-len(names) :], strict=True))
        return results


def snapshot(tensor: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    with torch.inference_mode(False):
        return tensor.detach().to(device, memory_format=torch.contiguous_format, copy=True)


def check_weight(
    name: str, dtype: str, shape: Sequence[int], value: object, device: torch.device
) -> None:
    """The value may be on the CPU or on `device`."""
    if not isinstance(value, torch.Tensor):
        found = type(value).__name__
    elif value.device not in (CPU, device) or value.layout != torch.strided or value.is_nested:
        found = f"a {value.layout} tensor on {value.device}"
    elif str(value.dtype) != dtype or list(value.shape) != list(shape):
        found = f"{value.dtype}{list(value.shape)}"
    else:
        return
    place = "CPU" if device == CPU else f"CPU or {device}"
    raise ArgumentError(
        f"weight '{name}': expected a dense {place} tensor {dtype}{list(shape)}, got {found}"
    )
