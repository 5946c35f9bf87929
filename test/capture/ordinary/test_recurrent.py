import pytest
import torch
from interpreter import interpret
from ordinary_models import follows_eager, model_of
from torch import nn, randn
from torch.export import Dim
from torch.nn.utils import rnn

import lowering

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def names(program):
    return [composite.name for composite in program.composites]


def test_the_program_does_not_grow_with_the_length():
    layer = nn.LSTM(3, 4, num_layers=2, bidirectional=True).eval()
    short, long = (lowering.export(layer, (randn(n, 2, 3),)) for n in (1000, 5000))
    assert names(long) == ["aten.lstm.input"]
    assert str(long).count("stablehlo.while") == 4
    assert str(long).count("\n") == str(short).count("\n")


def test_any_length_and_batch():
    layer = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2).eval()
    sizes = (2, 5), (1, 1), (3, 1), (1, 40)
    calls = [(randn(b, n, 3), (randn(4, b, 2), randn(4, b, 4))) for b, n in sizes]
    batch = Dim("batch")
    follows_eager(layer, *calls, shapes=({0: batch, 1: Dim("length")}, ({1: batch},) * 2))


def test_each_kind_of_layer():
    @model_of(
        gru=nn.GRU(3, 4, 2, bidirectional=True),
        tanh=nn.RNN(3, 4, bias=False),
        relu=nn.RNN(3, 4, nonlinearity="relu", batch_first=True),
    )
    def model(self, x):
        return self.gru(x), self.tanh(x[:, 0]), self.relu(x)

    x = randn(3, 2, 3)
    program = lowering.export(model, (x,))
    assert names(program) == ["aten.gru.input", "aten.rnn_tanh.input", "aten.rnn_relu.input"]
    torch.testing.assert_close(interpret(program, x), model(x))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_exported_program_is_one_loop_too():
    layer, x = nn.GRU(3, 4).eval(), randn(3, 2, 3)
    program = lowering.export(torch.export.export(layer, (x,)), preserve=[])
    assert not program.composites and str(program).count("stablehlo.while") == 1
    torch.testing.assert_close(interpret(program, x), layer(x))


@pytest.mark.one_in(12)
def test_state_is_carried_in_buffers():
    @model_of(layer=nn.LSTM(3, 4), h=torch.zeros(1, 2, 4), c=torch.zeros(1, 2, 4))
    def model(self, x):
        y, (self.h, self.c) = self.layer(x, (self.h, self.c))
        return y

    follows_eager(model, *[(randn(2, 2, 3),) for _ in range(3)])


def tagger(layer, **options):
    @model_of(layer=layer)
    def model(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, **options)
        out, last = self.layer(packed)
        return out.data, rnn.pad_packed_sequence(out, padding_value=-1, total_length=5), last

    return model


@pytest.mark.one_in(12)
def test_packed_batches_of_any_size():
    model = tagger(nn.LSTM(3, 4, bidirectional=True), enforce_sorted=False)
    calls = [(randn(6, len(n), 3), torch.tensor(n)) for n in ([4, 5, 2], [1, 3, 3, 1], [1, 1], [2])]
    batch = Dim("batch")
    follows_eager(model, *calls, shapes=({1: batch}, {0: batch}))


def test_lengths_change_and_bad_ones_raise(guarded):
    model, x = tagger(nn.GRU(3, 4, bidirectional=True), batch_first=True), randn(2, 7, 3)
    fast = follows_eager(model, (x, torch.tensor([4, 2])), (x, torch.tensor([1, 1])))
    for lengths, message in [
        ([2, 0], "greater than 0"),
        ([-1, -2], "greater than 0"),
        ([2**62, 2**62], "exceeds the number of steps"),
        ([2, 3], "decreasing order"),
        ([6, 1], "<= 5"),
    ]:
        with pytest.raises(lowering.CheckError, match=message):
            fast(x, torch.tensor(lengths))


@pytest.mark.one_in(12)
def test_bad_batch_sizes_raise(guarded):
    def packed(counts):
        return rnn.PackedSequence(randn(6, 3), torch.tensor(counts))

    fast = follows_eager(nn.RNN(3, 4).eval(), (packed([3, 2, 1]),), (packed([2, 2, 2]),))
    for counts, message in [
        ([1, 2, 3], "not grow"),
        ([4, 2, 0], "positive"),
        ([3, 3, 3], "add up"),
    ]:
        with pytest.raises(lowering.CheckError, match=message):
            fast(packed(counts))


@pytest.mark.one_in(12)
def test_pack_sequence_of_dynamic_lengths():
    @model_of(layer=nn.RNN(3, 4))
    def model(self, a, b):
        out, last = self.layer(rnn.pack_sequence([a, b], enforce_sorted=False))
        return rnn.unpack_sequence(out), last, rnn.pad_sequence([a, b], True, 2.0, "left")

    calls = [(randn(a, 3), randn(b, 3)) for a, b in ((3, 5), (7, 2), (4, 4), (1, 1))]
    follows_eager(model, *calls, shapes=({0: Dim.DYNAMIC},) * 2)


@pytest.mark.one_in(12)
def test_cells_take_any_batch():
    @model_of(lstm=nn.LSTMCell(3, 4), gru=nn.GRUCell(4, 5), plain=nn.RNNCell(5, 2))
    def model(self, x):
        return self.plain(self.gru(self.lstm(x, self.lstm(x))[0]))

    follows_eager(model, *[(randn(n, 3),) for n in (3, 1, 6)], shapes=({0: Dim("batch")},))


@pytest.mark.one_in(12)
@pytest.mark.parametrize("layer", [nn.RNN(3, 4), nn.GRU(3, 4), nn.LSTM(3, 4, proj_size=2)], ids=str)
def test_types_under_autocast(layer):
    @model_of(layer=layer)
    def model(self, x):
        with torch.autocast("cpu"):
            return self.layer(x)

    follows_eager(model, (randn(5, 2, 3),), within=0.03)


@pytest.mark.one_in(12)
def test_the_tools_and_the_simulated_gpu():
    model = tagger(nn.LSTM(3, 4, bidirectional=True))
    args = randn(6, 2, 3), torch.tensor([4, 2])
    follows_eager(model, args, target="cuda-sim")
    assert lowering.verify(model, args)
    program = lowering.export(model, args)
    assert "as aten.lstm.data" in str(program.explain())
    assert program.portable("1.15.0")


def test_active_dropout_is_refused():
    with pytest.raises(lowering.ExportError, match=r"aten\.lstm\.input.*dropout is active"):
        lowering.export(nn.LSTM(3, 4, 2, dropout=0.5), (randn(5, 2, 3),))
