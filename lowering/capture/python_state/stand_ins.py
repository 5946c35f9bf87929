"""Keeps a trace away from iterators, random numbers and changing arrays, whose state is hidden."""

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch

from lowering.capture.objects.snapshot import CACHED_FUNCTION, Snapshot
from lowering.capture.patches.registry import replaced
from lowering.capture.python_state import lines, unknown
from lowering.capture.python_state.plan import Plan, Refusal, Treatment
from lowering.capture.python_state.readings import DATE_READERS, Readings
from lowering.capture.python_state.unknown import Doubt
from lowering.errors import ExportError
from lowering.program.origin import is_user_file


class StandIns:
    def __init__(self, plan: Plan, model: Snapshot, guess: Callable[[Doubt], bool]) -> None:
        self._plan, self._model, self._guess = plan, model, guess
        self._generators: dict[int, unknown.Generator] = {}
        self._arrays = [
            (model.paths[key], x, x.copy())
            for key, x in model.objects.items()
            if type(x) is np.ndarray and x.flags.writeable
        ]
        self._last_draw: Callable[[], NoReturn] | None = None
        self.error: ExportError | None = None  # Kept, since the model may catch it.
        self.readings = Readings(plan.skew)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Restoring the snapshot takes them out of the model."""
        for key, value in self._model.objects.items():
            self._put(value, functools.partial(self._stand_in, self._model.paths[key], value))
        with contextlib.ExitStack() as stack:
            for module in (random, np.random):
                for name in module.__all__:
                    if unknown.generator_of(getattr(module, name)):
                        stack.enter_context(replaced(module, name, self._drawn))
            stack.enter_context(replaced(np.random, "seed", self._seeded))
            stack.enter_context(replaced(random.Random, "__init__", self._started))
            stack.enter_context(replaced(np.random, "default_rng", self._made))
            stack.enter_context(_replaced_class(np.random, "RandomState", self._made))
            sources = stack.enter_context(self.readings.installed())
            # The model may have imported these by name.
            for module, name in (*sources, (np.random, "default_rng"), (np.random, "RandomState")):
                ours = getattr(module, name)
                unbound = ours if isinstance(ours, type) else functools.partial(ours)
                self._put(ours.__wrapped__, lambda x=unbound: x)
            for real, ours in self.readings.dates().items():
                for cell in self._model.holders.get(id(real), ()):
                    if any(DATE_READERS & {*code.co_names} for code in cell.record.readers):
                        cell.put(ours)
            cached = [x for x in self._model.objects.values() if type(x) is CACHED_FUNCTION]
            misses = [function.cache_info().misses for function in cached]
            try:
                yield
            finally:
                for function, count in zip(cached, misses, strict=True):
                    if function.cache_info().misses != count:  # It may hold fake tensors.
                        function.cache_clear()
                for _, array, before in self._changed_arrays():
                    array[...] = before

    def _put(self, value: Any, make: Callable[..., Any]) -> None:
        cells = [x for x in self._model.holders.get(id(value), ()) if x.record.table.write]
        if cells and (stand_in := make()) is not None:
            for cell in cells:
                cell.put(stand_in)

    def in_place_of(self, path: str, kind: type) -> Any:
        need = functools.partial(self._plan.need, path)
        return unknown.Unknown(kind, Doubt(need, self._guess, path in self._plan.aliases))

    def begin_call(self) -> None:
        for generator in self._generators.values():
            generator.is_seeded = False

    def end_call(self) -> None:
        if self.error:
            raise self.error
        for path, array, _ in self._changed_arrays():
            if self._plan.treatment(path) != Treatment.EXACT or self._is_a_tensor_too(array):
                raise Refusal(path, "a NumPy array that its result depends on; keep it in a buffer")
            self._plan.treat(path, Treatment.UNKNOWN)

    def changed_paths(self) -> list[str]:
        return [path for path, _, _ in self._changed_arrays()]

    def _is_a_tensor_too(self, array: np.ndarray) -> bool:
        dense = (x for x in self._model.tensors.values() if x.layout == torch.strided)
        start, storages = array.ctypes.data, [x.untyped_storage() for x in dense]
        return any(-array.nbytes < start - x.data_ptr() < x.nbytes() for x in storages)

    def _changed_arrays(self) -> list[tuple[str, np.ndarray, np.ndarray]]:
        return [entry for entry in self._arrays if entry[1].tobytes() != entry[2].tobytes()]

    def _stand_in(self, path: str, value: Any) -> Any:
        if real := unknown.generator_of(value):
            generator = self._generator(real)
            return generator if real is value else _Method(generator, value.__name__)
        if unknown.is_iterator(value):
            what = f"takes a value from the iterator '{path}'"
            return unknown.Unknown(
                type(value), Doubt(lambda: self._refuse(what + lines.running()), self._guess)
            )
        if type(value) is np.ndarray and self._plan.treatment(path) == Treatment.UNKNOWN:
            return self.in_place_of(path, np.ndarray)
        return None

    def _generator(self, real: Any) -> unknown.Generator:
        return self._generators.setdefault(id(real), unknown.Generator(real, self._note_draw))

    def _note_draw(self) -> Doubt:
        what = f"depends on a random number from Python or NumPy{lines.running()}"
        self._last_draw = functools.partial(self._refuse, what)
        return Doubt(self._last_draw, self._guess)

    def blame(self) -> bool:
        """For native code that has turned a stand-in down. True if the plan has changed."""
        paths = [x for x, _, _ in self._arrays if self._plan.treatment(x) == Treatment.UNKNOWN]
        for path in paths:
            self._plan.give_up(path, "")
        return bool(paths or (self._last_draw and self._last_draw()))

    def _refuse(self, what: str) -> NoReturn:
        self.error = ExportError(
            f"the model {what}, which would be the same in every compiled call; "
            "pass the value in as a tensor"
        )
        raise self.error

    def _drawn(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_users_call():
            return method(*args, **kwargs)
        return getattr(self._generator(method.__self__), method.__name__)(*args, **kwargs)

    def _seeded(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_users_call():
            return function(*args, **kwargs)
        return self._generator(np.random.mtrand._rand).seed(*args, **kwargs)

    def _made(self, function: Any, seed: Any = None) -> Any:
        real = function(seed)
        return self._generator(real) if seed is None and _is_users_call() else real

    def _started(self, start: Any, made: random.Random, x: Any = None) -> None:
        start(made, x)
        if x is None and type(made) in (random.Random, random.SystemRandom) and _is_users_call():
            generator = self._generator(random.Random())
            names = (name for name in dir(random.Random) if name in random.__all__)
            vars(made).update({name: _Method(generator, name) for name in names})


@contextlib.contextmanager
def _replaced_class(module: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """`replaced` for a native class, whose name must still serve `isinstance` and subclasses."""
    real = getattr(module, name)

    class Like(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real) if cls is like else super().__instancecheck__(value)

        @property
        def __call__(cls) -> Any:
            return make if cls is like else super().__call__

    like = Like(name, (real,), {"__wrapped__": real})
    with replaced(module, name, replacement):
        make = getattr(module, name)
        setattr(module, name, like)
        yield


class _Method:
    def __init__(self, generator: unknown.Generator, name: str) -> None:
        self._generator, self._name = generator, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._generator, self._name)(*args, **kwargs)


def _is_users_call() -> bool:
    """Between this and the caller are a replacement, and the function that chose it."""
    return is_user_file(sys._getframe(3).f_code.co_filename)
