"""Compiles a graph of Dynamo's with AOTAutograd, and runs it in eager where that would be wrong."""

import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._functorch import config
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

from lowering.calling.sharing import neighbours
from lowering.capture.functional.expansion import summary
from lowering.capture.gradients import whole
from lowering.capture.graphs import editing
from lowering.capture.patches import flex_attention, hooks
from lowering.errors import ArgumentError
from lowering.importer.export import collecting_seldom
from lowering.importer.rules import RULES
from lowering.integrations.dynamo import higher_order, layout, nodes, runner, saving, updates
from lowering.integrations.dynamo.backward import Backward
from lowering.integrations.dynamo.context import Context

aten = torch.ops.aten

_log = logging.getLogger(__name__)

# Taken apart before the cut, which can then compute their results again instead of saving them.
_TAKEN_APART = (
    aten._native_batch_norm_legit_functional.default,
    aten.native_batch_norm_backward.default,
)


class Piece:
    def __init__(self, module: fx.GraphModule, examples: Sequence[Any], context: Context) -> None:
        self._module, self._context = module, context
        self._tensors = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor)]
        self._count = len(examples)
        self._written: list[int] = []
        self._returned: list[int] = []  # The written inputs that are results of autograd's node.
        self._needs_zeros = any(map(_needs_zeros, editing.all_nodes(module)))
        self._has_backward = self._draws = False
        self._compiled: Callable[..., Any] | None = None
        self._failure = ""
        try:
            self._compiled = self._compile(examples)
        except (ArgumentError, RestartAnalysis):
            raise
        except Exception as error:  # Whatever the reason, eager can still run the graph.
            _log.info("AOTAutograd failed", exc_info=True)
            self._failure = f"it cannot be traced: {summary(error)}"
        for_eager(module)

    def __call__(self, *args: Any) -> Any:
        if reason := self._failure or runner.why_unseen() or self._why_overlapping(args):
            first = next(node for node in self._module.graph.nodes if node.op != "placeholder")
            self._context.notices.stays_eager(first, reason, "the code that starts")
            return self._module(*args)
        assert self._compiled is not None
        if not self._has_backward:
            return self._compiled(*args)
        call = higher_order.Call(self._module, args, self._written, self._draws)
        first = torch.autograd._get_sequence_nr()
        results = self._compiled(*args)
        if (node := _find_node([*results, *(args[i] for i in self._written)], first)) is not None:
            node.set_materialize_grads(self._needs_zeros)
            call.watch(node, results, self._returned)
        return results

    def _compile(self, examples: Sequence[Any]) -> Callable[..., Any]:
        context = self._context
        backend = aot_autograd(
            inference_compiler=self._for_inference,
            fw_compiler=self._for_forward,
            bw_compiler=lambda module, _: Backward(module, context),
            partition_fn=self._cut,
            decompositions={op: context.expander.table[op] for op in _TAKEN_APART},
            keep_inference_input_mutations=True,
        )
        with (
            config.patch(donated_buffer=False),
            inductor_config.patch(fallback_random=True),  # An unused draw moves the generator too.
            hooks.static_inputs(_weights_of(self._module.graph)),
            whole.kept(context.selection.ops, RULES),
            flex_attention.spelt_out(),
            flex_attention.scalar_as_last_index(),
            collecting_seldom(),
        ):
            return backend(self._module, examples)

    def _for_inference(self, module: fx.GraphModule, _examples: Any) -> runner.Runner:
        whole.restore(module)
        _mark_frozen(module.graph, _facts().static_input_indices)
        self._prepare(module)
        updates.cut_into_parts(module.graph)
        return self._for_forward(module, _examples)

    def _for_forward(self, module: fx.GraphModule, _examples: Any) -> runner.Runner:
        facts = _facts()
        inputs, facts.bw_donated_idxs = facts.input_info, []  # None would forbid `retain_graph`.
        results = pytree.tree_leaves(module.graph.output_node().args)
        _keep_strides(self._module.graph, results[facts.num_mutated_inp_runtime_indices :])
        written = [position for position, each in enumerate(inputs) if each.mutates_data]
        # AOTAutograd numbers them otherwise if it has joined inputs, or taken subclasses apart.
        self._written = written if len(inputs) == self._count or not written else self._tensors
        self._returned = facts.mutated_inp_runtime_indices if len(inputs) == self._count else []
        return runner.Runner(module, self._context)

    def _cut(self, joint: fx.GraphModule, inputs: Any, **settings: Any) -> Any:
        whole.restore(joint)
        self._has_backward = self._context.is_training = True
        self._draws = any(map(nodes.is_random, editing.all_nodes(joint)))
        gradients = pytree.tree_leaves(joint.graph.output_node().args)[
            settings["num_fwd_outputs"] :
        ]
        trained = {position for position, x in enumerate(gradients) if x is not None}
        _mark_frozen(joint.graph, {*settings["static_lifetime_input_indices"]} - trained)
        modules = saving.cut(joint, inputs, **settings)
        for module in modules:
            self._prepare(module)
        return modules

    def _prepare(self, module: fx.GraphModule) -> None:
        with whole.suspended():
            runner.prepare(module, self._context)

    def _why_overlapping(self, args: Sequence[Any]) -> str | None:
        """The functional graph reads each input as it was before any write."""
        if not self._written:
            return None
        tensors = {i: args[i] for i in self._tensors if type(args[i]) in _PLAIN}
        if len({x.untyped_storage().data_ptr() for x in tensors.values()}) == len(tensors):
            return None
        positions = list(tensors)
        shared = {positions[i] for i in itertools.chain(*neighbours([*tensors.values()]))}
        return None if shared.isdisjoint(self._written) else "it writes to inputs that overlap"


