"""What a model keeps of a text, found from the cache that one call leaves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import cache_utils

from lowering.calling.frameworks import dtype_name
from lowering.calling.torch_tensors import dtype_named
from lowering.errors import UnsupportedError

# The classes of layer whose whole state is in the attributes below. A subclass may have more.
_KNOWN_LAYERS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
    cache_utils.DummyLayer,
)
ROWS = ("keys", "values")
SUMMARIES = ("conv_states", "recurrent_states")
TOKEN_AXIS = 2


@dataclass(frozen=True)
class Slot:
    """One tensor of a cache. Its first dimension is the batch."""

    layer: int
    attribute: str  # One of ROWS, which have a row for each token, or of SUMMARIES.
    number: int  # A layer may have several of each summary.
    is_cross: bool  # Its rows are for the encoder's tokens.
    sizes: Sequence[int]  # Without the batch and the tokens.
    dtype: str

    @property
    def grows(self) -> bool:
        return self.attribute in ROWS and not self.is_cross

    @property
    def is_recurrent(self) -> bool:
        return self.attribute in SUMMARIES

    def allocate(self, batch: int, capacity: int, source_length: int) -> torch.Tensor:
        """No step reads a row that none has written, so the pages past the text cost nothing."""
        shape = [batch, *self.sizes]
        if self.attribute in ROWS:
            shape.insert(TOKEN_AXIS, source_length if self.is_cross else capacity)
        create = torch.zeros if self.is_recurrent else torch.empty
        with torch.inference_mode(False):  # A later call outside that mode may write to it.
            return create(shape, dtype=dtype_named(self.dtype), device="cpu")

    def layer_in(self, cache: Any) -> Any:
        return halves_of(cache)[self.is_cross].layers[self.layer]

    def read(self, cache: Any) -> torch.Tensor:
        held = getattr(self.layer_in(cache), self.attribute)
        return held if self.attribute in ROWS else held[self.number]

    def attach(self, cache: Any, tensor: torch.Tensor) -> None:
        """Leaves the layer as a call that had stored `tensor` would."""
        layer = self.layer_in(cache)
        layer.device = tensor.device
        if self.attribute in ROWS:
            layer.is_initialized, layer.dtype = True, tensor.dtype
            setattr(layer, self.attribute, tensor)
            if self.is_cross:
                cache.is_updated[self.layer] = True
            return
        getattr(layer, self.attribute)[self.number] = tensor
        getattr(layer, f"is_{self.attribute}_initialized")[self.number] = True
        if self.attribute == "conv_states":
            layer.has_previous_state[self.number], layer.dtype = True, tensor.dtype
            layer.conv_kernel_size[self.number] = tensor.shape[-1]


@dataclass(frozen=True)
class Traits:
    """What feeding a compiled decoder has to know."""

    slots: Sequence[Slot]
    max_length: int
    is_causal: bool  # What it makes of a token does not depend on later ones of the same call.
    starts_at_zero: bool  # As in `steps.Recurrence`.


def is_recurrent(slots: Sequence[Slot]) -> bool:
    return any(slot.is_recurrent for slot in slots)


def empty_cache(config: Any) -> Any:
    """The one that `generate` starts with."""

    def create() -> Any:
        return cache_utils.DynamicCache(config=config.get_text_config(decoder=True))

    is_paired = config.is_encoder_decoder
    return cache_utils.EncoderDecoderCache(create(), create()) if is_paired else create()


def halves_of(cache: Any) -> list[Any]:
    """The cache of self-attention, and then any of cross-attention."""
    if isinstance(cache, cache_utils.EncoderDecoderCache):
        return [cache.self_attention_cache, cache.cross_attention_cache]
    return [cache]


def find_slots(cache: Any, batch: int, length: int) -> list[Slot]:
    """`cache` has seen `length` tokens of each of `batch` texts."""
    slots = []
    for is_cross, half in enumerate(halves_of(cache)):
        for index, layer in enumerate(half.layers):
            if type(layer) not in _KNOWN_LAYERS:
                raise cannot_generate(f"layer {index} of its cache is a {type(layer).__name__}")
            for attribute, number, tensor in _tensors_of(layer):
                first, *sizes = tensor.shape
                tokens = sizes.pop(TOKEN_AXIS - 1) if attribute in ROWS else length
                kept = min(length, getattr(layer, "sliding_window", math.inf) - 1)
                if first != batch or not (is_cross or tokens in (length, kept)):
                    raise cannot_generate(
                        f"after {length} tokens of {batch} texts, the {attribute} of layer {index} "
                        f"of its cache have the shape {list(tensor.shape)}"
                    )
                dtype = dtype_name(tensor.dtype)
                slots.append(Slot(index, attribute, number, bool(is_cross), sizes, dtype))
    if not slots:
        raise cannot_generate("it keeps nothing in the cache that it is given")
    return slots


def _tensors_of(layer: Any) -> Iterator[tuple[str, int, torch.Tensor]]:
    for attribute in ROWS:
        if (tensor := getattr(layer, attribute, None)) is not None:
            yield attribute, 0, tensor
    for attribute in SUMMARIES:
        held = getattr(layer, attribute, {})
        yield from ((attribute, number, x) for number, x in held.items() if x is not None)


def cannot_generate(cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"no generator can be made of this model, since {cause}. A generator holds keys and values "
        "for each token, and recurrent states. Compile the model's forward with lowering.compile"
    )
