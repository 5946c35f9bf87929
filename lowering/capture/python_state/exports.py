"""Exports a model again and again, until the plan for its Python state holds."""

import dis
import traceback
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from lowering.capture.objects.assignments import Assignments
from lowering.capture.python_state import forms, joining
from lowering.capture.python_state.calls import Calls
from lowering.capture.python_state.plan import Plan, Refusal, Replanned
from lowering.capture.python_state.unknown import Unknown
from lowering.errors import ExportError
from lowering.program.origin import is_user_file

_MOST_EXPORTS = 48


def settled(
    model: torch.nn.Module,
    example: list[Any],
    export: Callable[[Assignments], ExportedProgram],
    prepare: Callable[[Any], Any],
    plan: Plan,
) -> tuple[ExportedProgram, Calls]:
    """`example` has the leaves of the arguments, and `prepare` maps their traced form."""

    def attempt(calls: Calls) -> ExportedProgram:
        with calls.watching(prepare):
            return export(calls.seen)

    try:
        for _ in range(_MOST_EXPORTS):
            calls, revision = Calls(model, plan), plan.revision
            try:
                program = joining.joined(attempt(calls), calls, example)
                calls.record()
                return program, calls
            except (Replanned, ExportError) as error:
                if plan.revision == revision and not _replan(plan, calls, error.__cause__):
                    raise
        problem = f"that takes more than {_MOST_EXPORTS} exports to follow"
        plan.refuse(calls.blamed(), problem, forms.WAYS_OUT)
    except Refusal as refusal:
        try:
            attempt(Calls(model, plan, sought=refusal))
        except (Replanned, ExportError) as error:
            if type(error) is ExportError and error.__cause__ is None:
                raise error from None
        raise refusal.at("") from None


def _replan(plan: Plan, calls: Calls, error: BaseException | None) -> bool:
    """False if the failure has nothing to do with the model's state."""
    is_stand_in = isinstance(error, TypeError) and Unknown.__name__ in str(error)
    if is_stand_in and not any(isinstance(x, forms.Dropped) for x in calls.present):
        return calls.stand_ins.blame()
    if error is None or not (calls.route[0] or calls.present or calls.guesses):
        return False
    frames = [x for x in traceback.walk_tb(error.__traceback__) if _is_users(x[0])]
    place = f" at {frames[-1][0].f_code.co_filename}:{frames[-1][1]}" if frames else ""
    paths = [x.path for x in calls.present if isinstance(x, forms.Number | forms.Dropped)]
    paths += [x.path for x in calls.present if isinstance(x, forms.Built) and x.variables]
    phase, outcomes = calls.route
    other_side = phase, (*outcomes[:-1], not all(outcomes[-1:]))
    if isinstance(error, GuardOnDataDependentSymNode):
        condition = _asked(error).xreplace(calls.variables.symbols)
        names = calls.variables.names_in(condition)
        if _fork(plan, calls, condition, names):
            return True
        users = [x for x in calls.present if {*names} & {*forms.variables_of(x)}]
        paths = [x.path for x in users] or paths
    elif (
        outcomes
        and not calls.guesses
        and _is_raised_by_the_model(error)
        and other_side not in plan.raises
    ):
        plan.raises[calls.route] = f"the model raises {type(error).__name__}{place}"
        return True
    if not paths:
        calls.doubt_guesses()
    if not (phase or plan.starts_exactly):
        plan.starts_exactly = True
        plan.start_over()
        return True
    if not paths:
        problem = f"it fails{place} with {type(error).__name__}: {error}"
        raise Refusal(calls.blamed(), f"and a later call cannot be traced: {problem}")
    for path in paths:
        plan.give_up(path, place)
    return True


def _fork(plan: Plan, calls: Calls, condition: Any, names: list[str]) -> bool:
    """Plans to trace both outcomes of a condition, if a call can decide it before it starts."""
    sizes = [symbol for symbol in condition.free_symbols if symbol.name in calls.sizes]
    is_known = len(names) + len(sizes) == len(condition.free_symbols)
    if not (names and is_known) or isinstance(condition, sympy.Expr):
        return False
    phase, outcomes = calls.route
    earlier = [plan.conditions[phase, outcomes[:i]] for i in range(len(outcomes))]
    if condition in earlier:
        return False
    ends = [*map(forms.last_name, calls.variables.types)]
    common = {x for x in map(forms.last_name, names) if ends.count(x) > 1} - plan.shared
    if common:
        plan.shared |= common
        plan.start_over()
    else:
        plan.conditions[calls.route] = condition
    return True


def _asked(error: GuardOnDataDependentSymNode) -> Any:
    """The error's own `cond` has the example's values in place of the dynamic sizes."""
    selves = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    askers = [x for x in selves if type(x) is SymNode]
    return askers[-1].expr if askers else error.cond


def _is_users(frame: Any) -> bool:
    return is_user_file(frame.f_code.co_filename)


def _is_raised_by_the_model(error: BaseException) -> bool:
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    operation = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    return _is_users(last.tb_frame) and operation == "RAISE_VARARGS"
