"""Runs one case on a back end."""

from typing import NamedTuple

import torch

from lowering.backends.interface import BackendCore
from lowering.errors import Error
from lowering.pipeline.driver import compile
from lowering.tools.conformance.cases import Call, Case
from lowering.tools.conformance.tolerances import differences


class Fault(NamedTuple):
    text: str
    call: Call | None  # None if there was nothing to compare with.


def find_fault(backend: BackendCore, case: Case, tolerance: float | None) -> Fault | None:
    """The fault in the first call that has one."""
    executable, call = None, None
    try:
        for call in case.calls():
            executable = executable or compile(case.program, target=backend)
            given = [_dense(x) for x in call.inputs]
            results = executable.run_from_cpu(given)
            if not all(map(_has_same_bits, given, call.inputs)):
                text = f"writes to an operand on {call.kind}; a kernel may only read those"
                return Fault(text, call)
            if wrong := differences(case, call, results, tolerance):
                result, difference = next(iter(wrong.items()))
                text = f"differs from its body on {call.kind}: {result} {difference.text}"
                return Fault(text, call)
    except Error as error:
        return Fault(f"fails: {error}", call)
    except Exception as error:  # The back end's own code may raise anything.
        return Fault(f"fails: {type(error).__name__}: {error}", call)
    return None


def _has_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(*(_dense(x).flatten().view(torch.uint8) for x in (a, b)))


def _dense(x: torch.Tensor) -> torch.Tensor:
    return x.clone(memory_format=torch.contiguous_format)
