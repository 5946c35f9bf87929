"""Cases for the ops that move, pick or make elements, in the form of `op_cases`.

OpInfo has the plain calls. These are what it lacks: dynamic shapes, ties, NaN and empty tensors.
"""

# ruff: noqa: E501

import torch
import torch.nn.functional as F
from op_cases import INF, NAN, TIES, Case, case, dynamic, ints, ramp, rand

import lowering

aten = torch.ops.aten
REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")
BAG_MODES = ("sum", "mean", "max")


def assert_matches_eager(example, **tolerances):
    """Compiles a `Case`, and calls it with each of its inputs."""
    fast = lowering.compile(example.model, example.args, dynamic_shapes=example.dynamic_shapes)
    for args in (example.args, *example.other_args):
        torch.testing.assert_close(fast(*args), example.model(*args), equal_nan=True, **tolerances)


def assigned(x, *assignments):
    """A copy of `x` after each `copy[key] = value`."""
    copies = [x.clone() for _ in assignments]
    for copy, (key, value) in zip(copies, assignments, strict=True):
        copy[key] = value
    return copies


def unpooled(x, size):
    pooled, indices = F.max_pool2d(x, 2, return_indices=True)
    return indices, F.max_unpool2d(pooled, indices, 2, output_size=size)


def sampled(x, grid, *modes):
    paddings = ("zeros", "border", "reflection")
    return [
        F.grid_sample(x, grid, m, p, align_corners=p != "border") for m in modes for p in paddings
    ]


def on_selected(x, table):
    """The number of elements depends on the data, and may be 0."""
    y = x[x > 0]
    index = y.long() % 4
    bags = [F.embedding_bag(index, table, x.new_zeros(2).long(), mode=m) for m in BAG_MODES]
    ranked = y.sort(descending=True), y.median(), torch.searchsorted(y, x), torch.isin(x, y)
    moved = table[index], table.index_fill(0, index, 1), F.pad(y, (1, 2)), y.flip(0), y.repeat(2)
    return bags, ranked, moved, y.histc(3), y.new_ones(y.shape), torch.empty_like(y).fill_(2)


def distinct(*shape):
    return rand(*shape).flatten().argsort().view(shape).float()


ALL = slice(None)
ODD = torch.tensor([NAN, -INF, 0.0, -0.0, 2.0, INF, NAN, 2.0, -1.0])
OFFSETS = torch.tensor([0, 0, 2, 5, 5])

