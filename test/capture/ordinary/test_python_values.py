import pytest
import torch
from ordinary_models import follows_eager, model_of
from torch import nn, randn
from torch.export import Dim
from torch.nn import functional

import lowering


def test_numbers_from_buffers_never_go_stale():
    @model_of(
        turns=torch.tensor(2),
        flags=torch.tensor([1, 0]),
        scale=torch.tensor(0.3),
        parts=torch.tensor([1, 2]),
        layer=nn.Linear(3, 3),
    )
    def model(self, x):
        for _ in range(self.turns):
            x = self.layer(x)
        votes = torch.zeros(4)
        votes[1:] = self.flags[0]
        return x.split(self.parts.tolist(), 1), x * float(self.scale) if votes.sum() > 2 else x

    x = randn(2, 3)
    fast = follows_eager(model, (x,))
    model.flags += 4  # The branch stays the same.
    nn.init.normal_(model.layer.weight)
    fast.update_weights(model.state_dict())
    torch.testing.assert_close(fast(x), model(x))
    for name, value in {"turns": 3, "flags": [0, 0], "scale": 0.31, "parts": [2, 1]}.items():
        fast.update_weights(model.state_dict() | {name: torch.tensor(value)})
        with pytest.raises(lowering.CheckError, match=f"follows from '{name}' was fixed"):
            fast(x)


def test_sizes_from_buffers_never_go_stale():
    @model_of(counts=torch.tensor([2, 1]), keep=torch.tensor([True, False, True, True]))
    def model(self, x):
        lengths = torch.arange(1, 3).repeat_interleave(self.counts)
        parts = x.split(lengths.tolist())
        kinds, times = lengths.unique_consecutive(return_counts=True)
        return [part.sum(0) for part in parts], list(x[self.keep]), kinds, x[: times.tolist()[0]]

    x = randn(4, 3)
    fast = follows_eager(model, (x,), (randn(4, 3),))
    model.keep.copy_(torch.tensor([False, True, True, True]))  # The count stays the same.
    fast.update_weights(model.state_dict())
    torch.testing.assert_close(fast(x), model(x))
    for name, value in {"counts": [0, 2], "keep": [True] * 4}.items():
        fast.update_weights(model.state_dict() | {name: torch.tensor(value)})
        with pytest.raises(lowering.CheckError, match=f"follows from '{name}' was fixed"):
            fast(x)


def test_sequences_of_scalar_tensors_as_indices():
    @model_of()
    def model(self, x, pairs):
        rows, columns = zip(*pairs, strict=True)
        y = x.clone()
        y[rows, columns] = 0
        return y, x[:, [columns[0], rows[1]]]

    runs = [(randn(3, 4), torch.tensor(pairs)) for pairs in ([[0, 3], [2, 1]], [[-1, 0], [1, -2]])]
    follows_eager(model, *runs)


def test_a_size_stays_free_if_python_does_not_need_it():
    @model_of(is_on=torch.tensor(True), keep=torch.tensor([True, False]))
    def model(self, x):
        return x[self.keep] if self.is_on else x

    fast = lowering.compile(model, (torch.ones(2),))
    fast.update_weights(model.state_dict() | {"keep": torch.tensor([True, True])})
    assert fast(torch.ones(2)).tolist() == [1, 1]


def test_numbers_from_plain_attributes_never_go_stale():
    model = model_of()(lambda self, x: x * float(self.scale * 0.5))
    model.scale = torch.tensor(2)
    fast = follows_eager(model, (torch.ones(2),))
    fast.update_weights({"scale": torch.tensor(4)})
    with pytest.raises(lowering.CheckError, match="was fixed when the model was traced"):
        fast(torch.ones(2))


