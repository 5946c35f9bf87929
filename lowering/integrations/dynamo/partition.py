"""A stretch of nodes that is compiled when it is reached, or split where that fails."""

import dataclasses
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from lowering.capture.functional.expansion import summary
from lowering.capture.tracing.trace import quietly
from lowering.errors import ArgumentError, CheckError, Error, ToolError, UnsupportedError
from lowering.execution.library import Demand
from lowering.execution.loaded import NativeExecutable
from lowering.importer.export import collecting_seldom
from lowering.importer.graphs import import_functional
from lowering.integrations.dynamo import layout, nodes
from lowering.integrations.dynamo.context import Context
from lowering.integrations.dynamo.outline import Outline
from lowering.integrations.dynamo.plan import InEager, Plan
from lowering.integrations.dynamo.symbols import Symbols
from lowering.integrations.dynamo.weights import PackedWeights, Unfit
from lowering.pipeline.driver import build_executable, warn_of_lost_kernels
from lowering.pipeline.stages import Compilation
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source

_log = logging.getLogger(__name__)

Planner = Callable[[Sequence[fx.Node], Collection[fx.Node]], Plan]


class Partition:
    def __init__(
        self,
        body: list[fx.Node],
        outputs: list[fx.Node],
        symbols: Symbols,
        context: Context,
        planner: Planner,
    ) -> None:
        self._body, self._symbols, self._context, self._planner = body, symbols, context, planner
        self._outline = Outline(body, outputs, symbols)
        self.reads = {*self._outline.sources, *map(symbols.holder, self._outline.symbols)}
        self._kept = {*outputs, *self.reads}
        self._run: Callable[[nodes.Values], None] | None = None

    def __call__(self, values: nodes.Values) -> None:
        if self._run is None:
            self._run = self._compile(values)
        try:
            self._run(values)
        except CheckError:  # The user's code expects eager's exception.
            self._in_eager()(values)
        except Unfit:
            self._run = self._compile(values)
            self._run(values)

    def _compile(self, values: nodes.Values) -> Callable[[nodes.Values], None]:
        try:
            # Nothing here is for autograd, or for the hooks of a checkpoint around the call.
            with torch.inference_mode(False), torch.no_grad():
                return self._build(values)
        except ArgumentError:
            raise
        except ToolError as error:
            self._context.notices.stays_eager(self._body[0], str(error), "the code that starts")
            return self._in_eager()
        except Error as error:
            self._blame(error)
            return self._planner(self._body, self._kept)

    def _build(self, values: nodes.Values) -> "_Native":
        context, outline, sizes = self._context, self._outline, self._context.sizes
        with quietly(), collecting_seldom():
            module = outline.build(sizes)
            fixed = {f"literal_{index}": x for index, x in enumerate(outline.literals)}
            weights = {x.name: values[x].permute(layout.stored_order(x)) for x in outline.weights}
            written = [outline.tensors.index(x.all_input_nodes[0]) for x in outline.writes]
            imported = import_functional(
                module,
                {name: x.detach() for name, x in (fixed | weights).items()},
                written,
                outline.ranges(sizes),
                context.selection,
                context.expander.table,
            )
        warn_of_lost_kernels(imported.lowered, context.options.preserve)
        options = dataclasses.replace(context.options, preserve=DEFAULT_PRESERVE)
        executable = build_executable(Compilation(Source(imported.program), options))
        assert isinstance(executable, NativeExecutable)
        if context.is_training:
            executable.expect(Demand.ALTERNATING)
        _log.info("compiled %d ops: %s", len(self._body), executable.cache_report)
        packed = PackedWeights(executable, fixed, weights, options.threads)
        return _Native(outline, self._symbols, packed, imported.conditions)

    def _blame(self, error: Error) -> None:
        """Marks the nodes that the error names. Without one, it closes in on the cause."""
        by_name = {node.name: node for node in self._body}
        named = error.ops if isinstance(error, UnsupportedError) else ()
        reasons = {by_name[name]: reason for name, _, reason in named if name in by_name}
        computing = [node for node in self._body if nodes.computes(node)]
        if not reasons and len(computing) > 1:
            _log.info("splitting %d ops: %s", len(self._body), error)
            middle = computing[len(computing) // 2]
            self._body[self._body.index(middle) - 1].meta[nodes.CUT] = True
            return
        for node, reason in (reasons or {computing[0]: summary(error)}).items():
            node.meta[nodes.EAGER] = reason

    def _in_eager(self) -> Plan:
        return Plan([*map(InEager, self._body)], self._kept)


class _Native:
    def __init__(
        self, outline: Outline, symbols: Symbols, packed: PackedWeights, conditions: list[Any]
    ) -> None:
        def placed(sources: Sequence[fx.Node]) -> list[tuple[fx.Node, layout.Order | None]]:
            orders = zip(sources, map(layout.stored_order, sources), strict=True)
            return [(node, None if layout.is_plain(order) else order) for node, order in orders]

        self._outline, self._symbols, self._packed = outline, symbols, packed
        self._weights, self._tensors = placed(outline.weights), placed(outline.tensors)
        self._results = [(x, by and layout.inverse(by)) for x, by in placed(outline.computed)]
        self._replays = [*map(InEager, outline.replayed)]
        self._conditions, self._verdicts = conditions, dict[tuple[Any, ...], bool]()

    def __call__(self, values: nodes.Values) -> None:
        outline = self._outline
        known = self._symbols.values(outline.symbols, values)
        if self._conditions and not self._holds(known):
            raise CheckError("a rule does not serve these sizes")
        weights, inputs = (
            [values[node] if order is None else values[node].permute(order) for node, order in each]
            for each in (self._weights, self._tensors)
        )
        for position in outline.copied:
            inputs[position] = inputs[position].clone()
        inputs += [_as_tensor(known[symbol]) for symbol in outline.numbers]
        results = self._packed.run(
            weights, lambda code: code.runnable_main().update(inputs), bool(outline.writes)
        )
        for (node, order), result in zip(self._results, results, strict=True):
            if not result.numel():  # Such a tensor is often made to be filled, and must grow.
                result = result.clone()
            # Autograd must not take it for a view.
            values[node] = result if order is None else result.permute(order).detach()
        for write in outline.writes:
            values[write] = values[write.all_input_nodes[0]]
        for replay in self._replays:
            replay(values)

    def _holds(self, known: dict[Any, Any]) -> bool:
        if (key := tuple(known.values())) not in self._verdicts:
            self._verdicts = {key: all(x.xreplace(known) for x in self._conditions)}
        return self._verdicts.get(key, False)


def _as_tensor(number: int | float) -> torch.Tensor:
    dtype = torch.float64 if isinstance(number, float) else torch.int64
    return torch.scalar_tensor(number, dtype=dtype, device="cpu")
