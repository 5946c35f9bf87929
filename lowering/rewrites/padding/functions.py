"""Writes each function that has a dynamic size again, op by op, with static buffers."""

from collections.abc import Callable, Sequence
from typing import Any

from torch_mlir import ir

from lowering.errors import UnsupportedError
from lowering.program.portable_folder import PaddedSize
from lowering.rewrites.padding import arithmetic, shapes
from lowering.rewrites.padding.bounds import Bounds, Interval, exactly
from lowering.rewrites.padding.padded import Padded, Unbounded
from lowering.rewrites.padding.step import Step
from lowering.stablehlo import blocks, control, inlining, kinds, locations, printing
from lowering.stablehlo.attributes import dtype_of
from lowering.stablehlo.functions import Function
from lowering.stablehlo.registry import TensorType
from lowering.stablehlo.sizes import Facts
from lowering.stablehlo.tensor import Tensor

_FORMS: dict[str, Callable[[Step], Any]] = {
    **dict.fromkeys(kinds.ELEMENTWISE, arithmetic.elementwise),
    "dynamic_gather": arithmetic.gather,
} | {
    form.__name__: form
    for form in (
        *(arithmetic.reduce, arithmetic.reduce_window, arithmetic.convolution, arithmetic.sort),
        *(arithmetic.dot_general, arithmetic.gather, arithmetic.scatter),
        *(shapes.get_dimension_size, shapes.dynamic_iota, shapes.dynamic_broadcast_in_dim),
        *(shapes.transpose, shapes.dynamic_reshape, shapes.concatenate, shapes.reverse),
        *(shapes.real_dynamic_slice, shapes.dynamic_slice, shapes.dynamic_update_slice),
        *(shapes.pad, shapes.dynamic_pad),
    )
}


def has_dynamic_sizes(parent: ir.Operation) -> bool:
    return any(map(_is_dynamic, blocks.nested_operations(parent)))


def pad_module(module: ir.Module) -> list[PaddedSize]:
    """`main` has static arguments. After its results, it returns each size of theirs that is not.

    A composite with a padded operand or result would no longer mean its name, so it is inlined.
    """
    axes = _dynamic_axes(blocks.returned(blocks.functions_of(module)["main"]))
    inlining.inline_where(module, _is_dynamic)
    printing.tidy(module)
    for name, function in blocks.functions_of(module).items():
        if has_dynamic_sizes(function):
            _Writer(module, name, function).write()
            function.erase()
    printing.remove_checks(module)
    module.operation.verify()
    results = blocks.returned(blocks.functions_of(module)["main"])
    return [PaddedSize(result, dim, results[result].type.shape[dim]) for result, dim in axes]


def _is_dynamic(op: ir.Operation) -> bool:
    return not blocks.is_static((*op.operands, *op.results))


