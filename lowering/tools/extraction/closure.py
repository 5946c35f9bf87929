"""Finds all that a cut needs: ops, weights, entering values and sizes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import sympy
from torch_mlir import ir

from lowering.errors import ArgumentError, UnsupportedError
from lowering.stablehlo import kinds
from lowering.stablehlo.inference.arithmetic import symbols_in
from lowering.tools.extraction.graph import Graph
from lowering.tools.extraction.selection import Cut
from lowering.tools.extraction.symbols import Symbols


@dataclass
class _Needs:
    ops: set[ir.Operation] = field(default_factory=set)
    weights: set[ir.Value] = field(default_factory=set)
    entering: set[ir.Value] = field(default_factory=set)
    numbers: set[ir.Value] = field(default_factory=set)


class Closure:
    """`numbers` hold sizes. The subprogram does not compute them as the model does, from the
    model's inputs, but from its own arguments."""

    def __init__(self, graph: Graph, cut: Cut) -> None:
        self._graph, self._cut, shapes = graph, cut, graph.shapes
        self._given = set(cut.inputs or ())
        # The symbols that the arguments' sizes do not tell, and values that enter for their sizes.
        self._computed = symbols_in([n for value in self._given for n in shapes.held_sizes(value)])
        if cut.keeps_sizes:
            self._computed = set(shapes.origins)
        self._measured: list[ir.Value] = []
        while True:
            needs = self._gather()
            self.inputs = self._in_order(needs.entering)
            given = [size for value in self.inputs for size in shapes.of(value)]
            needed = [size for value in needs.numbers for size in shapes.held_sizes(value)]
            self.symbols = Symbols(given, needed, shapes.ranges)
            if not (unsolved := self.symbols.unsolved - self._computed):
                break
            self._computed |= unsolved
            self._measured += [shapes.origins[symbol] for symbol in unsolved & symbols_in(given)]
        self._check_closed(needs)
        self._check_sizes(needs)
        self._add_checks_on_sizes(needs)
        self.ops = [op for op in graph.ops if op in needs.ops]
        self.weights = [value for value in graph.weights if value in needs.weights]
        self.numbers = needs.numbers

    def _gather(self) -> _Needs:
        graph, needs = self._graph, _Needs(entering=set(self._given))
        self._walk(needs, [*self._cut.outputs, *self._measured])
        inside = [op for op in needs.ops if op in self._cut.ops]
        nodes = {
            node for op in inside if any(map(graph.is_data, op.results)) for node in graph.holds[op]
        }
        for op in filter(kinds.is_check, self._cut.ops):
            if self._cut.is_whole or graph.holds[op] & nodes:
                needs.ops.add(op)
                self._walk(needs, graph.reads[op])
        return needs

    def _walk(self, needs: _Needs, values: Iterable[ir.Value]) -> None:
        graph, pending = self._graph, list(values)
        while pending:
            value = pending.pop()
            op, sizes = graph.producer(value), graph.shapes.held_sizes(value)
            if value in needs.entering:
                continue
            if value in graph.weights:
                needs.weights.add(value)
            elif sizes and self._computed.isdisjoint(symbols_in(sizes)):
                needs.numbers.add(value)
            elif op is None or (value in graph.from_data and op not in self._cut.ops):
                needs.entering.add(value)
            elif op not in needs.ops:
                needs.ops.add(op)
                pending += graph.reads[op]

    def _in_order(self, entering: set[ir.Value]) -> list[ir.Value]:
        graph = self._graph
        values = [*graph.specs, *(result for op in graph.ops for result in op.results)]
        return list(
            dict.fromkeys([*(self._cut.inputs or ()), *filter(entering.__contains__, values)])
        )

    def _check_closed(self, needs: _Needs) -> None:
        graph = self._graph
        missing = [value for value in self.inputs if value not in self._given]
        if self._cut.inputs is None or not missing:
            return

        def reason(value: ir.Value) -> str:
            readers = [op for op in graph.readers[value] if op in needs.ops]
            readers = [op for op in readers if op.name != "stablehlo.get_dimension_size"]
            if readers and graph.holds[readers[0]]:
                return f"which '{min(graph.holds[readers[0]])}' reads"
            return "which is an output" if value in self._cut.outputs else "whose sizes it reads"

        listed = " and ".join(f"'{graph.name_of(value)}', {reason(value)}," for value in missing)
        raise ArgumentError(
            f"the cut is not closed: it needs {listed} but cannot compute "
            f"{'that' if len(missing) == 1 else 'those'} from its inputs; add "
            f"{', '.join(repr(graph.name_of(value)) for value in missing)} to inputs"
        )

    def _check_sizes(self, needs: _Needs) -> None:
        """A call can be checked only against sizes that its arguments have."""
        graph = self._graph

        def is_from_elsewhere(symbol: sympy.Symbol) -> bool:
            origin = graph.shapes.origins[symbol]
            if origin.type.rank == 0:
                return symbol in self._computed
            return origin not in needs.entering and graph.producer(origin) in needs.ops

        for value in self.inputs:
            for symbol in filter(is_from_elsewhere, symbols_in(graph.shapes.of(value))):
                source = graph.name_of(graph.shapes.origins[symbol])
                raise UnsupportedError(
                    f"the size of '{graph.name_of(value)}' follows from what '{source}' computes, "
                    f"so a call could not be checked against it; cut before '{source}'"
                )

    def _add_checks_on_sizes(self, needs: _Needs) -> None:
        """The subprogram's ops may rely on a check that an earlier op made."""
        graph = self._graph
        for op in filter(kinds.is_check, graph.ops):
            if op in needs.ops or any(map(graph.is_data, graph.reads[op])):
                continue
            more = _Needs({op})
            self._walk(more, graph.reads[op])
            sizes = [size for value in more.numbers for size in graph.shapes.held_sizes(value)]
            is_scalar = not any(x.type.rank for inner in more.ops for x in inner.operands)
            is_own = is_scalar and not (more.entering or more.weights)
            if is_own and sizes and all(map(self.symbols.knows, sizes)):
                needs.ops |= more.ops
                needs.numbers |= more.numbers
