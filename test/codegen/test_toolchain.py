import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lowering
from lowering.codegen.toolchain import run_tool


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Runs a shell script as `lowering-opt INPUT '--flag=a b' -o OUTPUT`."""
    tools = tmp_path / "my tools"
    tools.mkdir()
    monkeypatch.setenv("LOWERING_TOOLS_DIR", str(tools))
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(tmp_path / "someone's cache"))

    def run(script):
        (tools / "lowering-opt").write_text(f"#!/bin/sh\n{script}\n")
        (tools / "lowering-opt").chmod(0o755)
        return run_tool("lowering-opt", "the input", ["--flag=a b"], {"-o": "output.mlir"})

    return run


def line_after(prefix, error):
    return str(error.value).partition(prefix)[2].splitlines()[0]


def test_a_refusal_lists_every_diagnostic_and_no_ir(run_script):
    with pytest.raises(lowering.UnsupportedError) as error:
        run_script("""cat >&2 <<END
my model.py:3:0: error: cannot lower fft
    y = torch.fft.fft(x)
my model.py:3:0: note: see current operation: %0 = "fft"() ({
})
my model.py:9:0: error: cannot lower sort
my model.py:8:0: note: its operand is dynamic
END
exit 1""")
    assert str(error.value).split("\n  ")[1:] == [
        "my model.py:3:0: error: cannot lower fft",
        "my model.py:9:0: error: cannot lower sort",
        "my model.py:8:0: note: its operand is dynamic",
    ]


def test_a_crash_leaves_a_reproducer_that_replays_it(run_script):
    with pytest.raises(lowering.ToolError, match="Segmentation fault") as error:
        run_script('ulimit -c 0; cat "$1"; echo ", $2"; kill -SEGV $$')
    assert Path(line_after("Reproducer: ", error)).read_text() == "the input"
    command = line_after("Replay it with: ", error)
    replay = subprocess.run(f"exec {command}", shell=True, capture_output=True, text=True)
    assert (replay.returncode, replay.stdout) == (-signal.SIGSEGV, "the input, --flag=a b\n")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'ld.lld: error: no space' >&2; exit 1", "exit status 1\n  ld.lld: error: no space"),
        ("echo 'a.py:1:1: error: then a crash' >&2; exit 70", "exit status 70"),
        ("exit 0", "did not write its output"),
    ],
)
def test_other_failures_are_the_tools(run_script, script, message):
    with pytest.raises(lowering.ToolError, match=message):
        run_script(script)


def test_an_unusable_cache_still_gives_a_reproducer(run_script, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(lowering.ToolError) as error:
        run_script("exit 3")
    assert Path(line_after("Reproducer: ", error)).read_text() == "the input"


def test_a_missing_tool_names_the_folder(run_script):
    with pytest.raises(lowering.ToolError, match=r"lowering-codegen is not in .*my tools"):
        run_tool("lowering-codegen", "", [], {})


def test_the_package_installs_lowering_opt():
    command = [Path(sys.executable).with_name("lowering-opt"), "--help"]
    assert "--lowering-graph-pipeline" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    "target", ["cpu", lowering.Target("nvptx64-nvidia-cuda", "sm_90")], ids=str
)
def test_folders_may_have_any_name(target, tmp_path, monkeypatch):
    (folder := tmp_path / '100%25 "mon" l\'été, @$(a)=\\').mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("LOWERING_CACHE_DIR", str(folder / "cache"))
    x = torch.randn(5)
    program = lowering.export(torch.sin, (x,))
    first, second = (lowering.compile(program, target=target) for _ in range(2))
    assert second.cache_report.reused == first.cache_report.built != ()
    second.save(folder / "artifact")
    assert all(b"100%" not in file.read_bytes() for file in (folder / "artifact").iterdir())
    if target == "cpu":
        torch.testing.assert_close(lowering.load(folder / "artifact")(x), x.sin())
