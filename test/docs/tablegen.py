"""Reads the records of the TableGen files under passes/."""

import json
import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

from docs.pages import ROOT

PASSES = ROOT / "passes"


def find_tablegen():
    folders = [ROOT / ".toolchain/bin", "/usr/lib/llvm-22/bin", os.environ["PATH"]]
    return Path(shutil.which("llvm-tblgen", path=os.pathsep.join(map(str, folders)))).resolve()


def read_records(source):
    tool = find_tablegen()
    command = [tool, "--dump-json", "-I", tool.parents[1] / "include", "-I", PASSES, source]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def instances(records, kind):
    return [records[name] for name in records["!instanceof"][kind]]


def opening_comment(source):
    return re.match(r"(//.*\n)+", source.read_text())[0].replace("// ", "").strip()


def prose(record):
    """The record's summary and description, as paragraphs."""
    description = textwrap.dedent(record["description"]).strip()
    assert record["summary"] and description, f"{record['!name']} lacks a summary or a description"
    return [f"{record['summary']}.", description]
