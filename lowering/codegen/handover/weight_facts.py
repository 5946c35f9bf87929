"""Tells the passes, which cannot see weights, which ones have four bits and which are zeros."""

from collections.abc import Iterator, Mapping, Sequence

from torch_mlir import ir

from lowering.backends import uses
from lowering.calling import weight_forms
from lowering.calling.weight_forms import Form
from lowering.program.data import ProgramData
from lowering.stablehlo import attributes, blocks, kinds

_DEQUANTIZERS = ("quantized_decomposed.dequantize_", "torchao.dequantize_affine.")
_VIEWS = ("reshape", "dynamic_reshape", "transpose")


def choose_forms(module: ir.Module, program: ProgramData) -> tuple[Form, ...]:
    """For each constant, the form that all its readers ask for, if its values allow that."""
    functions = blocks.functions_of(module)
    arguments = blocks.entry_block(functions["main"]).arguments
    forms: list[Form] = []
    for argument, weight in zip(arguments, program.constants().values(), strict=False):
        wanted = set() if weight.is_floating_point() else set(_wanted_forms(argument, functions))
        form = wanted.pop() if len(wanted) == 1 else "plain"
        forms.append(form if weight_forms.fits(form, weight) else "plain")
    return tuple(forms)


def take_in_forms(main: ir.Operation, forms: Sequence[Form]) -> None:
    """Makes `main` take its constants in these forms, and restore them first."""
    block = blocks.entry_block(main)
    start = ir.InsertionPoint.at_block_begin(block)
    for argument, form in zip(block.arguments, forms, strict=False):
        if form == "plain":
            continue
        whole, dtype, location = argument.type, attributes.dtype_of(argument), argument.location
        with location:
            held = attributes.tensor_type(tuple(weight_forms.held_shape(form, whole.shape)), dtype)
            if form == "zeros":
                zeros = attributes.splat(0, tuple(whole.shape), dtype)
                argument.replace_all_uses_with(blocks.constant(zeros, location, start))
            else:
                unpack = ir.Operation.create(
                    "lowering.unpack_nibbles", [whole], [argument], ip=start
                )
                argument.replace_all_uses_except(unpack.result, unpack)
        argument.set_type(held)
    blocks.update_type(main)


def _wanted_forms(value: ir.Value, functions: Mapping[str, ir.Operation]) -> Iterator[Form]:
    for use in value.uses:
        op, position = use.owner.operation, use.operand_number
        if kinds.of(op) in _VIEWS and position == 0:
            yield from _wanted_forms(op.result, functions)
        elif op.name != kinds.COMPOSITE:
            yield "plain"
        elif blocks.name_of(op).startswith(_DEQUANTIZERS):
            yield _form_of_operand(op, position)
        else:  # A loop, or a preserved module.
            body = blocks.entry_block(functions[blocks.callee(op)])
            yield from _wanted_forms(body.arguments[position], functions)


def _form_of_operand(dequantizer: ir.Operation, position: int) -> Form:
    use = uses.use_of(dequantizer)
    name = use.operands[position].name
    if name == "input" and weight_forms.has_four_bits(use.attributes):
        return "nibbles"
    return "zeros" if name in ("zero_point", "zero_points") else "plain"
