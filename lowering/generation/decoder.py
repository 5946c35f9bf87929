"""Feeds a compiled decoder, from the point that its memory has reached."""

from collections.abc import Sequence

import torch

from lowering.errors import ArgumentError
from lowering.execution.executable import Executable
from lowering.generation.layout import Slot, is_recurrent
from lowering.generation.memory import Memory

# A longer prompt is fed in parts, since its mask grows with the square of its length.
_MOST_TOKENS_AT_ONCE = 512


class Decoder:
    def __init__(self, step: Executable, slots: Sequence[Slot], max_length: int) -> None:
        self.step, self.slots, self.max_length = step, slots, max_length
        # A model that writes to itself, as for rotary scales, may look at the whole prompt.
        self._is_causal = not step.state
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
        while tokens.shape[-1]:
            past, count = memory.length, self._count_at_once(memory, tokens.shape[-1])
            part, tokens = tokens[..., :count], tokens[..., count:]
            wanted = torch.arange(min(max(first_kept - past, 0), count), count, device="cpu")
            logits.append(self.step(*part, mask[:, :past], wanted, source, memory.tensors))
            memory.append(part)
        return logits[0] if len(logits) == 1 else torch.cat(logits, 1)

    def _count_at_once(self, memory: Memory, count: int) -> int:
        if count > 1 and is_recurrent(self.slots):
            return 1 if memory.length else count
        return min(count, _MOST_TOKENS_AT_ONCE) if self._is_causal else count
