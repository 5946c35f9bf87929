import pytest

from lowering.importer.rules import RULES


@pytest.fixture
def wrong_rule(monkeypatch):
    """Makes tanh too large by 0.25 in StableHLO."""
    right = RULES["aten.tanh.default"]
    monkeypatch.setitem(RULES, "aten.tanh.default", lambda op, x: right(op, x) + 0.25)


@pytest.fixture
def wrong_back_end(tamper):
    """Turns tanh into sin after StableHLO."""
    tamper("linalg", lambda text: text.replace("math.tanh", "math.sin"))
