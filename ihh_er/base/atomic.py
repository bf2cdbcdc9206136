"""Writing a file or a folder so that it appears whole or not at all, and loses no one's data."""

import contextlib
import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from ihh_er.base.errors import InputError, listing
from ihh_er.base.own_files import is_own, remember

PathLike = str | os.PathLike[str]

DRAFT_SUFFIX = ".partial"  # of a file or a folder that is not yet an output


def is_stream(path: PathLike) -> bool:
    """Whether the path is a device, a pipe or an open descriptor, and so is never replaced."""
    given = Path(path)
    return given.is_char_device() or given.is_fifo() or _descriptor(given) is not None


def is_same_file(path: PathLike, other: PathLike) -> bool:
    """Whether both lead to one file, or to one place where there is none yet."""
    try:
        return Path(path).samefile(other)
    except OSError:
        return os.path.realpath(path) == os.path.realpath(other)


@contextlib.contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """Turns an OSError in the block into an InputError that names `path` and the cause."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{path}: cannot write it: {cause}.") from None


def check_output(path: PathLike, *, may_be_folder: bool = False) -> None:
    """Raises unless `path` can be written, and all that this would replace is our own output."""
    with writing_to(path):
        if is_stream(path):
            return
        target = _followed(Path(path))
        if not target.parent.exists():
            raise InputError(
                f"{path}: cannot write it: the folder {target.parent} does not exist. Make that "
                "folder, or choose another name."
            )
        if target.is_dir() and not may_be_folder:
            raise InputError(f"{path} is a folder, and this output is a file. Choose another name.")
        if target.is_dir():
            _earlier_output(path)
        elif target.exists():
            is_empty = target.is_file() and not target.stat().st_size  # as `mktemp` leaves one
            if not is_empty and not is_own(target):
                raise InputError(
                    f"{path} would be lost: ihh-er has no record of writing it, or it has changed "
                    "since. Delete it, or choose another name."
                )
            target.open("ab").close()  # raises if it is read-only
        draft = _draft_in(target if target.is_dir() else target.parent)
        draft.touch(exist_ok=False)
        draft.unlink()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block ends without an error.

    It replaces any file: see `check_output`. A stream, such as /dev/stdout, is added to instead.
    """
    given = Path(path)
    with writing_to(path):
        if given.is_char_device() or given.is_fifo():
            yield given
        elif (descriptor := _descriptor(given)) is not None:
            yield from _sent_to(descriptor)
        else:
            yield from _moved_to(_followed(given))


@contextlib.contextmanager
def replacing_folder(path: PathLike) -> Iterator[Path]:
    """A folder to write files into, which takes the place of `path` if there is no error.

    A folder that is there already stays, since it may be a mount or someone's working folder. Only
    the files of an earlier output in it are replaced, and any other file is an error.
    """
    with writing_to(path):
        target = _followed(Path(path))
        if target.exists() and not target.is_dir():
            raise InputError(f"{path} is a file, and this output is a folder. Choose another name.")
        draft = _draft_in(target if target.exists() else target.parent)
        draft.mkdir()
        try:
            yield draft
            names = [file.name for file in draft.iterdir()]
            if target.exists():
                _exchange(_earlier_output(path, names), draft, target)
            else:
                draft.rename(target)
        except InputError as error:  # the user knows a file by the name that it was to have
            raise InputError(str(error).replace(str(draft), str(Path(path)))) from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for name in names:
            remember(target / name, with_folder=True)


def _earlier_output(folder: PathLike, names: Collection[str] = ()) -> list[Path]:
    """The files that a new output replaces in a folder. Raises if any is not an earlier one's.

    Hidden files, such as .DS_Store, are left alone unless they are among the new `names`.
    """
    wanted = {name.casefold() for name in names}
    files = [x for x in Path(folder).iterdir() if x.name[0] != "." or x.name.casefold() in wanted]
    if others := sorted(x.name for x in files if not is_own(x, with_folder=True)):
        raise InputError(
            f"{folder} holds {listing(others, 3)}, which would be lost: ihh-er has no record of "
            "writing that as part of this folder, or it has changed since. Delete it, or choose "
            "another name for the folder."
        )
    return files


def _exchange(old_files: Collection[Path], draft: Path, target: Path) -> None:
    """Puts the draft's files in place of the old ones, or after any error puts those back."""
    aside = _draft_in(target)
    moves = [(file, aside / file.name) for file in old_files]
    moves += [(file, target / file.name) for file in draft.iterdir()]
    with contextlib.ExitStack() as undo:
        aside.mkdir()
        undo.callback(aside.rmdir)
        for source, destination in moves:
            source.rename(destination)
            undo.callback(destination.rename, source)
        undo.pop_all()
    shutil.rmtree(aside, ignore_errors=True)


def _draft_in(folder: Path) -> Path:
    """An unused, hidden name. `tempfile` would make something that only its owner can read."""
    return folder / f".{secrets.token_hex(6)}{DRAFT_SUFFIX}"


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


def _moved_to(target: Path) -> Iterator[Path]:
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    draft = _draft_in(target.parent)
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
    if target.parent.suffix != DRAFT_SUFFIX:
        remember(target)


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
