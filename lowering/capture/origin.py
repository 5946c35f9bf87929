"""Where in the user's model a graph node came from."""

import os
import re
from dataclasses import dataclass

import torch
from torch import fx

_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in ', re.MULTILINE)
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
KEY = "lowering_origin"


def is_user_file(path: str) -> bool:
    return not path.startswith((_TORCH, _PACKAGE, "<eval_with_key>", "<frozen "))


@dataclass(frozen=True)
class Origin:
    """`node` and `op` are those of `torch.export`'s graph, before any decomposition."""

    node: str
    op: str = ""
    module: str = ""
    file: str = ""
    line: int = 0

    @staticmethod
    def of(node: fx.Node) -> "Origin":
        known: Origin | None = node.meta.get(KEY)
        if known is not None:
            return known
        if node.op != "call_function":
            return Origin(node.name)
        stack = list((node.meta.get("nn_module_stack") or {}).values())
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        # A model made only of PyTorch's own modules has no frame of the user's.
        frames = [frame for frame in frames if is_user_file(frame[0])] or frames
        file, line = frames[-1] if frames else ("", 0)
        return Origin(
            node.name, Origin.op_name(node), stack[-1][0] if stack else "", file, int(line)
        )

    @staticmethod
    def op_name(node: fx.Node) -> str:
        if isinstance(node.target, torch._ops.OpOverload):
            return str(node.target)
        return str(getattr(node.target, "__name__", node.target))

    @property
    def place(self) -> str:
        """Words to follow the op's name in a message."""
        source = f" at {self.file}:{self.line}" if self.file else ""
        return source + (f" in module '{self.module}'" if self.module else "")
