"""Tries each stage on each call, and puts what it finds into words."""

import functools
import logging
import math
from collections.abc import Mapping, Sequence

from torch import fx

from lowering.errors import CheckError, Error, ExportError, UnsupportedError
from lowering.program.origin import Origin
from lowering.tools.explanation.findings import gather
from lowering.tools.verification import quantized_models, quantized_values, search
from lowering.tools.verification.comparison import Difference, Expected
from lowering.tools.verification.interpreter import NotInterpreted
from lowering.tools.verification.probes import BoundGraph
from lowering.tools.verification.report import Mismatch, Report
from lowering.tools.verification.trial import STAGES, Call, Trial

_log = logging.getLogger(__name__)
_VALUES_LISTED = 3


class _Case:
    """One call. `label` has the words that tell it from the others."""

    def __init__(self, trial: Trial, call: Call, label: str) -> None:
        self._trial, self._call, self.label = trial, call, label
        self.expected = trial.expect(call)
        self.is_by_layers = False

    @functools.cached_property
    def graph(self) -> BoundGraph:
        return search.graph_of(self._trial, self._call)

    def differences(self, stage: str) -> dict[str, Difference]:
        trial = self._trial
        wrong = trial.differences(stage, self._call, self.expected)
        if not any(quantized_values.roles(op.op) for op in trial.compilation.program().source_ops):
            return wrong
        try:
            return self._by_layers(stage, is_exact=not wrong) if self.graph.given else wrong
        except (ExportError, UnsupportedError) as error:
            _log.warning("the quantized layers cannot be compared one by one: %s", error)
            return wrong

    def _by_layers(self, stage: str, is_exact: bool) -> dict[str, Difference]:
        """The layers between quantized values one by one, then the whole within wider limits."""
        _log.info("comparing the layers between quantized values")
        wrong = search.wrong_results(self._trial, stage, self.graph)
        self.is_by_layers = True
        if wrong or is_exact:
            return {_name_of(node): difference for node, difference in wrong.items()}
        return self._trial.differences(stage, self._call, self._widened)

    @functools.cached_property
    def _widened(self) -> dict[str, Expected]:
        return quantized_models.widened(self.graph, self.expected, self._trial.state().values())


def _name_of(node: fx.Node) -> str:
    role, origin = quantized_models.role_of(node), Origin.of(node)
    return (
        f"{quantized_values.subject(role) if role else 'the result'} '{origin.node}'{origin.place}"
    )


def judge(trial: Trial, calls: Sequence[Call]) -> Report:
    _log.info("running the model in eager")
    cases = [
        _Case(trial, call, f" on call {number}" * (len(calls) > 1))
        for number, call in enumerate(calls, 1)
    ]
    stages, lines, mismatch = {}, [], None
    for stage in STAGES:
        _log.info("comparing the %s stage", stage)
        try:
            failed = _first_failure(stage, cases)
        except (Error, NotInterpreted) as reason:
            # Compiled code must never pass unchecked, but a refusal need not hide a finding.
            if isinstance(reason, Error) and mismatch is None:
                raise
            stages[stage] = "unchecked"
            lines.append(f"{stage}: unchecked, since {reason}")
            continue
        if failed is None:
            stages[stage] = "matches"
            lines.append(f"{stage}: matches eager")
            continue
        case, wrong = failed
        stages[stage] = "differs"
        lines += [f"{stage}: differs from eager{case.label}", *list_values(wrong)]
        # A later stage inherits the fault.
        if mismatch is None:
            mismatch, blame = _blame(trial, stage, case, wrong)
            lines += [f"  {line}" for line in blame]
    names = {n: None for case in cases for n, x in case.expected.items() if x.uninitialised.any()}
    if names:
        lines.append(f"not compared: what eager leaves uninitialised in {', '.join(names)}")
    lines += [quantized_values.NOTE] * any(case.is_by_layers for case in cases)
    return Report(stages, mismatch, "\n".join(lines))


def _first_failure(
    stage: str, cases: Sequence[_Case]
) -> tuple[_Case, dict[str, Difference]] | None:
    gave_up = None
    for case in cases:
        try:
            if wrong := case.differences(stage):
                return case, wrong
        except CheckError as error:
            return case, {"the call": Difference(math.inf, f"fails where eager does not: {error}")}
        except NotInterpreted as reason:
            gave_up = NotInterpreted(f"{reason}{case.label}")
    if gave_up:
        raise gave_up
    return None


def list_values(wrong: Mapping[str, Difference]) -> list[str]:
    lines = [f"  {name} {difference.text}" for name, difference in wrong.items()]
    if len(lines) > _VALUES_LISTED:
        lines[_VALUES_LISTED:] = [f"  and {len(lines) - _VALUES_LISTED} more"]
    return lines


def _blame(
    trial: Trial, stage: str, case: _Case, wrong: Mapping[str, Difference]
) -> tuple[Mismatch, list[str]]:
    unexplained = Mismatch(stage, max(difference.error for difference in wrong.values()))
    try:
        culprit = search.first_wrong_op(trial, stage, case.graph)
    except (Error, NotInterpreted) as error:
        return unexplained, [f"the search for the first op to diverge stopped: {error}"]
    if culprit is None:
        return unexplained, [
            "no op diverges from the graph that torch.export captured, so the model may behave "
            "differently under export, or from call to call"
        ]
    *around, origin = map(Origin.of, culprit.nodes)
    kernels = _kernels_of(trial, culprit.nodes) if stage == "compiled" else ()
    lines = [f"the first op to diverge is {origin.op}{origin.place}"]
    lines += [f"  inside {outer.op}{outer.place}" for outer in reversed(around)]
    lines += [f"  in kernel {', '.join(kernels)}"] * bool(kernels)
    lines += [f"  its result {culprit.difference.text}"]
    place = origin.op, origin.module, origin.file, origin.line
    return Mismatch(stage, culprit.difference.error, *place, kernels), lines


def _kernels_of(trial: Trial, nodes: Sequence[fx.Node]) -> tuple[str, ...]:
    """Those of the innermost node that has any, in the model's own compilation."""
    ops = gather(trial.compilation).ops
    for origin in map(Origin.of, reversed(nodes)):
        place = origin.op, origin.module, origin.file, origin.line
        alike = [op for op in ops if (op.op, op.module, op.file, op.line) == place]
        alike = [op for op in alike if op.node == origin.node] or alike
        if names := [n for op in alike for n in (*(op.prepare_kernels or ()), *(op.kernels or ()))]:
            return tuple(dict.fromkeys(names))
    return ()
