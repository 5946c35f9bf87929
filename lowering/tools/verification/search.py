"""Finds the first op of a model whose result is wrong."""

import bisect
import dataclasses
import logging
import operator
from dataclasses import dataclass

import torch
from torch import fx

from lowering.capture.composites import modules
from lowering.capture.composites.selection import Selection
from lowering.capture.patches.noise import no_warnings
from lowering.errors import Error
from lowering.pipeline.stages import Compilation
from lowering.program.source import Source
from lowering.tools.verification import eager
from lowering.tools.verification.comparison import Difference
from lowering.tools.verification.interpreter import NotInterpreted
from lowering.tools.verification.probes import BodyRecorder, BoundGraph, Probe, Taps
from lowering.tools.verification.trial import Call, Trial

_log = logging.getLogger(__name__)
_CALLS_OF_A_BODY = 3  # Each costs a compilation.


@dataclass(frozen=True)
class Culprit:
    nodes: tuple[fx.Node, ...]  # The control flow around the op, outermost first, then the op.
    difference: Difference


def first_wrong_op(trial: Trial, stage: str, call: Call) -> Culprit | None:
    """None if the stage agrees with the graph that `torch.export` captured."""
    tensors = trial.compilation.program().signature.flatten(call.args, call.kwargs)
    program = trial.trace(call.args, call.kwargs).program
    with no_warnings():
        return _Search(trial, stage).inside(BoundGraph.of_program(program, tensors))


class _Search:
    def __init__(self, trial: Trial, stage: str) -> None:
        self._stage, self._limits = stage, trial.limits
        options = trial.compilation.options
        # A probe has none of the model's modules.
        requests = Selection(options.preserve, modules.paths_of(trial.model)).requests
        entries = zip(options.preserve, requests, strict=True)
        preserve = [entry for entry, request in entries if request.module is None]
        self._options = dataclasses.replace(options, preserve=preserve)

    def inside(self, graph: BoundGraph) -> Culprit | None:
        steps = graph.steps()
        found = steps and (self._tap_all(graph, steps) or self._bisect(graph, steps))
        if not found:
            return None
        node, difference = found
        while node.target is operator.getitem:
            node = node.all_input_nodes[0]
        if inner := self._inside_bodies(graph, node):
            return Culprit((node, *inner.nodes), inner.difference)
        return Culprit((node,), difference)

    def _tap_all(
        self, graph: BoundGraph, steps: list[fx.Node]
    ) -> tuple[fx.Node, Difference] | None:
        _log.info("comparing the result of each op")
        wrong = self._differences(graph, {step: [step] for step in steps})
        return next(iter(wrong.items()), None)

    def _bisect(self, graph: BoundGraph, steps: list[fx.Node]) -> tuple[fx.Node, Difference] | None:
        """Returning every value undoes fusion and the reuse of buffers, which may hide the fault.

        This finds the shortest start of the graph that goes wrong when it is compiled whole.
        """
        found: dict[fx.Node, Difference] = {}

        def is_wrong(step: fx.Node) -> bool:
            _log.info("comparing the ops up to %s", step.name)
            wrong = self._differences(graph, {step: graph.cut(step)})
            if wrong:
                found[step] = wrong[max(wrong)]
            return bool(wrong)

        if self._stage == "stablehlo" or not is_wrong(steps[-1]):
            return None
        first = steps[bisect.bisect_left(steps, True, hi=len(steps) - 1, key=is_wrong)]
        return first, found[first]

    def _inside_bodies(self, graph: BoundGraph, node: fx.Node) -> Culprit | None:
        if not isinstance(node.target, torch._ops.HigherOrderOperator):
            return None
        recorder = BodyRecorder(graph, node, _CALLS_OF_A_BODY)
        eager.rehearse(lambda: recorder([x.clone() for x in graph.inputs.values()]))
        try:
            return next(filter(None, map(self.inside, recorder.bodies())), None)
        except (Error, NotInterpreted):
            return None  # The body cannot run alone, so the op around it takes the blame.

    def _differences(self, graph: BoundGraph, taps: Taps) -> dict[fx.Node, Difference]:
        probe, call = Probe(graph, taps), Call((list(graph.inputs.values()),))
        source = Source(probe, call.args, dynamic_shapes=probe.dynamic_shapes())
        trial = Trial(Compilation(source, self._options), self._limits)
        wrong = trial.differences(self._stage, call, trial.expect(call))
        names = {f"output[{node.name!r}]": node for nodes in taps.values() for node in nodes}
        return {node: wrong[name] for name, node in names.items() if name in wrong}