# fmt: off
STATIC = {
    "assign_by_index": case(lambda x, i, v: assigned(x, (i, 1.5), ((ALL, i), v), ((i, ALL, i), v[0, 0]), ((ALL, i[:, None], i), v[..., :2]), ((None, i), 2)), rand(3, 4, 4), torch.tensor([-1, 0]), rand(3, 2, 4)),
    "assign_by_mask": case(lambda x, m, v: assigned(x, (m, v), ((ALL, m), v[0, 0]), ((m, m), v[:, 0]), ((m, torch.tensor([2, 0])), 7), (m[:, None] & m, v.flatten()[:4])), rand(3, 3), torch.tensor([True, False, True]), rand(2, 3)),
    "fill_diagonal": case(lambda x: ((x + 1).fill_diagonal_(7), (x.t() + 1).fill_diagonal_(7), x.clone().fill_diagonal_(7, wrap=True)), rand(7, 3)),
    "accumulate_repeats": case(lambda x, i, v: (x.index_put([i], v, True), x.index_add(0, i, v, alpha=-2), x.put(i, v, True), x.scatter_add(0, i, v)), ramp(3), torch.tensor([2, 2, 0, 2]), rand(4)),
    "scatter_odd_values": case(lambda x, i: [x[:3].scatter_reduce(0, i, x, how, include_self=keep) for how in REDUCTIONS for keep in (True, False)], ODD, torch.tensor([0, 1, 1, 1, 1, 1, 0, 0, 0])),
    "scatter_small_integers": case(lambda x, i: [y.scatter_reduce(0, i, y, how) for y in (x, x.byte()) for how in REDUCTIONS], ints(-128, 128, 9, dtype=torch.int8), ints(0, 4, 9)),
    "scatter_many_halves": case(lambda x, i, v: (x.scatter_add(0, i, v), x.index_add(0, i, v), x.index_put([i], v, True), x[:, None].expand(2, 16).contiguous().index_add(0, i, v[:, None].expand(-1, 16))), torch.zeros(2).bfloat16(), ints(0, 1, 300), torch.ones(300).bfloat16()),
    "index_0d": case(lambda x, s, i: (x[i], x[:, i], s.gather(0, i), s.index_select(0, i), s.scatter(0, i, 2.0), s.index_fill(0, i, 3), s.take(i), x.index_select(1, i), s.sort(), s.topk(1), s.median(0)), rand(2, 3), rand(), torch.tensor(0)),
    "index_empty": case(lambda x, e, i: (x[i], x.index_select(1, i), x.index_add(0, i, e), x.index_put([i], e), F.embedding(i, x), e.sort(0), x.topk(0), torch.searchsorted(e[:, 0], x), torch.isin(x, e), e.flip(0), e.roll(1, 0), e.tril(), e.diagonal()), rand(2, 3), rand(0, 3), ints(0, 1, 0)),
    "index_int32": case(lambda x, i: (x[i - 3], x.index_select(0, i), F.embedding(i, x), x.index_add(0, i, x[:2])), rand(3, 2), torch.tensor([2, 0], dtype=torch.int32)),
    "sort_odd_values": case(lambda x, y: (x.sort(stable=True), x.sort(descending=True, stable=True), x.topk(3)[0], x.topk(8, largest=False)[0], x.median(), x.nanmedian(), y.sort(dim=0, stable=True), y.nanmedian(1)[0], (x > 0).sort(stable=True)), ODD, TIES),
    "search_odd_values": case(lambda x: (torch.searchsorted(x.sort()[0], x), torch.bucketize(x, x.sort()[0][:7], right=True), torch.isin(x, x[:4]), torch.isin(x, x[:4].repeat(20), invert=True), x[2:5].histc(3)), ODD),
    "empty_bags": case(lambda w, i, o: [F.embedding_bag(i, w, o, mode=m, **how) for m in BAG_MODES for how in ({}, {"padding_idx": 1}, {"include_last_offset": True})], rand(4, 3), torch.tensor([1, 1, 3, 0, 1]), OFFSETS),
    "integer_linspace": case(lambda x: [f(a, b, n, dtype=x.dtype) for f in (torch.linspace, torch.logspace) for a, b, n in ((0, 10, 7), (-2.5, 4.3, 50), (5, 1, 13), (3, 0, 1))], ints(0, 1, 1)),
    "linspace": case(lambda x: [f(x[0], 3, 25, dtype=t) for f in (torch.linspace, torch.logspace) for t in (torch.float32, torch.float64, torch.bfloat16)], rand(1)),
    "view_copies": case(lambda x: (torch.view_copy(x.t(), [6]), torch.permute_copy(x, [1, 0]), torch.unbind_copy(x), x.narrow_copy(1, -2, 1), torch.split_copy(x, 2, 1), torch.select_copy(x, 0, -1), torch.slice_copy(x, 1, 1)), rand(2, 3)),
    "frequencies": case(lambda x: (torch.fft.fftfreq(5), torch.fft.fftfreq(4, 0.1), torch.fft.rfftfreq(6, 2.0), aten.range.step(1, 4, 0.5)), rand(1)),
    "rare_convolutions": case(lambda x, w, b: (F.conv_tbc(x, w, b, 1), torch._convolution(x, w, None, [1], [1], [1], False, [0], 1, False, False, False, False)), rand(5, 3, 3), rand(2, 3, 4), rand(4)),
    "windows": case(lambda x: [f(n, periodic) for f in (torch.hann_window, torch.hamming_window, torch.bartlett_window, torch.blackman_window, torch.kaiser_window) for n, periodic in ((6, True), (5, False), (1, False), (0, True))], rand(1)),
    "reinterpret": case(lambda x: (x.view(torch.int32), x.view(torch.uint8), x.view(torch.int64), x.view(torch.int16).view(torch.float32), x.half().view(torch.int16)), rand(3, 4)),
    "fold": case(lambda x: (F.fold(x, (4, 5), 2), F.fold(x[0], (4, 6), 2, padding=1, stride=2)), rand(2, 8, 12)),
    "pool_odd_values": case(lambda x: (F.max_pool2d(x, 2, 1, 1, return_indices=True), F.adaptive_max_pool2d(x, (2, 3), return_indices=True), F.lp_pool1d(x[0], 2, 2)), TIES[None]),
    "sample_far_away": case(lambda x, grid: sampled(x, grid, "bilinear", "nearest", "bicubic"), rand(1, 2, 3, 4), torch.tensor([[[[-1.0, 1.0], [7.3, -9.1], [0.0, 0.0], [300.1, 0.2]]]])),
    "affine_grid": case(lambda t, x: F.grid_sample(x, F.affine_grid(t, [2, 1, 3, 4], False), align_corners=False), rand(2, 2, 3), rand(2, 1, 4, 4)),
}

