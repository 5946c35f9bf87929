import torch
from needed import assert_needed
from torch._export import utils

import lowering
from lowering.capture.patches import op_lists


def test_composite_ops_looked_up_once_is_needed(monkeypatch):
    calls, look_up = [], utils._materialize_cpp_cia_ops
    monkeypatch.setattr(utils, "_materialize_cpp_cia_ops", lambda: calls.append(look_up()))

    def check():
        calls.clear()
        lowering.export(torch.nn.ReLU(), (torch.ones(2),))
        assert len(calls) <= 2

    assert_needed(op_lists.composite_ops_looked_up_once, check)


def test_kernels_for_traced_devices_is_needed(monkeypatch):
    keys, register = set(), torch._ops.OperatorBase.py_impl
    monkeypatch.setattr(
        torch._ops.OperatorBase, "py_impl", lambda op, key: keys.add(key) or register(op, key)
    )

    def check():
        lowering.export(torch.nn.ReLU(), (torch.ones(2),))
        assert torch._C.DispatchKey.XLA not in keys

    assert_needed(op_lists.kernels_for_traced_devices, check)
