"""The modules that are compiled: one step of a decoder, and an encoder."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from lowering.generation.attention import plain_attention
from lowering.generation.layout import TOKEN_AXIS, Slot, empty_cache, halves_of, is_recurrent


class _Rows:
    """Has a layer of `DynamicCache` write its new rows in place, where it would concatenate them.

    The model sees the same keys as ever, so its work follows the text's length and not the room.
    """

    def __init__(self, layer: Any, length: Any, rows: torch.Tensor) -> None:
        """`layer` has the whole buffers, with `length` rows filled. `rows` are the next."""
        vars(self).update(vars(layer))
        self.buffers, self.length, self.rows = (layer.keys, layer.values), length, rows
        self.window = getattr(layer, "sliding_window", None)
        if self.window is not None and self.window >= layer.keys.shape[TOKEN_AXIS]:
            self.window = None
        self.shown = self.get_mask_sizes(0)

    # A view that was kept would stop a layer from being traced only once.
    keys = property(lambda self: self._view(0))
    values = property(lambda self: self._view(1))

    def update(self, *states: torch.Tensor, **_: Any) -> tuple[torch.Tensor, torch.Tensor]:
        count = states[0].shape[TOKEN_AXIS]
        for buffer, new in zip(self.buffers, states, strict=False):
            buffer.index_copy_(TOKEN_AXIS, self.rows, new)
        self.shown, self.length = self.get_mask_sizes(count), self.length + count
        return self.keys, self.values

    def get_mask_sizes(self, query_length: Any) -> tuple[Any, Any]:
        seen = self.length if self.window is None else torch.sym_min(self.length, self.window - 1)
        return seen + query_length, self.length - seen

    def get_seq_length(self) -> Any:
        return self.length

    def _view(self, which: int) -> torch.Tensor:
        length, first = self.shown
        return self.buffers[which].narrow(TOKEN_AXIS, first, length)


@functools.cache
def _with_rows(kind: type) -> type:
    return type(f"InPlace{kind.__name__}", (_Rows, kind), {})


def takes(model: torch.nn.Module, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def call_model(
    model: Any,
    cache: Any,
    ids: torch.Tensor,
    positions: torch.Tensor,
    mask: torch.Tensor,
    kept: torch.Tensor,
    source: Sequence[torch.Tensor],
) -> torch.Tensor:
    """The logits of the tokens `kept`, from a call with the arguments that `generate` gives."""
    given: dict[str, Any]
    if model.config.is_encoder_decoder:
        hidden, *source_mask = source
        given = {"decoder_input_ids": ids, "decoder_attention_mask": mask}
        given |= {"decoder_position_ids": positions}
        given |= {"encoder_outputs": (hidden,), "attention_mask": next(iter(source_mask), None)}
    else:
        given = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    given |= {"logits_to_keep": kept, "use_cache": True}
    arguments = {name: value for name, value in given.items() if takes(model, name)}
    logits = model(**arguments, cache=cache, return_dict=True).logits
    return logits if "logits_to_keep" in arguments else logits.index_select(1, kept)


class Recurrence(NamedTuple):
    """How a model treats its recurrent states, if it has any."""

    starts_at_zero: bool = True  # Padding leaves them at zero, which so stands for no text.
    takes_runs: bool = True  # It goes on from them by several tokens, and not only by one.


class DecoderStep(torch.nn.Module):
    """Feeds tokens that follow those in the cache, which are as many as `past_mask` is long."""

    def __init__(
        self, model: Any, slots: Sequence[Slot], capacity: int, recurrence: Recurrence
    ) -> None:
        super().__init__()
        self.model, self.slots, self.capacity, self.recurrence = model, slots, capacity, recurrence
        self.training = model.training

    def forward(
        self,
        ids: torch.Tensor,
        positions: torch.Tensor,
        mask: torch.Tensor,
        past_mask: torch.Tensor,
        kept: torch.Tensor,
        source: list[torch.Tensor],
        cache: list[torch.Tensor],
    ) -> torch.Tensor:
        past, count = past_mask.shape[1], ids.shape[1]
        torch._check(past + count <= self.capacity)
        # A first step that has to make part of the cache gets a graph of its own.
        has_first = any(x.is_cross for x in self.slots) or not self.recurrence.starts_at_zero
        is_first = has_first and bool(past == 0)
        if not (is_first or self.recurrence.takes_runs) or (
            is_recurrent(self.slots) and count == 1
        ):
            torch._check(count == 1)

        held = empty_cache(self.model.config)
        for slot, tensor in zip(self.slots, cache, strict=True):
            if slot.grows or not is_first:
                slot.attach(held, tensor)
        growing = {slot.layer for slot in self.slots if slot.grows}
        layers, rows = halves_of(held)[0].layers, torch.arange(past, past + count)
        for index, layer in enumerate(layers):
            if hasattr(layer, "cumulative_length_linear"):
                layer.cumulative_length_linear = torch.full((), past)
            if index in growing:
                layers[index] = _with_rows(layer.__class__)(layer, past, rows)

        # A model without attention takes the mask of the new tokens alone.
        whole_mask = torch.cat([past_mask, mask], 1) if growing else mask
        with plain_attention():
            logits = call_model(self.model, held, ids, positions, whole_mask, kept, source)
        for slot, tensor in zip(self.slots, cache, strict=True):
            if not slot.grows and (new := slot.read(held)) is not tensor:
                tensor.copy_(new)
        return logits


class EncoderStep(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.get_encoder()
        self.training = model.training

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        with plain_attention():
            return self.encoder(**inputs, return_dict=True).last_hidden_state
