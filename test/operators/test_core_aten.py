"""Every deterministic forward Core ATen operator, called by its own name, against eager."""

import pytest
import torch
from op_cases import bools, ints, rand
from operators.samples import Sample
from operators.trial import Trial

ROW, MATRIX, CUBE = rand(4), rand(3, 4), rand(2, 3, 4)
IMAGE, VOLUME = rand(1, 4, 4, 5), rand(1, 2, 3, 4, 5)
INDEX = torch.tensor([[2, 0, 3], [1, 3, 0]])
AFFINE, STATISTICS = (rand(4), rand(4)), (rand(4), rand(4).abs())

# The arguments that an operator needs, by their names or else their types in its schema.
USUAL = {
    "condition": bools(3, 4),
    "dim": 1,
    "index": INDEX,
    "mask": bools(3, 4),
    "rounding_mode": "floor",
    "size": [2, 6],
    "Tensor": MATRIX,
    "number": 2,
    "bool": False,
}
# Where those will not do.
ARGUMENTS = {
    "_adaptive_avg_pool2d": (IMAGE, [3, 2]),
    "_adaptive_avg_pool3d": (VOLUME, [2, 3, 2]),
    "_cdist_forward": (CUBE, rand(2, 5, 4), 1.5, None),
    "_embedding_bag": (MATRIX, ints(0, 3, 5), torch.tensor([0, 2])),
    "_fft_c2r": (torch.complex(MATRIX, rand(3, 4)), [1], 2, 6),
    "_fft_r2c": (MATRIX, [1], 0, True),
    "_local_scalar_dense": (rand(),),
    "_native_batch_norm_legit": (IMAGE, *AFFINE, *STATISTICS, True, 0.1, 1e-5),
    "_native_batch_norm_legit.no_stats": (IMAGE, *AFFINE, True, 0.1, 1e-5),
    "_native_batch_norm_legit_no_training": (IMAGE, *AFFINE, *STATISTICS, 0.1, 1e-5),
    "adaptive_avg_pool1d": (CUBE, [3]),
    "addmm": (ROW, MATRIX, rand(4, 4)),
    "arange.start_step": (1, 9, 3),
    "as_strided": (MATRIX, [2, 3], [1, 4], 1),
    "avg_pool1d": (CUBE, [2]),
    "avg_pool2d": (IMAGE, [2, 3]),
    "avg_pool3d": (VOLUME, [2, 2, 3]),
    "bmm": (CUBE, rand(2, 4, 5)),
    "cat": ([MATRIX, rand(1, 4)],),
    "clamp": (MATRIX, -0.5, 0.5),
    "clamp.Tensor": (MATRIX, ROW),
    "col2im": (rand(1, 8, 6), [3, 4], [2, 2], [1, 1], [0, 0], [1, 1]),
    "constant_pad_nd": (MATRIX, [1, -1], 3),
    "convolution": (IMAGE, rand(4, 2, 2, 2), ROW, [1, 2], [1, 0], [1, 1], False, [0, 0], 2),
    "embedding": (rand(4, 2), INDEX),
    "empty_strided": ([2, 3], [1, 2]),
    "expand": (ROW, [2, 4]),
    "flip": (MATRIX, [1]),
    "grid_sampler_2d": (IMAGE, rand(1, 2, 3, 2), 0, 0, False),
    "index.Tensor": (MATRIX, [None, INDEX]),
    "index_put": (MATRIX, [torch.tensor([2, 0])], ROW),
    "index_select": (MATRIX, 1, INDEX[0].clone()),
    "max_pool2d_with_indices": (IMAGE, [2, 2]),
    "max_pool3d_with_indices": (VOLUME, [2, 2, 2]),
    "mean.dim": (CUBE, [0, 2]),
    "mm": (MATRIX, rand(4, 2)),
    "native_group_norm": (IMAGE, *AFFINE, 1, 4, 20, 2, 1e-5),
    "native_layer_norm": (CUBE, [4], *AFFINE, 1e-5),
    "nonzero": (bools(3, 4),),
    "permute": (CUBE, [2, 0, 1]),
    "reflection_pad1d": (CUBE, [2, 1]),
    "reflection_pad2d": (IMAGE, [2, 1, 0, 3]),
    "reflection_pad3d": (VOLUME, [2, 1, 0, 3, 1, 1]),
    "repeat": (MATRIX, [2, 1, 2]),
    "replication_pad2d": (IMAGE, [2, 1, 0, 3]),
    "replication_pad3d": (VOLUME, [2, 1, 0, 3, 1, 1]),
    "scatter_reduce.two": (MATRIX, 1, INDEX, rand(2, 3), "amax"),
    "select.int": (MATRIX, 1, -1),
    "select_scatter": (MATRIX, ROW, 0, 1),
    "slice.Tensor": (MATRIX, 1, 1, None, 2),
    "slice_scatter": (MATRIX, rand(3, 2), 1, 1, None, 2),
    "split_with_sizes": (MATRIX, [1, 2]),
    "squeeze.dim": (IMAGE, 0),
    "squeeze.dims": (IMAGE, [0, 1]),
    "sum.dim_IntList": (CUBE, [0, 2]),
    "topk": (MATRIX, 2),
    "upsample_bilinear2d.vec": (IMAGE, [6, 3], False, None),
    "upsample_nearest2d.vec": (IMAGE, None, [2.0, 1.5]),
    "var.dim": (CUBE, [0, 2]),
}
# A model cannot reshape its caller's tensor, and what a bag keeps for its gradient is unspecified.
WRAPPERS = {
    "_embedding_bag": lambda op: lambda *args: op(*args)[0],
    "resize_": lambda op: lambda x, size: op(x.clone(), size),
}


def core_operators():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    for name in sorted(name.removeprefix("aten::") for name in names):
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if torch.Tag.core in op.tags and not is_random and "backward" not in name:
            yield name, op


def call_of(name, op):
    def usual(argument):
        value = USUAL.get(argument.name, USUAL.get(str(argument.type)))
        if value is not MATRIX:
            return value
        return ints(-9, 9, 3, 4) if name.startswith("bitwise") else rand(3, 4)

    if name in ARGUMENTS:
        arguments = ARGUMENTS[name], {}
    else:
        needed = [a for a in op._schema.arguments if not a.has_default_value()]
        keywords = {a.name: usual(a) for a in needed if a.kwarg_only}
        arguments = tuple(usual(a) for a in needed if not a.kwarg_only), keywords
    return Sample(name, 0, WRAPPERS[name](op) if name in WRAPPERS else op, arguments)


@pytest.mark.one_in(2)
def test_every_core_operator_matches_eager():
    calls = [call_of(name, op) for name, op in core_operators()]
    assert {call.operator for call in calls} > {*ARGUMENTS, *WRAPPERS}
    trial = Trial()
    trial.settle([[call] for call in calls])
    assert len(trial.outcomes) == len(calls)
    assert trial.failures() == []
