"""A compiled model that is called like the original, whichever back end runs it."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from lowering.calling import frameworks
from lowering.calling.frameworks import Tensor
from lowering.calling.signature import Signature
from lowering.calling.weight_parts import with_parts
from lowering.errors import ArgumentError, UnsupportedError
from lowering.execution.artifact import WeightSpec
from lowering.execution.state import State, check_weight
from lowering.machine.kernel_cache import CacheReport
from lowering.machine.manifest import Kernel

_NAMES_LISTED = 5


class Executable(ABC):
    """A compiled model, which is called like the original. See docs/usage.md.

    `lowering.compile` and `lowering.load` return one. Many threads may call it at once.

    Attributes:
        cache_report: The names of the kernels that were `built`, and of those `reused`.

    Example:
        >>> fast(x).shape
        torch.Size([2, 4])
    """

    def __init__(self, signature: Signature, specs: Sequence[WeightSpec], state: State) -> None:
        self.cache_report = CacheReport()
        self.signature, self._weight_specs, self._state = signature, specs, state
        self._framework = frameworks.named(signature.framework)
        self.device = self._framework.CPU  # Where the arguments, the results and the state are.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self.signature.flatten(args, kwargs, self.device)
        return self.signature.finish_call(args, kwargs, inputs, self._advance(inputs))

    def generate(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(
            "an executable has only the model's forward; to generate text, call "
            "lowering.compile_generator(model).generate(...)"
        )

    def __repr__(self) -> str:
        inputs = ", ".join(f"{spec.name}: {spec}" for spec in self.signature.inputs)
        return f"<Executable({inputs}), {self._describe_code()}>"

    @property
    def kernels(self) -> list[Kernel]:
        """The kernels that a call runs.

        Each has a `name`, a hash of its `structure`, its `schedule`, its `target` and its number
        of `calls`.
        """
        return []

    @property
    def state(self) -> State:
        """The buffers that the model writes to. Assign another executable's to share them."""
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        if not isinstance(state, State):
            raise ArgumentError(
                f"expected another executable's state, got {type(state).__name__}; to copy "
                "values in, call state.update"
            )
        for spec in self.signature.state:
            if spec.name not in state:
                raise ArgumentError(f"the state lacks '{spec.name}'; it has {list(state)}")
            like, value = self.state.like(spec.name), state.like(spec.name)
            if type(value) is type(like) and value.device != like.device:
                raise ArgumentError(
                    f"the state is on {value.device} and this model runs on {like.device}; to "
                    "copy values in, call state.update"
                )
            self._check_weight(spec.name, str(spec.dtype), like.shape, value)
        self._state = state

    def update_weights(self, state_dict: Mapping[str, Tensor]) -> None:
        """Takes new values for the weights, without compiling. A failure changes nothing.

        Weights that the model's own `state_dict()` lacks, such as non-persistent buffers, stay as
        they are unless given. So does the state, for which a given value is also the one that
        `state.reset()` goes back to.

        Args:
            state_dict: It must be complete, since only the prepared form of the old values is
                held. Keys that the compiled model does not use are ignored.

        Example:
            >>> fast.update_weights(model.state_dict())
        """
        if not isinstance(state_dict, Mapping):
            raise ArgumentError(f"expected a state_dict, got {type(state_dict).__name__}")
        specs, kept = self._weight_specs, self._kept_weights()
        weights = {s.name: kept[s.name] for s in specs if s.is_kept}
        weights.update(with_parts(state_dict))
        if missing := [spec.name for spec in specs if spec.name not in weights]:
            more = f" and {len(missing) - _NAMES_LISTED} more" * (len(missing) > _NAMES_LISTED)
            raise ArgumentError(
                f"the state_dict lacks {', '.join(missing[:_NAMES_LISTED])}{more}; every weight is "
                "needed, named as in Program.weights, since only their prepared form is held"
            )
        for name in weights.keys() & {*(spec.name for spec in specs), *self.state}:
            weights[name] = self._framework.as_tensor(weights[name], name, False)
        for spec in specs:
            self._check_weight(spec.name, spec.dtype, spec.shape, weights[spec.name])
            is_restricted = spec.name in self.signature.finite_weights
            if is_restricted and not (abs(weights[spec.name]) < math.inf).all():
                raise ArgumentError(
                    f"weight '{spec.name}' holds an infinity or a NaN, which would spoil a whole "
                    "output channel of a transposed convolution; make it finite"
                )
        state = {name: weights[name] for name in self.state if name in weights}
        for name, value in state.items():
            like = self.state.like(name)
            self._check_weight(name, str(like.dtype), like.shape, value)
        self._set_weights(weights)
        self.state.restart_from(state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the code, weights and state, for `lowering.load`. See docs/artifacts.md.

        Args:
            path: A folder. An artifact that was saved there before is replaced.
        """
        raise UnsupportedError(
            f"{self!r} cannot be saved, since only the CPU and CUDA targets have artifacts; save "
            "its program"
        )

    def run_main(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """All of `main`'s results. It advances the state, and leaves the inputs as they are."""
        if names := [spec.name for spec in self.signature.state]:
            return self.state.step(names, lambda state: self._call_main([*state, *inputs]))
        return self._call_main(inputs)

    def run_from_cpu(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """`run_main` for the tools, whose tensors are on the CPU whatever the target."""
        return [result.cpu() for result in self.run_main([x.to(self.device) for x in inputs])]

    def _advance(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs and the written inputs' new values, which may be those inputs themselves."""
        return self.run_main(inputs)

    def _check_weight(self, name: str, dtype: str, shape: Sequence[int], value: object) -> None:
        check_weight(name, dtype, shape, value, self._framework, self.device)

    @abstractmethod
    def _call_main(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Takes the state, then the inputs."""

    @abstractmethod
    def _set_weights(self, weights: Mapping[str, Tensor]) -> None: ...

    @abstractmethod
    def _kept_weights(self) -> Mapping[str, Tensor]: ...

    @abstractmethod
    def _describe_code(self) -> str: ...
