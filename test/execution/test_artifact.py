import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from execution.c_libraries import FOREIGN, lookup, lookup_reference, lookup_weights
from torch.testing import assert_close

import lowering
from lowering.execution import artifact, loaded

IDS = torch.tensor([7, 0, 3])
FILES = ["constants.safetensors", "manifest.json", "model.so"]


@pytest.fixture
def weights():
    return lookup_weights()


@pytest.fixture
def saved(tmp_path, weights):
    path = tmp_path / "my modèle"
    lookup(weights).save(path)
    return path


def test_a_loaded_artifact_runs_updates_and_saves(saved, weights):
    loaded = lowering.load(saved)
    assert_close(loaded(IDS)[0], lookup_reference(weights, IDS))
    assert [kernel.name for kernel in loaded.kernels] == ["gather"]
    weights["table"] = torch.randn(8, 4)
    loaded.update_weights({"table": weights["table"]})
    loaded.save(saved)
    assert_close(lowering.load(saved)(IDS)[0], lookup_reference(weights, IDS))
    assert list(saved.parent.iterdir()) == [saved]


def test_all_files_are_as_readable_as_each_other(saved):
    assert len({(saved / name).stat().st_mode for name in FILES}) == 1


def test_imports_are_no_more_than_is_used(saved):
    script = """
import sys, lowering
assert "torch" not in sys.modules
import torch
lowering.load(sys.argv[1])(torch.tensor([1]))
assert "torch_mlir" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, saved], check=True)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["truncate", "remove"])
def test_a_damaged_artifact_is_refused(saved, name, damage):
    file = saved / name
    if damage == "remove":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(lowering.FormatError, match="my modèle"):
        lowering.load(saved)


def test_an_edited_signature_is_refused(saved):
    manifest = saved / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"int64"', '"int8"'))
    with pytest.raises(lowering.FormatError, match=r"manifest\.json has changed"):
        lowering.load(saved)


def test_a_newer_format_is_refused(saved):
    manifest = saved / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 3}))
    with pytest.raises(lowering.FormatError, match="format version 3"):
        lowering.load(saved)


def test_a_foreign_artifact_is_prepared_where_it_can_run(tmp_path, weights, monkeypatch):
    lookup(weights, FOREIGN).save(tmp_path)
    with pytest.raises(lowering.FormatError, match=FOREIGN.triple):
        lowering.load(tmp_path)
    # The library is really this machine's, so it can play the other one.
    monkeypatch.setattr(loaded, "why_not_runnable", lambda target: None)
    assert_close(lowering.load(tmp_path)(IDS)[0], lookup_reference(weights, IDS))


def test_saving_spares_other_files(tmp_path, weights):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(lowering.ArgumentError, match="cannot save"):
            lookup(weights).save(path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_failed_save_leaves_the_old_artifact(saved, weights, monkeypatch):
    def fill_the_disk(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.torch, "save_file", fill_the_disk)
    with pytest.raises(lowering.ArgumentError, match="No space left"):
        lookup(lookup_weights()).save(saved)
    assert_close(lowering.load(saved)(IDS)[0], lookup_reference(weights, IDS))


def test_saving_spares_a_lone_header_and_the_current_folder(tmp_path, weights, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lowering.ArgumentError, match="the current one"):
        lookup(weights).save(".")
    (tmp_path / "model.h").write_text("mine")
    with pytest.raises(lowering.ArgumentError, match="no artifact's"):
        lookup(weights).save(tmp_path)


def test_a_private_folder_stays_private(saved, weights):
    saved.chmod(0o700)
    lookup(weights).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o700


def test_a_load_during_a_save_gets_the_new_artifact(saved, weights, monkeypatch):
    digests, new = artifact._digests, {name: x + 1 for name, x in weights.items()}

    def save_first(*arguments):
        monkeypatch.setattr(artifact, "_digests", digests)
        lookup(new).save(saved)
        return digests(*arguments)

    monkeypatch.setattr(artifact, "_digests", save_first)
    assert_close(lowering.load(saved)(IDS)[0], lookup_reference(new, IDS))


@pytest.mark.parametrize("name", [".DS_Store", "._model.so", "Thumbs.db", ".git/x", "lost+found/x"])
@pytest.mark.parametrize("is_first", [True, False])
def test_what_file_managers_and_tools_leave_bars_no_save(tmp_path, weights, name, is_first):
    if not is_first:
        lookup(lookup_weights()).save(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("theirs")
    lookup(weights).save(tmp_path)
    assert_close(lowering.load(tmp_path)(IDS)[0], lookup_reference(weights, IDS))
    assert (tmp_path / name).read_text() == "theirs"


def test_float8_inputs_and_results(tmp_path):
    x = torch.linspace(-2, 2, 9).to(torch.float8_e5m2)
    lowering.compile(lambda x: (x.to(torch.float8_e4m3fn), x[1:]), (x,)).save(tmp_path)
    results = lowering.load(tmp_path)(x)
    assert [y.dtype for y in results] == [torch.float8_e4m3fn, torch.float8_e5m2]
    assert [y.tolist() for y in results] == [x.tolist(), x[1:].tolist()]
    assert (tmp_path / "model.h").read_text().count("LOWERING_U8") == 3
