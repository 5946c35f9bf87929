import json
import os
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import lowering
from lowering import Schedules


class Mixed(nn.Module):
    """A kernel of each kind, at sizes that divide no tile."""

    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(3, 19, 3, padding=1), nn.Linear(19, 21)

    def forward(self, x, rows):
        y = self.linear(self.conv(x).relu().flatten(2).mT)
        y = functional.scaled_dot_product_attention(*[functional.layer_norm(y, [21])[None]] * 3)[0]
        joined = torch.cat([y.mT.softmax(-1), y.mT.cumsum(1)], 1)
        return joined, y.sum(1), (y * 2).amax(2), y.index_add(1, rows, y[:, :3]), x.sort(2).values


@pytest.fixture(scope="module", params=["static", "dynamic"])
def mixed(request):
    torch.manual_seed(0)
    model, args = Mixed().eval(), (torch.randn(2, 3, 7, 11), torch.tensor([4, 0, 4]))
    shapes = ({0: torch.export.Dim("batch"), 3: torch.export.Dim("width", min=2)}, None)
    program = lowering.export(
        model, args, dynamic_shapes=shapes if request.param == "dynamic" else None
    )
    return program, lowering.compile(program), args, model(*args)


@pytest.fixture(scope="module")
def mlp():
    model = nn.Sequential(nn.Linear(24, 40), nn.ReLU(), nn.Linear(40, 40), nn.Softmax(-1)).eval()
    program = lowering.export(model, (torch.randn(13, 24),))
    return program, lowering.compile(program)


def find(fast, prefix):
    return next(kernel for kernel in fast.kernels if kernel.name.startswith(prefix))


def draw_schedule(rng, kernel):
    def order(count):
        return rng.sample(range(count), count)

    def count():
        return rng.choice([1, 2, 3, 7, 100, 2**30])

    lanes, algorithm = 2 ** rng.randrange(7), kernel.schedule["algorithm"]
    if algorithm == "rows":
        return {"rows_per_task": count(), "lanes": lanes}
    if algorithm == "tiles" and ("matmul" not in kernel.name or rng.random() < 0.5):
        return {
            "rows": rng.randint(1, 7),
            "vectors": rng.randint(1, 3),
            "lanes": 2 ** rng.randint(1, 4),
            "unroll": rng.randint(1, 5),
            "tiles_per_task": count(),
            "prefetch": rng.choice([0, 3, 40]),
            "order": [0, 1, 2] if kernel.name.startswith("attention") else order(3),
        }
    rank = rng.randint(1, kernel.name.split("_")[-2].count("x") + 1)
    lanes = 1 if "sort" in kernel.name else min(lanes, 16)
    tile = [rng.choice([0, 1, 2, 5]) for _ in range(rank)]
    tile[-1] *= lanes
    fields = {"tile": tile, "lanes": lanes, "reduction_lanes": 2 ** rng.randrange(6)}
    return {"algorithm": "loops", "order": order(rank), **fields}


@pytest.mark.one_in(2)
@pytest.mark.usefixtures("guarded")
def test_no_legal_schedule_changes_a_result(mixed, request):
    program, fast, args, expected = mixed
    for seed in range(request.config.getoption("random_graphs") or 4):
        rng, schedules = random.Random(seed), Schedules()
        for kernel in fast.kernels:
            schedules = schedules.changed(kernel, **draw_schedule(rng, kernel))
        changed = lowering.compile(program, schedules=schedules)
        for kernel in filter(schedules.__contains__, changed.kernels):
            assert kernel.schedule.items() >= schedules[kernel].items()
        torch.testing.assert_close(
            changed(*args), expected, rtol=1e-4, atol=1e-4, msg=f"seed {seed}"
        )


def test_one_change_rebuilds_one_kernel(mlp):
    program, fast = mlp
    kernel = find(fast, "matmul")
    changed = lowering.compile(program, schedules=Schedules().changed(kernel, unroll=3))
    (new,) = (k for k in changed.kernels if k not in fast.kernels)
    assert (new.structure, new.schedule) == (kernel.structure, {**kernel.schedule, "unroll": 3})
    assert changed.cache_report.built == (new.name,)


def test_a_matmul_as_loops_packs_nothing():
    program = lowering.export(lambda a, b: a @ b, (torch.randn(5, 33), torch.randn(33, 20)))
    fast = lowering.compile(program)
    schedules = Schedules().changed(find(fast, "matmul"), algorithm="loops")
    assert len(fast.kernels) == 2
    assert len(lowering.compile(program, schedules=schedules).kernels) == 1


