"""Runs one of the package's files in a process of its own, where MLIR may crash."""

import subprocess
import sys


def run_child(file: str, *arguments: object, seconds: float | None = None) -> tuple[int, str]:
    """Its status, and the last line of its errors. Raises `subprocess.TimeoutExpired`."""
    child = subprocess.run(
        [sys.executable, "-P", file, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds,
    )
    return child.returncode, child.stderr.strip().rpartition("\n")[2]
