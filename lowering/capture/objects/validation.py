"""Tells whether the Python that is testing a value would raise on one of the two answers."""

import dis
import types

from lowering.program.origin import is_user_file

_NEVER_NEXT = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE")


def passing_answer(frame: types.FrameType | None) -> bool | None:
    """The answer with which the code in `frame` or a caller goes on, if the other always raises."""
    while frame is not None:
        code = list(dis.get_instructions(frame.f_code))
        index = sum(instruction.offset <= frame.f_lasti for instruction in code) - 1
        if (test := _test_at(code, index)) is not None:
            positions = {instruction.offset: i for i, instruction in enumerate(code)}
            jumps_if = code[test].opname.endswith("TRUE")
            starts = {jumps_if: positions[code[test].argval], not jumps_if: test + 1}
            passing = [x for x, start in starts.items() if not _raises(code, positions, start)]
            return passing[0] if len(passing) == 1 else None
        if is_user_file(frame.f_code.co_filename):
            break
        frame = frame.f_back
    return None


def _test_at(code: list[dis.Instruction], index: int) -> int | None:
    """The jump that takes the truth of a value, which from Python 3.13 on an earlier step does."""
    is_comparison = code[index].opname == "COMPARE_OP" and code[index].argrepr.startswith("bool(")
    if code[index].opname == "TO_BOOL" or (is_comparison and code[index].argval not in "==!="):
        index += 1
    while code[index].opname == "EXTENDED_ARG":
        index += 1
    name = code[index].opname
    return index if name.startswith("POP_JUMP") and name.endswith(("TRUE", "FALSE")) else None


def _raises(code: list[dis.Instruction], positions: dict[int, int], start: int) -> bool:
    """Whether every path from `start` ends in a `raise`, without going back in a loop."""
    pending, seen = [start], set()
    while pending:
        index = pending.pop()
        instruction = code[index]
        if index in seen or instruction.opname == "RAISE_VARARGS":
            continue
        seen.add(index)
        if instruction.opname in _EXITS:
            return False
        if instruction.opcode in dis.hasjrel:
            if positions[instruction.argval] < start:
                return False
            pending.append(positions[instruction.argval])
        if instruction.opname not in _NEVER_NEXT:
            pending.append(index + 1)
    return True
