"""Writes a foreign module's ops anew, in the forms and element types that our front end has."""

from collections.abc import Sequence

from torch_mlir import ir

from lowering.errors import cannot_compile
from lowering.foreign import elements, table, values
from lowering.foreign.numbers import Numbers
from lowering.foreign.table import OPS, Op
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, blocks, kinds
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.functions import Function
from lowering.stablehlo.locations import place
from lowering.stablehlo.registry import Refusal, TensorType
from lowering.stablehlo.sizes import Facts

# StableHLO's verifier lets these through in forms that mean nothing.
_UNVERIFIED = ("custom_call", "dynamic_conv")


class Translation:
    """Holds the new module. `name` is what messages call the foreign one."""

    def __init__(self, source: ir.Module, name: str) -> None:
        self.functions, self.name = blocks.functions_of(source), name
        self.module = ir.Module.create()
        self._written: set[str] = set()

    def write_body(self, symbol: str) -> None:
        """That of a composite, whose types are plain and static."""
        if symbol not in self._written:
            self._written.add(symbol)
            block = blocks.entry_block(self.functions[symbol])
            types = [
                TensorType(tuple(x.type.shape), attributes.dtype_of(x)) for x in block.arguments
            ]
            body = Function(self.module, symbol, types, Facts({}))
            body.operation.attributes["sym_visibility"] = ir.StringAttr.get("private")
            body.finish(Translator(self, body.builder).run(block, body.arguments))


class Translator:
    """Writes one function."""

    def __init__(self, translation: Translation, builder: Builder) -> None:
        self.translation, self.builder = translation, builder
        self.numbers = Numbers(builder, self._value_of)
        self._values: dict[ir.Value, Value] = {}
        self._is_on_scalars = False

    def block_of(self, symbol: str) -> ir.Block:
        return blocks.entry_block(self.translation.functions[symbol])

    def run(self, block: ir.Block, arguments: Sequence[Value]) -> list[Value]:
        """Writes the block's ops where the builder stands, and returns its results."""
        self._values.update(zip(block.arguments, arguments, strict=True))
        (operations, end), builder = blocks.split(block), self.builder
        outer = builder.location, builder.subject
        with self.numbers.in_region():
            for operation in operations:
                self._translate(operation)
        builder.location, builder.subject = outer
        return [self._value_of(x) for x in end.operands]

    def apply(self, block: ir.Block, arguments: Sequence[Value]) -> list[Value]:
        """Runs a block of scalars on each element of its arguments."""
        outer, self._is_on_scalars = self._is_on_scalars, True
        results = self.run(block, arguments)
        self._is_on_scalars = outer
        shape = max((x.shape for x in values.leaves(arguments)), key=len, default=())
        return list(values.each(lambda x: x.broadcast(shape), results))

    def _value_of(self, value: ir.Value) -> Value:
        if self._is_on_scalars and (maker := kinds.producer(value))[0] == "constant":
            # The back end wants a body to have its own.
            return OPS["constant"].rule(Op(maker[1], self))
        return self._values[value]

    def _translate(self, operation: ir.Operation) -> None:
        name, where = table.describe(operation), place(operation.location, self.translation.name)
        self.builder.location, self.builder.subject = operation.location, f"{name} at {where}"
        try:
            results = self._results_of(Op(operation, self))
            self._values.update(zip(operation.results, results, strict=True))
        except Refusal as refusal:
            advice = f"; {refusal.way_out}" if refusal.way_out else ""
            raise cannot_compile(f"{where}: {name}: {refusal.reason}{advice}") from None
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            if kinds.of(operation) not in _UNVERIFIED:
                raise
            problem = "its operands, attributes and results do not fit together"
            raise cannot_compile(f"{where}: {name}: {problem}") from error

    def _results_of(self, op: Op) -> list[Value]:
        operation, entry = op.operation, OPS[table.key_of(op.operation)]
        operands = [self._value_of(x) for x in operation.operands]
        if self._is_on_scalars:
            if any(getattr(x.type, "rank", 0) for x in (*operation.operands, *operation.results)):
                raise Refusal("a body of scalars holds a tensor", "use elementwise ops there")
            if op.kind in ("reshape", "broadcast_in_dim"):
                return operands
            if not entry.on_scalars:
                raise Refusal("it is in a body of scalars", "use elementwise ops there")
        if entry.computes:
            operands = [op.element_of(i).load(x) for i, x in enumerate(operands)]
        produced = entry.rule(op, *operands)
        results = produced if isinstance(produced, list) else [produced]
        pairs = zip(results, operation.results, strict=True)
        if entry.computes:
            pairs = zip([elements.of(y).store(x) for x, y in pairs], operation.results, strict=True)
        return [x if self._is_on_scalars else _conform(op, x, y.type) for x, y in pairs]


def _conform(op: Op, value: Value, type_: ir.Type) -> Value:
    """With every size that its declared type has. Nothing computes an empty tensor."""
    if not isinstance(type_, ir.RankedTensorType):
        return value
    shape = tuple(size if n < 0 else n for size, n in zip(value.shape, type_.shape, strict=True))
    value = op.shaped(value, shape)
    return values.each(lambda x: op.builder.full(shape, 0, x.dtype), value) if 0 in shape else value
