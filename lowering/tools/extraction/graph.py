"""A program's `main`, with the source node behind each op and the name of each value."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator

from torch_mlir import ir

from lowering.program.data import ProgramData
from lowering.stablehlo import blocks, inlining, kinds
from lowering.tools.explanation.locations import Mark, marks_in, outermost_module
from lowering.tools.extraction import layouts
from lowering.tools.extraction.shapes import ProgramShapes

# The names in the locations of the composites around an op, then in its own. Repeated blocks
# share a body, so only all of them together tell its source node. Inlining keeps them.
_Path = tuple[str, ...]


class Graph:
    """Needs a current MLIR context, for as long as it is used.

    `keeps_layouts` is for our own back ends, whose kernels depend on how a value is stored.
    """

    def __init__(self, program: ProgramData, keeps_layouts: bool) -> None:
        self.program, self._keeps_layouts = program, keeps_layouts
        self.module = ir.Module.parse(program.checked_text)
        self.functions = blocks.functions_of(self.module)
        self._main = self.functions["main"]
        self._pinned = layouts.remove_pins(self._main)
        arguments = list(blocks.entry_block(self._main).arguments)
        constants, signature = list(program.constants()), program.signature
        self.weights = dict(zip(arguments, constants, strict=False))
        self.specs = dict(
            zip(arguments[len(constants) :], (*signature.state, *signature.inputs), strict=True)
        )
        self._nodes = self._match_source_nodes()
        self._read()

    def open(self, composites: Collection[ir.Operation]) -> None:
        """Inlines these, so that a cut can pass through them."""
        inlining.inline_where(self.module, composites.__contains__)
        self._read()

    def inside(self, op: ir.Operation) -> Iterator[ir.Operation]:
        """`op`, then the ops of its body or its regions, once for each use."""
        return (inner for inner, _, _ in self._walk(op, (), ""))

    def producer(self, value: ir.Value) -> ir.Operation | None:
        return self._producers.get(value)

    def is_data(self, value: ir.Value) -> bool:
        """False for what follows from weights and sizes, which a subprogram computes for itself."""
        return value in self.from_data and not self.shapes.held_sizes(value)

    def name_of(self, value: ir.Value) -> str:
        return self._names.get(value) or self._maker(value, ()) or "value"

    def order_at_edge(self, value: ir.Value) -> layouts.Order | None:
        if not self._keeps_layouts:
            return None
        is_already_edge = value in self.specs or value in self.results
        return (self._pinned if is_already_edge else self._orders).get(value)

    def _read(self) -> None:
        for op in blocks.operations(self._main):
            if op.name in kinds.CONTROL_FLOW:
                _measure_outside(op)
        self.ops = blocks.operations(self._main)[:-1]
        self.results = blocks.returned(self._main)
        self._producers = {result: op for op in self.ops for result in op.results}
        self.reads = {op: _reads(op) for op in self.ops}
        self.readers: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        self.shapes = ProgramShapes(self.functions, self.program.signature)
        self.from_data = set(self.specs)
        # The source nodes that an op is part of, or has inside it.
        self.holds: dict[ir.Operation, set[str]] = {}
        for op in self.ops:
            for value in self.reads[op]:
                self.readers[value].append(op)
            if op.name != "stablehlo.get_dimension_size" and any(map(self.is_data, self.reads[op])):
                self.from_data.update(op.results)
            paths = (path for _, path, _ in self._walk(op, (), ""))
            self.holds[op] = {self._nodes[path] for path in paths if path in self._nodes}
        self._orders = layouts.predict(self.ops, self._pinned)
        self.values = self._name_values()
        self._names = {found[0]: name for name, found in self.values.items() if len(found) == 1}

    def _walk(
        self, op: ir.Operation, around: _Path, caller: str
    ) -> Iterator[tuple[ir.Operation, _Path, str]]:
        # Constants are shared, so they belong to no one node.
        if op.name == "stablehlo.constant" or op.name.endswith(".return"):
            return
        path = _extend(around, op.location)
        mark = next(marks_in(op.location, caller), Mark("", caller))
        yield op, path, mark.caller
        if op.name == kinds.COMPOSITE:
            for inner in blocks.operations(self._body(op)):
                yield from self._walk(inner, path, mark.caller or outermost_module(op.location))
        elif op.name in kinds.CONTROL_FLOW:
            for region in op.regions:
                for view in region.blocks[0].operations:
                    yield from self._walk(view.operation, around, caller)

    def _body(self, composite: ir.Operation) -> ir.Operation:
        return self.functions[blocks.callee(composite)]

    def _match_source_nodes(self) -> dict[_Path, str]:
        """The copies of a shared body come in the order of the source nodes that they stand for."""
        sharing = defaultdict(list)
        for source in self.program.source_ops:
            # The last of the nodes that were recognised together stands for them all.
            for name in source.nodes if source.part_of in ("", source.node) else ():
                sharing[name].append(source)
        copies: dict[Mark, dict[_Path, None]] = defaultdict(dict)
        for op in blocks.operations(self._main):
            for _, path, caller in self._walk(op, (), ""):
                if path and path[-1] in sharing:
                    copies[Mark(path[-1], caller)].setdefault(path)
        nodes = {}
        for mark, paths in copies.items():
            sources = [x for x in sharing[mark.node] if mark.is_in(x.module)] or sharing[mark.node]
            for index, path in enumerate(paths):
                nodes[path] = sources[min(index, len(sources) - 1)].node
        return nodes

    def _maker(self, value: ir.Value, around: _Path) -> str | None:
        """The node that computes `value`, which for a preserved module is one inside it."""
        kind, op = kinds.producer(value)
        if op is None or kind == "constant":
            return None
        path = _extend(around, op.location)
        if op.name == kinds.COMPOSITE and path not in self._nodes:
            return self._maker(blocks.returned(self._body(op))[list(op.results).index(value)], path)
        return self._nodes.get(path)

    def _name_values(self) -> dict[str, list[ir.Value]]:
        """A node's values are those that it hands to other nodes, without the sizes they share."""
        named = {name: [value] for value, name in self.weights.items()}
        for value, spec in self.specs.items():
            named[spec.name] = named[value.location.name_str] = [value]
        handed, results = defaultdict(list), set(self.results)
        for value in self._producers:
            node = self._maker(value, ())
            if node and (
                value in results or any(self.holds[x] != {node} for x in self.readers[value])
            ):
                handed[node].append(value)
        for node, values in handed.items():
            named[node] = values = list(filter(self.is_data, values)) or values[-1:]
            if len(values) > 1:
                named |= {f"{node}:{index}": [value] for index, value in enumerate(values)}
        return named


def _reads(op: ir.Operation) -> list[ir.Value]:
    """Its operands, and what its regions take from outside."""
    ops = [op, *blocks.nested_operations(op)]
    own = {result for inner in ops for result in inner.results}
    own |= {x for inner in ops for region in inner.regions for x in region.blocks[0].arguments}
    return list(dict.fromkeys(x for inner in ops for x in inner.operands if x not in own))


def _measure_outside(op: ir.Operation) -> None:
    """Has a loop or a branch read the size of an outer tensor, and not the tensor.

    A subprogram can then take that size from its own arguments.
    """
    outer = set(_reads(op))
    for inner in list(blocks.nested_operations(op)):
        if inner.name == "stablehlo.get_dimension_size" and inner.operands[0] in outer:
            inner.move_before(op)
            # Its node stays inside, and has no value out here.
            inner.location = ir.Location.unknown()


def _extend(path: _Path, location: ir.Location) -> _Path:
    if isinstance(location, ir.CallSiteLoc):
        return functools.reduce(_extend, (location.caller, location.callee), path)
    is_new = isinstance(location, ir.NameLoc) and path[-1:] != (location.name_str,)
    return (*path, location.name_str) if is_new else path
