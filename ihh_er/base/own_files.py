"""The record of the files that this program wrote, which are all that a command may replace.

It is kept in the user's state folder, so that an output holds nothing but its data. Each output has
a small file there, named by a digest of its path, with a digest of what was written.
"""

import contextlib
import hashlib
import os
from pathlib import Path


def remember(file: Path, *, with_folder: bool = False) -> None:
    """Records a file that was just written, alone or as one of a whole folder of output.

    If the record cannot be written, the file later counts as someone else's, which loses nothing.
    """
    with contextlib.suppress(OSError):
        _entry(file).write_bytes(_digest(file) + (b" folder" if with_folder else b""))


def is_own(file: Path, *, with_folder: bool = False) -> bool:
    """Whether this is a plain file that is still as this program wrote it, at this path.

    Args:
        with_folder: Whether it must also have been written as one of a whole folder.
    """
    try:
        digest, _, kind = _entry(file).read_bytes().partition(b" ")
        if file.is_symlink() or not file.is_file() or (with_folder and not kind):
            return False
        return digest == _digest(file)
    except OSError:
        return False


def record_folder() -> Path:
    """The record's folder, by the XDG convention. Makes it if need be, or raises OSError."""
    try:
        state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    except RuntimeError as error:
        raise OSError("there is no home folder") from error
    folder = state / "ihh-er"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _entry(file: Path) -> Path:
    return record_folder() / hashlib.sha256(os.fsencode(file.resolve())).hexdigest()


def _digest(file: Path) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest().encode()
