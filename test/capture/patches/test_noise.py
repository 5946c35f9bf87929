import logging
import warnings

import pytest
import torch
from needed import assert_needed

import lowering
from lowering.capture.patches import noise

X = torch.ones(2)


def _export_a_branch_on_data():
    with pytest.raises(lowering.ExportError):
        lowering.export(lambda x: x if x.sum() > 0 else -x, (X,))


def test_no_warnings_is_needed():
    class Model(torch.nn.Module):
        def forward(self, x):
            self.last = x + 1
            return torch.nn.functional.softmax(x)

    def check():
        with warnings.catch_warnings(record=True, action="always") as seen:
            lowering.export(Model(), (X,))
        assert not seen

    assert_needed(noise.no_warnings, check)


def test_filters_left_alone_is_needed(monkeypatch):
    changes = []
    monkeypatch.setattr(warnings, "_filters_mutated", lambda: changes.append(1))

    def check():
        changes.clear()
        lowering.export(lambda x: x + 1, (X,))
        assert not changes

    assert_needed(noise.filters_left_alone, check)


def test_no_logs_is_needed(monkeypatch):
    records = []
    monkeypatch.setattr("logging.Logger.handle", lambda _, record: records.append(record))

    def check():
        _export_a_branch_on_data()
        assert not [record for record in records if record.levelno >= logging.WARNING]

    assert_needed(noise.no_logs, check)


def test_logging_left_unconfigured_is_needed(monkeypatch):
    def check():
        with monkeypatch.context() as patch:
            patch.setattr(logging.root, "handlers", [])
            lowering.export(lambda x: x + 1, (X,))
            assert not logging.root.handlers

    assert_needed(noise.logging_left_unconfigured, check)


def test_no_partial_graph_is_needed(capsys):
    def check():
        _export_a_branch_on_data()
        assert not capsys.readouterr().err

    assert_needed(noise.no_partial_graph, check)
