"""Readies a graph that writes to its inputs or weights for being made functional.

Functionalization needs each written tensor to be a buffer or an input with memory of its own. So
constants become buffers, and tensors that the example shows to be one memory are joined.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from lowering.calling.sharing import Sharing
from lowering.capture.graphs import memory
from lowering.capture.graphs.memory import memories, user_inputs, viewed_by, written_by
from lowering.capture.graphs.overlaps import join_conflicts
from lowering.capture.tracing.trace import Traced
from lowering.errors import UnsupportedError
from lowering.program.origin import Origin

aten = torch.ops.aten

MUTATIONS = (
    OutputKind.USER_INPUT_MUTATION,
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
)
# These return the tensor itself, if it needs no change.
CASTS = (
    aten.to.dtype,
    aten.to.device,
    aten.to.dtype_layout,
    aten.type_as.default,
    aten.contiguous.default,
)


@dataclass(frozen=True)
class Writes:
    """Inputs are numbered among the tensors that the model is called with."""

    order: Sharing
    returned_inputs: Mapping[int, int]  # The input that a leaf of the output is, if it is one.
    names: Mapping[str, str]  # Where the model keeps each tensor that export gave no name.

    def sharing(self, written: Sequence[int]) -> Sharing | None:
        """Given the inputs that functionalization found to be written, even in subgraphs."""
        firsts = {index: self.order.first_writes.get(index, 0) for index in written}
        return Sharing(firsts, self.order.last_reads, self.order.ties) if firsts else None


class _Uses:
    """When the memory of each placeholder is first written and last read, counted in nodes."""

    def __init__(self, program: ExportedProgram) -> None:
        graph, signature = program.graph, program.graph_signature
        # A program that is functional already has lost the order of its writes.
        declared = {spec.target for spec in signature.output_specs if spec.kind in MUTATIONS}
        placeholders = zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True)
        self.first_writes = {
            node: 0 for spec, node in placeholders if (spec.target or node.name) in declared
        }
        self.last_reads: dict[fx.Node, int] = {}
        roots: dict[fx.Node, set[fx.Node]] = {}
        for time, node in enumerate(graph.nodes):
            roots[node] = {node} if node.op == "placeholder" else set()
            roots[node].update(*(roots[viewed] for viewed in viewed_by(node)))
            # An op of PyTorch's own reads all that it needs before it writes, or else raises.
            late = getattr(node.target, "namespace", None) != "aten"
            for root in set().union(*(roots[read] for read in node.all_input_nodes)):
                self.last_reads[root] = time + late
            for root in set().union(*(roots[written] for written in written_by(node))):
                self.first_writes.setdefault(root, time)

    def of(self, nodes: Sequence[fx.Node]) -> Sharing:
        firsts = {i: self.first_writes[n] for i, n in enumerate(nodes) if n in self.first_writes}
        return Sharing(firsts, tuple(self.last_reads.get(node, 0) for node in nodes))


def prepare(program: ExportedProgram, traced: Traced) -> Writes:
    """Edits `program`, a `source.flat_copy` of the traced one."""
    _drop_idle_copies(program)
    given = user_inputs(program)
    inputs = [x for x in given if isinstance(x.meta.get("val"), torch.Tensor | torch.SymInt)]
    uses = _Uses(program)
    returned = dict(_returned_inputs(program, inputs))
    order = uses.of(inputs)
    if not uses.first_writes:
        return Writes(order, returned, {})
    leaves = dict(zip(given, pytree.tree_leaves(traced.example), strict=False))
    found = [leaves.get(node) for node in inputs] if len(leaves) == len(given) else [None]
    examples: list[Any] = [torch.tensor(x) if isinstance(x, int) else x for x in found]
    ties = join_conflicts(order, inputs, examples) if all(map(torch.is_tensor, examples)) else []
    # Functionalization must not see which inputs shared memory in the example.
    for node in filter(memories, inputs) if order.first_writes else ():
        fake = node.meta["val"]
        with fake.fake_mode:
            node.meta["val"] = torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype)
    names = _prepare_weights(program, uses, traced.assignments.paths)
    return Writes(Sharing(order.first_writes, order.last_reads, tuple(ties)), returned, names)


def _drop_idle_copies(program: ExportedProgram) -> None:
    """An assignment to an attribute that nothing reads, such as a saved activation, is no state."""
    for node, spec, _ in memory.weights(program):
        for step in (
            reversed(memory.idle_copy(node)) if spec.kind == InputKind.CONSTANT_TENSOR else ()
        ):
            program.graph.erase_node(step)


def _returned_inputs(program: ExportedProgram, inputs: list[fx.Node]) -> Iterator[tuple[int, int]]:
    results: Any = program.graph.output_node().args[0]
    pairs = zip(program.graph_signature.output_specs, results, strict=True)
    for leaf, node in enumerate(x for spec, x in pairs if spec.kind == OutputKind.USER_OUTPUT):
        while isinstance(node, fx.Node) and (same := _returned_argument(node)):
            node = same
        if isinstance(node, fx.Node) and node in inputs:
            yield leaf, inputs.index(node)


def _returned_argument(node: fx.Node) -> Any:
    if node.target in CASTS:
        return node.args[0] if memories(node) & memories(node.all_input_nodes[0]) else None
    written = written_by(node)
    is_in_place = len(written) == 1 and isinstance(node.meta.get("val"), torch.Tensor)
    returns: Any = is_in_place and node.target._schema.returns  # type: ignore[union-attr]
    return written[0] if returns and returns[0].alias_info else None


def _prepare_weights(
    program: ExportedProgram, uses: _Uses, paths: Mapping[int, str]
) -> dict[str, str]:
    weights = list(memory.weights(program))
    nodes, tensors = [node for node, _, _ in weights], [tensor for _, _, tensor in weights]
    order = uses.of(nodes)
    # What one call writes, the next reads, whatever the order within a call.
    forever = len(program.graph.nodes)
    order = Sharing(order.first_writes, [forever * bool(node.users) for node in nodes])
    joined = {i for group, _ in join_conflicts(order, nodes, tensors) for i in group}
    written = memories([tensors[i] for i in order.first_writes])
    program._state_dict = dict(program.state_dict)
    names = {}
    for index, (node, spec, tensor) in enumerate(weights):
        if not memories(tensor) & written:
            continue
        if not node.users:  # Another name for the same buffer.
            program.graph_signature.input_specs.remove(spec)
            program.graph.erase_node(node)
            program._state_dict.pop(spec.target, None)
            program.constants.pop(spec.target, None)
            continue
        copy = tensor.detach().clone()
        if spec.kind == InputKind.PARAMETER:
            copy = torch.nn.Parameter(copy, requires_grad=False)
        holder = program.constants if spec.target in program.constants else program._state_dict
        holder[spec.target] = copy
        if spec.kind == InputKind.CONSTANT_TENSOR and index in {*order.first_writes, *joined}:
            _refuse_baked_values(node, paths.get(id(tensor), spec.target))
            spec.kind, spec.persistent = InputKind.BUFFER, False
            names[spec.target] = paths.get(id(tensor), spec.target)
    return names


def _refuse_baked_values(constant: fx.Node, name: str) -> None:
    """Tracing computes with a constant's real value, where a buffer's would stay unknown."""
    derived = {constant}
    for node in constant.graph.nodes:
        if derived.isdisjoint(node.all_input_nodes):
            continue
        derived.add(node)
        reads_value = node.target in (aten.item.default, aten.is_nonzero.default)
        if reads_value and not isinstance(node.meta.get("val"), torch.types.py_sym_types):
            raise UnsupportedError(
                f"{Origin.op_name(node)}{Origin.of(node).place}: it reads '{name}', which the "
                "model writes to, as a fixed number; make that tensor a buffer"
            )
