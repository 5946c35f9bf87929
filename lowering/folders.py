"""Writes beside what was saved before, so that a kill or a full disk leaves that whole."""

import ctypes
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
_READS_TRIED = 100
_Contents = TypeVar("_Contents")


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives an empty folder to fill, which then takes the place of `folder` in one step."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lowering-", dir=folder.parent) as staging:
        (new := Path(staging, "new")).mkdir()
        yield new
        for path in (*new.iterdir(), new):
            _flush(path)
        if not folder.exists():
            new.rename(folder)
            return
        shutil.copymode(folder, new)
        if not _exchange(new, folder):
            # Some file systems, such as NFS, need two steps.
            old = folder.rename(Path(staging, "old"))
            try:
                new.rename(folder)
            except BaseException:
                old.rename(folder)
                raise


def read_consistently(folder: Path, read: Callable[[Path], _Contents]) -> _Contents:
    """Reads again if `replacing` put another folder there meanwhile."""
    for _ in range(_READS_TRIED):
        # While it is open, no later folder can have its number.
        descriptor = os.open(folder, os.O_PATH)
        try:
            contents = read(folder)
            if _is_still_at(descriptor, folder):
                return contents
        except Exception:
            if _is_still_at(descriptor, folder):
                raise
        finally:
            os.close(descriptor)
    raise OSError("another process keeps replacing it")


def _is_still_at(descriptor: int, folder: Path) -> bool:
    return os.path.samestat(os.fstat(descriptor), folder.stat())


@contextmanager
def replacing_files(folder: Path, manifest: str) -> Iterator[Path]:
    """For a folder that may hold other files too. While they move in, it has no `manifest`."""
    with tempfile.TemporaryDirectory(prefix=".lowering-", dir=folder) as staging:
        yield Path(staging)
        files = sorted(Path(staging).iterdir(), key=lambda path: path.name == manifest)
        for path in files:
            _flush(path)
        (folder / manifest).unlink(missing_ok=True)
        for path in files:
            path.replace(folder / path.name)


def _flush(path: Path) -> None:
    """A full disk may show only now."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(a: Path, b: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(
        rename and not rename(_CURRENT_FOLDER, bytes(a), _CURRENT_FOLDER, bytes(b), _EXCHANGE)
    )
