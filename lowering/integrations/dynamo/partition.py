"""A stretch of nodes that is compiled when it is reached, or split where that fails."""

import functools
import logging
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils._device import DeviceContext

from lowering.capture.composites.selection import Selection
from lowering.capture.patches import lock
from lowering.capture.tracing.trace import quietly
from lowering.errors import ArgumentError, CheckError, Error, ToolError, UnsupportedError
from lowering.integrations.dynamo import arguments, nodes
from lowering.integrations.dynamo.notices import Notices
from lowering.integrations.dynamo.plan import Plan
from lowering.integrations.dynamo.tracing import Trace, summary
from lowering.integrations.dynamo.variant import Variant
from lowering.integrations.dynamo.weights import PackedWeights
from lowering.pipeline.driver import build_executable
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.source import Source

_log = logging.getLogger(__name__)

_MAX_VARIANTS = 8  # As many as Dynamo allows a function.


@dataclass(frozen=True)
class Context:
    """What the partitions of one graph share."""

    options: Options
    notices: Notices

    def partition(self, body: list[fx.Node], outputs: list[fx.Node]) -> "Partition":
        return Partition(body, outputs, self)


class Partition:
    def __init__(self, body: list[fx.Node], outputs: list[fx.Node], context: Context) -> None:
        self._body, self._outputs, self._context = body, outputs, context
        self._arguments = arguments.Arguments(body)
        self._eager = self._plan(eager=set(body))
        self._has_tensors = bool(nodes.tensors_in([nodes.example_of(node) for node in body]))
        self._ways: dict[Any, list[Variant | Plan]] = {}

    def __call__(self, values: nodes.Values) -> None:
        if not self._has_tensors:
            return self._eager(values)
        operands = self._arguments.gather(values)
        if obstacle := _obstacle(operands):
            self._context.notices.stays_eager(self._body[0], *obstacle)
            return self._eager(values)
        forms = self._arguments.forms(operands)
        ways = self._ways.get((torch.is_grad_enabled(), forms), [])
        if any(self._attempt(way, forms, operands, values) for way in ways):
            return None
        if not self._attempt(self._add_way(forms, operands), forms, operands, values):
            self._give_up("its compiled code does not accept these sizes")(values)
        return None

    def _attempt(
        self,
        way: Variant | Plan,
        forms: Sequence[arguments.Form],
        operands: list[Any],
        values: nodes.Values,
    ) -> bool:
        if isinstance(way, Plan):
            way(values)
            return True
        try:
            way(forms, operands, values)
        except ArgumentError:  # It was compiled for other sizes.
            return False
        except CheckError:  # The user's code expects eager's exception.
            self._eager(values)
        return True

    def _add_way(self, forms: Sequence[arguments.Form], operands: list[Any]) -> Variant | Plan:
        if sum(map(len, list(self._ways.values()))) >= _MAX_VARIANTS:
            reason = f"it has been compiled for {_MAX_VARIANTS} other sizes or Python numbers"
            return self._give_up(reason)
        has_gradients = torch.is_grad_enabled()
        # Tracing needs version counters, and must not be seen by a checkpoint's hooks.
        with (
            lock.held(),
            torch.inference_mode(False),
            torch.set_grad_enabled(has_gradients),
            torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved),
        ):
            way = self._compile(operands)
        self._ways.setdefault((has_gradients, forms), []).append(way)
        return way

    def _compile(self, operands: list[Any]) -> Variant | Plan:
        options = self._context.options
        trace = Trace(self._body, self._outputs, self._arguments, operands)
        if trace.program is not None:
            trace.refuse_stateful_ops(Selection(options.preserve))
        if trace.refused or trace.cuts:
            return self._split(trace)
        if trace.error is not None:
            return self._halve(trace.error)
        assert trace.results is not None
        if not trace.results.differentiable:  # Nothing but views and numbers.
            return self._eager
        trace.refuse_mispredicted_op()
        if trace.refused:
            return self._split(trace)
        compilation = Compilation(Source(trace.program), options)
        try:
            with quietly():
                notes = compilation.program().notes
            # An op that `preserve` names may well be in another partition.
            for note in (note for note in notes if not re.match("preserve: .* matched no", note)):
                warnings.warn(note, stacklevel=1)
            executable = build_executable(compilation)
        except ArgumentError:
            raise
        except ToolError as error:
            return self._give_up(str(error))
        except Error as error:
            trace.refuse_ops(error.ops if isinstance(error, UnsupportedError) else ())
            return self._split(trace) if trace.refused else self._halve(error)
        _log.info("compiled %d ops of Dynamo's graph: %r", len(self._body), executable)
        packed = PackedWeights(executable, trace.weights, options.threads)
        recompute = functools.partial(self._recompute, trace.results.computed)
        return Variant(packed, self._arguments.weights, trace.results, recompute)

    def _recompute(self, wanted: Sequence[fx.Node], operands: Sequence[Any]) -> list[torch.Tensor]:
        values = self._arguments.scatter(operands)
        for node in self._body:
            values[node] = nodes.evaluate(node, values)
        return nodes.tensors_in([values[node] for node in wanted])

    def _split(self, trace: Trace) -> Plan:
        for node, refusal in trace.refused.items():
            if refusal.reason is not None:
                subject = refusal.subject or nodes.name_of(node)
                self._context.notices.stays_eager(node, subject, refusal.reason)
        return self._plan(eager=set(trace.refused), cuts=trace.cuts)

    def _halve(self, error: Exception) -> Plan:
        """Closes in on the node to blame for a failure that names none."""
        _log.info("splitting %d ops of Dynamo's graph: %s", len(self._body), error)
        if len(self._body) > 1:
            return self._plan(cuts={self._body[(len(self._body) - 1) // 2]})
        (node,) = self._body
        self._context.notices.stays_eager(node, nodes.name_of(node), summary(error))
        return self._eager

    def _give_up(self, reason: str) -> Plan:
        self._context.notices.stays_eager(self._body[0], "the code that starts", reason)
        return self._eager

    def _plan(self, **where: set[fx.Node]) -> Plan:
        return Plan(self._body, set(self._outputs), self._context.partition, **where)


def _obstacle(operands: Sequence[Any]) -> tuple[str, str] | None:
    """What makes ops mean more than compiled code does, as a warning's subject and reason."""
    unseen = "it would not see the ops in compiled code"
    if torch.is_autocast_enabled("cpu"):
        return "code under autocast", "kernels would round differently"
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "code under a torch.func transform or forward-mode AD", unseen
    if torch._C._len_torch_dispatch_stack() or any(
        not (isinstance(mode, DeviceContext) and mode.device.type == "cpu")
        for mode in torch.overrides._get_current_function_mode_stack()
    ):
        return "code under a dispatch or function mode", unseen
    for operand in operands:
        if not isinstance(operand, torch.Tensor):
            continue
        if type(operand) not in (torch.Tensor, torch.nn.Parameter):
            return f"code on a {type(operand).__name__}", unseen
        if not operand.is_cpu:
            return f"code on {operand.device.type}", "only the cpu is supported"
        if operand.layout != torch.strided or operand.is_nested or operand.is_quantized:
            return "code on sparse, nested or quantized tensors", "only dense ones are supported"
    return None
