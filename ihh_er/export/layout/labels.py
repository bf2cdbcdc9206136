"""Hiding the labels that few people hold, and keeping count of what was hidden."""

import itertools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.base.errors import counted, listing, printable, quoted
from ihh_er.base.limits import MAX_LABELS
from ihh_er.export.files import UNREADABLE, Cells, says_nothing
from ihh_er.export.files.storage import Storage, spare_codes
from ihh_er.export.gate import Gate
from ihh_er.export.layout.groups import STRAY, as_codes, commonest_in, follow
from ihh_er.schema.column import FEW
from ihh_er.tables.cells.identifiers import folded_keys

SHARED_LABEL = "Other (rare)"
Action = Literal["hidden", "made up", "replaced"]
PATH_MARK = re.compile(r"[|\\]| >(?= )")  # between the parts of a path: a|b, a\b or a > b
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


class Change(Struct, frozen=True, omit_defaults=True):
    """What the stand-in does not show of one column.

    Attributes:
        action: Rare labels are "hidden", identifiers "made up", and texts "replaced".
        values, rows: How many distinct real values that was done to, and in how many rows. Both
            are 0 if those are the rows of too few people to be counted.
        shared: The label that stands for the hidden ones, if they did not join others.
        to_prefixes: Whether hidden codes became their prefixes, where enough people share those.
    """

    file: str
    heading: str
    action: Action
    values: int
    rows: int
    shared: str | None = None
    to_prefixes: bool = False


def remarks_on(changes: Sequence[Change], *, names_files: bool) -> list[str]:
    """A sentence for the identifiers, one for the texts, and one for each column with labels."""
    lists = {"made up": "Identifiers are made up in", "replaced": "Placeholders stand for"}
    remarks = []
    for action, words in lists.items():
        if names := dict.fromkeys(change.heading for change in changes if change.action == action):
            remarks.append(f"{words} {listing(names, len(names))}.")
    for change in changes:
        if change.action == "hidden":
            where = f"In {printable(change.file)}, " if names_files else ""
            remarks.append(f"{where}{quoted(change.heading)}: {_hidden(change)}.")
    return remarks


def _hidden(change: Change) -> str:
    if not change.rows:
        return "a few rare values hidden"
    fate = f"written as {quoted(change.shared)}" if change.shared else "joined to others"
    if change.to_prefixes:
        return f"{counted(change.values, 'rare code')} in {counted(change.rows, 'row')} shortened"
    noun = "rare value" if change.shared in (None, UNREADABLE) else "rare label"
    return f"{counted(change.values, noun)} in {counted(change.rows, 'row')} hidden, and {fate}"


class Pooled(NamedTuple):
    """A column's labels once the rare ones are hidden.

    Attributes:
        codes: For each real label, the position of the one that is shown for it.
        shown: The real labels that are kept, by their codes.
        shared: The label that is not real, if there is one. It is the last.
        prefixes: Those that stand for the rare codes which start with them, and are no real label.
    """

    labels: tuple[str, ...]
    codes: Array
    shown: Array
    shared: str | None
    prefixes: tuple[str, ...] = ()


def commonest_first(counts: Array, real: pa.Array | None = None) -> Array:
    """The codes by falling count. Ties go by the real identifiers, so any reading agrees."""
    ties = np.arange(len(counts))
    if real is not None:
        ties = pc.sort_indices(folded_keys(real)).to_numpy().astype(int)
    return ties[np.argsort(-counts[ties], kind="stable")]