def test_a_number_stays_free_if_python_does_not_need_it():
    @model_of(scale=torch.tensor(2))
    def model(self, x):
        return x * self.scale.item()

    fast = lowering.compile(model, (torch.ones(2),))
    fast.update_weights({"scale": torch.tensor(3)})
    assert fast(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.one_in(12)
def test_state_is_never_fixed():
    @model_of(position=torch.tensor(0), is_on=torch.tensor(True), totals=torch.zeros(4))
    def model(self, x):
        if self.is_on:
            self.totals[self.position.item()] = x.sum()
        self.position += 1
        return self.totals * 2

    follows_eager(model, *[(randn(2),) for _ in range(3)])


def write_later(self, x):
    y = x if self.count > 2 else -x
    self.count += 1
    return y


def mix_with_an_input(self, x):
    total = self.count.clone()
    total.view(1).add_(x[:1].long())
    return x if total > 2 else -x


@pytest.mark.parametrize("forward", [write_later, mix_with_an_input])
def test_a_branch_on_what_changes_is_refused(forward):
    with pytest.raises(lowering.ExportError, match=r"test_python_values\.py:\d+: Python needs"):
        lowering.export(model_of(count=torch.tensor(2))(forward), (randn(2),))


def test_padding_from_buffers_and_a_dynamic_length():
    @model_of(stride=torch.tensor(3))
    def model(self, x):
        length = x.shape[0]
        missing = torch.ceil(length / self.stride).long() * self.stride - length
        return functional.pad(x, (0, missing)).view(-1, int(self.stride)).sum(1)

    follows_eager(model, *[(randn(n),) for n in (10, 9, 20)], shapes=({0: Dim("n", min=6)},))


@pytest.mark.one_in(12)
@pytest.mark.parametrize("lengths", [(101,), (101, 96, 200, 63)])
def test_encodec(lengths):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_filters": 2, "codebook_size": 16, "num_lstm_layers": 1}
    config = transformers.EncodecConfig(
        upsampling_ratios=[3, 2], target_bandwidths=[12.0], sampling_rate=6000, **sizes
    )

    @model_of(codec=transformers.EncodecModel(config))
    def model(self, audio):
        return tuple(self.codec(audio).values())

    for layer in model.codec.quantizer.layers:
        layer.codebook.embed.normal_()
    shapes = ({2: Dim("samples", min=60, max=4000)},) if len(lengths) > 1 else None
    follows_eager(model, *[(randn(2, 1, n),) for n in lengths], shapes=shapes, within=1e-4)


def test_validation_of_data_becomes_checks():
    def model(x, y):
        assert x.isfinite().all()
        assert torch.equal(y, y.abs())
        if (y == 0).any() or y.max().item() > 9:
            raise ValueError(f"{y} is out of range")
        return x + y

    x, y = randn(3), torch.tensor([1, 2, 3])
    fast = follows_eager(model, (x, y))
    for args in [(x * torch.nan, y), (x, -y), (x, y - 1), (x, y * 9)]:
        with pytest.raises(lowering.CheckError, match=r"test_python_values\.py:\d+"):
            fast(*args)


def test_a_branch_that_need_not_raise_is_no_validation():
    def model(x, is_strict=False):
        if x.sum() < 0:
            if is_strict:
                raise ValueError("negative")
            return -x
        return x

    with pytest.raises(lowering.ExportError, match="Python needs a value"):
        lowering.export(model, (torch.ones(2),))


def test_sizes_stay_dynamic_through_python():
    def model(x):
        size = len(x)
        chunks = [x[start : start + size] for start in range(0, size, size)]
        assert isinstance(range(2), range)
        return chunks, torch.tensor([[size, 2], [x[0], 1]]), torch.as_tensor(x.shape)

    follows_eager(model, (randn(4),), (randn(7),), shapes=({0: Dim.DYNAMIC},))
    assert "len" not in globals()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused_by_name():
    x = torch.ones(2)
    traced = torch.jit.trace(nn.Linear(2, 2), x)
    for model, name in ((traced, "the model"), (nn.Sequential(traced), "module '0'")):
        with pytest.raises(lowering.ExportError, match=f"{name} is TorchScript"):
            lowering.export(model, (x,))