def for_eager(module: fx.GraphModule) -> fx.GraphModule:
    """Dynamo's op for a checkpoint would draw other random numbers in the backward pass."""
    for each in editing.graph_modules(module):
        op = torch.ops.higher_order.tag_activation_checkpoint
        for node in [x for x in each.graph.nodes if x.target is op]:
            node.target, node.kwargs = _checkpoint, {}
            each.recompile()
    return module


def _checkpoint(*args: Any) -> Any:
    return checkpoint(*args, use_reentrant=False)


_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _facts() -> Any:
    """What AOTAutograd has learnt of the graph that it hands to a compiler."""
    return TracingContext.get().fw_metadata


def _keep_strides(written: fx.Graph, results: Sequence[Any]) -> None:
    """A write keeps its target's strides, and the functional op that stands for it may not."""
    if any(node.target is layout.laid_out for node in written.nodes):
        return  # Dynamo's own strides were wrong.
    for own, node in zip(pytree.tree_leaves(written.output_node().args), results, strict=False):
        if not (isinstance(own, fx.Node) and isinstance(node, fx.Node)):
            continue
        example, fake = nodes.example_of(own), nodes.fake_of(node)
        if node.op == "placeholder" or nodes.viewed(node) or not nodes.is_dense_on_cpu(example):
            continue
        order = layout.order_of(example)
        if order and nodes.is_dense_on_cpu(fake) and fake.dim() == len(order):
            node.meta = {**node.meta, layout.STORED: order}


def _weights_of(graph: fx.Graph) -> list[int]:
    facts = (node.meta.get("tensor_dict", {}) for node in graph.find_nodes(op="placeholder"))
    return [i for i, known in enumerate(facts) if known.get(nodes.STATIC)]


def _mark_frozen(graph: fx.Graph, weights: Iterable[int]) -> None:
    for node in map(graph.find_nodes(op="placeholder").__getitem__, weights):
        if not (nodes.is_overwritten(node) or nodes.symbols_in(node)):
            node.meta[nodes.FROZEN] = True


def _needs_zeros(node: fx.Node) -> bool:
    """Eager gives a custom function zeros for an unused result, from which it may make anything."""
    is_custom = node.target is torch.ops.higher_order.autograd_function_apply
    results = pytree.tree_leaves(nodes.example_of(node)) if is_custom else []
    return sum(torch.is_tensor(x) and x.requires_grad for x in results) > 1


def _find_node(results: Sequence[Any], first: int) -> Any:
    """The one that AOTAutograd has added to autograd's graph, whose numbers start at `first`."""
    pending = [x.grad_fn for x in results if isinstance(x, torch.Tensor)]
    while pending:
        node = pending.pop()
        if (
            isinstance(node, torch.autograd.function.BackwardCFunction)
            and node._sequence_nr() >= first
        ):
            return node
        if node is not None and not hasattr(node, "variable") and node._sequence_nr() >= first:
            pending += [function for function, _ in node.next_functions]
    return None