def pooled(
    labels: Sequence[str],
    counts: Array,
    gate: Gate,
    storage: Storage,
    shared: str | None = None,
    real: pa.Array | None = None,
) -> Pooled:
    """Keeps the labels that enough people hold.

    Args:
        counts: How many people hold each.
        shared, real: For labels that are made up, one more and the identifiers that they replace.
    """
    commonest = commonest_first(counts, real)[: MAX_LABELS - 1]
    shown = commonest[gate.admits(counts[commonest])]
    if shared is None:  # labels that are made up have no order of their own
        shown = np.sort(shown)
    if is_boolean(labels) and not len(shown):
        shown = commonest[:1]
    codes = np.full(len(labels), len(shown))
    codes[shown] = np.arange(len(shown))
    texts = tuple(labels[code] for code in shown)
    if len(shown) and (len(shown) == np.count_nonzero(counts) or len(labels) == 2):
        return Pooled(texts, np.where(codes < len(shown), codes, codes[commonest[0]]), shown, None)
    shared = shared or shared_label(labels, storage)
    return Pooled((*texts, shared), codes, shown, shared)


def pooled_by_prefix(labels: Sequence[str], codes: Array, gate: Gate, storage: Storage) -> Pooled:
    """`pooled`, once each rare code has become its longest prefix that enough people share.

    Args:
        codes: For each of the gate's rows, the position of its label, or -1.
    """
    counts = gate.holders(codes, len(labels))
    rare = np.flatnonzero((counts > 0) & ~gate.admits(counts))
    positions = {label: code for code, label in enumerate(labels)}
    common = {labels[code] for code in np.flatnonzero(gate.admits(counts)).tolist()}
    moved = np.arange(len(labels))
    texts = [labels[code] for code in rare.tolist()]
    is_rare = set(texts)
    lines = dict(zip(rare.tolist(), lineages(texts, labels), strict=True))
    for depth in range(max(map(len, lines.values()), default=0) - 1, 0, -1):
        starts = [lines[code][:depth][-1] for code in rare.tolist()]
        groups, prefixes = pd.factorize(np.array(starts, object))
        group_of_label = np.full(len(labels), -1)
        group_of_label[rare] = groups
        passes = gate.passes_each(follow(codes, group_of_label), len(prefixes))
        # A rare code's own text stays hidden, even as the prefix of others.
        fits = [
            x in common or (ok and x not in is_rare) for x, ok in zip(prefixes, passes, strict=True)
        ]
        is_placed = np.array(fits, bool)[groups]
        common.update(itertools.compress(prefixes, fits))
        moved[rare[is_placed]] = [
            positions.setdefault(x, len(positions)) for x in prefixes[groups[is_placed]]
        ]
        rare = rare[~is_placed]
    counts = gate.holders(follow(codes, moved), len(positions))
    pool, added = pooled(list(positions), counts, gate, storage), tuple(positions)[len(labels) :]
    shown = pool.shown[pool.shown < len(labels)]
    return pool._replace(codes=pool.codes[moved], shown=shown, prefixes=added)


def lineages(texts: Sequence[str], labels: Sequence[str]) -> list[list[str]]:
    """Lists each text's prefixes, from the widest group down to the text itself.

    A code is cut after any character. If most of the column's `labels` are paths, a text is cut
    only after a mark between its parts.

    >>> lineages(["C3.1"], []), lineages(["heart|valve"], ["lung|airway"])
    ([['C', 'C3', 'C3', 'C3.1']], [['heart|', 'heart|valve']])
    """
    if 2 * sum(bool(PATH_MARK.search(label)) for label in labels) > len(labels):
        return [[*(x[: m.end()] for m in PATH_MARK.finditer(x, 1)), x] for x in texts]
    return [[*(x[:end].removesuffix(".") for end in range(1, len(x))), x] for x in texts]


def longest_prefixes(texts: Sequence[str], labels: Sequence[str]) -> Array:
    """For each text, the position of the longest of its prefixes that is a label, or -1."""
    positions = {label: code for code, label in enumerate(labels)}
    starts = map(reversed, lineages(texts, labels))
    return np.array(
        [next((positions[x] for x in own if x in positions), -1) for own in starts], int
    )


def joined_to_siblings(values: Array, groups: Array, gate: Gate) -> Array:
    """The codes of labels, with the commonest of its group in place of each one that is rare."""
    codes, groups = as_codes(values), pd.factorize(groups)[0]
    is_rare = ~np.append(gate.passes_each(codes, codes.max() + 1), True)[codes]
    usual = np.append(commonest_in(groups, values, groups.max() + 1), np.nan)[groups]
    return np.where(is_rare & (groups >= 0), usual, values)


