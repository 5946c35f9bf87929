"""Every size in a declared range: 0, 1, and both sides of each branch."""

import json

import pytest
import torch
import torch.nn.functional as F
from flow_cases import Layers
from op_cases import rand
from torch import nn, tensor
from torch._higher_order_ops import cond
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import guard_or_false

import lowering
from lowering.capture.sizes import exploration

ANY, BATCH = Dim.DYNAMIC, Dim("batch", max=9)
ROWS = [(rand(n, 4),) for n in (7, 0, 1, 2, 3, 5, 9)]


def check(model, calls, shapes, graphs=None):
    """The first call is the example."""
    program = lowering.export(model, calls[0], dynamic_shapes=shapes)
    assert graphs in (None, 1 + str(program).count('"stablehlo.if"'))
    fast = lowering.compile(program)
    for args in calls:
        torch.testing.assert_close(fast(*args), model(*args), equal_nan=True)
    return fast


@pytest.mark.parametrize("dim", [BATCH, ANY, Dim.AUTO], ids=["named", "dynamic", "auto"])
def test_a_slice_may_be_longer_than_its_tensor(dim):
    def model(x):
        return x[:5], x[1:] - x[:-1], x[-3:], x[2::2], x[1:, 0].contiguous().sum(), x[-4:3]

    check(model, ROWS, ({0: dim},), graphs=1)


def test_a_slice_of_one_row_broadcasts():
    check(lambda x: x - x[:1] + x[-1:], ROWS, ({0: ANY},))


@pytest.mark.parametrize("example", [0, 1])
def test_an_example_of_size_zero_or_one_gives_a_graph_for_all(example):
    def model(x, gain):
        return (x * gain).softmax(0)

    calls = [(rand(n, 4), rand(n, 1)) for n in (example, 0, 1, 2, 3)]
    check(model, calls, ({0: BATCH}, {0: ANY}), graphs=1)


def test_a_derived_size_follows_its_root():
    calls = [(rand(n), rand(2 * n)) for n in (1, 0, 3)]
    check(lambda a, b: a.repeat(2) + b, calls, ({0: BATCH}, {0: 2 * BATCH}), graphs=1)


def test_einsum_has_one_graph_for_all_sizes():
    def model(x):
        return torch.einsum("ab,cb->ac", x, x.cos()), torch.einsum("ab,cb,cd->ad", [x, x, x])

    check(model, ROWS, ({0: BATCH},), graphs=1)


def test_a_past_may_be_empty():
    def step(new, past):
        keys = torch.cat([past, new], 2)
        return F.scaled_dot_product_attention(new, keys, keys), keys

    calls = [(rand(1, 2, n, 8), rand(1, 2, p, 8)) for n, p in ((3, 5), (1, 7), (4, 0), (0, 0))]
    check(step, calls, ({2: Dim("new", max=32)}, {2: Dim("past", min=0, max=32)}), graphs=1)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("asks", [False, True])
