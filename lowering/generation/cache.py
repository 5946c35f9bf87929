"""What `generate` takes for the cache, while a compiled decoder holds the tensors."""

import copy
import functools
from typing import Any

import torch
from transformers.cache_utils import Cache

from lowering.errors import UnsupportedError
from lowering.generation.decoder import Decoder
from lowering.generation.layout import TOKEN_AXIS, empty_cache, halves_of, is_recurrent
from lowering.generation.memory import Memory


class CompiledCache(Cache):
    """Reading its layers gives copies, laid out as in a `DynamicCache`."""

    is_compileable = False  # Or `generate` would make the masks itself.
    offloading = False

    def __init__(self, decoder: Decoder, config: Any) -> None:
        self.decoder, self._config = decoder, config
        self.memory: Memory | None = None

    def __del__(self) -> None:
        self.reset()

    def __deepcopy__(self, _: Any) -> "CompiledCache":
        twin = CompiledCache(self.decoder, self._config)
        twin.memory = self.memory.copy() if self.memory else None
        return twin

    def __reduce__(self) -> Any:
        """It is saved as the cache that eager would have."""
        return copy.copy, (self._copy,)

    def __iter__(self) -> Any:
        return iter(self._copy)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<CompiledCache of {self.get_seq_length()} tokens>"

    layers = property(lambda self: self.self_attention_cache.layers)
    self_attention_cache = property(lambda self: halves_of(self._copy)[0])
    cross_attention_cache = property(lambda self: halves_of(self._copy)[1])

    @property
    def is_croppable(self) -> bool:
        return not is_recurrent(self.decoder.slots)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.memory.length if self.memory else 0

    def reset(self) -> None:
        if self.memory:
            self.decoder.release(self.memory)
        self.memory = None
        self.forget_copies()

    def activate_past_recording(self, **_: Any) -> None:
        if not self.is_croppable:
            raise UnsupportedError(
                "this generator's recurrent state cannot go back, as assisted decoding needs; "
                "leave out assistant_model and prompt_lookup_num_tokens"
            )

    def crop(self, tokens_to_remove: int) -> None:
        """As in `transformers`, a positive number is the length to keep."""
        self.activate_past_recording()
        if self.memory and tokens_to_remove:
            self.memory.truncate(len(range(self.memory.length)[:tokens_to_remove]))
            self.forget_copies()

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        if self.memory:
            with self.memory.changing():
                self.memory.select(torch.arange(self.memory.batch)[beam_idx])
            self.forget_copies()

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        self.reorder_cache(indices)

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self.memory:
            self.reorder_cache(torch.arange(self.memory.batch).repeat_interleave(repeats))

    def forget_copies(self) -> None:
        vars(self).pop("_copy", None)

    @functools.cached_property
    def _copy(self) -> Any:
        cache, length = empty_cache(self._config), self.get_seq_length()
        filled = self.memory.filled() if self.memory and length else []
        for slot, tensor in zip(self.decoder.slots, filled, strict=False):
            layer = slot.layer_in(cache)
            if slot.grows and layer.is_sliding:
                kept, layer.cumulative_length = min(length, layer.sliding_window - 1), length
                tensor = tensor.narrow(TOKEN_AXIS, length - kept, kept)
            slot.attach(cache, tensor.clone())
        return cache