@pytest.mark.parametrize(
    ("prefix", "fields", "rule"),
    [
        ("matmul", {"rows": 0}, "rows must be from 1 to 64"),
        ("matmul", {"rows": 33, "vectors": 2}, "rows times vectors must be from 1 to 64"),
        ("matmul", {"lanes": 6}, "lanes must be a power of 2"),
        ("matmul", {"order": [0, 1, 1]}, "order must list each loop from 0 to 2 once"),
        ("matmul", {"order": [0, -1, 2**40]}, "order must list each loop"),
        ("matmul", {"unrol": 2}, 'no field "unrol", only .*unroll'),
        ("matmul", {"unroll": 2.5}, "unroll must be an integer"),
        ("matmul", {"unroll": 2**70}, "unroll must be an integer"),
        ("matmul", {"algorithm": "rows"}, "its algorithm must be tiles or loops"),
        ("matmul", {"algorithm": "loops", "tile": [1, 1, 0]}, "more dimensions than the result"),
        ("matmul", {"algorithm": "loops", "tile": [3], "lanes": 2}, "a multiple of lanes"),
        ("matmul", {"algorithm": "loops", "tile": 8}, "tile must be a list of integers"),
        ("softmax", {"algorithm": 1}, "its algorithm must be rows"),
    ],
)
def test_an_illegal_schedule_is_refused_with_its_rule(mlp, prefix, fields, rule):
    program, fast = mlp
    with pytest.raises(lowering.ArgumentError, match=f"kernel {prefix}_13x40 is illegal: .*{rule}"):
        lowering.compile(program, schedules=Schedules().changed(find(fast, prefix), **fields))


def test_a_file_can_be_edited(mlp, tmp_path):
    program, fast = mlp
    path = tmp_path / "my schedules é.json"
    Schedules(fast.kernels).save(path)
    assert Schedules.load(path) == Schedules(fast.kernels)
    assert lowering.compile(program, schedules=path).kernels == fast.kernels
    assert '"order": [0, 1, 2]' in path.read_text()

    edited = path.read_text().replace('"unroll": 4', '"unroll": 2').replace("\n", "\r\n")
    path.write_text(edited, encoding="utf-8-sig")
    assert find(lowering.compile(program, schedules=path), "matmul").schedule["unroll"] == 2


def test_a_file_that_says_two_things_is_refused(mlp, tmp_path):
    path = tmp_path / "schedules.json"
    Schedules([find(mlp[1], "matmul")]).save(path)
    text = path.read_text()
    path.write_text(text.replace('"schedule": {', '"schedule": {"unroll": 2,'))
    with pytest.raises(lowering.FormatError, match='"unroll" is given twice'):
        Schedules.load(path)

    data = json.loads(text)
    (entry,) = data["schedules"]
    path.write_text(json.dumps(data | {"schedules": [entry, entry]}))
    assert len(Schedules.load(path)) == 1
    path.write_text(json.dumps(data | {"schedules": [entry | {"schedule": {"rows": 1}}, entry]}))
    with pytest.raises(lowering.FormatError, match=f"two schedules for .*{entry['structure']}"):
        Schedules.load(path)


def test_naming_the_same_algorithm_keeps_the_fields_of_a_short_entry(mlp, tmp_path):
    kernel, path = find(mlp[1], "matmul"), tmp_path / "schedules.json"
    Schedules([kernel]).save(path)
    data = json.loads(path.read_text())
    data["schedules"][0]["schedule"] = {"rows": 2}
    path.write_text(json.dumps(data))
    short = Schedules.load(path)
    assert short.changed(kernel, algorithm="tiles")[kernel] == {"algorithm": "tiles", "rows": 2}
    assert short.changed(kernel, algorithm="loops")[kernel] == {"algorithm": "loops"}


def test_saving_to_a_pipe_does_not_replace_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        Schedules().save(pipe)
        assert pipe.is_fifo()
        assert json.load(reader)["schedules"] == []


def test_a_schedule_for_another_target_does_not_apply(mlp):
    program, fast = mlp
    schedules = Schedules().changed(find(fast, "matmul"), unroll=3)
    with pytest.warns(
        UserWarning, match="none of the given schedules .* 'aarch64 generic 128-bit'"
    ):
        other = lowering.compile(
            program, schedules=schedules, target=lowering.Target("aarch64-linux-gnu")
        )
    assert find(other, "matmul").schedule["unroll"] != 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a schedule file"),
        ({"version": 2}, "format version 2"),
        ({"version": "1"}, "as a number"),
        ({"schedules": [{"schedule": {"rows": float("nan")}}]}, "not NaN"),
        ({"schedules": [{"structure": "a"}]}, '"target" and "schedule"'),
    ],
)
def test_a_bad_file_is_refused(tmp_path, change, message):
    path = tmp_path / "schedules.json"
    Schedules().save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(lowering.FormatError, match=message):
        Schedules.load(path)
