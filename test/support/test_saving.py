"""Every format against kills, other processes, damage, and the user's files beside it."""

import itertools
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch
from execution.c_libraries import lookup, lookup_weights
from sampling import EVERY_CASE, ROTATION

import lowering
from lowering.cli import main
from lowering.machine.manifest import Kernel
from lowering.program.data import load_program
from lowering.support import drafts, folders

RELEASED = Path(__file__).parents[1] / "released/Inputs/0.1.0/program"


class Programs:
    """Like the classes below, it saves either of two things, and tells which is saved."""

    def __init__(self):
        first = lowering.export(torch.nn.Linear(2, 2, bias=False), (torch.ones(2),))
        self.programs = [first.replace(weights={"weight": torch.eye(2) * n}) for n in (0, 1)]

    def save(self, which, path):
        self.programs[which].save(path)

    def saved(self, path):
        return int(load_program(path).weights["weight"][0, 0])


class PortableModels(Programs):
    def save(self, which, path):
        self.programs[which].portable(f"1.1{which}.0", path)

    def saved(self, path):
        which = int(safetensors.torch.load_file(path / "model.safetensors")["weight"][0, 0])
        signature = json.loads((path / "signature.json").read_text())
        assert signature["stablehlo_version"] == f"1.1{which}.0"
        assert signature["sha256"] == folders.digests(path, ["model.mlirbc", "model.safetensors"])
        return which


class Artifacts:
    def __init__(self):
        self.models = [lookup(lookup_weights()) for _ in range(2)]

    def save(self, which, path):
        self.models[which].save(path)

    def saved(self, path):
        found, *known = (
            x(torch.tensor([1]))[0].tolist() for x in (lowering.load(path), *self.models)
        )
        return known.index(found)


class ScheduleFiles:
    kernel = Kernel("map_0", "0", {"algorithm": "loops"}, 1, "main", "any")

    def save(self, which, path):
        lowering.Schedules().changed(self.kernel, rows=which).save(path)

    def saved(self, path):
        return lowering.Schedules.load(path)[self.kernel]["rows"]


@pytest.fixture(scope="module")
def kinds():
    return {kind: kind() for kind in (Programs, PortableModels, Artifacts, ScheduleFiles)}


def plain(path, monkeypatch):
    pass


def shared(path, monkeypatch):
    (path / "notes").mkdir(parents=True)
    (path / "notes/mine.txt").write_text("mine")


def without_exchange_or_links(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(folders, "_exchange", lambda *_: False)
    monkeypatch.setattr(os, "link", refuse)


def in_child(function):
    if not (child := os.fork()):
        try:
            function()
            os._exit(0)
        finally:
            os._exit(2)
    return child


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def at_step(count, act):
    steps = itertools.count()

    def step(event, _):
        kinds = ("open", "os.re", "os.rm", "os.link", "os.mkdir", "ctypes.", "fcntl.")
        if event.startswith(kinds) and next(steps) == count:
            act()

    sys.addaudithook(step)


def hidden(folder):
    return [*folder.rglob(".*")]


CASES = [(Programs, plain), (Programs, shared), (Artifacts, plain), (ScheduleFiles, plain)]
CASES += [(PortableModels, plain), (Artifacts, without_exchange_or_links)]


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("kind", "setting"), CASES)
def test_a_kill_at_any_step_leaves_a_whole_save(kinds, kind, setting, tmp_path, monkeypatch):
    thing, path, seen = kinds[kind], tmp_path / "saved", []
    setting(path, monkeypatch)
    thing.save(0, path)
    status, stride = 1, 1 if EVERY_CASE else 4
    while status:
        status = status_of(
            in_child(
                lambda: (at_step(len(seen) * stride, lambda: os._exit(1)), thing.save(1, path))
            )
        )
        assert status in (0, 1)
        seen.append(thing.saved(path))
        thing.save(0, path)
        assert (thing.saved(path), hidden(tmp_path)) == (0, [])
    assert seen == sorted(seen) and {*seen} == {0, 1}
    assert setting is not shared or (path / "notes/mine.txt").read_text() == "mine"


