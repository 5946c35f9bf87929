"""Finds a user's `Pattern`: a PyTorch function that the model may spell otherwise.

The function's trace on its example only proposes operands. It is then traced on those, and that
trace must agree with the model in every shape, dtype, axis and constant.
"""

import contextlib
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast
from unittest import mock

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _compiling_state_context
from torch._subclasses import FakeTensorMode
from torch.export.exported_program import (
    _override_composite_implicit_decomp,
    _split_decomp_table_to_cia_and_python_decomp,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from lowering.capture.composites import markers
from lowering.capture.patterns import reading, unification
from lowering.capture.patterns.reading import Miss
from lowering.capture.patterns.writing import Found, Stretch, Writer
from lowering.errors import ArgumentError
from lowering.program import contract
from lowering.program.preserve import Pattern

_MOST_PROPOSALS = 8


class Template:
    """`prepare` recognises the built-in ops in a trace, as it has in the model."""

    def __init__(
        self,
        pattern: Pattern,
        decompositions: Mapping[Any, Any],
        is_preserved: Callable[[fx.Node], object],
        prepare: Callable[[Stretch], None],
    ) -> None:
        self.name, self._pattern = pattern.name, pattern
        self._decompositions, self._is_preserved = dict(decompositions), is_preserved
        self._prepare = prepare
        parameters = list(inspect.signature(pattern.function).parameters.values())
        self._operand_names = [x.name for x in parameters[: len(pattern.example)]]
        self._defaults = {
            x.name: x.default
            for x in parameters[len(pattern.example) :]
            if x.default not in (None, inspect.Parameter.empty)
        }
        # Each float gets a value that nothing else has, by which it is found in the trace.
        floats = [name for name, value in self._defaults.items() if isinstance(value, float)]
        self._stand_ins = {name: math.sqrt(0.3 + n / 97) for n, name in enumerate(floats)}
        self._traces: dict[Any, fx.Graph] = {}
        mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        try:
            self._graph = self._trace(list(map(mode.from_tensor, pattern.example)), self._stand_ins)
        except Exception as error:  # The user's code may raise anything.
            raise ArgumentError(f"argument 'preserve': pattern '{self.name}': {error}") from error

    def is_anchor(self, node: fx.Node) -> bool:
        return reading.is_tensor(node) and unification.may_be(_result(self._graph), node)

    def find(self, stretch: Stretch, root: fx.Node) -> Found | None:
        reason = None
        proposals = unification.loosely(_result(self._graph), root, self._stand_ins)
        for bound in itertools.islice(proposals, _MOST_PROPOSALS):
            operands = [bound[x] for x in self._graph.find_nodes(op="placeholder")]
            settings = self._defaults | {x: bound[x] for x in self._stand_ins if x in bound}
            steps = reading.cone(root, operands)
            if not self._agrees(root, operands, settings):
                reason = reason or "an axis, a shape, a dtype or a constant differs"
            elif any(x not in steps for step in steps[:-1] for x in reading.readers(step)):
                reason = "a value inside it is read elsewhere"
            else:
                return self._write(Writer(stretch, root), steps, operands, settings)
        if reason:
            raise Miss(reason)
        return None

    def _write(
        self, writer: Writer, steps: list[fx.Node], operands: list[fx.Node], settings: Any
    ) -> Found:
        attributes = {name: contract.plain(value) for name, value in settings.items()}
        span = markers.Span(self.name, self._pattern.version, "op", self._operand_names, attributes)
        result = writer.composite(span, operands, lambda inside: inside.replay(steps, {}))
        return Found(steps[-1], result, self.name)

    def _agrees(self, root: fx.Node, operands: list[fx.Node], settings: dict[str, Any]) -> bool:
        key = tuple((reading.shape(x), reading.dtype(x)) for x in operands), repr(settings)
        if key not in self._traces:
            try:
                self._traces[key] = self._trace([x.meta["val"] for x in operands], settings)
            except Exception:  # The function does not take such tensors.
                return False
        graph = self._traces[key]
        bound = dict(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
        return unification.exactly(_result(graph), root, bound)

    def _trace(self, fakes: Sequence[Any], settings: Mapping[str, Any]) -> fx.Graph:
        def call(*operands: torch.Tensor) -> Any:
            return self._pattern.function(*operands, **settings)

        mode = fakes[0].fake_mode
        # As `run_decompositions` does, so that the trace has the ops that the model has.
        implicit, explicit = _split_decomp_table_to_cia_and_python_decomp(
            dict(self._decompositions)
        )
        with (
            _compiling_state_context(),
            _override_composite_implicit_decomp(implicit),
            enable_python_dispatcher(),
            mock.patch.object(mode, "allow_non_fake_inputs", True),
            mode,
        ):
            # One tensor may stand for two operands, and the tracer would take them for one.
            operands = [torch.empty(x.shape, dtype=x.dtype) for x in fakes]
            module = make_fx(call, cast(Any, explicit))(*operands)
        graph = module.graph
        for node in graph.find_nodes(op="get_attr"):
            node.meta[reading.LITERAL] = operator.attrgetter(node.target)(module)
        nodes = [x for x in graph.nodes if x.op == "call_function" and not markers.is_marker(x)]
        for node in list(filter(markers.is_marker, graph.nodes)):
            graph.erase_node(node)
        for node in nodes:
            reading.admit(node)
        _check(graph)
        self._prepare(Stretch(nodes, self._is_preserved))
        return graph


def _result(graph: fx.Graph) -> Any:
    return graph.output_node().args[0]


def _check(graph: fx.Graph) -> None:
    if not reading.is_tensor(result := _result(graph)) or result.op != "call_function":
        raise ValueError("its function must compute one tensor, and return that")
    for node in graph.nodes:
        if node.op == "placeholder" and result not in reading.cone(result, [node]):
            raise ValueError("its result must depend on each tensor of its example")
        with contextlib.suppress(AttributeError):
            if node.target._schema.is_mutable and node.users:
                raise ValueError(f"it writes in place, with {node.target}; use the plain op")
