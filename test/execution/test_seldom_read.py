"""A loaded artifact takes memory for a large table only as its rows are read."""

import re
import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn

import lowering

IDS = torch.tensor([7, 0, 39_999])


@pytest.fixture(scope="module")
def model():
    return nn.Sequential(nn.Embedding(40_000, 256), nn.Linear(256, 512)).requires_grad_(False)


@pytest.fixture
def saved(model, tmp_path):
    lowering.compile(model, (IDS,)).save(tmp_path / "model")
    return tmp_path / "model"


def resident_bytes():
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def test_the_rows_that_are_not_read_take_no_memory(model, saved):
    before = resident_bytes()
    loaded = lowering.load(saved)
    result = loaded(IDS)
    assert resident_bytes() - before < model[0].weight.nbytes / 2
    torch.testing.assert_close(result, model(IDS))
    assert len(loaded.artifact.manifest.seldom_read) == 1


def test_the_files_may_be_overwritten_and_saved_again(model, saved):
    loaded = lowering.load(saved)
    (saved / "constants.safetensors").write_bytes(b"")
    torch.testing.assert_close(loaded(IDS), model(IDS))
    loaded.save(saved)
    torch.testing.assert_close(lowering.load(saved)(IDS), model(IDS))


def test_a_full_disk_costs_only_memory(model, saved, monkeypatch):
    def fill_the_disk():
        raise OSError("No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", fill_the_disk)
    torch.testing.assert_close(lowering.load(saved)(IDS), model(IDS))


def test_the_default_device_does_not_matter(model, saved):
    with torch.device("meta"):
        loaded = lowering.load(saved)
    torch.testing.assert_close(loaded(IDS), model(IDS))
