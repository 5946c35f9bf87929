"""Builds the bodies of composites, shares equal ones, and writes the composites that call them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
from torch_mlir import ir

from lowering.program.contract import OPERAND_NAMES
from lowering.stablehlo import attributes, printing
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.functions import Function
from lowering.stablehlo.tensor import Tensor


class Body(Function):
    """A function that gains an argument for each value that it takes from its caller."""

    def __init__(self, module: ir.Module, caller: Builder) -> None:
        super().__init__(module, "new", [], caller.facts)
        self.operation.attributes["sym_visibility"] = ir.StringAttr.get("private")
        self.caller = caller
        self.operands: list[Tensor] = []
        self.operand_names: list[str] = []
        self.builder.runtime_sizes.ask_caller = lambda symbol: self.take_number(
            "captured_size", symbol
        )

    def leave_size_checks_to_caller(self) -> None:
        """For the body of one op, which a kernel may replace along with any check in it."""
        own, outer = self.builder.facts, self.caller.facts

        def check(condition: Any, rule: str) -> None:
            (outer if outer.knows(condition) else own).require(condition, rule)

        self.builder.state = dataclasses.replace(self.builder.state, facts=own.fork(check))

    def take(self, name: str, operand: Tensor) -> Tensor:
        self.operands.append(operand)
        self.operand_names.append(name)
        return self.add_argument(operand.shape, operand.dtype, ir.Location.unknown())

    def take_number(self, name: str, number: Any) -> Tensor:
        argument = self.take(name, self.caller.runtime_sizes.value(number))
        if isinstance(number, sympy.Basic):
            self.builder.runtime_sizes.add_number(number, argument)
        return argument


class Bodies:
    """The finished bodies of one module."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        # For a source node in a body that was dropped, the names in the equal body that was kept.
        self.twins: dict[str, dict[str, None]] = {}
        self._by_text: dict[tuple[str, str], ir.Operation] = {}
        self._counts: dict[str, int] = {}

    def call(
        self,
        body: Body,
        results: Sequence[Tensor],
        name: str,
        version: int,
        settings: Mapping[str, Any],
    ) -> list[Tensor]:
        """Finishes `body`, and returns the results of a composite in its caller."""
        body.finish(results)
        encoded = {key: attributes.from_python(value) for key, value in settings.items()}
        encoded[OPERAND_NAMES] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, body.operand_names)))
        operation = body.caller.create(
            "stablehlo.composite",
            body.operands,
            [attributes.tensor_type(result.shape, result.dtype) for result in results],
            name=ir.StringAttr.get(name),
            composite_attributes=ir.DictAttr.get(encoded),
            decomposition=ir.FlatSymbolRefAttr.get(self._share(body.operation, name)),
            version=attributes.integer(version, 32),
        )
        outer = [
            Tensor(body.caller, value, result.shape, result.dtype)
            for value, result in zip(operation.results, results, strict=True)
        ]
        for result in outer:
            for size in result.shape:
                if isinstance(size, sympy.Symbol) and not body.caller.facts.knows(size):
                    body.caller.facts.adopt(size, body.builder.facts)
                    body.caller.runtime_sizes.add_argument(result)
        return outer

    def _share(self, function: ir.Operation, name: str) -> str:
        printing.remove_dead_ops(function)
        text = name, function.get_asm(use_local_scope=True)
        if (kept := self._by_text.get(text)) is not None:
            pairs = zip(printing.node_names(function), printing.node_names(kept), strict=True)
            for mine, theirs in pairs:
                self.twins.setdefault(mine, {})[theirs] = None
            function.erase()
            return str(kept.attributes["sym_name"].value)
        self._counts[name] = count = self._counts.get(name, -1) + 1
        symbol = f"{name}.impl_{count}" if count else f"{name}.impl"
        function.attributes["sym_name"] = ir.StringAttr.get(symbol)
        self._by_text[text] = function
        return symbol
