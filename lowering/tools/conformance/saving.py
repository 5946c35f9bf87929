"""Writes failing cases as lit tests, which try the same back end again."""

import inspect
import os
import shlex
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lowering.backends.native import NativeBackend, name_for
from lowering.errors import ArgumentError
from lowering.program.data import ProgramData
from lowering.support import local_paths, users_code
from lowering.support.drafts import replacing_file
from lowering.tools.conformance.cases import Call
from lowering.tools.verification.lit_tests import write_test

_CONFIGS = ("lit.cfg.py", "lit.cfg")
_CONFIG = """\
import os

import lit.formats

config.name = "conformance"
config.test_format = lit.formats.ShTest()
config.suffixes = {".mlir"}
config.environment.update(os.environ)  # The back end may need its own variables.
"""


class Test(NamedTuple):
    program: ProgramData
    call: Call
    tolerance: float | None
    failure: str


def write_suite(folder: Path, tests: Mapping[str, Test], target: Any) -> list[Path]:
    if not tests:
        return []
    folder = folder.resolve()
    word = _as_word(target if isinstance(target, str) else _reference_to(target), folder)
    paths = [folder / f"{stem}.mlir" for stem in tests]
    try:
        for path, test in zip(paths, tests.values(), strict=True):
            _write(path, test, word)
        if not any((x / name).exists() for x in (folder, *folder.parents) for name in _CONFIGS):
            (folder / _CONFIGS[0]).write_text(_CONFIG)
    except OSError as error:
        raise ArgumentError(f"cannot save the tests to {folder}: {error}") from error
    return paths


def _write(path: Path, test: Test, target: str) -> None:
    """`verify`, which such a file runs by default, would judge by other tolerances."""
    write_test(test.program.replace(example_inputs=test.call.inputs), test.call.expected, path)
    option = "" if test.tolerance is None else f" --tolerance {test.tolerance!r}"
    command = f'RUN: lowering check-backend --quiet {target}{option} --replay "%s"'
    lines = [command, "END.", *local_paths.from_message(test.failure).splitlines()]
    rest = path.read_text(encoding="utf-8").partition("\n\n")[2]
    with replacing_file(path) as new:
        new.write_text(textwrap.indent("\n".join(lines), "// ") + f"\n\n{rest}", encoding="utf-8")


def _reference_to(target: Any) -> str:
    """A name from which another process can make the same back end."""
    kind = target if isinstance(target, type) else type(target)
    if isinstance(target, NativeBackend) and kind is NativeBackend:
        return name_for(target.machine)
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    try:
        is_equal = kind is target or vars(kind()) == vars(target)
    except Exception:  # Its constructor may need arguments, or a device.
        is_equal = False
    if not (file and is_equal and inspect.getattr_static(module, kind.__qualname__, None) is kind):
        raise ArgumentError(
            f"a test cannot make the target '{target}' from its class alone; pass a name for it, "
            "as in save(folder, target='chip.py:make_chip')"
        )
    return f"{kind.__module__ if getattr(module, '__package__', '') else file}:{kind.__name__}"


def _as_word(target: str, folder: Path) -> str:
    """For lit's shell. A file is named from the test's folder, so the two can move together."""
    if not target.isprintable():
        raise ArgumentError(f"argument 'target': {target!r} does not fit on a test's RUN line")
    place = users_code.place_of(target) if users_code.is_reference(target) else None
    if isinstance(place, Path):
        relative = f"/{os.path.relpath(place, folder)}:{target.rpartition(':')[2]}"
        return '"%S"' + shlex.quote(relative).replace("%", "%%")
    return shlex.quote(target).replace("%", "%%")
