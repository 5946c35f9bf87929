"""Code for AMX in a process that, without torch, has not yet asked Linux for it."""

import subprocess
import sys

import pytest
import torch

import lowering
from lowering._runtime import cpu_features

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(not cpu_features().get("amx-bf16"), reason="this CPU has no AMX"),
]

CALL = """
import ctypes, sys
import numpy, lowering

if size := int(sys.argv[2]):
    stack = ctypes.create_string_buffer(size)
    description = (ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, size)
    assert ctypes.CDLL(None).sigaltstack(description, None) == 0
print(lowering.load(sys.argv[1], framework="numpy")(numpy.ones((64, 64), "float32")).sum())
"""


def call_in_child(folder, signal_stack=0, **options):
    def model(x):
        return (x.bfloat16() @ x.bfloat16()).float()

    fast = lowering.compile(model, (torch.ones(64, 64),), **options)
    fast.save(folder)
    command = [sys.executable, "-c", CALL, folder, str(signal_stack)]
    uses_amx = any(kernel.schedule.get("dot") == 32 for kernel in fast.kernels)
    if not (uses_amx or options):
        pytest.skip("this system refuses AMX")
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_runtime_asks_for_the_registers(tmp_path):
    assert float(call_in_child(tmp_path / "model").stdout) == 64**3


def test_a_small_signal_stack_is_a_refusal_with_a_way_out(tmp_path):
    refused = call_in_child(tmp_path / "model", signal_stack=8192)
    assert refused.returncode == 1
    assert 'build for a target without AMX, such as "x86-64-v4"' in refused.stderr
    plain = call_in_child(tmp_path / "plain", signal_stack=8192, target="x86-64-v4")
    assert float(plain.stdout) == 64**3
