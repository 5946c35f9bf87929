"""The discrete Fourier transform.

Many short signals go to the kernel as they are. A long one, or a few, are split into many short
ones. A length with a large prime factor becomes a convolution of one without (Bluestein).
"""

from dataclasses import replace

from lowering.stablehlo import hlo, kinds, sizes
from lowering.stablehlo.numerics.fourier_kernel import Form, by_any_method, by_kernel
from lowering.stablehlo.numerics.fourier_products import (
    by_products,
    like_factors,
    primes_of,
    root_table,
    roots,
)
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

# Up to here a pass for a prime costs less than Bluestein's two longer transforms.
_LARGEST_PRIME = 127
# The kernel holds a vector of signals at once. Longer ones would leave the cache.
_LONGEST = 16384
# Fewer signals leave most lanes empty, which matters from this length on.
_FEWEST_SIGNALS, _SHORTEST_SPLIT = 8, 256
_BLOCK = 1024


def transform(x: Complex, *, forward: bool) -> Complex:
    """Along the last axis. Unscaled, in both directions."""
    return along(x, len(x.shape) - 1, forward=forward)


def along(x: Complex, axis: int, *, forward: bool) -> Complex:
    return Complex.split(_along([x.real, x.imag], axis, x.shape[axis], inverse=not forward))


def from_real(x: Tensor, axis: int) -> Complex:
    """The frequencies up to the middle one."""
    return Complex.split(_along([x], axis, x.shape[axis], inverse=False, halved=True))


def to_real(x: Complex, axis: int, length: Size) -> Tensor:
    """The inverse of `from_real`, unscaled."""
    half = x.each(lambda part: hlo.narrow(part, axis, 0, sizes.floor_divide(length, 2) + 1))
    return _along([half.real, half.imag], axis, length, inverse=True, halved=True)


def _along(
    parts: list[Tensor], axis: int, length: Size, *, inverse: bool, halved: bool = False
) -> Tensor:
    shape, rank = parts[0].shape, parts[0].rank
    if axis >= rank - 2 and _is_transposed(parts[0]):
        # The kernel reads along the axis that is contiguous, and writes along either.
        parts = [part.transpose([*range(rank - 2), rank - 1, rank - 2]) for part in parts]
        grid = (sizes.product(shape[:-2]), shape[-1], shape[-2])
        form = Form(rank - axis, 3 - (rank - axis), inverse, halved)
    elif sizes.product(shape[axis + 1 :]) == 1:
        grid, form = (1, sizes.product(shape[:axis]), shape[axis]), Form(2, 2, inverse, halved)
    else:
        grid = (sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :]))
        form = Form(1, 1, inverse, halved)
    result = _in_form([part.reshape(grid) for part in parts], length, form)
    resized = (*shape[:axis], result.shape[form.result_axis], *shape[axis + 1 :])
    return result.reshape((*resized, *result.shape[3:]))


def _is_transposed(part: Tensor) -> bool:
    """Whether its last two axes have just been exchanged, alone or with its other part."""
    rank, (kind, maker) = part.rank, kinds.producer(part.value)
    while kind in ("reshape", "dynamic_reshape", "slice", "real_dynamic_slice"):
        kind, maker = kinds.producer(maker.operands[0])
    exchanged = [*range(rank - 2), rank - 1, rank - 2]
    return kind == "transpose" and list(maker.attributes["permutation"])[:rank] == exchanged


def _in_form(parts: list[Tensor], length: Size, form: Form) -> Tensor:
    if not isinstance(length, int):
        return by_kernel(parts, length, replace(form, direct=False), _by_convolution)
    if max(primes_of(length)) > _LARGEST_PRIME:
        return by_any_method(parts, length, form, _by_convolution)
    signals = parts[0].shape[3 - form.axis]
    # A real signal that is split counts as a complex one, which takes twice the time.
    is_few = isinstance(signals, int) and signals < _FEWEST_SIGNALS // (2 if form.halved else 1)
    is_split = length > _LONGEST or (is_few and length >= _SHORTEST_SPLIT)
    if not is_split and not (form.halved and length % 2):
        return by_kernel(parts, length, form, _by_products)
    if form != Form(2, 2, form.inverse):
        return by_any_method(parts, length, form, _as_complex_rows)
    first, second = like_factors(length, 2)
    return _by_matrix(
        Complex(parts[0], parts[1]), first, second, inverse=form.inverse
    ).interleaved()


def _resized(rows: Complex, length: Size) -> Complex:
    if rows.shape[1] == length:
        return rows
    padded = rows.each(lambda x: hlo.pad(x, 0, {1: (0, length - rows.shape[1], 0)}))
    return padded.each(lambda x: x.assume_shape((rows.shape[0], length)))


def _by_products(rows: Complex, length: Size, wanted: Size) -> Complex:
    return by_products(_resized(rows, length)).each(lambda x: hlo.narrow(x, 1, 0, wanted))


def _as_complex_rows(rows: Complex, length: Size, wanted: Size) -> Complex:
    return transform(_resized(rows, length), forward=True).each(
        lambda x: hlo.narrow(x, 1, 0, wanted)
    )


def _by_matrix(rows: Complex, first: Size, second: Size, *, inverse: bool) -> Complex:
    """Takes each row as a `first` by `second` matrix, and transforms its columns and its rows."""

    def step(z: Complex, length: Size, form: Form) -> Complex:
        if isinstance(length, int) and length > _LONGEST:
            return Complex.split(_in_form([z.real, z.imag], length, form))
        return Complex.split(by_kernel([z.real, z.imag], length, form, _by_products))

    grid = rows.each(lambda x: x.reshape((sizes.product(rows.shape[:-1]), first, second)))
    turns = root_table(rows.real, first, second, first * second)
    grid = step(grid, first, Form(1, 1, inverse)) * (turns.conjugate() if inverse else turns)
    grid = step(grid, second, Form(2, 1, inverse))
    return Complex.split(grid.interleaved().reshape((*rows.shape, 2)))


def _by_convolution(rows: Complex, length: Size, wanted: Size) -> Complex:
    """Since 2jk = j^2 + k^2 - (k - j)^2, the transform convolves with exp(pi i j^2 / length)."""
    builder, dtype, given = rows.real.builder, rows.real.dtype, rows.shape[1]
    if isinstance(least := sizes.of(given + wanted - 1), int):
        longer: Size = min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9))
    else:
        blocks = sizes.ceil_divide(least + 1, _BLOCK)
        longer = blocks * _BLOCK

    def longer_transform(z: Complex, *, forward: bool) -> Complex:
        if isinstance(longer, int):
            return transform(z, forward=forward)
        return _by_matrix(z, blocks, _BLOCK, inverse=not forward)

    def chirp(steps: Tensor) -> Complex:
        return roots(elementwise("remainder", steps * steps, 2 * length), 2 * length, dtype)

    steps = builder.iota(longer).reshape((1, longer))
    kernel = chirp(where(steps < wanted, steps, longer - steps)).conjugate()
    response = longer_transform(kernel, forward=True).each(lambda x: x / longer)
    spectrum = longer_transform(_resized(rows * chirp(builder.iota(given)), longer), forward=True)
    convolved = longer_transform(spectrum * response, forward=False)
    return convolved.each(lambda x: hlo.narrow(x, 1, 0, wanted)) * chirp(builder.iota(wanted))
