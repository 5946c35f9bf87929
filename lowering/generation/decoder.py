"""Feeds a compiled decoder, from the point that its memory has reached."""

import dataclasses
import weakref
from collections.abc import Sequence

import torch

from lowering.errors import ArgumentError, UnsupportedError
from lowering.execution.loaded import NativeExecutable
from lowering.generation.layout import Traits, is_recurrent
from lowering.generation.memory import MASK, Memory

# A longer prompt is fed in parts, since its mask grows with the square of its length.
_MOST_TOKENS_AT_ONCE = 256


class Decoder:
    def __init__(self, step: NativeExecutable, traits: Traits) -> None:
        self.step, self.traits = step, traits
        self.slots, self.max_length = traits.slots, traits.max_length
        self._is_recurrent = is_recurrent(self.slots)
        # A model that writes to itself, as for rotary scales, may look at the prompt's length.
        self._is_causal = traits.is_causal and not step.state
        given = step.signature.inputs[: -len(self.slots)]
        self._without_cache = dataclasses.replace(step.signature, inputs=given)
        self._spare: list[Memory] = []

    def release(self, memory: Memory) -> None:
        """Keeps the last memory that no cache needs any more, for a prompt that begins alike."""
        self._spare = [memory] * memory.is_whole

    def open(self, tokens: torch.Tensor, source: Sequence[torch.Tensor]) -> Memory:
        """A memory that may have some of `tokens` already."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = None
        batch = tokens.shape[1]
        if memory is None or memory.batch != batch or source:
            return Memory(self.slots, self.max_length, batch, source[0].shape[1] if source else 0)
        is_reusable = self._is_causal and memory.weights == weakref.ref(self.step.runnable_main())
        memory.truncate(memory.count_reusable(tokens) if is_reusable else 0)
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
        if memory.length == 0:  # `update_weights` replaces the main.
            memory.weights = weakref.ref(self.step.runnable_main())
        is_prompt = tokens.shape[-1] > 1
        while tokens.shape[-1]:
            past, count = memory.length, self._count_at_once(memory.length, tokens, source)
            part, tokens = tokens[..., :count], tokens[..., count:]
            wanted = torch.arange(min(max(first_kept - past, 0), count), count, device="cpu")
            logits.append(self._run(memory, [*part, mask[:, :past], wanted], source))
            memory.append(part)
            if self._is_recurrent and is_prompt and count == 1 and not part[MASK].all():
                self._forget_padding(memory, mask[:, : past + 1])
        return logits[0] if len(logits) == 1 else torch.cat(logits, 1)

    def _run(
        self, memory: Memory, inputs: list[torch.Tensor], source: list[torch.Tensor]
    ) -> torch.Tensor:
        """Checking each tensor of the cache would take a small model a fifth of its time."""
        kinds = len(inputs[0]), memory.batch, [(x.shape, x.dtype, x.device) for x in source]
        if kinds != memory.checked_with:
            self.step.signature.flatten((*inputs, source, memory.tensors))
            memory.checked_with = kinds
        self._without_cache.resolve_shapes([*inputs, *source])
        # A step that fails has written only rows that are not yet part of the text.
        return self.step.run_in_place([*inputs, *source, *memory.tensors], undoes=False)[0]

    def _count_at_once(self, past: int, tokens: torch.Tensor, source: list[torch.Tensor]) -> int:
        """A recurrent model may loop in Python over a prompt's tokens, or over blocks of them."""
        batch, count = tokens.shape[1:]
        count = min(count, _MOST_TOKENS_AT_ONCE) if self._is_causal else count
        while self._is_recurrent and count > 1:
            try:
                shapes = [*[(batch, count)] * len(tokens), (batch, past), (1,), *source]
                self._without_cache.resolve_shapes(shapes)
                break
            except ArgumentError:
                count = 1 << ((count - 1).bit_length() - 1)
        return count

    def _forget_padding(self, memory: Memory, mask: torch.Tensor) -> None:
        """A recurrent model takes a single token never to be padding."""
        is_padding = mask[:, -1] == 0
        if not self.traits.starts_at_zero or mask[is_padding].any():
            raise UnsupportedError(
                "this model is fed such a prompt by single tokens, and its recurrent state would "
                "then take in the padding; pad on the left, or generate for each text on its own"
            )
        memory.clear_recurrent_states(is_padding)
