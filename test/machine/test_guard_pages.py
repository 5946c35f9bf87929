import pytest
import torch
from execution.c_libraries import build, stray
from guarded import Crash, in_child, run_guarded

import lowering

BUFFERS = ("constant", "input", "result", "temporary", "scratch")
READ_ONLY, FRESH = BUFFERS[:2], BUFFERS[3:]
BYTES = 24


def touch(buffer, offset, is_write):
    build("stray.c")  # Once, and not in each child.
    request = torch.tensor([BUFFERS.index(buffer), offset, is_write])
    return in_child("arena", lambda: stray()(request)[0][0].item())


@pytest.mark.parametrize("buffer", BUFFERS)
def test_the_last_byte_can_be_used(buffer):
    is_write = buffer not in READ_ONLY
    assert touch(buffer, BYTES - 1, is_write) == is_write


@pytest.mark.parametrize("is_write", [False, True])
@pytest.mark.parametrize("offset", [-1, BYTES])
@pytest.mark.parametrize("buffer", BUFFERS)
def test_one_byte_outside_is_a_fault(buffer, offset, is_write):
    with pytest.raises(Crash, match="SIGSEGV"):
        touch(buffer, offset, is_write)


@pytest.mark.parametrize("buffer", READ_ONLY)
def test_writing_to_an_argument_is_a_fault(buffer):
    with pytest.raises(Crash, match="SIGSEGV"):
        touch(buffer, 0, is_write=True)


@pytest.mark.parametrize("buffer", FRESH)
def test_reading_what_was_never_written_is_an_error(buffer):
    with pytest.raises(lowering.ToolError, match="memory that it had not written"):
        touch(buffer, 4, is_write=False)  # Scratch begins with four zeros.


def test_an_overrun_of_a_tensor_between_kernels_is_a_fault(tamper):
    def model(x):
        return x.softmax(0)[3:].softmax(0)

    x = torch.randn(40)
    program = lowering.export(model, (x,))
    torch.testing.assert_close(run_guarded("tensors", program, [(x,)]), [model(x)])
    tamper("kernels", lambda text: text.replace("constant 3 : index", "constant 4 : index"))
    with pytest.raises(Crash, match="SIGSEGV"):
        run_guarded("tensors", program, [(x,)])


def test_an_unknown_mode_is_refused():
    with pytest.raises(lowering.ArgumentError, match="expected tensors or arena, got 'yes'"):
        in_child("yes", stray)
