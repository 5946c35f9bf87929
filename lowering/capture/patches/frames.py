"""Decides which Python frames a node remembers."""

import traceback
from typing import Any

import torch

from lowering.capture.patches.registry import Context, Stage, patch, replaced
from lowering.program.origin import is_generated, is_user_file, replayed_frames

_ENTRY = (torch.export.__file__, "export")


@patch(Stage.EXPORT)
def users_frames() -> Context:
    """PyTorch records only frames named `forward`, which hides the helper that holds the op."""
    return replaced(torch.fx.proxy.TracerBase, "_filter_traceback_frames", _model_frames)


def _model_frames(_: Any, _tracer: Any, stack: traceback.StackSummary) -> traceback.StackSummary:
    start = max((i for i, f in enumerate(stack) if (f.filename, f.name) == _ENTRY), default=0)
    frames = [f for f in stack[start:] if is_user_file(f.filename) or f.name == "forward"]
    if frames and is_generated(frames[-1].filename):
        frames += replayed_frames()
    return traceback.StackSummary.from_list(frames)
