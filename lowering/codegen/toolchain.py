"""Finds and runs the native tools, and turns their failures into exceptions."""

import hashlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lowering.errors import ToolError, cannot_compile
from lowering.machine import kernel_cache

_INPUT = "input.mlir"
_DIAGNOSTIC = re.compile(r"(?:.+:\d+|loc\(.*\)): (error|note): (?!see (?:current|existing) )")
_QUOTED_LINES = 12


def find_tool(name: str) -> Path:
    override = os.environ.get("LOWERING_TOOLS_DIR")
    folders = [Path(override)] if override else [Path(part, "bin") for part in _package_folders()]
    for folder in folders:
        if (folder / name).is_file():
            return (folder / name).absolute()
    cure = "check LOWERING_TOOLS_DIR" if override else "run `./dev setup` or reinstall the package"
    raise ToolError(f"{name} is not in {' or '.join(map(str, folders))}: {cure}")


def runtime_folder() -> Path:
    """Where the C headers are, with the runtime's library and sources."""
    for part in _package_folders():
        if (folder := Path(part, "runtime")).is_dir():
            return folder
    raise ToolError("the C headers are missing: run `./dev setup` or reinstall the package")


def _package_folders() -> list[str]:
    """An editable install has two: the sources, and what was built."""
    return list(sys.modules["lowering"].__path__)


def exec_lowering_opt() -> None:
    """The `lowering-opt` command."""
    try:
        tool = find_tool("lowering-opt")
    except ToolError as error:
        sys.exit(f"lowering-opt: error: {error}")
    # Python ignores SIGPIPE, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(tool, [str(tool), *sys.argv[1:]])


@dataclass(frozen=True)
class _Invocation:
    tool: Path
    text: str
    flags: Sequence[str]
    outputs: Mapping[str, str]
    files: Mapping[str, str]

    def set_up_in(self, folder: Path) -> list[str]:
        """Writes the inputs, and returns the command that reads them when run in `folder`."""
        for name, text in {_INPUT: self.text, **self.files}.items():
            (folder / name).write_text(text, encoding="utf-8")
        # The names are relative, since LLVM takes each '%' in a path for a random digit.
        outputs = [word for pair in self.outputs.items() for word in pair]
        return [str(self.tool), _INPUT, *self.flags, *outputs]


def run_tool(
    name: str,
    text: str,
    flags: Sequence[str],
    outputs: Mapping[str, str],
    files: Mapping[str, str] | None = None,
) -> list[bytes]:
    """Runs a tool on `text` and returns the files it wrote. `outputs` maps flags to file names.

    `files` has the name and the text of each further input. The flags can refer to it by that name.
    """
    invocation = _Invocation(find_tool(name), text, flags, outputs, files or {})
    try:
        with tempfile.TemporaryDirectory(prefix="lowering-") as folder:
            process = subprocess.run(
                invocation.set_up_in(Path(folder)),
                cwd=folder,
                # What a killed tool leaves then goes with the folder.
                env=os.environ | {"TMPDIR": os.curdir},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            written = [Path(folder, file) for file in outputs.values()]
            if process.returncode == 0 and all(file.exists() for file in written):
                return [file.read_bytes() for file in written]
    except OSError as error:
        raise ToolError(f"cannot run {name}: {error}") from error

    lines = process.stdout.splitlines()
    diagnostics = {
        line.removeprefix("<unknown>:0: "): found[1]
        for line in lines
        if (found := _DIAGNOSTIC.match(line))
    }
    if process.returncode == 1 and "error" in diagnostics.values():
        raise cannot_compile(*diagnostics)
    report = [f"{name} {_describe_exit(process.returncode)}"]
    report += [f"  {line}" for line in lines[:_QUOTED_LINES]]
    raise ToolError("\n".join([*report, _leave_reproducer(invocation, process.stdout)]))


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"failed with exit status {status}" if status else "did not write its output"


def _leave_reproducer(invocation: _Invocation, log: str) -> str:
    # Named by content, so that repeating a failure does not fill the disk.
    key = hashlib.sha256(repr(invocation).encode()).hexdigest()[:16]
    folder = kernel_cache.root() / kernel_cache.REPRODUCERS / key
    try:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            folder = Path(tempfile.mkdtemp(prefix="lowering-reproducer-"))
        command = ["env", "-C", str(folder), "TMPDIR=.", *invocation.set_up_in(folder)]
        (folder / "log.txt").write_text(log, encoding="utf-8")
    except OSError as error:
        return f"No reproducer could be written: {error}"
    return f"Reproducer: {folder / _INPUT}\nReplay it with: {shlex.join(command)}"
