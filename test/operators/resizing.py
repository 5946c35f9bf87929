"""The same call at other sizes. Eager says which dimensions can change, and which together."""

import dataclasses
import itertools

import torch
from torch.utils import _pytree as pytree

_ROOMY = 3  # What a size of 0 or 1 in a sample becomes.
_MOST_SUBSETS = 100


def _per_channel(x, *rest, **_):
    return all(y.shape == x.shape[1:2] for y in rest if isinstance(y, torch.Tensor))


def _segments_fit(x, _reduce, *, lengths=None, offsets=None, axis=0, **_):
    ends = offsets if lengths is None else lengths.cumsum(-1)
    is_inside = (ends >= 0).all() and (ends <= x.shape[axis]).all() and (ends.diff() >= 0).all()
    return ends.shape[:-1] == x.shape[:axis] and ends.shape[-1] > 0 and is_inside


def _counting(shape):
    return torch.arange(1, shape[-1] + 1).expand(shape).clone()


def _one_coordinate_each(x, *, dim=None, spacing=None, **_):
    axes = range(x.ndim) if dim is None else pytree.tree_leaves(dim)
    pairs = zip(axes, pytree.tree_leaves(spacing), strict=False)
    return all(len(c) == x.shape[axis] for axis, c in pairs if torch.is_tensor(c) and c.ndim)


def _as_many_points(y, x=None, *, dim=-1, **_):
    """Two points of one and three of the other pass, since the one interval broadcasts."""
    axis = dim - y.ndim if dim >= 0 else dim
    return x is None or x.ndim != y.ndim or x.shape[axis] == y.shape[axis]


# What these operators need and do not check. Without it eager crashes or gives garbage.
_IS_DEFINED = {
    "_batch_norm_with_update": _per_channel,
    "_native_batch_norm_legit": _per_channel,
    "native_batch_norm": _per_channel,
    "native_group_norm": lambda x, _w, _b, _batch, channels, *_: x.shape[1] == channels,
    **dict.fromkeys(("cumulative_trapezoid", "trapezoid", "trapz"), _as_many_points),
    "_segment_reduce.lengths": _segments_fit,
    "_segment_reduce.offsets": _segments_fit,
    "gradient": _one_coordinate_each,
    "index_add": lambda x, dim, index, *_, **__: not x.ndim or x.shape[dim] or not index.numel(),
    "linalg.ldl_solve": lambda _, pivots, *_b, **__: (pivots == _counting(pivots.shape)).all(),
    "linalg.lu_solve": lambda _lu, pivots, *_, **__: (pivots > 0).all(),
    "lu_solve": lambda _b, _lu, pivots: (pivots > 0).all(),
    "nn.functional.multi_margin_loss": lambda x, *_, **__: x.ndim < 2 or len(x),
    "lu_unpack": lambda lu, pivots: pivots.shape == (*lu.shape[:-2], min(lu.shape[-2:])),
}


def widened(sample):
    """`sample` with no size of 0 or 1 that eager lets grow, since export would keep those."""
    small = [dim for dim, size in sizes_of(sample).items() if size < 2]
    for dims in itertools.islice(_subsets(small, reverse=True), _MOST_SUBSETS):
        if wider := accepted(sample, dict.fromkeys(dims, _ROOMY)):
            return widened(wider)
    return sample


def other_calls(sample):
    """Calls that eager accepts, and calls that it rejects for their sizes."""
    sizes, valid, invalid = sizes_of(sample), [], []
    together = {}
    for dims in _free_groups(sample):
        for name, change in _changes(sizes, dims).items():
            if found := accepted(sample, change):
                valid.append(found)
                together.setdefault(name, {}).update(change)
            else:
                invalid += _rejected(sample, change)
    together.pop("large", None)  # That may be too much to compute.
    valid += filter(None, (accepted(sample, change) for change in together.values()))
    for dim, size in sizes.items():
        for change in ({dim: size + 1}, {dim: size - 1}):
            if min(size, change[dim]) >= 2 and not accepted(sample, change):
                invalid += _rejected(sample, change)
    return _distinct(valid), _distinct(invalid)


def sizes_of(sample):
    """By the tensor's number and the axis."""
    tensors = enumerate(sample.tensors)
    return {(i, axis): size for i, x in tensors for axis, size in enumerate(x.shape)}