DYNAMIC = {
    "dynamic_assign": dynamic(lambda x, i, v: (*assigned(x, (i, v), ((ALL, -1), 2), (x[:, 0] > 0, v[0])), x.index_fill(0, i, 1), x.masked_scatter(x > 0, -x)), lambda n, m: (rand(n, 3), torch.arange(m) - m, rand(m, 3)), (5, 3), (7, 6)),
    "dynamic_scatter": dynamic(lambda x, i, v: (x.scatter_add(1, i, v), x.scatter_reduce(1, i, v, "mean", include_self=False), x.index_add(1, i[0], v), x.scatter(1, i, 2.0)), lambda b, n, m: (rand(b, n), ints(0, n, b, m), rand(b, m)), (2, 5, 3), (3, 2, 7), (1, 1, 1)),
    "dynamic_sort": dynamic(lambda x: (x.sort(), x.argsort(0, True), x.topk(2), x.topk(x.shape[1] - 1), x.kthvalue(2), x.median(1), x.median(), (x // 4).mode()[0]), lambda b, n: (distinct(b, n),), (2, 5), (3, 12)),
    "dynamic_search": dynamic(lambda a, v: (torch.searchsorted(a.sort()[0], v), torch.bucketize(v, a[0].sort()[0], right=True), v.histc(4), torch.isin(v, a)), lambda n, m: (ints(0, 9, 2, n).float(), ints(0, 9, 2, m).float()), (5, 3), (40, 2), (1, 6)),
    "dynamic_bags": dynamic(lambda w, i, o: [F.embedding_bag(i, w, o, mode=m) for m in BAG_MODES], lambda n, m: (ramp(4, 3).sin(), ints(0, 4, n), torch.arange(m) * 2), (7, 3), (9, 5)),
    "dynamic_diagonals": dynamic(lambda x: (x.diagonal(), x.diagonal(1), x.diagonal(-2), x[0].diag(), x.diag_embed(1), x.trace(), x.triu(1), torch.eye(*x.shape), x.diagonal_scatter(-x.diagonal())), lambda n, m: (rand(n, m),), (5, 7), (6, 9)),
    "dynamic_rearrange": dynamic(lambda x: (x.roll(2, 1), x.roll(-7), x.rot90(), x.tile(2, 1), torch.stack([x, x], 1), x.unfold(1, 3, 2), torch.block_diag(x, x), *torch.meshgrid(x[0], x[:, 0], indexing="ij"), torch.fft.fftshift(x)), lambda n, m: (rand(n, m),), (4, 7), (5, 10)),
    "dynamic_one_hot": dynamic(lambda i: (F.one_hot(i, 4), *torch.unravel_index(i, (2, 2))), lambda n: (ints(0, 4, n),), (3,), (6,)),
    "dynamic_patches": dynamic(lambda x: (F.unfold(x, 2, padding=1, stride=2), F.fold(F.unfold(x, 3), x.shape[2:], 3), F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2)), lambda b, h, w: (rand(b, 4, h, w),), (2, 5, 6), (1, 8, 7)),
    "dynamic_unpool": dynamic(lambda x: unpooled(x, x.shape[2:]), lambda h, w: (rand(1, 2, h, w),), (6, 7), (9, 4)),
    "dynamic_adaptive_pools": dynamic(lambda x: (F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_max_pool2d(x, (2, 3), True), F.adaptive_avg_pool1d(x[0], 4)), lambda h, w: (rand(1, 2, h, w),), (6, 8), (7, 5)),
    "dynamic_ceil_pools": dynamic(lambda x: (F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)), lambda h, w: (rand(1, 2, h, w),), (8, 9), (7, 12)),
    "dynamic_grid_sample": dynamic(lambda x, grid: sampled(x, grid, "bilinear"), lambda b, h, n: (rand(b, 2, h, 4), rand(b, n, 3, 2)), (2, 3, 5), (3, 6, 2)),
    "dynamic_convolutions": dynamic(lambda x, w: (F.conv3d(x, w, padding="same"), F.conv_transpose3d(x, w, stride=2, padding=1), F.conv1d(x[:, :, 0, 0], w[:, :, 0, 0])), lambda b, n: (rand(b, 2, 3, 3, n), ramp(2, 2, 2, 1, 3).sin()), (2, 5), (3, 8)),
    "dynamic_ranges": dynamic(lambda x: (torch.arange(1, x.shape[0], 2), torch.arange(0, x.shape[0], 0.5), torch.tril_indices(3, 4)), lambda n: (rand(n),), (5,), (8,)),
    "selected": Case(on_selected, (ramp(6), rand(4, 3)), None, ((-ramp(6), rand(4, 3)), (ramp(6) - 4, rand(4, 3)))),
}
# fmt: on

CASES = STATIC | DYNAMIC
