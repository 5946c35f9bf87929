"""Compiling leaves the process, and its other threads, as they were."""

import builtins
import logging
import math
import os
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from meanwhile import during_export
from sampling import EVERY_CASE, ROTATION
from torch import nn
from torch.testing import assert_close

import lowering
from lowering.capture.patches import lock

X = torch.arange(8.0).reshape(2, 4)


def switches():
    return (
        (nn.Module.__call__, nn.Module.__getattr__, nn.Module._call_impl),
        (torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled),
        (torch.compiler.is_compiling(), torch.fx._symbolic_trace._is_fx_tracing_flag),
        (torch._dynamo.eval_frame._stance, torch.get_rng_state().tolist()),
        (sys.stderr, logging.root.manager.disable, list(logging.root.handlers)),
        (list(warnings.filters), builtins.max, math.pow, dict(os.environ)),
    )


def _branch(model):
    return lambda x: torch.cond(x.sum() > 0, lambda: model(x), lambda: -x)


def _decomposed(model):
    with lock.held():  # `torch.export` cannot run beside another trace.
        program = torch.export.export(model, (X,))
    return lowering.decompose(program, []).module()(X)


JOBS = {
    "compile": lambda model: lowering.compile(model, (X,), preserve=[nn.Linear, "linear"])(X),
    "torch.compile": lambda model: torch.compile(model, backend="lowering")(X),
    "branch": lambda model: lowering.compile(_branch(model), (X,))(X),
    "verify": lambda model: lowering.verify(model, (X,), interpreter_seconds=0) and model(X),
    "decompose": _decomposed,
    "to_onnx": lambda model: lowering.to_onnx(model, (X,)) and model(X),
}


@pytest.mark.filterwarnings("ignore:preserve")
def test_threads_compile_at_once():
    jobs = (
        [*JOBS.values()] * 2 if EVERY_CASE else random.Random(ROTATION).sample([*JOBS.values()], 3)
    )
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    torch.compiler.reset()
    torch.compile(backend="lowering")(model)  # PyTorch's first look-up of a name is not locked.
    before, start = switches(), threading.Barrier(len(jobs))

    def run(job):
        start.wait()
        return job(model)

    with ThreadPoolExecutor(len(jobs)) as pool:
        for result in pool.map(run, jobs):
            assert_close(result, model(X))
    assert switches() == before


def test_other_threads_are_heard(capsys, caplog):
    def speak():
        print("printed", file=sys.stderr)
        logging.getLogger("server").warning("logged")
        warnings.warn("warned", stacklevel=1)

    with pytest.warns(UserWarning, match="warned"):
        during_export(speak)
    assert "printed" in capsys.readouterr().err
    assert "logged" in caplog.messages


def test_code_from_torch_compile_runs_beside_an_export():
    layer = nn.Linear(4, 4)
    compiled = torch.compile(lambda x: layer(x).relu(), backend=lambda graph, _: graph)
    expected = compiled(X)
    assert_close(during_export(lambda: compiled(X)), expected)


def test_a_failure_leaves_nothing_behind():
    before = switches()
    with pytest.raises(lowering.ExportError):
        lowering.export(lambda x: x if x.sum() > 0 else -x, (X,))
    assert switches() == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_an_export_can_export():
    is_tracing, is_forking = threading.Event(), threading.Event()
    os.register_at_fork(before=is_forking.set)

    def model(x):
        is_tracing.set()
        is_forking.wait(60)
        return x + 1

    before = switches()
    with ThreadPoolExecutor(1) as pool:
        exported = pool.submit(lowering.export, model, (X,))
        is_tracing.wait(60)
        if not (child := os.fork()):
            try:
                os._exit(int(not (switches() == before and lowering.export(torch.sin, (X,)))))
            finally:
                os._exit(2)
        assert exported.result()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.one_in(2)
@pytest.mark.parametrize("order", ["lowering, torch", "torch, lowering"])
def test_importing_defines_our_ops_and_does_no_more(order):
    script = f"""
import importlib.util, sys
import {order.replace(", ", "; importlib.util.find_spec('torch'); import ")}
assert torch.ops.lowering.region and torch.ops.higher_order.loop_for
assert "torch._dynamo" not in sys.modules
assert "exec_module" not in vars(torch.__loader__)
assert not any(type(finder).__module__.startswith("lowering") for finder in sys.meta_path)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
