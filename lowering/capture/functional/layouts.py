"""Keeps eager's memory layout for the few ops that can see it, such as `as_strided`."""

import collections
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch._prims_common import is_contiguous_or_false
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx.experimental.symbolic_shapes import has_free_symbols, has_free_unbacked_symbols

from lowering.calling.input_layout import PROPERTIES, InputLayout
from lowering.calling.signature import Signature
from lowering.capture.functional import real_strides
from lowering.capture.graphs import editing, nearest
from lowering.capture.graphs.memory import memories, user_inputs, written_by
from lowering.capture.graphs.nodes import named_arguments
from lowering.capture.tracing.assumptions import ASSUMED, Identity
from lowering.capture.tracing.key_order import KeyOrder
from lowering.errors import UnsupportedError
from lowering.program.origin import Origin

aten = torch.ops.aten

_READS = (aten.as_strided, aten.as_strided_copy)
_SEE_LAYOUT = (*_READS, aten.as_strided_, aten.as_strided_scatter, aten.resize_, aten.resize_as_)
_VIEW_OR_COPY = (aten.contiguous, aten.flatten, aten.ravel, aten.reshape, aten.reshape_as)
_IGNORE_LAYOUT = (
    aten.sym_size,
    aten.sym_numel,
    aten.new_empty,
    aten.new_full,
    aten.new_ones,
    aten.new_zeros,
)
_OFFSET = "storage_offset"


def find_channels_last(program: ExportedProgram, signature: Signature) -> tuple[int, ...]:
    """The outputs that eager gives in that format. Decompositions would lose the strides."""
    results: Any = program.graph.output_node().args[0]
    pairs = zip(program.graph_signature.output_specs, results, strict=True)
    nodes = [node for spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT]
    places = zip(signature.output_leaves, signature.positions_of_outputs(), nodes, strict=True)
    return tuple(
        position
        for leaf, position, node in places
        if leaf.kind == "tensor" and _has_channels_last(node.meta["val"])
    )


def _has_channels_last(fake: torch.Tensor) -> bool:
    order = [0, *range(2, fake.ndim), 1]
    return (
        fake.ndim in (4, 5)
        and not (fake.is_complex() or is_contiguous_or_false(fake))
        and is_contiguous_or_false(fake.permute(order))
    )