@pytest.mark.parametrize("setting", [plain, shared, without_exchange_or_links])
def test_processes_save_and_open_at_once(kinds, setting, tmp_path, monkeypatch):
    thing, path, turns = kinds[Programs], tmp_path / "saved", 100 if EVERY_CASE else 8
    setting(path, monkeypatch)

    def work(which):
        for _ in range(turns):
            thing.save(which, path)
            thing.saved(path)

    children = [in_child(lambda which=which: work(which)) for which in (0, 1, 1)]
    assert ([*map(status_of, children)], hidden(tmp_path)) == ([0, 0, 0], [])


def test_a_sweep_spares_a_live_save_and_the_users_hidden_folders(kinds, tmp_path):
    (mine := tmp_path / ".lowering-mycache").mkdir()
    with drafts.replacing_file(tmp_path / "slow") as new:
        new.write_text("live")
        assert status_of(in_child(lambda: kinds[Programs].save(0, tmp_path / "other"))) == 0
        kinds[Programs].save(1, tmp_path / "other")
    assert ((tmp_path / "slow").read_text(), hidden(tmp_path)) == ("live", [mine])


def test_no_flipped_bit_changes_a_program(kinds, tmp_path):
    kinds[Programs].save(1, tmp_path)
    files = sorted(tmp_path.iterdir())
    assert len(files) == 5
    for file in files:
        whole, stride = file.read_bytes(), 1 if EVERY_CASE else 61
        for bit in range(ROTATION % stride, 8 * len(whole), stride):
            damaged = bytearray(whole)
            damaged[bit // 8] ^= 1 << bit % 8
            file.write_bytes(damaged)
            with pytest.raises(lowering.FormatError):
                load_program(tmp_path)
        file.write_bytes(whole)
    assert kinds[Programs].saved(tmp_path) == 1


def test_a_version_1_program_is_still_checked(tmp_path):
    manifest = shutil.copytree(RELEASED, tmp_path / "program") / "program.json"
    manifest.write_text(manifest.read_text().replace('"guards": [', '"guards": ["a.b",'))
    with pytest.raises(lowering.FormatError, match="not a size formula"):
        load_program(manifest.parent)
    manifest.with_name("checked.mlir").write_text("module {}")
    with pytest.raises(lowering.FormatError, match=r"checked\.mlir has changed"):
        load_program(manifest.parent)


def test_formats_share_the_current_folder(kinds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    order = [(Programs, Path()), (PortableModels, Path()), (Artifacts, Path("artifact"))]
    for which in (0, 1):
        for kind, path in order:
            kinds[kind].save(which, path)
        assert [kinds[kind].saved(path) for kind, path in order] == [which] * 3
    kinds[Programs].programs[0].portable("1.15.0", ".", embed_weights=True)
    assert not Path("model.safetensors").exists() and not hidden(tmp_path)


def test_a_file_that_arrives_during_a_save_stays(kinds, tmp_path, monkeypatch):
    exchange = folders._exchange
    monkeypatch.setattr(folders, "_exchange", lambda a, b: (b / "log").touch() or exchange(a, b))
    kinds[Programs].save(1, tmp_path)
    assert (tmp_path / "log").exists() and kinds[Programs].saved(tmp_path) == 1


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (PortableModels, "model.safetensors"),
        (Programs, "inputs.safetensors"),
        (Artifacts, "manifest.json"),
    ],
)
def test_the_users_file_of_the_same_name_stays(kinds, kind, name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(lowering.ArgumentError, match=f"would replace {name}"):
        kinds[kind].save(0, tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_commands_output_replaces_a_file_whole_and_feeds_a_pipe(kinds, tmp_path, monkeypatch):
    kinds[Programs].save(0, program := tmp_path / "program")
    (file := tmp_path / "old.mlir").touch(0o600)
    (link := tmp_path / "link.mlir").symlink_to(file)
    assert main(["export", str(program), "-o", str(link)]) == 0
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600

    os.mkfifo(pipe := tmp_path / "pipe")
    read = []
    (reader := threading.Thread(target=lambda: read.append(pipe.read_bytes()), daemon=True)).start()
    assert main(["run", str(program), "-o", str(pipe)]) == 0
    assert pipe.is_fifo()
    reader.join()
    assert safetensors.torch.load(read[0])["output"].tolist() == [0, 0]

    def fill_the_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert main(["explain", str(program), "-o", str(file)]) == 1
    assert file.read_text() == str(kinds[Programs].programs[0])
