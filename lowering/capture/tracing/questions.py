"""Notes what a model's Python asks about its inputs beyond shapes and dtypes, such as strides."""

import contextlib
import contextvars
import sys
import traceback
import types
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from lowering.capture.graphs import editing, memory
from lowering.capture.objects import askers
from lowering.capture.patches import hooks
from lowering.capture.python_state.recipes import node_of
from lowering.program.origin import is_user_file

aten = torch.ops.aten

ASKED = "lowering_asked"  # On a node: the sites that asked about its layout.
LAYOUTS = ("order", "strides", "offset")
LAYOUT_METHODS = {
    "is_contiguous": "order",
    "dim_order": "strides",
    "stride": "strides",
    "storage_offset": "offset",
}
_DISPATCHERS = ("__torch_function__", "handle_torch_function", "dim_order")
# Their results are laid out alike whatever the strides of their operands.
_OWN_LAYOUT = (
    *(aten.addmm, aten.bmm, aten.contiguous, aten.embedding, aten.linear, aten.matmul, aten.mm),
    *(aten.new_empty, aten.new_full, aten.new_ones, aten.new_zeros),
)


@dataclass
class Question:
    """`subject` is one of `LAYOUTS`, or of `input_layout.PROPERTIES`."""

    subject: str
    cause: str
    has_two_answers: bool
    only_chooses_a_copy: bool
    leaves: set[int] = field(default_factory=set)  # The inputs that the answer depends on.


class Questions:
    """Those of one trace, by the site that asks. The `flipped` sites get the wrong answer."""

    def __init__(self, flipped: Collection[Any] = ()) -> None:
        self.asked: dict[Any, Question] = {}
        self._flipped = flipped
        self._inputs: dict[fx.Node | None, int] = {}
        self._in_bodies: dict[str, Question] = {}

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with hooks.methods_in_bodies(self._called_in_a_body):
                yield
        finally:
            _current.reset(token)

    def _called_in_a_body(
        self, call: Any, tensor: Any, frame: Any, name: str, *rest: Any, **named: Any
    ) -> Any:
        if name in LAYOUT_METHODS and is_user_file(frame.f_code.co_filename):
            cause = f"{name} at {frame.f_code.co_filename}:{frame.lineno}"
            self._in_bodies[cause] = Question(LAYOUT_METHODS[name], cause, False, False)
        return call(tensor, frame, name, *rest, **named)

    def note_bodies(self, program: ExportedProgram) -> None:
        """What the body of a `cond` or a loop has asked may concern any of the operands."""
        inputs = enumerate(memory.user_inputs(program) if self._in_bodies else ())
        self._inputs = {node: index for index, node in inputs if memory.memories(node)}
        for site, question in self._in_bodies.items():
            for node in (x for x in program.graph.nodes if any(editing.subgraphs(x))):
                question.leaves |= self._leaves_behind(node, question.subject)
            self.asked[site] = question

    def note_inputs(self, leaves: list[Any]) -> None:
        tensors = [(i, x) for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
        self._inputs = {node_of(tensor): index for index, tensor in tensors}

    def is_flipped(self, frame: types.FrameType, tensor: torch.Tensor, question: Question) -> bool:
        node = node_of(tensor)
        if node is None or not (leaves := self._leaves_behind(node, question.subject)):
            return False
        stack = (x for x, _ in traceback.walk_stack(frame) if is_user_file(x.f_code.co_filename))
        site = (*((x.f_code, x.f_lasti) for x in stack), self._inputs.get(node))
        self.asked.setdefault(site, question).leaves |= leaves
        if question.subject in LAYOUTS:
            node.meta[ASKED] = (*node.meta.get(ASKED, ()), list(self.asked).index(site))
        return site in self._flipped

    def _leaves_behind(self, node: fx.Node, subject: str) -> set[int]:
        reached = [node]
        seen = {node}
        for step in reached:
            is_number = isinstance(step.meta.get("val"), torch.types.py_sym_types)
            if not (is_number or (subject in LAYOUTS and editing.packet(step) in _OWN_LAYOUT)):
                reached += [x for x in step.all_input_nodes if x not in seen]
                seen.update(step.all_input_nodes)
        return {index for node, index in self._inputs.items() if node in seen}


_current: contextvars.ContextVar[Questions | None] = contextvars.ContextVar("asked", default=None)


def answered(tensor: torch.Tensor, name: str, subject: str, answer: Any) -> Any:
    """What the model's own call of `name` gets, where the truth is `answer`."""
    questions, frame = _current.get(), _caller()
    if questions is None or frame is None or get_proxy_mode() is None:
        return answer
    is_number = isinstance(answer, int | torch.SymInt) and not isinstance(answer, bool)
    around = askers.surroundings(frame) if subject in LAYOUTS else []
    constant = askers.compared_with(around) if is_number else None
    has_two_answers = isinstance(answer, bool) or constant is not None
    cause = f"{name} at {frame.f_code.co_filename}:{frame.f_lineno}"
    question = Question(subject, cause, has_two_answers, askers.only_chooses_a_copy(around))
    if not questions.is_flipped(frame, tensor, question):
        return answer
    return not answer if constant is None else constant + bool(answer == constant)


def _caller() -> types.FrameType | None:
    """None where PyTorch's own code asks, which gives the same values for either answer."""
    frame = sys._getframe(3)
    while frame.f_back and frame.f_code.co_name in _DISPATCHERS:
        frame = frame.f_back
    return frame if is_user_file(frame.f_code.co_filename) else None
