"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from ihh_er.base.errors import InputError, listing

PathLike = str | os.PathLike[str]


def is_stream(path: PathLike) -> bool:
    """Whether the path is a device, a pipe or an open descriptor, and so is never replaced."""
    given = Path(path)
    return given.is_char_device() or given.is_fifo() or _descriptor(given) is not None


def is_same_file(path: PathLike, other: PathLike) -> bool:
    """Whether both lead to one place. Unlike `Path.resolve`, it allows a loop of links."""
    return os.path.realpath(path) == os.path.realpath(other)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block ends without an error.

    A stream, such as /dev/stdout, is added to instead.
    """
    given = Path(path)
    try:
        if given.is_char_device() or given.is_fifo():
            yield given
        elif (descriptor := _descriptor(given)) is not None:
            with _sent_to(descriptor) as draft:
                yield draft
        else:
            with _moved_to(_followed(given)) as draft:
                yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}.") from None


@contextlib.contextmanager
def replacing_folder(path: PathLike, names: Collection[str]) -> Iterator[Path]:
    """A folder to write `names` into, which takes the place of `path` if there is no error.

    A folder that is there already may hold only files of those names, as an earlier run leaves.
    """
    try:
        target = _followed(Path(path))
        if target.exists():
            strangers = [x.name for x in target.iterdir() if x.name not in names or x.is_dir()]
            if strangers:
                raise InputError(
                    f"{path}: it holds {listing(sorted(strangers), 3)}, which would be lost. "
                    "Name a folder that is new or empty."
                )
        with tempfile.TemporaryDirectory(".partial", ".", target.parent) as scratch:
            draft = Path(scratch, "new")
            draft.mkdir()
            yield draft
            if target.exists():  # it stays, as it may be someone's working folder or a mount
                for name in names:
                    shutil.move(draft / name, target / name)
            else:
                draft.rename(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}.") from None


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    folder = os.path.realpath(path.parent)
    if path.name.isdecimal() and folder == os.path.realpath("/dev/fd"):
        return int(path.name)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(Path(folder, path.name)))


def _followed(path: Path) -> Path:
    """Where the path's links lead, which need not exist yet. A loop of links is an OSError."""
    with contextlib.suppress(FileNotFoundError):
        path.stat()
    return path.resolve()


@contextlib.contextmanager
def _moved_to(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        draft.touch(exist_ok=False)
        if target.is_file():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def _sent_to(descriptor: int) -> Iterator[Path]:
    """Opening the descriptor's file by name would empty a log that the shell is appending to."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft")
        yield draft
        with draft.open("rb") as written, open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(written, stream)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
