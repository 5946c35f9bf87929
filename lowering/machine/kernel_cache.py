"""The folder in which `lowering-codegen` keeps compiled kernels. That tool reads and writes the
entries; this module keeps the folder private and within its size."""

import contextlib
import logging
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from lowering.errors import ArgumentError

_LIMIT_VARIABLE = "LOWERING_CACHE_MB"
# Room for about a hundred models. More would cost time, since trimming lists every entry.
_DEFAULT_MEGABYTES = 64
_BLOCK_BYTES = 4096
# What the cache's folder may hold. Nothing else in it is ours to remove.
KERNELS, REPRODUCERS, SEARCHES = "kernels-v1", "reproducers", "searches"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheReport:
    """The names of the kernels that a compile built, and of those that it found in the cache."""

    built: tuple[str, ...] = ()
    reused: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"kernels: {len(self.built)} built, {len(self.reused)} reused"


def root() -> Path:
    if chosen := os.environ.get("LOWERING_CACHE_DIR"):
        return Path(chosen).absolute()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "lowering").absolute()


def limit_bytes() -> int:
    text = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not (text.isascii() and text.isdigit()):
        raise ArgumentError(f"{_LIMIT_VARIABLE}: expected a whole number of MiB, got {text!r}")
    return int(text) * 2**20


def open_folder() -> Path | None:
    """Where the kernels are, or None if a compile must do without."""
    folder = root() / KERNELS
    if not limit_bytes():
        return None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        _log.info("not using the cache: %s", error)
        return None
    # An entry is code that this user will run.
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        _log.warning("not using the cache: %s must belong to you, with mode 700", folder)
        return None
    return folder


def trim(folder: Path) -> None:
    """Removes the entries used longest ago, and with them the drafts of killed writers."""
    entries = sorted(_entries(folder) + _entries(folder.parent / SEARCHES))
    excess = sum(size for _, size, _ in entries) - limit_bytes()
    for _, size, path in entries:
        if excess <= 0:
            break
        excess -= size
        with contextlib.suppress(OSError):
            _remove(path)


def describe() -> str:
    sizes = [size for _, size, _ in _entries(root() / KERNELS)]
    lines = [
        f"folder: {root()}",
        f"kernels and entry points: {len(sizes)}, in {sum(sizes) / 2**20:.1f} of "
        f"{limit_bytes() // 2**20} MiB",
        f"searches to resume: {len(_entries(root() / SEARCHES))}",
        f"reproducers: {len(_entries(root() / REPRODUCERS))}",
    ]
    return "\n".join(lines)


def clear() -> None:
    """Safe beside running compiles, which only miss."""
    for name in (KERNELS, SEARCHES, REPRODUCERS):
        for _, _, path in _entries(root() / name):
            with contextlib.suppress(FileNotFoundError):
                _remove(path)


def _remove(path: str) -> None:
    is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    (shutil.rmtree if is_folder else os.unlink)(path)


def _entries(folder: Path) -> list[tuple[float, int, str]]:
    """When each was last used, what it takes on disk, and its path."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            # Another process may remove it meanwhile.
            with contextlib.suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                blocks = -(-status.st_size // _BLOCK_BYTES) or 1
                found.append((status.st_mtime, blocks * _BLOCK_BYTES, entry.path))
    return found
