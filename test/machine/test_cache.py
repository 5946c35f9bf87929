import os
import resource
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import lowering
from lowering.cli import main
from lowering.codegen import steps
from lowering.codegen.toolchain import find_tool
from lowering.machine import kernel_cache
from lowering.pipeline.stages import Compilation

X = torch.randn(5, 16)


def make_model(last=nn.ReLU):
    return nn.Sequential(nn.Linear(16, 24), nn.Softmax(-1), nn.Linear(24, 8), last()).eval()


MODEL = make_model()


@pytest.fixture(scope="module")
def program():
    return lowering.export(MODEL, (X,))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(tmp_path / "my cache"))
    return tmp_path / "my cache" / kernel_cache.KERNELS


def build(program):
    fast = lowering.compile(program)
    torch.testing.assert_close(fast(X), MODEL(X))
    return fast.cache_report


def test_new_weights_compile_nothing(program, folder):
    first = build(program)
    assert (len(first.built), first.reused) == (5, ())
    entries = set(os.listdir(folder))
    other = make_model()
    fast = lowering.compile(other, (X,))
    torch.testing.assert_close(fast(X), other(X))
    assert (fast.cache_report.built, fast.cache_report.reused) == ((), first.built)
    assert set(os.listdir(folder)) == entries


def test_another_model_shares_its_equal_kernels(program):
    build(program)
    report = lowering.compile(make_model(nn.Tanh), (X,)).cache_report
    assert str(report) == "kernels: 1 built, 4 reused"


def test_the_key_holds_the_features_and_the_compiler(program, tmp_path, monkeypatch):
    def reused(features):
        target = lowering.Target("x86_64-linux-gnu", "x86-64-v3", features)
        return lowering.compile(program, target=target).cache_report.reused

    assert not reused("")
    assert reused("")
    assert not reused("-fma")

    for name in ("lowering-opt", "lowering-codegen"):
        shutil.copy(find_tool(name), tmp_path)
    monkeypatch.setenv("LOWERING_TOOLS_DIR", str(tmp_path))
    assert reused("")
    with open(tmp_path / "lowering-codegen", "ab") as tool:
        tool.write(b"another build")
    assert not reused("")


def test_the_key_holds_the_libraries_of_the_compiler(program, tmp_path, monkeypatch):
    with open("/proc/self/maps") as maps:
        libm = next(line.split()[-1] for line in maps if "/libm." in line or "/libm-" in line)
    monkeypatch.setenv("LD_PRELOAD", copy := shutil.copy(libm, tmp_path))
    build(program)
    assert build(program).reused
    os.utime(copy, (0, 0))
    assert not build(program).reused


def test_a_damaged_entry_is_built_again(program, folder):
    build(program)
    paths = sorted(folder.iterdir())
    whole = [path.read_bytes() for path in paths]
    flipped = [entry[:200] + bytes([entry[200] ^ 1]) + entry[201:] for entry in whole]
    cut, empty, exchanged = (
        [entry[:-9] for entry in whole],
        [b""] * len(whole),
        whole[1:] + whole[:1],
    )
    for damaged in (flipped, cut, empty, exchanged):
        for path, content in zip(paths, damaged, strict=True):
            path.write_bytes(content)
        assert not build(program).reused
    assert not build(program).built


@pytest.mark.parametrize("fate", [signal.SIG_DFL, signal.SIG_IGN], ids=["killed", "disk full"])
def test_a_write_that_stops_half_way_leaves_no_entry(program, folder, fate):
    def limit_files():
        signal.signal(signal.SIGXFSZ, fate)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ] if fate == signal.SIG_IGN else [])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    command = [find_tool("lowering-codegen"), f"--cache={kernel_cache.open_folder()}", "--emit=asm"]
    scheduled = Compilation.of(program).text("scheduled")
    tool = subprocess.run(
        command, input=scheduled, text=True, capture_output=True, preexec_fn=limit_files
    )
    if fate == signal.SIG_IGN:
        assert (tool.returncode, os.listdir(folder)) == (0, [])
        assert "lowering_main" in tool.stdout
    assert all(name.startswith("draft-") for name in os.listdir(folder))
    assert not build(program).reused


def test_a_folder_that_cannot_be_written_or_made(program, folder, monkeypatch):
    build(program)
    # No rename can replace a folder, not even one by root.
    for path in list(folder.iterdir()):
        path.unlink()
        (path / "held").mkdir(parents=True)
    folder.chmod(0o500)
    assert not build(program).reused
    assert not build(program).reused
    folder.chmod(0o700)
    monkeypatch.setenv("LOWERING_CACHE_DIR", "/dev/null/cache")
    assert not build(program).reused


def test_compiles_at_once_beside_a_clear(program):
    scheduled = Compilation.of(program).text("scheduled")
    with ThreadPoolExecutor(4) as pool:
        builds = [pool.submit(steps.build, scheduled) for _ in range(8)]
        while not builds[3].done():
            kernel_cache.clear()
    assert len({future.result().library for future in builds}) == 1
    build(program)


def test_it_is_private(program, folder, caplog):
    build(program)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())} == {
        0o700,
        0o600,
    }
    folder.chmod(0o777)
    assert not build(program).reused
    assert "must belong to you, with mode 700" in caplog.text


def test_the_entries_used_longest_ago_go_first(program, folder, monkeypatch):
    monkeypatch.setenv("LOWERING_CACHE_MB", "1")
    build(program)
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    (folder / "draft-left").write_bytes(bytes(2**20 - 4096))
    os.utime(folder / "draft-left", (2, 2))
    assert not build(program).built
    lowering.compile(lambda x: x + 1, (X,))
    assert not (folder / "draft-left").exists()
    assert not build(program).built

    monkeypatch.setenv("LOWERING_CACHE_MB", "0")
    assert not build(program).reused


def test_the_draft_of_a_killed_search_goes_too(program, folder, monkeypatch):
    monkeypatch.setenv("LOWERING_CACHE_MB", "1")
    staging = folder.parent / kernel_cache.SEARCHES / ".lowering-left"
    staging.mkdir(parents=True)
    (staging / "draft").touch()
    (staging.parent / "newer.json").write_bytes(bytes(2**20))
    os.utime(staging, (1, 1))
    build(program)
    assert not staging.exists()


def test_the_command_shows_and_clears(program, folder, capsys):
    build(program)
    (folder.parent / "not ours").write_text("")
    assert main(["cache"]) == 0
    assert "kernels and entry points: 7, in" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert "kernels and entry points: 0, in" in capsys.readouterr().out
    assert (folder.parent / "not ours").exists()
    assert not build(program).reused
