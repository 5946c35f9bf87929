import gc
import logging
import os
from pathlib import Path

import pytest
import sampling
from guarded import can_guard

from lowering.backends import registry
from lowering.machine import guard_pages
from lowering.pipeline import stages

# onnxruntime and transformers read these when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_OFFLINE"] = "1"

# pytest gives this logger a handler unless it propagates, and torch then prints every graph.
logging.getLogger("torch.__trace").propagate = True

collect_ignore = [str(config.parent) for config in Path(__file__).parent.glob("**/lit.local.cfg")]


def pytest_addoption(parser):
    parser.addoption(
        "--random-graphs",
        type=int,
        metavar="N",
        help="try N new random graphs of each kind, in place of the few seeded ones",
    )
    parser.addoption("--target", help="compile for this target wherever a test means the CPU")


def pytest_runtest_setup(item):
    if item.config.getoption("--target") and item.get_closest_marker("cpu_only"):
        pytest.skip("it is about the CPU")


def pytest_collection_modifyitems(config, items):
    if sampling.is_wanted(config):
        taken = sampling.take(items)
        config.hook.pytest_deselected(items=[*set(items) - set(taken)])
        items[:] = taken


def pytest_collection_finish():
    """Scanning the imported libraries for garbage would take a tenth of the suite's time."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_unconfigure():
    gc.unfreeze()  # Or IREE's bindings report their objects as leaked.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests' libraries and reproducers out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWERING_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def chosen_target(request):
    with pytest.MonkeyPatch.context() as patch:
        if target := request.config.getoption("--target"):
            patch.setitem(registry._BUILT_IN, "cpu", registry.find_backend(target).machine)
        yield


@pytest.fixture
def guarded(monkeypatch):
    """Puts guard pages around every tensor of the CPU code that the test compiles."""
    if can_guard():
        monkeypatch.setenv(guard_pages.VARIABLE, guard_pages.mode() or "tensors")


@pytest.fixture
def tamper(monkeypatch):
    """`tamper(stage, edit)` passes the text of that stage through `edit`."""
    right = stages.Compilation._run_stage

    def plant(stage, edit):
        def run(self, name):
            return edit(right(self, name)) if name == stage else right(self, name)

        monkeypatch.setattr(stages.Compilation, "_run_stage", run)

    return plant
