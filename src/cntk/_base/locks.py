"""Lock files, which exclude other threads and processes, and which a kill of their holder releases."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.platform == "win32":
    import time

    @contextlib.contextmanager
    def locked(path: Path, wait: bool = True) -> Iterator[None]:
        """Hold the lock at `path`, a file that the system deletes once it is closed."""
        while True:
            try:
                descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
                break
            except FileExistsError:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    # A plain open fails while there is a holder, so this file was left by a power cut.
                    path.open("rb").close()
                    path.unlink()
                    continue
                if not wait:
                    raise
                time.sleep(0.01)
        try:
            yield
        finally:
            os.close(descriptor)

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
