"""The record, beside a spec file, of every release that was made from it."""

import contextlib
import datetime
import math
import os
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

import filelock
import msgspec

from ihh_er.base.atomic import write_text
from ihh_er.base.errors import InputError, counted
from ihh_er.network.provenance import Amount, Spent
from ihh_er.schema.spec import SpecLike


class _Entry(msgspec.Struct, frozen=True):
    time: datetime.datetime
    epsilon: Amount
    delta: Amount


@contextlib.contextmanager
def spending(
    spec: SpecLike, epsilon: float, delta: float, budget: float | None
) -> Iterator[Spent | None]:
    """Refuses a release that would pass the budget, and records it if the block ends well.

    The ledger is locked throughout, so a second release waits and then sees this one. The block
    gets the total with this release in it, or None if the spec is not a file.
    """
    if not isinstance(spec, str | os.PathLike):
        if budget is not None:
            raise InputError(
                "`budget` is kept in a ledger beside the spec's file, and this spec is not a file. "
                "Save it as TOML, and pass the path."
            )
        yield None
        return
    path = Path(os.path.realpath(spec)).with_suffix(".ledger.json")
    with _locked(path):
        earlier = _read(path)
        now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
        entries = [*earlier, _Entry(now, epsilon, delta)]
        if budget is not None and _epsilon(entries) > budget:
            raise InputError(
                f"{path}: this release would bring epsilon to {_epsilon(entries):.15g}, and the "
                f"spec's `budget` is {budget:.15g}. So far, {counted(len(earlier), 'release')} "
                f"spent {_epsilon(earlier):.15g}. Lower `epsilon`, or use an earlier release."
            )
        yield Spent(len(entries), _epsilon(entries), math.fsum(x.delta for x in entries), budget)
        write_text(path, msgspec.json.format(msgspec.json.encode(entries).decode()) + "\n")


def _epsilon(entries: Sequence[_Entry]) -> float:
    """Added as decimals, so that three releases at 0.1 fit a budget of 0.3."""
    return float(sum(Decimal(str(entry.epsilon)) for entry in entries))


def _locked(path: Path) -> filelock.AcquireReturnProxy:
    try:
        return filelock.FileLock(path.with_suffix(".lock")).acquire()
    except OSError as error:
        raise InputError(
            f"{path}: cannot keep the ledger of releases here: {error.strerror}. Move the spec, "
            "with any ledger that it has, to a folder that you can write to."
        ) from None


def _read(path: Path) -> list[_Entry]:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=list[_Entry])
    except FileNotFoundError:
        return []
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(
            f"{path}: cannot read the ledger, so what has been spent is not known: {error}. "
            "Mend it, or restore it from a backup."
        ) from None
