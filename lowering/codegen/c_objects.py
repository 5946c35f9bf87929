"""Turns the sources of C kernels into objects, for the linker."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from lowering.backends.native import CKernel
from lowering.codegen.toolchain import runtime_folder
from lowering.errors import ArgumentError, ToolError


@contextmanager
def objects_of(kernels: Iterable[CKernel]) -> Iterator[list[Path]]:
    sources = dict.fromkeys(Path(kernel.source).resolve() for kernel in kernels)
    with tempfile.TemporaryDirectory(prefix="lowering-") if sources else nullcontext("") as folder:
        yield [_object(source, Path(folder, f"{i}.o")) for i, source in enumerate(sources)]


def _object(source: Path, output: Path) -> Path:
    if source.suffix not in (".c", ".o") or not source.is_file():
        raise ArgumentError(f"CKernel: {source} is not a .c or .o file")
    if source.suffix == ".o":
        return source
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, "-O2", "-fPIC", f"-I{runtime_folder()}", "-c", f"{source}", f"-o{output}"]
    # `assert` and debug information would name this machine's folders in the library.
    command += [f"-ffile-prefix-map={x}=." for x in (Path.cwd(), runtime_folder(), source.parent)]
    try:
        process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        raise ToolError(
            f"{source} needs a C compiler ({error}); set CC, or give the kernel as a .o file"
        ) from error
    if process.returncode:
        raise ToolError(f"{source} does not compile:\n{process.stderr.rstrip()}")
    return output
