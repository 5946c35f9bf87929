"""Stops PyTorch from losing a write, or from really making one while it traces."""

from typing import Any

from torch._subclasses import fake_tensor
from torch.export import _trace, exported_program

from lowering.capture.patches.registry import Context, Stage, patch, replaced


@patch(Stage.EXPORT)
def no_buffer_hook() -> Context:
    """Export's own account of assigned buffers sees only those of the outermost module."""
    return replaced(_trace, "register_buffer_assignment_hook", lambda *_: None)


@patch(Stage.EXPORT)
def no_real_writes() -> Context:
    """Tracing would really add a number to a tensor that is no buffer."""

    def is_foldable(original: Any, op: Any) -> bool:
        return original(op) and not op._schema.is_mutable

    return replaced(fake_tensor, "should_allow_numbers_as_tensors", is_foldable)


@patch(Stage.DECOMPOSE)
def copies_kept() -> Context:
    """This pass drops a copy into a buffer even where it broadcasts or converts."""
    return replaced(exported_program, "_remove_unnecessary_copy_op_pass", lambda _, *given: given)
