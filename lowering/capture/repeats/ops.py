"""The ops that carry a repetition through export and decomposition."""

from typing import Any

import torch

BEGIN, INPUT, END = "begin", "input", "end"

_LIBRARY = torch.library.Library("lowering", "FRAGMENT")
# Where the layer of a tape begins and ends, and each tensor that it takes, before its first use.
_LIBRARY.define("note_layer(int tape, str path, str role, Tensor[] values) -> ()")
# That layer with other inputs. `like` has its own values of the results.
_LIBRARY.define("repeat_layer(int tape, str path, Tensor[] inputs, Tensor[] like) -> Tensor[]")
_LIBRARY.impl("note_layer", lambda *_: None, "CompositeExplicitAutograd")
NOTE: Any = torch.fx.node.has_side_effect(torch.ops.lowering.note_layer.default)
REPEAT: Any = torch.ops.lowering.repeat_layer.default


@torch.library.register_fake(REPEAT, lib=_LIBRARY)
def _results(_tape: int, _path: str, _inputs: Any, like: list[torch.Tensor]) -> list[torch.Tensor]:
    return [x.new_empty_strided(x.shape, x.stride()) for x in like]


class Unrepeatable(Exception):
    """The model has to be traced whole."""
