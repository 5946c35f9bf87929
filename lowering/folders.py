"""Writes beside what was saved before, so that a kill or a full disk leaves that whole."""

import ctypes
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.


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
        elif not _exchange(new, folder):
            # Some file systems, such as NFS, need two steps.
            old = folder.rename(Path(staging, "old"))
            try:
                new.rename(folder)
            except BaseException:
                old.rename(folder)
                raise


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
