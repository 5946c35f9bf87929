import pytest
import torch
from ordinary_models import follows_eager, model_of
from torch import nn, randn
from torch.export import Dim

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

causal = nn.Transformer.generate_square_subsequent_mask
# Padding at the ends, a row of nothing else, and gaps, with which eager takes another path.
PADDINGS = [
    torch.tensor([[mark == "x" for mark in row] for row in rows.split()])
    for rows in ("...xx ..... .xxxx", "..xxx ...xx xxxxx", ".x... ...xx x....")
]


def encoder(**options):
    norm = nn.LayerNorm(8)
    nn.init.normal_(norm.bias)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 1, norm, **options)


def test_a_mask_that_is_causal_only_in_the_example():
    @model_of(encoder=encoder())
    def model(self, x, mask):
        return self.encoder(x, mask)

    masks = causal(5), causal(5).T.contiguous(), torch.zeros(5, 5)
    follows_eager(model, *[(randn(2, 5, 8), mask) for mask in masks])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("is_checked", [True, False])
def test_padded_positions_are_as_in_inference(is_checked):
    @model_of(encoder=encoder(mask_check=is_checked))
    def model(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)

    follows_eager(model, *[(randn(3, 5, 8), padding) for padding in PADDINGS])


@pytest.mark.one_in(12)
def test_a_whole_transformer_with_dynamic_lengths():
    @model_of(stack=nn.Transformer(8, 2, 1, 1, 16, batch_first=True))
    def model(self, source, target, padding):
        mask = causal(target.shape[1])
        return self.stack(source, target, tgt_mask=mask, src_key_padding_mask=padding)

    sizes = zip((4, 1, 7), PADDINGS, (5, 3, 4), strict=True)
    calls = [(randn(3, s, 8), randn(3, t, 8), rows[:, :s].contiguous()) for t, rows, s in sizes]
    source = Dim("source")
    follows_eager(model, *calls, shapes=({1: source}, {1: Dim("target")}, {1: source}))
