"""Locking, renaming and naming files on Windows, where a file that is open can be neither replaced nor moved."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

assert sys.platform == "win32"

PATIENCE = 5.0
"""How many seconds a rename waits for a virus scanner, an indexer or a reader to let go."""
_PAUSE = 0.01
_REFUSALS = 50
_ACCESS_LIST, _LARGEST_DESCRIPTOR = 4, 1 << 17
_LONGEST_PATH = 1 << 15
_LONG_FOLDER = 150
"""From this length on, a draft's name may pass Windows' limit of 260 characters although its target's does not."""


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock at `path`, a file that the system deletes once it is closed."""
    refusals = itertools.count()
    while True:
        try:
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
            break
        except PermissionError:  # The folder is closed to us, or the last holder's file is just being deleted.
            if not wait or next(refusals) > _REFUSALS:
                raise
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                # A plain open fails while there is a holder, so this file was left by a power cut.
                path.open("rb").close()
                path.unlink()
                continue
            if not wait:
                raise
        time.sleep(_PAUSE)
    try:
        yield
    finally:
        os.close(descriptor)


def replace(source: Path, target: Path) -> None:
    """`os.replace`, as soon as nobody has the two open."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            with contextlib.suppress(OSError):
                if target.is_file() and not target.stat().st_size:  # `tempfile.mkstemp` leaves such a file open.
                    shutil.copyfile(source, target)
                    return source.unlink()
            if time.monotonic() > deadline:
                cause = "It is open in this or another program, or you may not replace it"
                raise PermissionError(errno.EACCES, cause, str(target if target.exists() else source)) from error
        time.sleep(_PAUSE)


def copy_access_list(source: Path, draft: Path) -> None:
    """Let the same users into a draft as into `source`, where the file system keeps such lists."""
    if not os.access(source, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(source))
    security, descriptor = ctypes.WinDLL("advapi32"), ctypes.create_string_buffer(_LARGEST_DESCRIPTOR)
    if security.GetFileSecurityW(
        str(source), _ACCESS_LIST, descriptor, len(descriptor), ctypes.byref(ctypes.c_ulong())
    ):
        security.SetFileSecurityW(str(draft), _ACCESS_LIST, descriptor)


def with_room(folder: Path) -> Path:
    """A folder's name in a form under which paths may be of any length, if they could get too long."""
    name = os.path.abspath(folder)
    if len(name) < _LONG_FOLDER or name.startswith(("\\\\?\\", "\\\\.\\")):
        return folder
    return Path("\\\\?\\UNC" + name[1:] if name.startswith("\\\\") else "\\\\?\\" + name)


def narrow_name(path: Path) -> bytes:
    """A name in the system's code page, for a C library that takes no other, of a file in a folder that exists."""
    short = ctypes.create_unicode_buffer(_LONGEST_PATH)
    ctypes.WinDLL("kernel32").GetShortPathNameW(str(path.parent), short, len(short))
    return os.path.join(short.value or path.parent, path.name).encode("mbcs")