def test_a_size_may_need_no_padding(asks):
    def windows(x):
        height, width = x.shape
        if not asks or height % 4 or width % 4:
            x = F.pad(x, (0, -width % 4, 0, -height % 4))
        tiles = x.reshape(x.shape[0] // 4, 4, x.shape[1] // 4, 4)
        return (tiles - tiles.amax((1, 3), keepdim=True)).reshape(x.shape)[:height, :width]

    calls = [(rand(*size),) for size in ((10, 13), (8, 12), (9, 16), (4, 3), (1, 1), (0, 3))]
    check(windows, calls, ({0: Dim("h"), 1: Dim("w")},), graphs=1 + asks)


def test_the_bottom_of_a_u_net_may_be_one_pixel():
    def u_net(m, x):
        low = m.inner(F.max_pool2d(m.outer(x), 2))
        return torch.cat([x, F.interpolate(low.relu(), scale_factor=2.0, mode="bilinear")], 1)

    model = Layers(u_net)
    model.outer, model.inner = nn.Conv2d(2, 3, 3, padding=1), nn.Conv2d(3, 3, 3, padding=1)
    shapes = ({2: 2 * Dim("rows", min=1, max=64), 3: 2 * Dim("columns", min=1, max=64)},)
    calls = [(rand(1, 2, *size),) for size in ((8, 12), (2, 2), (38, 2), (2, 6))]
    check(model.eval(), calls, shapes, graphs=1)


BRANCHES = {
    "size_one": lambda x: x * 1 if x.shape[0] == 1 else x - x.mean(0),
    "size_zero": lambda x: x.sum(0) if len(x.shape) and x.shape[0] else torch.ones(4),
    "derived_size": lambda x: x[1:] * (3 if x[1:].shape[0] == 1 else 2),
    "three_ways": lambda x: x * (1 if x.shape[0] < 3 else 2 if x.shape[0] % 3 else 3),
    "bound_after_a_remainder": lambda x: x * (2 if x.shape[0] % 2 and x.shape[0] > 4 else 3),
    "guard_or_false": lambda x: x * (2 if guard_or_false(x.shape[0] == 1) else 3),
    "at_least_one": lambda x: torch.cat([x[:, 0], torch.ones(max(x.shape[0], 1) - x.shape[0])]),
    "chunks": lambda x: torch.cat(x.chunk(3)[::-1]),
    "remainder_as_an_int": lambda x: x * [5, 6, 7][x.shape[0] % 3],
    "constants": lambda x: x + tensor([1.0, 2, 3, 4] if x.shape[0] > 2 else [4.0, 3, 2, 1]),
    "rank": lambda x: x.squeeze().softmax(0),
    "number": lambda x: (x + 1, 10 if x.shape[0] == 1 else x.shape[0]),
    "in_a_cond": lambda x: cond(
        x.sum() > -99, lambda: x + (1 if x.shape[0] == 1 else 2), lambda: x * 1
    ),
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", BRANCHES)
def test_each_side_of_a_branch_on_sizes_is_served(name):
    check(BRANCHES[name], ROWS, ({0: BATCH},))


def test_a_branch_on_several_sizes():
    calls = [(rand(*size),) for size in ((3, 4), (1, 1), (2, 1), (1, 2), (0, 2))]
    check(lambda x: x * (3 if x.numel() == 2 else 2), calls, ({0: ANY, 1: ANY},), graphs=2)


def test_a_branch_that_changes_no_op_adds_no_graph_and_no_guard():
    def attend(q, mask):  # As transformers does.
        is_causal = q.shape[1] > 1 and mask is None
        heads = q.transpose(0, 1).contiguous().transpose(0, 1)
        return F.scaled_dot_product_attention(heads, q, q, mask, is_causal=is_causal)

    calls = [(rand(2, n, 4), rand(n, n)) for n in (3, 1, 0)]
    fast = check(attend, calls, ({1: BATCH}, {0: BATCH, 1: BATCH}), graphs=1)
    assert not fast.signature.guards


def test_a_trace_that_asks_about_strides_is_not_taken_for_one_that_does_not():
    def model(x):
        return x * (2 if x.shape[0] > 4 and not x.is_contiguous() else 3)

    fast = check(model, [(rand(3, 4),), (rand(6, 4),)], ({0: ANY},))
    with pytest.raises(lowering.ArgumentError, match="is_contiguous"):
        fast(rand(4, 6).T)


def test_graphs_share_their_weights_and_state(tmp_path):
    def total(m, x):
        start = m.sum if x.shape[0] == 1 else torch.zeros(3)
        return m.sum.copy_(start + m.linear(x).sum(0)) * 2

    model = Layers(total)
    model.linear = nn.Linear(3, 3).requires_grad_(False)
    model.register_buffer("sum", torch.zeros(3))
    program = lowering.export(model, (torch.zeros(4, 3),), dynamic_shapes=({0: ANY},))
    assert [name for name in program.weights if "linear" in name] == [
        "linear.weight",
        "linear.bias",
    ]
    ops = json.loads(program.explain("json"))["ops"]
    assert [op["op"] for op in ops].count("aten.linear.default") == 2
    assert "stablehlo.if" not in str(program.specialize([(1, 3)]))
    lowering.compile(program).save(tmp_path / "artifact")
    fast = lowering.load(tmp_path / "artifact")
    for x in (rand(4, 3), rand(1, 3), rand(1, 3), rand(2, 3)):
        torch.testing.assert_close(fast(x), model(x))


def test_graphs_may_write_to_different_tensors():
    def step(m, pair):
        x, y = pair
        if x.shape[0] == 1:
            m.count += 1
            y.mul_(2)
        return x.add_(m.count), y + 1

    model = Layers(step)
    model.register_buffer("count", torch.zeros(()))
    fast = lowering.compile(model, ((rand(3), rand(2)),), dynamic_shapes=(({0: ANY}, None),))
    for size in (3, 1, 1, 2):
        ours = rand(size), rand(2)
        theirs = tuple(x.clone() for x in ours)
        torch.testing.assert_close((fast(ours), ours), (model(theirs), theirs))


def test_size_one_turns_a_written_copy_into_a_view():
    def model(x):
        y = x * 1
        y.T.flatten().mul_(2)
        return y

    check(model, ROWS, ({0: ANY},))


def test_a_size_of_one_broadcasts_where_the_example_does():
    fast = check(lambda a, b: a + b, [(rand(1), rand(3)), (rand(3), rand(3))], ({0: ANY}, None))
    with pytest.raises(lowering.ArgumentError, match=r"a.shape\[0\] = 2.*test_size_ranges.py:\d+"):
        fast(rand(2), rand(3))


def test_indices_broadcast_where_the_example_does():
    def model(x, rows, columns):
        return x.index_put((rows, columns), torch.ones(()))

    calls = [(rand(4, 4), torch.arange(n)[:, None], torch.arange(2)[None]) for n in (3, 2)]
    check(model, calls, (None, [Dim.AUTO] * 2, [Dim.AUTO] * 2))


def test_size_one_works_though_the_examples_index_is_too_large_for_it():
    calls = [(rand(5), tensor([4])), (rand(1), tensor([0]))]
    check(lambda x, i: x[i], calls, ({0: ANY}, None), graphs=1)


def test_a_loop_may_have_no_turns():
    def model(x):
        return lowering.loop_for(x.shape[0] - 1, lambda i: x[i, :, :, None] * 2, (), 2) + 1

    check(model, [(rand(n, 2, 3),) for n in (4, 1, 2)], ({0: Dim("n", min=1)},))


def test_a_product_may_tie_the_sizes():
    sizes = ((4, 6), (3, 8)), ((2, 3), (6, 1)), ((1, 4), (2, 2)), ((0, 3), (5, 0))
    calls = [(rand(*a), rand(*b)) for a, b in sizes]
    check(lambda x, y: x.reshape_as(y), calls, ({0: ANY, 1: ANY},) * 2, graphs=1)


def test_a_size_at_which_the_model_fails_is_refused_by_line():
    def model(x):
        assert x.shape[0] != 3, "three rows"
        return x.view(x.shape[0], -1) + 1

    line = model.__code__.co_firstlineno
    fast = check(model, [(rand(2, 4),), (rand(1, 4),)], ({0: ANY},), graphs=1)
    with pytest.raises(lowering.ArgumentError, match=rf"!= 3.*\.py:{line + 1} .*three rows"):
        fast(rand(3, 4))
    with pytest.raises(lowering.ArgumentError, match=rf"at least 1, got 0.*view.*\.py:{line + 2}"):
        fast(rand(0, 4))


def test_a_case_with_results_of_another_structure_is_refused_by_line():
    def model(x):
        return (x + 1, x) if x.shape[0] == 1 else x + 1

    line = model.__code__.co_firstlineno + 1
    fast = check(model, [(rand(2),), (rand(0),)], ({0: ANY},), graphs=1)
    with pytest.raises(lowering.ArgumentError, match=rf"\.py:{line} .*another structure"):
        fast(rand(1))


def test_cases_past_the_limit_are_announced_and_refused(monkeypatch):
    def model(x):
        return x * next(k for k in range(9) if x.shape[0] <= k)

    monkeypatch.setattr(exploration, "MOST_GRAPHS", 2)
    with pytest.warns(UserWarning, match="more cases of sizes than are traced"):
        fast = check(model, [(rand(4),)], ({0: Dim("n", max=8)},), graphs=2)
    with pytest.raises(lowering.ArgumentError, match="more cases than are traced"):
        fast(rand(8))


def test_a_size_that_the_model_fixes_is_refused_by_line_unless_it_is_automatic():
    def model(x):
        return sum(x[i] for i in range(x.shape[0]))

    line = model.__code__.co_firstlineno + 1
    with pytest.raises(lowering.ExportError, match=rf"fixes dimension 0 of 'x'.*\.py:{line}"):
        lowering.export(model, (rand(3),), dynamic_shapes=({0: ANY},))
    program = lowering.export(model, (rand(3),), dynamic_shapes=({0: Dim.AUTO},))
    assert repr(program).startswith("<Program(x: float32[3])")


@pytest.mark.parametrize("dim", [ANY, Dim("n"), Dim("n", min=1, max=9)], ids=str)
def test_an_exported_program_starts_at_two_since_it_hides_its_branches(dim, tmp_path):
    model = Layers(lambda _, x: BRANCHES["size_one"](x))
    exported = torch.export.export(model, (rand(3, 4),), dynamic_shapes=({0: dim},))
    torch.export.save(exported, tmp_path / "model.pt2")
    for given in (exported, tmp_path / "model.pt2"):
        signature = lowering.export(given).signature
        signature.flatten((rand(2, 4),))
        with pytest.raises(lowering.ArgumentError, match=r"got 1; torch.export .*\.module\(\)"):
            signature.flatten((rand(1, 4),))


def test_an_exported_programs_module_serves_size_one():
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU()).requires_grad_(False)
    exported = torch.export.export(model, ROWS[0], dynamic_shapes=({0: ANY},))
    check(exported.module(), ROWS, ({0: ANY},), graphs=1)


@pytest.mark.parametrize("key", [lambda n: f"rows {n}", lambda n: n], ids=["text", "int"])
def test_a_size_as_a_key_is_its_number(key):
    def model(x):
        return x * {key(2): 5, key(3): 7}.get(key(len(x)), 1)

    check(model, [(rand(n),) for n in (4, 2, 3)], ({0: Dim("n", min=2, max=4)},))
    with pytest.raises(lowering.ExportError, match=r"test_size_ranges.py:\d+"):
        lowering.export(model, (rand(4),), dynamic_shapes=({0: Dim("n")},))


def test_a_size_in_a_message_stays_dynamic():
    def model(x):
        print(f"{x.shape[0]:3d} rows")
        message = f"expected a matrix, got {x.shape}"
        assert x.ndim == 2, message
        torch._assert(x.shape[1] == 4, f"{x.shape} is too wide")
        with torch.profiler.record_function(f"rows {x.shape[0]}"):
            return x + 1

    check(model, ROWS, ({0: BATCH},), graphs=1)
