"""Where in the user's model a graph node came from."""

import os
import re
import traceback
from dataclasses import dataclass

import torch
from torch import fx

_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in ', re.MULTILINE)
# PyTorch's tracer enters the model through a function that it builds from text.
_TRACER_FRAME = 'File "<string>", line 1, in <lambda>'
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PROVENANCE = ("nn_module_stack", "stack_trace", "torch_fn")
KEY = "lowering_origin"


def is_user_file(path: str) -> bool:
    return not path.startswith((_TORCH, _PACKAGE, "<eval_with_key>", "<frozen "))


def current_place() -> str:
    """Words for a message: the user's line that is running."""
    frames = [frame for frame in traceback.extract_stack() if is_user_file(frame.filename)]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""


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
        trace = node.meta.get("stack_trace") or ""
        frames = _FRAME.findall(trace.removeprefix(_TRACER_FRAME))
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

    def stamp(self, node: fx.Node, like: fx.Node) -> None:
        """Makes this the origin of a new node that stands beside `like`."""
        node.meta.update({key: like.meta[key] for key in _PROVENANCE if key in like.meta})
        node.meta[KEY] = self

    @property
    def place(self) -> str:
        """Words to follow the op's name in a message."""
        source = f" at {self.file}:{self.line}" if self.file else ""
        return source + (f" in module '{self.module}'" if self.module else "")


@dataclass(frozen=True)
class Problem:
    """Why a node cannot be lowered. `text` is its line in the error."""

    origin: Origin
    reason: str
    text: str