def memory_order(fake: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost, or None if elements overlap or have gaps."""
    if is_contiguous_or_false(fake):
        return list(range(fake.ndim))
    shape, strides = hints(fake.shape), hints(fake.stride())
    if None in (*shape, *strides):
        return None
    order, like = _by_stride(fake), torch.empty_strided(shape, strides, device="meta")
    return order if like.permute(order).is_contiguous() else None


def hints(numbers: Iterable[Any]) -> list[Any]:
    """Their values in the example, or None for one that depends on the data."""
    return [*map(real_strides.hint, numbers)]


def _by_stride(fake: torch.Tensor) -> list[int]:
    strides = hints(fake.stride())
    return sorted(range(fake.ndim), key=lambda axis: -strides[axis])


def pin(program: ExportedProgram) -> tuple[InputLayout, ...]:
    """Edits a `editing.flat_copy`, and says what it then assumes about its inputs."""
    inputs = _inputs(program)
    reshaped = list(_written_while_reshaped(program.graph))
    layouts = (*_asked(program, inputs), *_resized(program.graph, inputs))
    for resize in filter(nearest.depends_on_layout, editing.all_nodes(program.graph_module)):
        _state_format(resize, program.graph_module)
    if not reshaped and not any(map(_sees_layout, editing.all_nodes(program.graph_module))):
        return layouts
    layouts += tuple(_assumptions(program.graph, inputs, reshaped))
    for module in editing.graph_modules(program.graph_module):
        for node in filter(_sees_layout, list(module.graph.nodes)):
            _read_from_owner(node)
    for node in program.graph.find_nodes(op="placeholder"):
        _drop_offset(node)
    return layouts


def tensors_whose_layout_matters(program: ExportedProgram) -> list[Any]:
    """The fake values of those whose strides an op can see. It edits nothing."""
    module = editing.flat_copy(program).graph_module
    seen = [node.all_input_nodes[0] for node in editing.all_nodes(module) if _sees_layout(node)]
    return [node.meta["val"] for node in (*_written_while_reshaped(module.graph), *seen)]


def _inputs(program: ExportedProgram) -> list[fx.Node]:
    """Those of the signature."""
    kinds = (torch.Tensor, *torch.types.py_sym_types)
    return [x for x in user_inputs(program) if isinstance(x.meta.get("val"), kinds)]


def _asked(program: ExportedProgram, inputs: list[fx.Node]) -> Iterator[InputLayout]:
    """What the model's Python has decided by."""
    leaves = user_inputs(program)
    for position, node in enumerate(inputs):
        fake = node.meta["val"]
        for fact in node.meta.get(ASSUMED, ()):
            layout = InputLayout(position, cause=fact.cause)
            if isinstance(fact, Identity):
                sides = (fact.same_as, fact.apart_from)
                same, apart = ([inputs.index(leaves[x]) for x in side] for side in sides)
                yield replace(layout, same_as=same, apart_from=apart)
            elif isinstance(fact, KeyOrder):
                if position == 0:
                    yield replace(layout, keyword_order=fact.keywords)
            elif fact.subject in PROPERTIES:
                yield replace(layout, properties={fact.subject: PROPERTIES[fact.subject](fake)})
            else:
                offset = hints([fake.storage_offset()])[0] if fact.subject == "offset" else None
                yield replace(_like(layout, fake, fact.subject == "strides"), offset=offset)


def _like(layout: InputLayout, fake: torch.Tensor, is_exact: bool = False) -> InputLayout:
    """The strides of a dense tensor follow from its order, but for its dimensions of size 1."""
    order = memory_order(fake)
    if order is None or (is_exact and not has_free_symbols(fake.shape)):
        return replace(layout, strides=hints(fake.stride()))
    return replace(layout, order=order, is_dense=True)


def _resized(graph: fx.Graph, inputs: list[fx.Node]) -> Iterator[InputLayout]:
    """Eager's nearest resize has a kernel for channels-last, which may pick other pixels."""
    for node in graph.nodes:
        inner = [x for module in editing.subgraphs(node) for x in editing.all_nodes(module)]
        for resize in filter(nearest.depends_on_layout, [node, *inner]):
            cause = Origin.op_name(resize) + Origin.of(resize).place
            reached = _laid_out_by(graph, set(node.all_input_nodes))
            for position, given in enumerate(inputs):
                if given in reached and memories(given):
                    yield _like(InputLayout(position, cause=cause), given.meta["val"])


def _state_format(resize: fx.Node, root: fx.GraphModule) -> None:
    """Gives the operand the format that it has in eager, which decompositions then keep."""
    image = resize.all_input_nodes[0]
    real = real_strides.stand_in(image, root)
    last = torch.channels_last if real.dim() == 4 else torch.channels_last_3d
    layout = last if real.is_contiguous(memory_format=last) else torch.contiguous_format
    with resize.graph.inserting_before(resize):
        stated = editing.add_call(resize, aten.clone.default, image, memory_format=layout)
    resize.replace_input_with(image, stated)


def _laid_out_by(graph: fx.Graph, tensors: set[fx.Node]) -> set[fx.Node]:
    """Most ops lay out their result as their operands are."""
    reached = set(tensors)
    for node in reversed(graph.nodes):
        if node in reached and editing.packet(node) not in _IGNORE_LAYOUT:
            reached.update(node.all_input_nodes)
    return reached


def _written_while_reshaped(graph: fx.Graph) -> Iterator[fx.Node]:
    """The operands of ops such as `reshape`, where a write shows whether that made a view."""
    for node in graph.nodes:
        if any(any(_written_while_reshaped(x.graph)) for x in editing.subgraphs(node)):
            yield from filter(memories, node.all_input_nodes)
    written = {memory for node in graph.nodes for x in written_by(node) for memory in memories(x)}
    if not written:
        return
    users = collections.defaultdict(list)
    for node in graph.nodes:
        for memory in set().union(*map(memories, node.all_input_nodes)):
            users[memory].append(node)
    for node in graph.nodes:
        if editing.packet(node) in _VIEW_OR_COPY:
            operand = node.all_input_nodes[0]
            both = memories(node) | memories(operand)
            later = {user for memory in both for user in users[memory] if user > node}
            if both & written and _shows_sharing(node, both, sorted(later)):
                _refuse_if_data_decides(node, operand)
                yield operand


def _refuse_if_data_decides(reshape: fx.Node, operand: fx.Node) -> None:
    """What is a copy at other sizes may be a view at size 1."""
    is_copy = memories(reshape).isdisjoint(memories(operand))
    if is_copy and has_free_unbacked_symbols(operand.meta["val"].shape):
        raise UnsupportedError(
            f"cannot lower {Origin.op_name(reshape)}{Origin.of(reshape).place}: a size from the "
            "data decides whether it makes a view or a copy, and a later write shows which; "
            "clone its result"
        )


def _shows_sharing(reshape: fx.Node, both: set[int], later: list[fx.Node]) -> bool:
    """Whether the operand or the result is written to, and the other is used afterwards."""
    of_result, written = {reshape}, set()
    for node in later:
        if editing.packet(node) in _IGNORE_LAYOUT:
            continue
        used = {x in of_result for x in node.all_input_nodes if memories(x) & both}
        if any((not side) in written for side in used):
            return True
        written |= {x in of_result for x in written_by(node) if memories(x) & both}
        if memories(node) & both and node.all_input_nodes[0] in of_result:
            of_result.add(node)
    # The caller sees an input after the call.
    return True in written and _owner(reshape.all_input_nodes[0]).op == "placeholder"


def _assumptions(
    graph: fx.Graph, inputs: list[fx.Node], reshaped: list[fx.Node]
) -> Iterator[InputLayout]:
    users = [
        node
        for node in graph.nodes
        if _sees_layout(node)
        or any(any(map(_sees_layout, editing.all_nodes(x))) for x in editing.subgraphs(node))
    ]
    seen = [(user, x) for user in users for x in _tensors_seen(user)]
    reached = {*reshaped, *(x for _, x in seen)}
    owners = set(map(_owner, reached))
    placed = {_owner(x) for user, x in seen if not _sees_layout(user) or _offset(user) is not None}
    reached = _laid_out_by(graph, reached)
    for position, node in enumerate(inputs):
        if node in reached and memories(node):
            fake = node.meta["val"]
            order = memory_order(fake)
            offset = hints([fake.storage_offset()])[0] if node in placed else None
            is_dense = node in owners and order is not None
            yield InputLayout(position, order or _by_stride(fake), is_dense, offset)


def _tensors_seen(user: fx.Node) -> list[fx.Node]:
    return user.all_input_nodes[:1] if _sees_layout(user) else user.all_input_nodes


def _offset(node: fx.Node) -> Any:
    return named_arguments(node).get(_OFFSET)


def _edit(node: fx.Node, **changes: Any) -> None:
    node.args, node.kwargs = tuple((named_arguments(node) | changes).values()), {}


def _read_from_owner(node: fx.Node) -> None:
    """Makes the op read the tensor that owns the memory, laid out as it is in eager.

    A decomposition may give its result other strides than the op that it replaces.
    """
    view, target = node.all_input_nodes[0], editing.packet(node)
    owner, offset = _owner(view), _offset(node)
    offset = view.meta["val"].storage_offset() if offset is None else offset
    if owner is not view and target in _READS and not isinstance(offset, torch.SymInt):
        _edit(node, self=owner, storage_offset=offset)
    if _is_fresh(owner) and (order := memory_order(owner.meta["val"])) is not None:
        _lay_out(owner, order)


def _drop_offset(tensor: fx.Node) -> None:
    """Counts offsets from the first element of an input, which is all that compiled code gets."""
    users = [
        node
        for node in tensor.graph.nodes
        if _sees_layout(node) and _offset(node) is not None
        if _owner(node.all_input_nodes[0]) is tensor
    ]
    fake = tensor.meta["val"] if users else None
    if fake is None or not (start := hints([fake.storage_offset()])[0]):
        return
    for node in users:
        if not isinstance(offset := _offset(node), int) or offset < start:
            raise UnsupportedError(
                f"cannot lower {Origin.op_name(node)}{Origin.of(node).place}: it may reach memory "
                f"before '{tensor.name}', which is a part of a larger tensor; pass the whole one in"
            )
        _edit(node, storage_offset=offset - start)
    with fake.fake_mode:
        tensor.meta["val"] = torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype)


