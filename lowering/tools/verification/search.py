"""Finds the first op of a model whose result is wrong."""

import bisect
import dataclasses
import logging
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
from lowering.tools.verification.quantized_models import maker, with_eagers_values
from lowering.tools.verification.trial import Call, Trial

_log = logging.getLogger(__name__)
_CALLS_OF_A_BODY = 3  # Each costs a compilation.


@dataclass(frozen=True)
class Culprit:
    nodes: tuple[fx.Node, ...]  # The control flow around the op, outermost first, then the op.
    difference: Difference


def graph_of(trial: Trial, call: Call) -> BoundGraph:
    """The one that `torch.export` captures, cut at its quantized activations."""
    tensors = trial.compilation.program().signature.flatten(call.args, call.kwargs)
    program = trial.trace(call.args, call.kwargs).program
    with no_warnings():
        return with_eagers_values(BoundGraph.of_program(program, tensors), trial.limits.tolerance)


def first_wrong_op(trial: Trial, stage: str, graph: BoundGraph) -> Culprit | None:
    """None if the stage agrees with the graph."""
    with no_warnings():
        return _Search(trial, stage).inside(graph)


def wrong_results(trial: Trial, stage: str, graph: BoundGraph) -> dict[fx.Node, Difference]:
    """Among the graph's results and its quantized values. All between those stays fused."""
    last = graph.steps()[-1]
    with no_warnings():
        return _Search(trial, stage).differences(graph, {last: graph.cut(last)})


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
        node, difference = maker(found[0]), found[1]
        if inner := self._inside_bodies(graph, node):
            return Culprit((node, *inner.nodes), inner.difference)
        return Culprit((node,), difference)

    def _tap_all(
        self, graph: BoundGraph, steps: list[fx.Node]
    ) -> tuple[fx.Node, Difference] | None:
        _log.info("comparing the result of each op")
        wrong = self.differences(graph, {step: [step] for step in steps})
        return next(iter(wrong.items()), None)

    def _bisect(self, graph: BoundGraph, steps: list[fx.Node]) -> tuple[fx.Node, Difference] | None:
        """Returning every value undoes fusion and the reuse of buffers, which may hide the fault.

        This finds the shortest start of the graph that goes wrong when it is compiled whole.
        """
        found: dict[fx.Node, Difference] = {}

        def is_wrong(step: fx.Node) -> bool:
            _log.info("comparing the ops up to %s", step.name)
            wrong = self.differences(graph, {step: graph.cut(step)})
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
        eager.rehearse(lambda: recorder([x.clone() for x in recorder.example()]))
        try:
            return next(filter(None, map(self.inside, recorder.bodies())), None)
        except (Error, NotInterpreted):
            return None  # The body cannot run alone, so the op around it takes the blame.

    def differences(self, graph: BoundGraph, taps: Taps) -> dict[fx.Node, Difference]:
        probe = Probe(graph, taps)
        call = Call((probe.example(),))
        source = Source(probe, call.args, dynamic_shapes=probe.dynamic_shapes())
        trial = Trial(Compilation(source, self._options), self._limits)
        names = {f"output[{node.name!r}]": node for nodes in taps.values() for node in nodes}
        quantized = {name: graph.given[x] for name, x in names.items() if x in graph.given}
        wrong = trial.differences(self._stage, call, trial.expect(call) | quantized)
        return {node: wrong[name] for name, node in names.items() if name in wrong}
