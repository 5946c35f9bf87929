"""Python ints among the arguments that change from call to call."""

import pytest
import torch
from op_cases import rand
from torch import nn
from torch.export import Dim

import lowering

ANY, TABLE = Dim.DYNAMIC, rand(40, 4)


def test_an_int_is_a_number_a_size_and_a_position(tmp_path):
    def model(x, offset, *, count):
        rows = TABLE[offset : offset + x.shape[0]]
        return x + rows * count, torch.arange(count), offset + 1

    shapes = {"x": {0: ANY}, "offset": ANY(min=0), "count": Dim.AUTO}
    lowering.compile(model, (rand(3, 4), 5), {"count": 2}, dynamic_shapes=shapes).save(tmp_path)
    fast = lowering.load(tmp_path)
    for rows, offset, count in ((3, 5, 2), (1, 39, 0), (7, 0, 1), (2, 1, 9)):
        x = rand(rows, 4)
        torch.testing.assert_close(fast(x, offset, count=count), model(x, offset, count=count))
    with pytest.raises(lowering.CheckError, match=r"offset.*test_dynamic_ints.py:\d+"):
        fast(rand(3, 4), 38, count=1)
    with pytest.raises(lowering.CheckError, match="offset >= 0"):
        fast(rand(3, 4), -9, count=1)
    with pytest.raises(lowering.ArgumentError, match="'offset': expected an int, got float"):
        fast(rand(3, 4), 1.0, count=1)


def test_python_may_branch_on_an_int_beside_a_written_input():
    def model(step, x):
        return x.add_(step) if step > 2 else x.mul_(step)

    fast = lowering.compile(model, (1, rand(3)), dynamic_shapes=(ANY, None))
    for step in (0, 1, 3, -4):
        ours, theirs = torch.ones(2, 3) * 2
        assert fast(step, ours) is ours
        torch.testing.assert_close(ours, model(step, theirs))


def test_an_exported_program_keeps_its_dynamic_int(tmp_path):
    class Model(nn.Module):
        def forward(self, x, n):
            return x * n if n > 3 else x

    exported = torch.export.export(Model(), (rand(3), 5), dynamic_shapes=(None, ANY))
    torch.export.save(exported, tmp_path / "model.pt2")
    for given in (exported, tmp_path / "model.pt2"):
        fast, x = lowering.compile(given), rand(3)
        torch.testing.assert_close(fast(x, 7), x * 7)
        with pytest.raises(lowering.CheckError, match="n >= 4"):
            fast(x, 2)


def test_arithmetic_past_64_bits_is_refused():
    fast = lowering.compile(lambda x, n: x + n**3 % 7, (rand(2), 5), dynamic_shapes=(None, ANY))
    assert fast(torch.zeros(2), -2_000_000).tolist() == [(-2_000_000) ** 3 % 7] * 2
    with pytest.raises(lowering.CheckError, match="more than 64 bits"):
        fast(rand(2), 3_000_000)