def nearest(labels: Sequence[str], shown: Sequence[str]) -> Array:
    """For each label that is a number, the position of the nearest of those shown."""
    numbers = np.array([_number(label) for label in shown])
    by_size = np.argsort(numbers)
    middles = (numbers[by_size][1:] + numbers[by_size][:-1]) / 2
    return by_size[np.searchsorted(middles, [_number(label) for label in labels])]


def is_boolean(labels: Sequence[str]) -> bool:
    return len(labels) <= 2 and {label.lower() for label in labels} <= {"true", "false"}


def are_numbers(texts: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, texts))


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def shared_label(real: Sequence[str], storage: Storage) -> str:
    """A label of the column's type that no row has, and that can mean nothing else."""
    if not are_numbers(real):
        options = itertools.chain([SHARED_LABEL], map("Other (rare {})".format, itertools.count(2)))
        taken = {label.casefold() for label in real}
        return next(option for option in options if option.casefold() not in taken)
    numbers = {*map(_number, real), *(x for x, _ in storage.codebook if not isinstance(x, str))}
    zeros = max((re.sub(r"\d", "0", re.sub(r"^[+-]?\d+", "", label)) for label in real), key=len)
    spares = (code for code in spare_codes(numbers) if not storage.declares_missing(code))
    codes = [*itertools.islice(spares, 3), *{storage.largest or 0} - {0, *numbers}]  # as of uint8
    texts = [f"{code}{zeros}" for code in codes]
    return next((text for text in texts if storage.holds([text])), texts[0])


def without_rare_codes(values: Array, gate: Gate) -> Array:
    """A few whole numbers may be codes, so a rare one between common ones takes the nearest.

    Those beyond the common ones are extremes, which the model limits.
    """
    codes, numbers = pd.factorize(values)
    if len(numbers) > FEW or (numbers % 1).any():
        return values
    common = numbers[gate.passes_each(codes, len(numbers))]
    if not len(common):
        return values
    is_inside = (numbers > common.min()) & (numbers < common.max())
    moved = np.where(is_inside, common[np.abs(numbers[:, None] - common).argmin(1)], numbers)
    rare_rows = np.count_nonzero(np.append(moved != numbers, False)[codes])
    return np.append(moved, np.nan)[codes] if rare_rows <= STRAY * len(values) else values


def without_rare_remarks(storage: Storage, values: Array, gate: Gate) -> Storage:
    """For a column of numbers, with no value label on a number that too few people have."""
    if not storage.codebook:
        return storage
    rare = set(values.tolist()) - set(gate.common(values).tolist())
    return storage.without_labels_of(rare).without(())


def rare_words(cells: Cells, rows: Array, gate: Gate) -> tuple[list[str], Array]:
    """The stray texts, censored texts and coded blanks that too few people have.

    Also returns, for each of `rows`, a number for which of those it has, or NaN.
    """
    spelling, values = cells.spelling, cells.values[rows]
    may_be_rare = spelling.words if spelling.style else spelling.storage.blank_codes
    if not (may_be_rare and spelling.blanks + spelling.censored):
        return [], np.full(len(rows), np.nan)
    words = [*spelling.blanks, *(limit.text for limit in spelling.censored)]
    codes = np.isnan(values) - 1 if cells.blank_as is None else as_codes(cells.blank_as[rows])
    for code, limit in enumerate(spelling.censored, len(spelling.blanks)):
        codes[(values >= limit.low) & (values <= limit.high)] = code
    rare = [
        code
        for code in np.flatnonzero(~gate.passes_each(codes, len(words)))
        if words[code] and words[code] in may_be_rare and not says_nothing(words[code])
    ]
    return [words[code] for code in rare], np.where(np.isin(codes, rare), codes, np.nan)