def accepted(sample, change):
    """`sample` with some of its sizes changed, or None if eager raises there."""
    for call in _fillings(sample, change):
        if _error_of(call) is None:
            return call
    return None


def _rejected(sample, change):
    """MKL fails on an empty batch of transforms, which other builds of PyTorch take."""
    calls = itertools.islice(_fillings(sample, change), 1)
    return [call for call in calls if "MKL FFT" not in str(_error_of(call))]


def _error_of(call):
    try:
        call(call.fresh_tensors())
    except Exception as error:
        return error
    return None


def _distinct(calls):
    return list({tuple(sizes_of(call).values()): call for call in calls}.values())


def _subsets(dims, reverse=False):
    for count in sorted(range(1, len(dims) + 1), reverse=reverse):
        yield from itertools.combinations(dims, count)


def _free_groups(sample):
    """The smallest sets of dimensions that can change: equal ones, then ones in proportion."""
    sizes = {dim: size for dim, size in sizes_of(sample).items() if size >= 2}
    equal = [[dim for dim in sizes if sizes[dim] == size] for size in sorted({*sizes.values()})]
    left = set(sizes)
    for pool in (*equal, sizes):
        pool = [dim for dim in pool if dim in left]
        for dims in (*itertools.islice(_subsets(pool), _MOST_SUBSETS), pool):
            changes = _changes(sizes, dims) if dims and left.issuperset(dims) else {}
            steps = (changes[name] for name in ("next", "twice", "smaller") if name in changes)
            if any(accepted(sample, change) for change in steps):
                left -= set(dims)
                yield dims


def _changes(sizes, dims):
    size = min(sizes[dim] for dim in dims)
    # The largest is odd, and longer than a vector.
    targets = {"next": size + 1, "twice": 2 * size, "large": 2 * size + 17, "two": 2}
    targets |= {"smaller": max(size - 1, 2), "one": 1, "none": 0}
    return {
        name: {dim: sizes[dim] * target // size for dim in dims}
        for name, target in targets.items()
        if target != size and all(sizes[dim] * target % size == 0 for dim in dims)
    }


def _fillings(sample, change):
    """The call at the new sizes, with one kind of values after another."""
    sizes = sizes_of(sample)
    shapes = [
        [change.get((i, axis), size) for axis, size in enumerate(x.shape)]
        for i, x in enumerate(sample.tensors)
    ]
    shrunk = [size for dim, size in change.items() if size < sizes[dim]]
    for is_tame in (False, True):
        generator = torch.Generator().manual_seed(0)
        tensors = (
            _like(x, shape, min(shrunk, default=None), is_tame, generator)
            for x, shape in zip(sample.tensors, shapes, strict=True)
        )
        arguments = pytree.tree_map(
            lambda x, tensors=tensors: next(tensors) if isinstance(x, torch.Tensor) else x,
            sample.arguments,
            is_leaf=lambda x: isinstance(x, torch.Size),
        )
        args, kwargs = arguments
        if _IS_DEFINED.get(sample.operator, lambda *_, **__: True)(*args, **kwargs):
            yield dataclasses.replace(sample, arguments=arguments)


def _like(x, shape, bound, is_tame, generator):
    """Values of the kind that `x` has. Integers may be indices, so they stay below `bound`.

    Tame ones suit more operators: a matrix is positive-definite, and integers ascend.
    """
    if list(x.shape) == shape:
        y = x
    elif not x.numel():
        y = (torch.rand(shape, generator=generator) + is_tame).to(x.dtype)
    else:
        y = x.flatten()[torch.randint(x.numel(), shape, generator=generator)]
        if x.is_floating_point() and x.isfinite().all() and not torch.equal(x, x.round()):
            y = x.min() + (x.max() - x.min()) * torch.rand(shape, generator=generator).to(x.dtype)
    if x.dtype in (torch.int32, torch.int64) and y.numel():
        if bound is not None:
            y = y.clamp(-bound, max(bound - 1, int(is_tame and (x > 0).all())))
        if is_tame and y.ndim:
            # An int32 tensor is most often one of pivots.
            y = _counting(shape).int() if x.dtype == torch.int32 else y.sort().values
    elif is_tame and x.is_floating_point() and y.ndim >= 2 and shape[-1] == shape[-2]:
        y = y @ y.mT + torch.eye(shape[-1])
    return y
