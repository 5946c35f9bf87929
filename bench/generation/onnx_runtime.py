"""An encoder-decoder as two ONNX graphs, under a bare greedy loop."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from transformers import DynamicCache, EncoderDecoderCache

from bench.measure import THREADS


def _tensors(cache: DynamicCache) -> list[torch.Tensor]:
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


class _First(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: torch.Tensor, ids: torch.Tensor) -> list[torch.Tensor]:
        found = self.model(source, decoder_input_ids=ids, use_cache=True)
        halves = found.cache.self_attention_cache, found.cache.cross_attention_cache
        hidden = found.encoder_last_hidden_state
        return [found.logits[:, -1], hidden, *_tensors(halves[0]), *_tensors(halves[1])]


class _Later(_First):
    def forward(self, ids: Any, hidden: Any, own: Any, cross: Any) -> list[torch.Tensor]:
        halves = [DynamicCache(), DynamicCache()]
        for half, tensors in zip(halves, (own, cross), strict=True):
            for layer, pair in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
                half.update(*(x[:, :, :0] for x in pair), layer)
                half.layers[layer].keys, half.layers[layer].values = pair
        cache = EncoderDecoderCache(*halves)
        found = self.model(encoder_outputs=(hidden,), decoder_input_ids=ids, cache=cache)
        return [found.logits[:, -1], *_tensors(halves[0])]


class Greedy:
    def __init__(self, model: Any, source: torch.Tensor, start: torch.Tensor, folder: Path) -> None:
        self._source, self._start = source, start
        _, hidden, *cache = _First(model)(source, start.repeat(1, 2))
        self._count = len(cache) // 2
        own, cross = cache[: self._count], cache[self._count :]
        past = {2: torch.export.Dim.DYNAMIC}
        shapes = None, None, [past] * self._count, [None] * self._count
        self._first = _open(_First(model), (source, start), None, folder / "first.onnx")
        later = start[:, :1], hidden, own, cross
        self._later = _open(_Later(model), later, shapes, folder / "later.onnx")

    def generate(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The tokens that were fed, and the last logits."""
        tokens = [self._start.numpy()]
        logits, hidden, *cache = _call(self._first, self._source.numpy(), tokens[0])
        own, cross = cache[: self._count], cache[self._count :]
        for _ in range(count - 1):
            tokens.append(logits.argmax(-1)[:, None])
            logits, *own = _call(self._later, tokens[-1], hidden, *own, *cross)
        return torch.from_numpy(np.concatenate(tokens, 1)), torch.from_numpy(logits)


def _open(module: torch.nn.Module, args: Any, shapes: Any, file: Path) -> Any:
    torch.onnx.export(module.eval(), args, file, dynamic_shapes=shapes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return onnxruntime.InferenceSession(file, options)


def _call(session: Any, *arrays: np.ndarray) -> list[np.ndarray]:
    names = (x.name for x in session.get_inputs())
    return session.run(None, dict(zip(names, arrays, strict=True)))
