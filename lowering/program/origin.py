"""Where in the user's model a graph node came from."""

import importlib.util
import os
import re
import traceback
from dataclasses import dataclass

import torch
from torch import fx

_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in ', re.MULTILINE)
_REPEAT = re.compile(r"@\d+$")
# PyTorch's tracer enters the model through a function that it builds from text.
_TRACER_FRAME = 'File "<string>", line 1, in <lambda>'
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# torchao's tensors run its code inside ATen ops, so it counts as part of PyTorch. It is optional.
_TORCHAO = getattr(importlib.util.find_spec("torchao"), "submodule_search_locations", None) or ()
_LIBRARIES = (_TORCH, _PACKAGE, *(folder + os.sep for folder in _TORCHAO))
_PROVENANCE = ("nn_module_stack", "stack_trace", "torch_fn")
KEY = "lowering_origin"


def is_generated(path: str) -> bool:
    return path.startswith("<eval_with_key>")


def is_user_file(path: str) -> bool:
    if path.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in path:
        return False
    return not (is_generated(path) or path.startswith((*_LIBRARIES, "<frozen ", "<string>")))


def current_place() -> str:
    """Words for a message: the user's line that is running."""
    frames = [frame for frame in traceback.extract_stack() if is_user_file(frame.filename)]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""


def source_line(node: fx.Node) -> tuple[str, int]:
    frames = _FRAME.findall((node.meta.get("stack_trace") or "").removeprefix(_TRACER_FRAME))
    # A model made only of PyTorch's own modules has no frame of the user's.
    file, line = ([x for x in frames if is_user_file(x[0])] or frames or [("", 0)])[-1]
    return file, int(line)


def replayed_frames() -> list[traceback.FrameSummary]:
    """The user's frames behind the line of generated code that is running.

    Export has Dynamo capture a branch or a loop's body first, and then traces Dynamo's graph.
    """
    for frame, line in traceback.walk_stack(None):
        module = frame.f_locals.get("self") if is_generated(frame.f_code.co_filename) else None
        if isinstance(module, fx.GraphModule):
            index = (module._lineno_map or {}).get(line - frame.f_code.co_firstlineno)
            trace = "" if index is None else list(module.graph.nodes)[index].stack_trace or ""
            frames = [(file, int(at)) for file, at in _FRAME.findall(trace) if is_user_file(file)]
            return [traceback.FrameSummary(file, at, "forward") for file, at in frames]
    return []


@dataclass(frozen=True)
class Origin:
    """`node` and `op` are those of `torch.export`'s graph, before any decomposition."""

    node: str
    op: str = ""
    module: str = ""
    file: str = ""
    line: int = 0
    repeats: tuple[str, ...] = ()  # As in `SourceOp`.

    @staticmethod
    def of(node: fx.Node) -> "Origin":
        known: Origin | None = node.meta.get(KEY)
        if known is not None:
            return known
        if node.op != "call_function":
            return Origin(node.name)
        calls = node.meta.get("nn_module_stack") or {}
        stack = list(calls.values())
        repeats = tuple(
            path + found[0] for key, (path, _) in calls.items() if (found := _REPEAT.search(key))
        )
        module = stack[-1][0] if stack else ""
        return Origin(node.name, Origin.op_name(node), module, *source_line(node), repeats)

    @staticmethod
    def op_name(node: fx.Node) -> str:
        if isinstance(node.target, torch._ops.OpOverload):
            return str(node.target)
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return f"higher_order.{node.target.name()}"
        return str(getattr(node.target, "__name__", node.target))

    def stamp(self, node: fx.Node, like: fx.Node) -> None:
        """Makes this the origin of a new node that stands beside `like`."""
        node.meta.update({key: like.meta[key] for key in _PROVENANCE if key in like.meta})
        node.meta[KEY] = self

    @staticmethod
    def inherit(node: fx.Node, around: fx.Node) -> None:
        """Gives a node of a subgraph the module and the line of its op, where it lacks its own."""
        if not is_user_file(Origin.of(node).file or _TORCH):
            node.meta["stack_trace"] = around.meta.get("stack_trace")
        if not node.meta.get("nn_module_stack"):
            node.meta["nn_module_stack"] = around.meta.get("nn_module_stack") or {}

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
