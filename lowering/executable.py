"""A compiled model that is called like the original."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from lowering import native
from lowering.artifact import Artifact, read_artifact, write_artifact
from lowering.errors import ArgumentError, FormatError, ToolError, UnsupportedError
from lowering.kernel_cache import CacheReport
from lowering.manifest import Kernel
from lowering.options import check_threads
from lowering.shortcut import Shortcut
from lowering.state import State, check_weight, snapshot
from lowering.target import why_not_runnable

_NAMES_LISTED = 5


class Executable:
    """What `lowering.compile` and `lowering.load` return. Many threads may call it at once."""

    def __init__(
        self, artifact: Artifact, threads: int | None, cache_report: CacheReport | None = None
    ) -> None:
        self.cache_report = cache_report or CacheReport()
        self._artifact = artifact
        self._shortcut = Shortcut(artifact.signature)
        self._main: native.Main | None = None
        self._obstacle = why_not_runnable(artifact.manifest.target)
        self._library = (
            None if self._obstacle else native.Library(artifact.library, artifact.manifest, threads)
        )
        if self._library and artifact.constants is not None:
            self._main = native.Main(self._library, artifact.signature, artifact.constants)
        else:
            self._set_weights(artifact.weights)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and self._shortcut.admits(args):
            return self._shortcut.finish(self._runnable_main()(args))
        signature = self._artifact.signature
        inputs = signature.flatten(args, kwargs)
        return signature.finish_call(args, kwargs, inputs, self._run(inputs))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{spec.name}: {spec}" for spec in self._artifact.signature.inputs)
        return f"<Executable({inputs}), {len(self.kernels)} kernels>"

    @property
    def kernels(self) -> list[Kernel]:
        """The kernels that a call runs, each with `name`, `structure`, `schedule` and `calls`."""
        return [kernel for kernel in self._artifact.manifest.kernels if kernel.function == "main"]

    @property
    def state(self) -> State:
        """The buffers that the model writes to. Assign another executable's to share them."""
        return self._artifact.state

    @state.setter
    def state(self, state: State) -> None:
        if not isinstance(state, State):
            raise ArgumentError(
                f"expected another executable's state, got {type(state).__name__}; to copy "
                "values in, call state.update"
            )
        for spec in self._artifact.signature.state:
            if spec.name not in state:
                raise ArgumentError(f"the state lacks '{spec.name}'; it has {list(state)}")
            check_weight(spec.name, str(spec.dtype), self.state[spec.name].shape, state[spec.name])
        self._artifact = dataclasses.replace(self._artifact, state=state)

    def update_weights(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        """Takes new values for the weights, without compiling. A failure changes nothing.

        Only the prepared form of the old values is held, so `state_dict` must be complete. Keys
        that the compiled model does not use are ignored. Weights that the model's own
        `state_dict()` lacks, such as non-persistent buffers, stay as they are unless given. So
        does the state, for which a given value is also the one that `state.reset()` goes back to.
        """
        if not isinstance(state_dict, Mapping):
            raise ArgumentError(f"expected a state_dict, got {type(state_dict).__name__}")
        specs = self._artifact.weight_specs
        weights = {s.name: self._artifact.weights[s.name] for s in specs if s.is_kept}
        weights.update(state_dict)
        if missing := [spec.name for spec in specs if spec.name not in weights]:
            more = f" and {len(missing) - _NAMES_LISTED} more" * (len(missing) > _NAMES_LISTED)
            raise ArgumentError(
                f"the state_dict lacks {', '.join(missing[:_NAMES_LISTED])}{more}; every weight is "
                "needed, named as in Program.weights, since only their prepared form is held"
            )
        for spec in specs:
            check_weight(spec.name, spec.dtype, spec.shape, weights[spec.name])
        state = {name: weights[name] for name in self.state if name in weights}
        for name, value in state.items():
            check_weight(name, str(self.state[name].dtype), self.state[name].shape, value)
        self._set_weights(weights)
        self.state._restart_from(state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder for `lowering.load`, replacing an artifact saved there before."""
        write_artifact(self._artifact, path)

    def _run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """All of `main`'s results. It advances the state, and leaves the inputs as they are."""
        main = self._runnable_main()
        if names := [spec.name for spec in self._artifact.signature.state]:
            return self.state._step(names, lambda state: main([*state, *inputs]))
        return main(inputs)

    def _runnable_main(self) -> native.Main:
        if self._main is None:
            raise UnsupportedError(f"this model cannot run here: {self._obstacle}")
        return self._main

    def _set_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        specs = self._artifact.weight_specs
        copies = {
            spec.name: snapshot(weights[spec.name])
            for spec in specs
            if spec.is_kept or self._library is None
        }
        constants = None
        if self._library:
            constants = self._library.prepare([weights[spec.name] for spec in specs])
            # Calls in flight hold the old `Main`, and with it the old constants.
            self._main = native.Main(self._library, self._artifact.signature, constants)
        self._artifact = dataclasses.replace(self._artifact, weights=copies, constants=constants)


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Executable:
    """Opens what `Executable.save` wrote. An artifact is native code: load only what you trust."""
    check_threads(threads)
    artifact = read_artifact(path)
    if obstacle := why_not_runnable(artifact.manifest.target):
        raise FormatError(f"the artifact {path} cannot run here: {obstacle}")
    try:
        return Executable(artifact, threads)
    except ToolError as error:
        raise FormatError(f"the artifact {path} cannot be opened: {error}") from error
