"""From a flat program to the bytes of a `.tflite` file that is known to load."""

import atexit
import contextlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lowering.errors import ToolError, UnsupportedError
from lowering.integrations.tflite import text
from lowering.integrations.tflite.translation import translate
from lowering.program.data import ProgramData
from lowering.program.origin import Origin
from lowering.support import forks

SIGNATURE = "serving_default"

_LONGEST_REASON = 400


def require_packages() -> None:
    if not all(map(importlib.util.find_spec, ("ai_edge_litert", "litert_converter"))):
        raise ToolError(
            "LiteRT's converter and interpreter are not installed; "
            "run `pip install 'torch-lowering[litert]'`"
        )


def convert(program: ProgramData, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    require_packages()
    if not outputs:
        raise UnsupportedError("a LiteRT model needs a result, and this one returns no tensor")
    with tempfile.TemporaryDirectory(prefix="lowering-") as folder:
        with Path(folder, "model.mlir").open("w") as file:
            file.writelines(text.lines_of(translate(program)))
        # The model's own loop may never end for the zeros that the file is tried on.
        runs = "stablehlo.while" not in program.clean_text
        names = {"signature": SIGNATURE, "inputs": list(inputs), "outputs": list(outputs)}
        if failure := _CHILD.ask({"folder": folder, "runs": runs, **names}):
            raise _refusal(program, failure)
        return Path(folder, "model.tflite").read_bytes()


def _refusal(program: ProgramData, failure: str) -> UnsupportedError:
    reason = " ".join(failure.split())[:_LONGEST_REASON]
    named = set(re.findall(r'loc\("([\w.]+)"', failure))
    ops = [op for op in program.source_ops if named & {op.node, *op.nodes}]
    places = [op.op + Origin("", "", op.module, op.file, op.line).place for op in ops]
    return UnsupportedError(f"LiteRT refuses {(places or ['the program'])[0]}: {reason}")


class _Child:
    """It starts on first use and stays, since starting takes longer than most conversions."""

    def __init__(self) -> None:
        self._lock = forks.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)
        os.register_at_fork(after_in_child=self._forget)

    def ask(self, request: object) -> str | None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            assert self._process and self._process.stdin and self._process.stdout
            answer = ""
            try:
                with contextlib.suppress(BrokenPipeError):
                    print(json.dumps(request), file=self._process.stdin, flush=True)
                    answer = self._process.stdout.readline()
            finally:
                log = "" if answer else self._stop()
            if not answer:
                raise ToolError(
                    f"LiteRT's converter or interpreter crashed or did not finish: {log}"
                )
            failure: str | None = json.loads(answer)
            return failure

    def _start(self) -> None:
        self._stop()
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        command = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, text=True
        )

    def _stop(self) -> str:
        """Gives the last line of its errors."""
        if self._process is None:
            return ""
        with contextlib.suppress(BrokenPipeError), self._process as process:
            process.kill()
        self._process = None
        with self._log:
            self._log.seek(0)
            return self._log.read().strip().rpartition("\n")[2][:_LONGEST_REASON]

    def _forget(self) -> None:
        """After a fork, the process is the parent's."""
        if self._process:
            self._process.returncode = 0


_CHILD = _Child()
