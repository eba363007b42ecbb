"""Lock files, and writing files so that a reader, or a crash, sees either the old content or the new.

New content is drafted in a private hidden folder beside its target, and then renamed into place. A lock shows that the
folder's writer is alive, so that any later save to the same folder can remove what a killed one has left.
"""

from __future__ import annotations

import contextlib
import errno
import os
import platform
import re
import secrets
import shutil
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    from cntk._base import windows_files
    from cntk._base.windows_files import locked as locked
else:
    import fcntl

    @contextlib.contextmanager
    def locked(path: Path, wait: bool = True) -> Iterator[None]:
        """Hold the lock at `path`, a file that is there only meanwhile.

        Without `wait`, it is an OSError if the lock has a holder, or if the file system has no locks to tell that by.
        """
        while True:
            with open(os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600), "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                except OSError:
                    if not wait:
                        raise
                try:
                    if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        continue
                except FileNotFoundError:  # The last holder has removed the file that was waited for.
                    continue
                try:
                    yield
                    return
                finally:
                    with contextlib.suppress(OSError):
                        path.unlink()
                    with contextlib.suppress(OSError):
                        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would leave it to a child that was forked meanwhile.


Pathlike = str | os.PathLike[str]

_LEFTOVER = re.compile(r"\.recntk-(?:(?P<host>[0-9a-f]{8})-)?[0-9a-f]+\.(?:lock|tmp)")
_FOREIGN_SECONDS = 24 * 3600
"""How long the draft of another host is left alone. Some network file systems do not share locks between hosts."""
_DRAFT_MODE = 0o777 if sys.platform == "win32" else 0o700
"""On Windows, a file would take the access list of a private folder along."""


@contextlib.contextmanager
def atomic_write(path: Pathlike) -> Iterator[BinaryIO]:
    """Give a file that replaces `path` once the block has ended without an error. Missing folders are made."""
    with drafting(path) as draft:
        with synced(draft) as file:
            yield file
        put(draft, path)


def replace(source: Path, target: Path) -> None:
    """Rename a file or folder over another. Windows may first have to wait until they are closed."""
    if sys.platform == "win32":
        windows_files.replace(source, target)
    else:
        os.replace(source, target)


def real_path(path: Pathlike) -> Path:
    """Where links lead. On Windows some drives cannot tell that, so it is not for deciding what may be read."""
    try:
        return Path(os.path.realpath(path))
    except OSError:
        return Path(os.path.abspath(path))


def with_room(folder: Path) -> Path:
    """A name of a folder under which our own hidden files fit, however near it is to Windows' limit for a path."""
    if sys.platform == "win32":
        return windows_files.with_room(folder)
    return folder


def is_stream(path: Pathlike) -> bool:
    """Whether a path leads to a pipe, a device or an open descriptor, which a rename would not reach."""
    with contextlib.suppress(OSError):
        if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            return True
    return bool(re.match(r"/dev/(stdout$|stderr$|fd/)|/proc/\w+/fd/", os.path.abspath(path)))


@contextlib.contextmanager
def drafting(path: Pathlike) -> Iterator[Path]:
    """Give a free path for the next content of `path`, in a folder that goes with the block. Errors name `path`."""
    target = real_path(path)
    has_no_room = is_stream(path) or (target.is_file() and not os.access(target.parent, os.W_OK))
    parent = with_room(Path(tempfile.gettempdir()) if has_no_room else target.parent)
    host = _digits(platform.node())
    folder = parent / f".recntk-{host}-{secrets.token_hex(8)}.tmp"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(parent, host)
        with locked(folder.with_suffix(".lock")):
            try:
                folder.mkdir(_DRAFT_MODE)
                yield folder / "draft"
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        if error.errno is None or (error.filename is not None and folder.stem not in str(error.filename)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _digits(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name.casefold())):08x}"


def _remove_abandoned(parent: Path, host: str) -> None:
    with contextlib.suppress(OSError):
        for found in filter(None, map(_LEFTOVER.fullmatch, os.listdir(parent))):
            path = parent / found[0]
            with contextlib.suppress(OSError):
                if found["host"] in (host, None) or time.time() - path.stat().st_mtime > _FOREIGN_SECONDS:
                    with locked(path.with_suffix(".lock"), wait=False):
                        shutil.rmtree(path.with_suffix(".tmp"), ignore_errors=True)


@contextlib.contextmanager
def synced(draft: Path) -> Iterator[BinaryIO]:
    """Give a new file, which is on the disk when the block has ended."""
    with open(draft, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def taking_turns(target: Path) -> contextlib.AbstractContextManager[None]:
    """Keep other savers of `target` waiting, for a change of several steps."""
    return locked(with_room(target.parent) / f".recntk-{_digits(target.name)}.lock")


def copy_access(source: Path, draft: Path) -> bool:
    """Give a draft the owner, group, mode and access list of `source`, if that exists. False if it cannot be given."""
    if not source.exists():
        return True
    if sys.platform == "win32":
        windows_files.copy_access_list(source, draft)
        return True
    old = source.stat()
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(draft, owner, group)
    new = draft.stat()
    with contextlib.suppress(OSError):  # Not every file system has modes.
        shutil.copystat(source, draft)
        os.utime(draft)
        if new.st_gid != old.st_gid:
            draft.chmod(old.st_mode & (0o7707 | old.st_mode << 3))  # Another group gets no more than everyone.
    return (new.st_uid, new.st_gid) == (old.st_uid, old.st_gid)


def put(draft: Path, path: Pathlike) -> None:
    """Rename a finished draft to where `path` leads, or copy it into a file that cannot be replaced by its like."""
    target = real_path(path)
    if not is_stream(path) and os.access(target.parent, os.W_OK):
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
        try:
            if copy_access(target, draft):
                replace(draft, target)
                return
        except OSError as error:
            if error.errno != errno.EBUSY:  # It is mounted by itself, as in a container.
                raise
    with open(draft, "rb") as source, open(path, "wb") as file:
        shutil.copyfileobj(source, file)