class _Writer:
    def __init__(self, module: ir.Module, name: str, source: ir.Operation) -> None:
        self._block = blocks.entry_block(source)
        arguments = list(self._block.arguments)
        types = [TensorType(tuple(x.type.shape), dtype_of(x)) for x in arguments]
        self._function = Function(module, name, types, Facts({}), [x.location for x in arguments])
        if "sym_visibility" in source.attributes:
            visibility = source.attributes["sym_visibility"]
            self._function.operation.attributes["sym_visibility"] = visibility
        self._builder = self._function.builder
        self._values: dict[ir.Value, Padded] = {}
        self._bounds = Bounds(self._dimension)

    def write(self) -> None:
        results = self._write_block(self._block, list(map(Padded.whole, self._function.arguments)))
        self._function.finish(_flatten(results, self._block.operations[-1].operands))

    def _dimension(self, value: ir.Value, axis: int) -> Interval:
        x = self._values[value]
        return (
            Interval(0, x.shape[axis])
            if isinstance(x.lengths[axis], Tensor)
            else exactly(x.shape[axis])
        )

    def _write_block(self, block: ir.Block, arguments: Sequence[Padded]) -> list[Padded]:
        self._values.update(zip(block.arguments, arguments, strict=True))
        ops, end = blocks.split(block)
        with self._bounds.inside(block):
            for op in ops:
                self._builder.location = op.location
                try:
                    results = self._write_op(Step(op, self._builder, self._values, self._bounds))
                except Unbounded as error:
                    raise UnsupportedError(f"{op.name}{locations.at(op)}: {error}") from error
                for value, result in zip(op.results, results, strict=True):
                    self._values[value] = _with_static_sizes(result, value.type)
        return [self._values[value] for value in end.operands]

    def _write_op(self, step: Step) -> list[Padded]:
        name = kinds.of(step.op)
        if name == "while":
            return self._write_loop(step)
        if name == "if":
            return self._write_branches(step)
        if not _is_dynamic(step.op):
            return list(map(Padded.whole, step.copy([x.buffer for x in step.operands])))
        if name not in _FORMS:
            raise Unbounded("it has no form for padded tensors")
        results = _FORMS[name](step)
        return results if isinstance(results, list) else [results]

    def _write_loop(self, step: Step) -> list[Padded]:
        condition, body = (region.blocks[0] for region in step.op.regions)
        like, room = step.op.results, [x.shape for x in step.operands]

        def goes_on(*carried: Tensor) -> Tensor:
            return self._write_block(condition, _unflatten(carried, like))[0].buffer

        def iterate(*carried: Tensor) -> list[Tensor]:
            results = self._write_block(body, _unflatten(carried, like))
            if _largest(room, [x.shape for x in results]) != room:
                raise Unbounded("its results grow with each iteration; give loop_for max_sizes")
            return _flatten(_fitted(results, room), like)

        return _unflatten(control.while_loop(_flatten(step.operands, like), goes_on, iterate), like)

    def _write_branches(self, step: Step) -> list[Padded]:
        predicate, like = step.operand(0).buffer, step.op.results
        first, second = (region.blocks[0] for region in step.op.regions)
        room = [tuple(value.type.shape) for value in like]
        if _is_dynamic(step.op):
            # Each branch is written once to see how much room it needs. That copy is dead code.
            drafts = ([x.shape for x in self._write_block(block, [])] for block in (first, second))
            room = _largest(*drafts)

        def write(block: ir.Block) -> list[Tensor]:
            return _flatten(_fitted(self._write_block(block, []), room), like)

        return _unflatten(
            control.branch(predicate, lambda: write(first), lambda: write(second)), like
        )


def _with_static_sizes(x: Padded, type_: ir.Type) -> Padded:
    for axis, size in enumerate(type_.shape):
        if not type_.is_dynamic_dim(axis):
            x = x.cut(axis, size, size)
    return x


def _largest(first: Sequence[Sequence[int]], second: Sequence[Sequence[int]]) -> list[Any]:
    return [tuple(map(max, a, b)) for a, b in zip(first, second, strict=True)]


def _fitted(tensors: Sequence[Padded], room: Sequence[Sequence[int]]) -> list[Padded]:
    return [Padded(x.fitted(shape), x.lengths) for x, shape in zip(tensors, room, strict=True)]


def _dynamic_axes(like: Sequence[ir.Value]) -> list[tuple[int, int]]:
    """The position and the axis of each size that these values' types leave open."""
    return [(i, axis) for i, value in enumerate(like) for axis in blocks.dynamic_axes(value)]


def _flatten(tensors: Sequence[Padded], like: Sequence[ir.Value]) -> list[Tensor]:
    """The buffers, and then the lengths."""
    lengths = [tensors[position].length(axis) for position, axis in _dynamic_axes(like)]
    return [*(x.buffer for x in tensors), *lengths]


def _unflatten(flat: Sequence[Tensor], like: Sequence[ir.Value]) -> list[Padded]:
    tensors = list(map(Padded.whole, flat[: len(like)]))
    for (position, axis), length in zip(_dynamic_axes(like), flat[len(like) :], strict=True):
        tensors[position] = tensors[position].along(axis, tensors[position].buffer, length)
    return tensors
