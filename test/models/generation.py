"""Greedy generation with a static KV cache, by a model or by its compiled form."""

import torch
import transformers
from torch.export import Dim

import lowering


def static_cache(model, length):
    cache = transformers.StaticCache(model.config, max_cache_len=length)
    with torch.no_grad():
        model(torch.zeros(1, 1, dtype=torch.int64), cache=cache)
    cache.reset()
    return cache


class Decoder(torch.nn.Module):
    """Holds its cache, which so becomes the state of the executable."""

    def __init__(self, model, length):
        super().__init__()
        self.model, self.cache = model, static_cache(model, length)

    def forward(self, ids):
        return self.model(ids, cache=self.cache, logits_to_keep=1).logits


def compile_decoder(model, length, target="cpu"):
    """One executable for both prefill and decode."""
    example = torch.zeros(1, 3, dtype=torch.int64)
    shapes = ({1: Dim("tokens", max=length - 1)},)
    return lowering.compile(
        Decoder(model, length), (example,), dynamic_shapes=shapes, target=target
    )


def generate(step, prompt, count):
    tokens = [prompt]
    for _ in range(count):
        tokens.append(step(tokens[-1])[:, -1:].argmax(-1))
    return torch.cat(tokens, 1)


def generate_eagerly(model, prompt, count):
    return model.generate(
        prompt, max_new_tokens=count, do_sample=False, eos_token_id=None, pad_token_id=0
    )
