import warnings

import pytest
import torch

from lowering.execution import library
from lowering.pipeline import stages


class Spy:
    """What the backend really did."""

    def __init__(self):
        self.programs = []  # One for each native compile.
        self.runs = []  # The `Main` of each native call that returned.
        self.packings = 0

    @property
    def kernels(self):
        return " ".join(
            kernel.name for run in self.runs for kernel in run._library.manifest.kernels
        )


@pytest.fixture
def spy(monkeypatch):
    seen = Spy()
    build, prepare = stages.Compilation.build, library.Library.prepare
    call = library.Main.update

    def compiling(self):
        result = build(self)
        seen.programs.append(self.program())
        return result

    def calling(self, *args):
        result = call(self, *args)
        seen.runs.append(self)
        return result

    def packing(self, weights):
        seen.packings += 1
        return prepare(self, weights)

    monkeypatch.setattr(stages.Compilation, "build", compiling)
    monkeypatch.setattr(library.Main, "update", calling)
    monkeypatch.setattr(library.Library, "prepare", packing)
    return seen


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """A fallback that a test does not expect fails it."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "lowering: |preserve")
        yield
