"""The tensors that a compiled decoder keeps for one batch of texts, and the tokens behind them."""

import contextlib
import copy
from collections.abc import Iterator, Sequence

import torch

from lowering.generation.layout import TOKEN_AXIS, Slot, is_recurrent

# Tokens are given as [3, batch, count], with their ids, their positions and their mask.
MASK = 2


class Memory:
    def __init__(
        self, slots: Sequence[Slot], capacity: int, batch: int, source_length: int
    ) -> None:
        self._slots, self._capacity, self._source_length = slots, capacity, source_length
        self.batch, self.length = batch, 0
        self._allocate(batch)
        self.is_whole = True  # False once a change has been cut short.
        self.weights: object = None  # Stands for those that made it.
        self.checked_with: object = None  # The other inputs with which a step has accepted them.
        self._pieces = [torch.empty(3, batch, 0, dtype=torch.int64, device="cpu")]

    def copy(self) -> "Memory":
        twin = copy.copy(self)
        twin._allocate(self.batch)
        twin._pieces = [*self._pieces]
        for source, target in zip(self.filled(), twin.filled(), strict=True):
            target.copy_(source)
        return twin

    def _allocate(self, batch: int) -> None:
        self.tensors = [x.allocate(batch, self._capacity, self._source_length) for x in self._slots]

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        was_whole, self.is_whole = self.is_whole, False
        yield
        self.is_whole = was_whole

    def append(self, tokens: torch.Tensor) -> None:
        self._pieces.append(tokens)
        self.length += tokens.shape[-1]

    def truncate(self, length: int) -> None:
        self._pieces, self.length = [self._history()[..., :length]], length
        if length == 0:
            self.clear_recurrent_states(slice(None))

    def count_reusable(self, tokens: torch.Tensor) -> int:
        """How many of the first `tokens` need not be fed again."""
        length = min(self.length, tokens.shape[-1])
        is_same = (self._history()[..., :length] == tokens[..., :length]).flatten(0, 1).all(0)
        shared = int(is_same.cumprod(0).sum())
        if not is_recurrent(self._slots):
            return shared
        # A recurrent state cannot go back, nor pass over padding in the middle of a text.
        return shared if shared == self.length and tokens[MASK, :, shared:].all() else 0

    def clear_recurrent_states(self, texts: torch.Tensor | slice) -> None:
        for slot, tensor in zip(self._slots, self.tensors, strict=True):
            if slot.is_recurrent:
                tensor[texts] = 0

    def filled(self) -> list[torch.Tensor]:
        """Views of what the steps have written."""
        return [
            x.narrow(TOKEN_AXIS, 0, self.length) if slot.grows else x
            for slot, x in zip(self._slots, self.tensors, strict=True)
        ]

    def select(self, texts: torch.Tensor) -> None:
        """Makes text `i` what text `texts[i]` was."""
        old, history = self.filled(), self._history()[:, texts]
        changed = torch.arange(len(texts))
        if len(texts) == self.batch:
            changed = changed[texts != changed]
        else:
            self._allocate(len(texts))
        for before, after in zip(old, self.filled(), strict=True):
            after[changed] = before[texts[changed]]
        self._pieces, self.batch = [history], len(texts)

    def _history(self) -> torch.Tensor:
        return torch.cat(self._pieces, -1)
