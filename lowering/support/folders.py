"""Saves and opens the folders of every format, so that a reader gets one whole save or an error.

A new folder is written as a draft, and trades places with the old one. Where that cannot be, as
when the old one holds other files too, the draft becomes a pending save inside it in one step.
Readers prefer that, until its files have moved in. After a kill, the next save moves them.
"""

import contextlib
import ctypes
import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lowering.errors import ArgumentError, FormatError
from lowering.support import drafts

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
_READS_TRIED = 100
# What a file manager leaves in a folder that it shows, and would write again.
_LITTER = re.compile(r"\.DS_Store|\._.*|\.directory|(eh)?thumbs\.db|desktop\.ini|Icon\r", re.I)
# What a tool or a file system keeps in a folder, such as `.git`. It stays, and bars no save.
_KEPT_BY_TOOLS = re.compile(r"\..*|lost\+found|__MACOSX|__pycache__|@eaDir")
_Contents = TypeVar("_Contents")


@dataclass(frozen=True)
class FolderFormat:
    name: str  # The manifest's "format".
    version: int  # The one that is written. Earlier ones are read too.
    noun: str
    manifest: str
    files: tuple[str, ...]  # All the others that it may have.
    marks: tuple[str, ...]  # Without one of these, a file of the same name is the user's own.
    folders: tuple[str, ...] = ()  # Those of `files` that are folders.
    is_exclusive: bool = False  # Whether it refuses a folder that is not its own to replace.

    def is_in(self, folder: Path, *more: str) -> bool:
        # A save may begin or end between two looks.
        places = (folder, drafts.contents_of(self._pending(folder)), folder)
        return any(
            all(os.path.isfile(place / name) for name in (self.manifest, *more)) for place in places
        )

    @contextmanager
    def writing(self, path: str | os.PathLike[str]) -> Iterator[Path]:
        """Gives an empty folder to fill, whose files then replace those saved at `path`."""
        try:
            folder = Path(os.path.realpath(path))
            if folder.exists() and (obstacle := self.obstacle(folder)):
                raise ArgumentError(f"cannot save the {self.noun} to {path}: {obstacle}")
            folder.parent.mkdir(parents=True, exist_ok=True)
            for place in (folder.parent, folder):
                drafts.sweep(place)
            with drafts.draft_in(folder.parent if self._can_swap(folder) else folder) as new:
                new.mkdir()
                yield new
                for written in (*new.iterdir(), new):
                    drafts.flush(written)
                if not self._swap(new, folder):
                    self._move_in(new.parent, folder)
        except OSError as error:
            raise ArgumentError(f"cannot save the {self.noun} to {path}: {error}") from error

    def write_manifest(self, folder: Path, fields: Mapping[str, Any]) -> None:
        manifest = {"format": self.name, "version": self.version, **fields}
        (folder / self.manifest).write_text(json.dumps(manifest, indent=1) + "\n")

    def read(
        self, path: str | os.PathLike[str], read: Callable[[Path, dict[str, Any]], _Contents]
    ) -> _Contents:
        """`read` gets the folder and its manifest, and again if a save changes them meanwhile."""
        folder = Path(path)
        try:
            for _ in range(_READS_TRIED):
                if not self.is_in(folder):
                    raise FormatError(
                        f"{folder} is not a saved {self.noun}: it has no {self.manifest}"
                    )
                pending = drafts.contents_of(self._pending(folder))
                source = pending if os.path.exists(pending) else folder
                try:
                    # While it is open, no later manifest can have its number.
                    file = (source / self.manifest).open("rb")
                except FileNotFoundError:
                    continue
                with file:
                    try:
                        contents = read(source, self._parse(file.read(), folder))
                        if _is_still_at(file.fileno(), source / self.manifest):
                            return contents
                    except Exception:
                        if _is_still_at(file.fileno(), source / self.manifest):
                            raise
            raise OSError("another process keeps replacing it")
        except _Changed as error:
            raise FormatError(f"the {self.noun} {folder} is damaged: {error} has changed") from None
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"the {self.noun} {folder} is damaged: {error!r}") from error

    def _parse(self, text: bytes, folder: Path) -> dict[str, Any]:
        manifest = json.loads(text)
        if not isinstance(manifest, dict) or manifest.get("format") != self.name:
            raise FormatError(
                f"{folder} is not a saved {self.noun}: its {self.manifest} has another format"
            )
        if manifest["version"] not in range(1, self.version + 1):
            raise FormatError(
                f"{folder} has format version {manifest['version']} and this release reads up to "
                f"version {self.version}; upgrade torch-lowering or save the model again"
            )
        return manifest

    def _pending(self, folder: Path) -> Path:
        return folder / f".{self.name}-pending"

    def obstacle(self, folder: Path) -> str | None:
        names = _names_in(folder)
        pending, files = self._pending(folder).name, {self.manifest, *self.files}
        is_ours = not names.isdisjoint((pending, *self.marks))
        for name in sorted(names & files):
            if not is_ours or (folder / name).is_dir() != (name in self.folders):
                return f"that would replace {name}, which is no {self.noun}'s; name another folder"
        others = sorted(name for name in names - files if not _KEPT_BY_TOOLS.fullmatch(name))
        if self.is_exclusive and others:
            return f"it holds {others[0]}, which is no {self.noun}'s; name another folder"
        if self.is_exclusive and folder.samefile(os.curdir):
            return "saving replaces the folder, which is the current one; name a folder inside it"
        return None

    def _can_swap(self, folder: Path) -> bool:
        if not folder.exists():
            return True
        # A folder of another owner or group was set up for sharing, which a new one is not.
        is_own = (folder.stat().st_uid, folder.stat().st_gid) == (os.geteuid(), os.getegid())
        return (
            _names_in(folder) <= {self.manifest, *self.files}
            and not folder.samefile(os.curdir)
            and not _is_mount(folder)
            and os.access(folder.parent, os.W_OK)
            and (is_own or self.is_exclusive)
        )

    def _swap(self, new: Path, folder: Path) -> bool:
        if not folder.exists():
            try:
                new.rename(folder)
                return True
            except OSError:
                if not folder.exists():
                    raise
        if not self._can_swap(folder):
            return False
        shutil.copymode(folder, new)
        if not _exchange(new, folder):
            return False
        # The litter, and whatever arrived since the last look.
        for name in set(os.listdir(new)) - {self.manifest, *self.files}:
            (new / name).rename(folder / name)
        return True

    def _move_in(self, draft: Path, folder: Path) -> None:
        pending = self._pending(folder)
        shutil.copymode(folder, draft)
        while True:
            try:
                draft.rename(pending)
                break
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            with drafts.holding(pending, waits=True) as is_abandoned:
                if is_abandoned:
                    self._finish(folder)
        self._finish(folder)

    def _finish(self, folder: Path) -> None:
        """The manifest leaves first and comes last, for readers that know of no pending save."""
        new = drafts.contents_of(self._pending(folder))
        for name in (self.manifest, *self.files):
            if name in self.folders:
                shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).unlink(missing_ok=True)
        for name in (*self.files, self.manifest):
            if (new / name).is_dir():
                shutil.copytree(new / name, folder / name)
            elif (new / name).exists():
                try:
                    os.link(new / name, folder / name)
                except OSError:
                    with drafts.replacing_file(folder / name) as copy:
                        shutil.copy(new / name, copy)
        drafts.flush(folder)
        drafts.discard(self._pending(folder))


class _Changed(Exception):
    """Names the file."""


def digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in names:
        with open(folder / name, "rb") as file:
            found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def digest_of_json(data: Any) -> str:
    """Of what a reader gets back, in which every key is a string."""
    text = json.dumps(json.loads(json.dumps(data)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def check_digests(found: Mapping[str, str], saved: Mapping[str, str]) -> None:
    """For the function that `FolderFormat.read` calls."""
    for name, digest in found.items():
        if digest != saved[name]:
            raise _Changed(name)


def _names_in(folder: Path) -> set[str]:
    return {name for name in os.listdir(folder) if not _LITTER.fullmatch(name)}


def _is_still_at(descriptor: int, path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _is_mount(folder: Path) -> bool:
    if os.path.ismount(folder):
        return True
    # A bind mount shows only in that nothing can move out of it, not even a missing file.
    try:
        os.rename(folder / drafts.PREFIX, folder.parent / drafts.PREFIX)
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


def _exchange(a: Path, b: Path) -> bool:
    """Some file systems, such as NFS, cannot."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(
        rename and not rename(_CURRENT_FOLDER, bytes(a), _CURRENT_FOLDER, bytes(b), _EXCHANGE)
    )
