"""Tracks which function is being written, and carries tensors into and out of spans."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
from torch_mlir import ir

from lowering.capture.composites.markers import Span
from lowering.importer.bodies import Bodies, Body
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.tensor import Tensor


@dataclass
class _Scope:
    builder: Builder
    # What stands here for a value: an argument, or the result of a composite that returned it.
    stand_ins: dict[ir.Value, Tensor] = field(default_factory=dict)


@dataclass
class _Open:
    span: Span
    body: Body
    module: str
    originals: dict[ir.Value, Tensor] = field(default_factory=dict)  # By argument.


class Scopes:
    def __init__(self, main: Builder, bodies: Bodies, weights: Mapping[ir.Value, str]) -> None:
        self._bodies = bodies
        self._weights = weights
        self._scopes = [_Scope(main)]
        self._open: list[_Open] = []

    @property
    def builder(self) -> Builder:
        return self._scopes[-1].builder

    @property
    def spans(self) -> list[Span]:
        return [entry.span for entry in self._open]

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """While a branch or a loop is written. Only arguments stand in for a value after it."""
        scope = self._scopes[-1]
        before = dict(scope.stand_ins)
        yield
        for entry in self._open[-1:]:
            for argument in entry.body.arguments:
                if argument.value in entry.originals:
                    before.setdefault(entry.originals[argument.value].value, argument)
        scope.stand_ins = before

    def local(self, value: Any) -> Any:
        """`value`, with each tensor in it made available to the current function."""
        if isinstance(value, list):
            return [self.local(item) for item in value]
        return self._at(len(self._open), value) if isinstance(value, Tensor) else value

    def _at(self, depth: int, tensor: Tensor) -> Tensor:
        scope = self._scopes[depth]
        if tensor.value not in scope.stand_ins:
            if tensor.builder is scope.builder:
                return tensor
            module = self._open[depth - 1].module
            name = self._weights.get(tensor.value, "captured").removeprefix(f"{module}.")
            self._take(depth, name, tensor)
        return replace(scope.stand_ins[tensor.value], shape=tensor.shape, dtype=tensor.dtype)

    def _take(self, depth: int, name: str, tensor: Tensor) -> None:
        entry = self._open[depth - 1]
        argument = entry.body.take(name, self._at(depth - 1, tensor))
        entry.originals[argument.value] = tensor
        self._scopes[depth].stand_ins.setdefault(tensor.value, argument)

    def open(self, span: Span, module: str, operands: Sequence[Any]) -> None:
        body = Body(self._bodies.module, self.builder)
        self._open.append(_Open(span, body, module))
        self._scopes.append(_Scope(body.builder))
        for name, operand in zip(span.operand_names, operands, strict=True):
            if isinstance(operand, Tensor):
                self._take(len(self._open), name, operand)
            else:
                body.take_number(name, operand)

    def leave(self) -> None:
        self._open.pop()
        self._scopes.pop()

    def close(
        self, returned: Sequence[Tensor], escaping: Sequence[Tensor], numbers: Iterable[Any] = ()
    ) -> list[Tensor]:
        """Writes the composite, and returns what each of `escaping` is after it.

        `escaping` and `numbers` are what the span computes and later ops read.
        """
        entry = self._open[-1]
        results, escaping = self.local(list(returned)), self.local(list(escaping))
        positions = {result.value: index for index, result in reversed(list(enumerate(results)))}
        for tensor in escaping:
            if tensor.value not in positions and tensor.value not in entry.originals:
                positions[tensor.value] = len(results)
                results.append(tensor)
        caller, inner = entry.body.caller, entry.body.builder
        symbols = dict(enumerate(_hidden_symbols(entry.body, results, numbers), len(results)))
        results += map(inner.runtime_sizes.value, symbols.values())
        # Finishing may erase the body, and its values with it.
        sources: list[Any] = [
            positions.get(x.value, entry.originals.get(x.value)) for x in escaping
        ]
        passed = [(x, positions[a]) for a, x in entry.originals.items() if a in positions]
        self.leave()
        span = entry.span
        outer = self._bodies.call(entry.body, results, span.name, span.version, span.attributes)
        for position, symbol in symbols.items():
            caller.facts.adopt(symbol, inner.facts)
            caller.runtime_sizes.add_number(symbol, outer[position])
        if len(passed) == len(results):
            # A span that only hands its operands back would otherwise be dead.
            self._scopes[-1].stand_ins.update((x.value, outer[index]) for x, index in passed)
        return [
            replace(
                outer[source] if isinstance(source, int) else source,
                shape=tensor.shape,
                dtype=tensor.dtype,
            )
            for source, tensor in zip(sources, escaping, strict=True)
        ]


def _hidden_symbols(body: Body, results: Sequence[Tensor], numbers: Iterable[Any]) -> list[Any]:
    """The values from the data that the caller needs, and cannot read from a result's shape."""
    shown = [size for result in results for size in result.shape]
    needed = [number for number in (*shown, *numbers) if isinstance(number, sympy.Basic)]
    symbols = set().union(*(number.free_symbols for number in needed)).difference(shown)
    return [
        symbol
        for symbol in sorted(symbols, key=str)
        if body.builder.facts.knows(symbol) and not body.caller.facts.knows(symbol)
    ]
