"""Tries a model once in eager, to learn what its steps take, and compiles them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from lowering.errors import ArgumentError
from lowering.generation import steps
from lowering.generation.layout import (
    TOKEN_AXIS,
    Slot,
    Traits,
    empty_cache,
    find_slots,
    is_recurrent,
)
from lowering.program.source import Source

# Sizes that differ from each other and from 0 and 1.
_BATCH, _TOKENS, _PAST, _KEPT, _SOURCE = 2, 5, 3, 4, 7
_ROUNDING = 1e-4
LEAST_LENGTH = _TOKENS + _PAST


@dataclasses.dataclass(frozen=True)
class Sources:
    traits: Traits
    decoder: Source
    encoder: Source | None


def find_sources(model: Any, capacity: int, example: Mapping[str, torch.Tensor] | None) -> Sources:
    encoder, source = None, []
    if model.config.is_encoder_decoder:
        inputs = _encoder_inputs(model, example)
        encoder = Source(steps.EncoderStep(model), (), inputs, True, shares_layers=True)
        source = [encoder.model(**inputs)]
        source += [inputs["attention_mask"].clone()] if "attention_mask" in inputs else []
    cache, (ids, positions, mask) = empty_cache(model.config), _tokens(2)
    ids[:, 0], ids[:, 1] = 3, torch.arange(4, 4 + _BATCH)
    with _Uses(source[1:]) as uses:
        logits = steps.call_model(model, cache, ids, positions, mask, torch.arange(2), source)
    source = source if uses.are_found else source[:1]
    slots = find_slots(cache, _BATCH, 2)
    # The texts differ in their second token alone.
    first, second = (logits[0].float() - logits[1]).nan_to_num().norm(dim=-1)
    is_causal = bool(first <= _ROUNDING * second)
    recurrence = _find_recurrence(model, slots, source)
    step = steps.DecoderStep(model, slots, capacity, recurrence)
    traits = Traits(slots, capacity, is_causal, recurrence.starts_at_zero)
    return Sources(traits, _decoder_source(step, source), encoder)


class _Uses(TorchFunctionMode):
    """Notes whether a torch function gets one of `tensors`."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._ids, self.are_found = {*map(id, tensors)}, False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.are_found |= not self._ids.isdisjoint(map(id, pytree.tree_leaves((args, kwargs))))
        return function(*args, **kwargs or {})


def _find_recurrence(
    model: Any, slots: Sequence[Slot], source: list[torch.Tensor]
) -> steps.Recurrence:
    if not is_recurrent(slots):
        return steps.Recurrence()
    cache, (ids, positions, mask), kept = empty_cache(model.config), _tokens(4), torch.tensor([0])
    steps.call_model(model, cache, ids[:, :2] + 1, positions[:, :2], mask[:, :2] * 0, kept, source)
    recurrent = [slot for slot in slots if slot.is_recurrent]
    if any(slot.read(cache).any() for slot in recurrent):
        return steps.Recurrence(starts_at_zero=False, takes_runs=False)
    # A model that uses its state for a run of tokens passes this NaN on.
    sums = [slot for slot in recurrent if slot.attribute == "recurrent_states"]
    for slot in sums[-1:]:
        slot.read(cache).fill_(math.nan)
    mask = mask if any(slot.grows for slot in slots) else mask[:, 2:]
    steps.call_model(model, cache, ids[:, 2:] + 1, positions[:, 2:], mask, kept, source)
    return steps.Recurrence(takes_runs=all(slot.read(cache).isnan().any() for slot in sums[-1:]))


def _tokens(count: int) -> tuple[torch.Tensor, ...]:
    """Ids, positions and a mask."""
    positions = torch.arange(count).repeat(_BATCH, 1)
    return torch.zeros_like(positions), positions, torch.ones_like(positions)


def _decoder_source(step: steps.DecoderStep, source: list[torch.Tensor]) -> Source:
    slots, capacity = step.slots, step.capacity
    batch, source_length = Dim("batch", min=1), Dim("source", min=1)
    tokens = {0: batch, 1: Dim("tokens", min=1, max=capacity)}
    if step.recurrence == steps.Recurrence(takes_runs=False):
        del tokens[1]
    length = source[0].shape[1] if source else 0
    cache = [slot.allocate(_BATCH, capacity, length) for slot in slots]
    count = _TOKENS if step.recurrence.takes_runs else 1
    args = (*_tokens(count), _tokens(_PAST)[-1], torch.arange(_KEPT) % count, source, cache)
    shapes = (
        *[tokens] * 3,
        {0: batch, 1: Dim("past", max=capacity - 1)},
        {0: Dim("kept", max=capacity)},
        # The mask of audio counts frames, of which the encoder gives fewer.
        [{0: batch, 1: source_length if x.shape[1] == length else Dim.AUTO} for x in source],
        [{0: batch, TOKEN_AXIS: source_length} if slot.is_cross else {0: batch} for slot in slots],
    )
    return Source(step, args, None, shapes, shares_layers=True)


def _encoder_inputs(
    model: Any, example: Mapping[str, torch.Tensor] | None
) -> dict[str, torch.Tensor]:
    if example is not None:
        pairs = {name: torch.cat([x[:1]] * _BATCH) for name, x in example.items()}
        return {name: x if x.is_floating_point() else x.long() for name, x in pairs.items()}
    encoder, config = model.get_encoder(), model.config
    name = getattr(encoder, "main_input_name", model.main_input_name)
    if name == "input_ids":
        ids, _, mask = _tokens(_SOURCE)
        return {name: ids, "attention_mask": mask}
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        strides = [x.stride[0] for x in encoder.children() if isinstance(x, torch.nn.Conv1d)]
        frames = config.max_source_positions * math.prod(strides)
        features = torch.zeros(_BATCH, config.num_mel_bins, frames, dtype=model.dtype)
        return {name: features, "attention_mask": _tokens(frames)[-1]}
    raise ArgumentError(
        f"the encoder takes '{name}', whose shape the model's config does not give; pass what its "
        "processor returns for one input as `example`"
    )
