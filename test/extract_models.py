"""Small networks to cut subprograms out of, and what eager sees inside them."""

import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import lowering


class Bottleneck(nn.Module):
    def __init__(self, before, after, stride=1):
        super().__init__()
        self.reduce = _normalized(before, 16, 1)
        self.spatial = _normalized(16, 16, 3, stride)
        self.expand = _normalized(16, after, 1)
        self.shortcut = nn.Identity() if before == after else _normalized(before, after, 1, stride)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        shortcut = self.shortcut(x)
        y = self.expand(self.relu(self.spatial(self.relu(self.reduce(x)))))
        y += shortcut
        return self.relu(y)


def _normalized(before, after, window, stride=1):
    conv = nn.Conv2d(before, after, window, stride, window // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(_normalized(3, 32, 3, 2), nn.ReLU())
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.blocks = nn.Sequential(Bottleneck(32, 32), Bottleneck(32, 32), Bottleneck(32, 48, 2))
        self.drop = nn.Dropout()
        self.head = nn.Linear(48, 10)

    def forward(self, image):
        return self.head(self.drop(self.blocks(self.pool(self.stem(image))).mean((2, 3))))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(64, 32)
        self.layers = nn.Sequential(Layer(), Layer())
        self.head = nn.Linear(32, 50)

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        return self.head(self.layers(x)).softmax(-1)


def image(batch=2, height=37, width=32):
    return torch.randn(batch, 3, height, width, generator=torch.Generator().manual_seed(1))


def ids(batch=2, length=9):
    return torch.randint(50, (batch, length), generator=torch.Generator().manual_seed(1))


EXAMPLES = {ResNet: image(), Transformer: ids()}
_DYNAMIC = {
    ResNet: {0: Dim("batch"), 2: Dim.AUTO, 3: Dim.AUTO},
    Transformer: {0: Dim("batch"), 1: Dim("length", max=64)},
}


@functools.cache
def model_of(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = kind().eval().requires_grad_(False)
        for name, tensor in model.named_buffers():
            if "running" in name:
                tensor.uniform_(0.5, 1.5)
    return model


@functools.cache
def program_of(kind, dynamic=False, preserve=()):
    return lowering.export(
        model_of(kind),
        (EXAMPLES[kind],),
        dynamic_shapes=(_DYNAMIC[kind],) if dynamic else None,
        preserve=[*lowering.DEFAULT_PRESERVE, *preserve],
    )


def observe(kind, path, example=None):
    """What each call of a submodule takes and gives, in eager."""
    model, taken, given = model_of(kind), [], []
    module = model.get_submodule(path)
    with (
        module.register_forward_pre_hook(lambda _, args: taken.append(args[0].clone())),
        module.register_forward_hook(lambda _, args, output: given.append(output.clone())),
    ):
        model(EXAMPLES[kind] if example is None else example)
    return list(zip(taken, given, strict=True))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