def _sees_layout(node: fx.Node) -> bool:
    return editing.packet(node) in _SEE_LAYOUT


def _owner(node: fx.Node) -> fx.Node:
    """The earliest tensor of the same dtype that `node` is a view of."""
    owner = node
    while node.all_input_nodes and memories(node) & memories(node.all_input_nodes[0]):
        node = node.all_input_nodes[0]
        if getattr(node.meta["val"], "dtype", None) == owner.meta["val"].dtype:
            owner = node
    return owner


def _is_fresh(node: fx.Node) -> bool:
    producer = node.all_input_nodes[0] if node.target is operator.getitem else node
    schema = getattr(producer.target, "_schema", None)
    return schema is not None and all(result.alias_info is None for result in schema.returns)


def _lay_out(node: fx.Node, order: list[int]) -> None:
    users, last = list(node.users), node
    steps: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = [
        (aten.permute.default, (order,), {}),
        (aten.clone.default, (), {"memory_format": torch.contiguous_format}),
        (aten.permute.default, ([order.index(axis) for axis in range(len(order))],), {}),
    ]
    # Functionalization allows a write through `as_strided` only where that views no other view.
    for target, args, kwargs in steps[1:2] if order == sorted(order) else steps:
        with node.graph.inserting_after(last):
            last = editing.add_call(node, target, last, *args, **kwargs)
    for user in users:
        user.replace_input_with(node, last)
