"""Feeds a compiled decoder, from the point that its memory has reached."""

import dataclasses
from collections.abc import Sequence

import torch

from lowering.errors import ArgumentError, UnsupportedError
from lowering.execution.loaded import NativeExecutable
from lowering.generation.layout import Slot, is_recurrent
from lowering.generation.memory import MASK, Memory

# A longer prompt is fed in parts, since its mask grows with the square of its length.
_MOST_TOKENS_AT_ONCE = 512


class Decoder:
    def __init__(
        self, step: NativeExecutable, slots: Sequence[Slot], max_length: int, forgets_padding: bool
    ) -> None:
        self.forgets_padding, self._is_recurrent = forgets_padding, is_recurrent(slots)
        self.step, self.slots, self.max_length = step, slots, max_length
        # A model that writes to itself, as for rotary scales, may look at the whole prompt.
        self._is_causal = not step.state
        given = step.signature.inputs[: -len(slots)]
        self._without_cache = dataclasses.replace(step.signature, inputs=given)
        self._spare: list[Memory] = []

    def release(self, memory: Memory) -> None:
        """Keeps the last memory that no cache needs any more, for a prompt that begins alike."""
        self._spare = [memory]

    def open(self, tokens: torch.Tensor, source: Sequence[torch.Tensor]) -> Memory:
        """A memory that may have some of `tokens` already."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = None
        batch = tokens.shape[1]
        if memory is None or memory.batch != batch or source:
            return Memory(self.slots, self.max_length, batch, source[0].shape[1] if source else 0)
        memory.truncate(memory.count_reusable(tokens) if self._is_causal else 0)
        return memory

    def check_length(self, length: int) -> None:
        if length > self.max_length:
            raise ArgumentError(
                f"the text has {length} tokens, and the generator was compiled with max_length="
                f"{self.max_length}; shorten the prompt, lower max_new_tokens, or compile it with "
                "a larger max_length"
            )

    def feed(
        self,
        memory: Memory,
        tokens: torch.Tensor,
        mask: torch.Tensor,
        kept: int,
        source: list[torch.Tensor],
    ) -> torch.Tensor:
        """The logits of the last `kept` of `tokens`. `mask` covers the memory's tokens too."""
        first_kept, logits = memory.length + tokens.shape[-1] - kept, []
        at_once = self._count_at_once(memory, tokens, source)
        # Such a model takes a single token never to be padding.
        hides_padding = self._is_recurrent and at_once < tokens.shape[-1] and not tokens[MASK].all()
        if hides_padding and not (self.forgets_padding and (mask.diff() >= 0).all()):
            raise UnsupportedError(
                "this model is fed such a prompt by single tokens, and its recurrent state would "
                "then take in the padding; generate for each text on its own"
            )
        while tokens.shape[-1]:
            past, count = memory.length, min(at_once, tokens.shape[-1])
            part, tokens = tokens[..., :count], tokens[..., count:]
            wanted = torch.arange(min(max(first_kept - past, 0), count), count, device="cpu")
            logits.append(self._run(memory, [*part, mask[:, :past], wanted], source))
            memory.append(part)
            if hides_padding:
                memory.clear_recurrent_states(mask[:, past] == 0)
        return logits[0] if len(logits) == 1 else torch.cat(logits, 1)

    def _run(
        self, memory: Memory, inputs: list[torch.Tensor], source: list[torch.Tensor]
    ) -> torch.Tensor:
        """Checking each tensor of the cache would take a small model a fifth of its time."""
        kinds = len(inputs[0]), memory.batch, [(x.shape, x.dtype, x.device) for x in source]
        if kinds != memory.checked_with:
            logits: torch.Tensor = self.step(*inputs, source, memory.tensors)
            memory.checked_with = kinds
            return logits
        self._without_cache.resolve_shapes([*inputs, *source])
        return self.step.run_in_place([*inputs, *source, *memory.tensors])[0]

    def _count_at_once(
        self, memory: Memory, tokens: torch.Tensor, source: list[torch.Tensor]
    ) -> int:
        batch, count = tokens.shape[1:]
        if not self._is_recurrent:
            return _MOST_TOKENS_AT_ONCE if self._is_causal else count
        if count == 1 or memory.length:
            return 1
        try:
            self._without_cache.resolve_shapes([*tokens, (batch, 0), (1,), *source])
        except ArgumentError:  # The model loops over a prompt in Python, which fixes its length.
            return 1
        return count
