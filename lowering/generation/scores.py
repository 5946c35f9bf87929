"""Runs the logits processors of `transformers` without repeating a `torch.isin`.

They look up the whole vocabulary anew for each token, which takes Whisper as long as its decoder.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

_LOOKUPS_KEPT = 8


class _RememberedLookups(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._known: collections.deque[Any] = collections.deque(maxlen=_LOOKUPS_KEPT)

    def __torch_function__(
        self, func: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is not torch.isin or kwargs or not all(map(_are_ids, args)):
            return func(*args, **(kwargs or {}))
        asked = [x.numpy() for x in reversed(args)]  # The short one differs soonest.
        for before, found in self._known:
            if all(map(np.array_equal, asked, before)):
                return found.clone()
        found = torch.from_numpy(np.isin(*reversed(asked)))
        self._known.append(([x.copy() for x in asked], found))
        return found.clone()


def _are_ids(value: Any) -> bool:
    return type(value) is torch.Tensor and value.dtype == torch.int64 and value.is_cpu


class Processors(transformers.LogitsProcessorList):
    def __init__(self, processors: Sequence[Any] = ()) -> None:
        super().__init__(processors)
        self._lookups = _RememberedLookups()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._lookups:
            return super().__call__(*args, **kwargs)
