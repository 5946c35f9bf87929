"""Hidden folders in which a save is written before it takes the place of the old one.

A writer holds a lock on a file in its draft, which the system releases if the writer is killed.
So a draft whose lock is free belongs to nobody, and the next save beside it removes it.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREFIX = ".lowering-draft-"
_LOCK = "lock"


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """Gives a path that does not exist yet, in a new draft."""
    sweep(parent)
    while True:
        (draft := _new_name(parent)).mkdir(mode=0o700)
        # Until it is locked, another process may sweep it away.
        with holding(draft, waits=True) as is_held:
            if is_held:
                try:
                    yield contents_of(draft)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
                return


def contents_of(draft: Path) -> Path:
    return draft / "new"


@contextmanager
def holding(draft: Path, *, waits: bool) -> Iterator[bool]:
    """Whether the draft is still there, and is now the caller's alone."""
    with contextlib.ExitStack() as stack:
        try:
            lock = os.open(draft / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            stack.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
                # Closing would leave it to any child that was forked meanwhile.
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
            except OSError as error:
                # Where the file system has no locks, saves go on and nothing is swept.
                if not (waits and error.errno in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)):
                    raise
            is_held = os.path.samestat(os.fstat(lock), (draft / _LOCK).stat())
        except (FileNotFoundError, BlockingIOError):
            is_held = False
        yield is_held


def sweep(parent: Path) -> None:
    """Removes the drafts of this user's killed saves."""
    for draft in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            if not draft.is_symlink() and draft.lstat().st_uid == os.geteuid():
                with holding(draft, waits=False) as is_held:
                    if is_held:
                        shutil.rmtree(draft)


def discard(folder: Path) -> None:
    """It leaves its place in one step. If a kill spares a part, that is a draft to be swept."""
    shutil.rmtree(folder.rename(_new_name(folder.parent)), ignore_errors=True)


@contextmanager
def replacing_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives the path to write to. A failure or a kill leaves the file as it was."""
    file = Path(os.path.realpath(path))
    if not _is_replaceable(Path(path), file):
        yield Path(path)
        return
    with draft_in(file.parent) as new:
        yield new
        flush(new)
        if file.exists():
            shutil.copymode(file, new)
        try:
            new.replace(file)
        except OSError as error:
            # It is a mount point, or another user's in a sticky folder.
            if error.errno not in (errno.EBUSY, errno.EPERM):
                raise
            shutil.copyfile(new, file)


def _is_replaceable(path: Path, file: Path) -> bool:
    # Such as /dev/stdout, which stands for a descriptor even where that leads to a plain file.
    folder = Path(os.path.realpath(path.parent))
    if folder == Path("/dev") or folder.is_relative_to("/proc"):
        return False
    is_plain = not path.exists() or (path.is_file() and os.access(file, os.W_OK))
    return is_plain and os.access(file.parent, os.W_OK)


def flush(path: Path) -> None:
    """A full disk may show only now."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _new_name(parent: Path) -> Path:
    return parent / f"{PREFIX}{uuid.uuid4().hex}"
