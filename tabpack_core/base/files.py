"""Write a file so that a failure never leaves half of it."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block has ended without an error.

    A link stays, and its target is replaced. A device or a pipe is written to directly.
    """
    path = Path(path)
    mode = path.stat().st_mode if path.exists() else None
    if mode is not None and not stat.S_ISREG(mode):
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    # The name leaves out the target's, which may be as long as a name can be. `tempfile` would
    # make the file private, whatever the umask.
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        file = partial.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # The name the user knows.
    try:
        with file:
            if mode is not None:
                partial.chmod(stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power cut can keep the rename but not the data.
        partial.replace(target)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
