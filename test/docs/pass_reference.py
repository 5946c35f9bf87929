"""Writes docs/passes.md from the passes' TableGen records: `python test/docs/pass_reference.py`."""

import json
import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "passes.md"
PHASES = ("graph", "schedule", "cpu", "gpu", "memory", "abi")
INTRODUCTION = """\
# Passes

These are the flags of `lowering-opt`, by [phase](architecture.md). `passes/tools/Pipelines.cpp` has
their order. `python test/docs/pass_reference.py` writes this page from each phase's `Passes.td`.
"""


def find_tablegen():
    folders = [ROOT / ".toolchain/bin", "/usr/lib/llvm-22/bin", os.environ["PATH"]]
    return Path(shutil.which("llvm-tblgen", path=os.pathsep.join(map(str, folders)))).resolve()


def passes_in(source):
    tool = find_tablegen()
    command = [tool, "--dump-json", "-I", tool.parents[1] / "include", source]
    records = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for name in records["!instanceof"]["PassBase"]:
        yield records[name], [records[option["def"]] for option in records[name]["options"]]


def describe_pass(record, options):
    yield f"### `--{record['argument']}`"
    yield f"{record['summary']}."
    yield textwrap.dedent(record["description"]).strip()
    yield "\n".join(f"- `{option['argument']}`: {option['description']}" for option in options)


def describe_phase(phase):
    source = ROOT / "passes" / phase / "Passes.td"
    yield f"## `passes/{phase}`"
    yield re.match(r"// (.*)", source.read_text())[1]
    for record, options in passes_in(source):
        yield from filter(None, describe_pass(record, options))


def render():
    paragraphs = [paragraph for phase in PHASES for paragraph in describe_phase(phase)]
    return INTRODUCTION + "".join(f"\n{paragraph}\n" for paragraph in paragraphs)


if __name__ == "__main__":
    PAGE.write_text(render())
