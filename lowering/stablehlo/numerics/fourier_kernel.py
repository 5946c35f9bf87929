"""Writes the composite for which the CPU has a Fourier kernel. It is inlined when printed."""

import itertools
from collections.abc import Callable
from dataclasses import asdict, dataclass

from torch_mlir import ir

from lowering.program.contract import OPERAND_NAMES
from lowering.stablehlo import attributes, blocks, hlo, kinds, sizes
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.numerics.fourier_products import roots
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, where

# Transforms complex rows forwards, as if zeros made them of a length. Gives so many frequencies.
Method = Callable[[Complex, Size, Size], Complex]


@dataclass(frozen=True)
class Form:
    """A transform along axis 1 or 2 of three, which is `result_axis` of the result."""

    axis: int
    result_axis: int
    inverse: bool
    halved: bool = False  # The signal is real, and its spectrum ends at the middle.
    direct: bool = True  # Otherwise the body serves the lengths at which the kernel is slow.

    def result_shape(self, shape: Shape, length: Size) -> Shape:
        """Complex numbers have a last axis of 2."""
        if self.halved and not self.inverse:
            length = sizes.floor_divide(length, 2) + 1
        signals = shape[3 - self.axis]
        inner = (length, signals) if self.result_axis == 1 else (signals, length)
        return (shape[0], *inner, *([] if self.halved and self.inverse else [2]))


def by_any_method(parts: list[Tensor], length: Size, form: Form, method: Method) -> Tensor:
    if form.axis == 1:
        parts = [part.transpose([0, 2, 1]) for part in parts]
    (*batch, given), real = parts[0].shape, parts[0]
    z = Complex(real, parts[1] if parts[1:] else real.builder.full(real.shape, 0, real.dtype))
    if form.halved and form.inverse:
        # A frequency and its missing mirror image add the same to the real part.
        is_single = _is_own_mirror(z, length)
        z = Complex(where(is_single, z.real, z.real * 2), where(is_single, 0, z.imag * 2))
    z = z.each(lambda part: part.reshape((sizes.product(batch), given)))
    wanted = form.result_shape(real.shape, length)[form.result_axis]
    # Exchanging the parts before and after reverses the direction.
    z = method(z.swapped(), length, wanted).swapped() if form.inverse else method(z, length, wanted)
    z = z.each(lambda part: part.reshape((*batch, wanted)))
    if form.halved and not form.inverse:
        # Rounding noise here would send a phase to either side of the cut at pi.
        z = Complex(z.real, where(_is_own_mirror(z, length), 0, z.imag))
    if form.result_axis == 1:
        z = z.transpose([0, 2, 1])
    return z.real if form.halved and form.inverse else z.interleaved()


def _is_own_mirror(z: Complex, length: Size) -> Tensor:
    """Marks the frequencies at which the transform of a real signal is real."""
    frequency = hlo.positions(z.real, 2)
    return frequency.eq(0) | (frequency * 2).eq(length)


def by_kernel(parts: list[Tensor], length: Size, form: Form, method: Method) -> Tensor:
    """The same as `by_any_method`, which is the composite's body."""
    builder, dtype = parts[0].builder, parts[0].dtype
    table = roots(builder.iota(length), length, dtype).each(lambda x: x.reshape((1, length)))
    operands = [*parts, hlo.concatenate([table.real, table.imag], 0)]

    body = _write_body(operands, lambda *x: by_any_method([*x[:-1]], x[-1].shape[1], form, method))
    settings = {**asdict(form), OPERAND_NAMES: [*["real", "imag"][: len(parts)], "roots"]}
    composite = builder.create(
        kinds.COMPOSITE,
        operands,
        [x.type for x in blocks.returned(body)],
        name=ir.StringAttr.get(kinds.FOURIER),
        composite_attributes=attributes.from_python(settings),
        decomposition=ir.FlatSymbolRefAttr.get(body.attributes["sym_name"].value),
        version=attributes.integer(1, 32),
    )
    return Tensor(builder, composite.result, form.result_shape(parts[0].shape, length), dtype)


def _write_body(operands: list[Tensor], compute: Callable[..., Tensor]) -> ir.Operation:
    outer, unknown = operands[0].builder, ir.Location.unknown()
    module = outer.state.end.block.owner.operation
    while module.parent is not None:
        module = module.parent
    taken = blocks.functions_of(module.opview)
    names = (f"{kinds.FOURIER}.impl_{number}" for number in itertools.count())
    header = {"sym_name": next(x for x in names if x not in taken), "sym_visibility": "private"}
    function = ir.Operation.create(
        "func.func",
        attributes={key: ir.StringAttr.get(text) for key, text in header.items()},
        regions=1,
        loc=unknown,
        ip=ir.InsertionPoint(module.opview.body),
    )
    block = function.regions[0].blocks.append()
    # The body can tell a size from its operands only if that is one symbol.
    shapes = [[n if isinstance(n, int) else outer.named(n) for n in x.shape] for x in operands]
    inner, arguments = Builder(block, outer.facts, unknown), []
    for x, shape in zip(operands, shapes, strict=True):
        arguments.append(
            Tensor(inner, block.add_argument(x.value.type, unknown), (*shape,), x.dtype)
        )
        inner.runtime_sizes.add_argument(arguments[-1])
    inner.create("func.return", [compute(*arguments)])
    blocks.update_type(function)
    return function
