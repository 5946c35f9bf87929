import torch
from needed import assert_needed
from ordinary_models import model_of
from torch import nn, randn
from torch.export import Dim, ShapesCollection
from torch.nn.utils import rnn

import lowering
from lowering.capture.patches import recurrent


def test_shapes_without_unrolling_is_needed():
    def check():
        lowering.export(nn.RNN(2, 2).eval(), (randn(3, 2),), dynamic_shapes=({0: Dim("n", min=2)},))

    assert_needed(recurrent.shapes_without_unrolling, check)


def test_layers_in_control_flow_is_needed():
    @model_of(layer=nn.RNN(2, 2))
    def model(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.layer(x)[0] * 2, torch.neg, (x,))

    assert_needed(recurrent.layers_in_control_flow, lambda: lowering.export(model, (randn(3, 2),)))


def _export_packed(is_dynamic):
    packed, shapes = rnn.pack_sequence([randn(3, 2), randn(2, 2)]), ShapesCollection()
    shapes[packed.data] = {0: Dim("rows", min=2)} if is_dynamic else None
    lowering.export(nn.RNN(2, 2).eval(), (packed,), dynamic_shapes=shapes if is_dynamic else None)


def test_any_number_of_sequences_is_needed():
    assert_needed(recurrent.any_number_of_sequences, lambda: _export_packed(False))


def test_packed_arguments_is_needed():
    assert_needed(recurrent.packed_arguments, lambda: _export_packed(True))
