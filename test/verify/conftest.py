import pytest

from lowering import stages
from lowering.importer.rules import RULES


@pytest.fixture
def wrong_rule(monkeypatch):
    """Makes tanh too large by 0.25 in StableHLO."""
    right = RULES["aten.tanh.default"]
    monkeypatch.setitem(RULES, "aten.tanh.default", lambda op, x: right(op, x) + 0.25)


@pytest.fixture
def tamper(monkeypatch):
    """`tamper(stage, edit)` passes the text of that stage through `edit`."""
    right = stages.Compilation._run_stage

    def plant(stage, edit):
        def run(self, name):
            return edit(right(self, name)) if name == stage else right(self, name)

        monkeypatch.setattr(stages.Compilation, "_run_stage", run)

    return plant


@pytest.fixture
def wrong_back_end(tamper):
    """Turns tanh into sin after StableHLO."""
    tamper("linalg", lambda text: text.replace("math.tanh", "math.sin"))
