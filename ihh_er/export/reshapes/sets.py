"""A set of labels for each parent, such as a visit's diagnoses, as yes/no fields of the parent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.base.errors import printable
from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.plates.trace import YES_OR_NO
from ihh_er.export.reshapes.reshape import (
    PlateTree,
    RealExport,
    Reshape,
    ancestor_rows,
    combined,
    is_repeat,
    lineage,
    named,
    of_kind,
    with_plates,
    with_values,
)
from ihh_er.export.rules.deaths import ending_times
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.names import field_of, part_of, spoken

# Each flag costs one search for parents. The labels past these keep their clear links too, through
# the conditional of the label within its group.
_MOST_SINGLES, _MOST_PREFIXES, _MOST_ONE_SIDED = 24, 16, 8
_MOST_REPEATS = 0.05  # of the rows of a set, as in the layout's tests of keys
_MOST_ORDER = 0.1  # of a label's entropy, that a neighbouring row may explain. More is a log


class LabelSet(Reshape, frozen=True, tag="set"):
    """Gives the parent a flag for each group of the field's labels: whether any row has one.

    The rows stay, with the labels renumbered so that those of one group are together.

    Attributes:
        groups: The group of each label. If there is one more than labels, it is that of a blank.
        titles: What each group holds, in words.
        is_copied: Whether a parent often has just the previous one's groups, as when a problem list
            is written out again. One more field then says so, and is blank in a first parent.
    """

    field: str
    groups: Array
    titles: tuple[str, ...]
    is_copied: bool = False

    @property
    def _flags(self) -> tuple[str, ...]:
        return tuple(part_of(self.field, title) for title in self.titles)

    @property
    def _copy(self) -> str | None:
        return part_of(self.field, "all as before") if self.is_copied else None

    @property
    def _order(self) -> Array:
        return np.argsort(self.groups, kind="stable")

    def plates(self, plates: PlateTree) -> PlateTree:
        plate = named(plates, self.plate)
        parent, field = named(plates, plate.parent), plate.fields[self.field]
        labels = [*field.labels, "(blank)"]
        field = replace(field, labels=tuple(labels[code] for code in self._order))
        names = filter(None, (*self._flags, self._copy))
        flags = {name: Field(spoken(name), "label", YES_OR_NO) for name in names}
        plates = with_plates(plates, parent.name, replace(parent, fields=parent.fields | flags))
        plate = replace(plate, fields=plate.fields | {self.field: field})
        return with_plates(plates, self.plate, plate)

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        plate, (values, parent) = named(plates, self.plate), contents[self.plate]
        above, size = str(plate.parent), len(plate.fields[self.field].labels)
        codes = np.nan_to_num(values[self.field], nan=size).astype(int)
        owners = contents[above].parent
        flags = _flags_of(self.groups, codes, parent, len(owners))
        added = dict(zip(self._flags, flags, strict=True))
        if self._copy:
            is_later = np.diff(owners, prepend=-1) == 0
            added[self._copy] = np.where(is_later, ~np.diff(flags, prepend=0).any(0), np.nan)
        contents = with_values(contents, above, added)
        renumbered = np.append(self._order.argsort(), np.nan)[codes]
        return with_values(contents, self.plate, {self.field: renumbered})

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        size = len(named(plates, self.plate).fields[self.field].labels)
        drawn = np.nan_to_num(contents[self.plate].values[self.field], nan=-1).astype(int)
        codes = np.append(self._order, size)[drawn]
        return with_values(
            contents, self.plate, {self.field: np.where(codes < size, codes, np.nan)}
        )

    def declare(self, plates: PlateTree, invariants: Invariants) -> None:
        starts = np.append(0, np.bincount(self.groups).cumsum())
        invariants.add_set(self.plate, self.field, self._flags, starts, self._copy)


def _flags_of(groups: Array, codes: Array, parent: Array, parents: int) -> Array:
    """Returns whether each parent has a row in each group, with the shape (groups, parents)."""
    flags = np.zeros((groups.max() + 2, parents))
    flags[np.append(groups, -1)[codes], parent] = 1
    return flags[:-1]


def find_set(real: RealExport, plate: Plate) -> Iterator[LabelSet]:
    """Yields the finest label that varies under a parent, if other rows could depend on its set."""
    (values, parent), gate = real.contents[plate.name], real.gates[plate.name]
    sizes = {name: len(plate.fields[name].labels) for name in of_kind(plate, "label")}
    firsts = {
        name: ~is_repeat(combined(parent, values[name]))
        for name, size in sizes.items()
        if size > 2 and np.isnan(values[name]).sum() < len(parent) / 2
    }
    is_wide = real.has_had("panel", plate.name) and not real.has_had("panel", str(plate.parent))
    if is_wide or not (firsts and real.has_siblings(plate) and real.is_a_leaf(plate)):
        return
    # A code varies from row to row, while its clinician mostly stays.
    variety = {name: is_first.sum() - len(np.unique(parent)) for name, is_first in firsts.items()}
    name = max(
        (x for x in firsts if 2 * variety[x] >= max(variety.values())), key=sizes.__getitem__
    )
    codes, is_first = np.nan_to_num(values[name], nan=sizes[name]).astype(int), firsts[name]
    is_alone = not any(real.has_siblings(x) for x in real.plates if x is not plate)
    has_ending = bool(ending_times(plate, values, gate))
    is_a_set = real.has_had("slots", str(plate.parent)) or np.mean(~is_first) <= _MOST_REPEATS
    if (is_alone and not is_a_set) or has_ending or _is_a_log(plate, real.contents, codes):
        return
    texts = [*plate.fields[name].labels, ""][: max(sizes[name], codes.max() + 1)]
    groups, titles = grouped(
        texts, codes[is_first], gate.take(is_first), _halves(real, plate)[:, is_first]
    )
    if len(titles) > 1 and (name not in real.declared or len(texts) == sizes[name]):
        above = named(real.plates, plate.parent)
        owners = real.contents[above.name].parent
        flags = _flags_of(groups, codes, parent, len(owners))
        is_copied = _is_often_copied(flags, owners, real.gates[above.name])
        yield LabelSet(plate.name, name, groups, titles, is_copied)


def _is_often_copied(flags: Array, owners: Array, gate: Gate) -> bool:
    """Tells whether most parents keep all their flags, and clearly more than if each went alone."""
    later = np.flatnonzero(np.diff(owners) == 0) + 1
    is_kept = flags[:, later] == flags[:, later - 1]
    is_copy = is_kept.all(0)
    if 2 * is_copy.sum() < len(later) or not gate.take(later).passes(is_copy):
        return False
    return bool(is_copy.sum() > len(later) * is_kept.mean(1).prod() + ENOUGH_EXPECTED)


def _is_a_log(plate: Plate, contents: Contents, codes: Array) -> bool:
    """Tells whether the labels are a path: whether the next row in time says much of each."""
    values, parent = contents[plate.name]
    if not plate.sequence or plate.fields[plate.sequence].kind != "time":
        return False

    def nats(*columns: Array) -> float:
        counts = np.bincount(combined(*columns))
        return float(counts @ np.log(len(columns[0]) / counts))

    rows = np.flatnonzero((np.diff(parent) == 0) & (np.diff(values[plate.sequence]) > 0))
    dealt = np.lexsort([np.random.default_rng(0).random(len(codes)), parent])
    gains = (
        nats(codes[dealt[own]], values[name][dealt[other]]) - nats(codes[own], values[name][other])
        for name in of_kind(plate, "label")
        for own, other in ((rows, rows + 1), (rows + 1, rows))
    )
    return max(gains) > max(_MOST_ORDER * nats(codes), 2 * ENOUGH_EXPECTED)


def _halves(real: RealExport, plate: Plate) -> Array:
    """Marks the rows under each label of each field above that has few, such as a sex."""
    masks = [
        values[name][ancestor_rows(real.plates, real.contents, plate.name, above)] == code
        for above in lineage(real.plates, plate.parent)
        for values in [real.contents[above].values]
        for name, field in named(real.plates, above).fields.items()
        if 2 <= len(field.labels) <= 3 and name == field_of(name)
        for code in range(len(field.labels))
    ]
    return np.array(masks, bool).reshape(len(masks), len(real.contents[plate.name].parent))


def grouped(
    texts: Sequence[str], codes: Array, gate: Gate, halves: Array
) -> tuple[Array, tuple[str, ...]]:
    """Returns each label's group and each group's title, from a row for each parent and label.

    The commonest labels stand alone. Next come the prefixes that one of the `halves` of the rows
    lacks, as men do those of childbirth, so that a rule can say so. The rest are grouped by the
    hierarchical heavy hitters of Cormode and others (2003): from the longest, each prefix that has
    enough rows left takes them.
    """
    counts, people = np.bincount(codes, minlength=len(texts)), gate.holders(codes, len(texts))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_SINGLES]
    # A flag that fewer people have could show no link, and would only cost time.
    singles = commonest[gate.admits(people[commonest]) & (people[commonest] >= ENOUGH_EXPECTED)]
    groups, titles = np.full(len(texts), -1), [f'has "{printable(texts[x])}"' for x in singles]
    groups[singles] = np.arange(len(singles))

    def prefixes(length: int) -> Iterator[tuple[str, list[int]]]:
        members = defaultdict[str, list[int]](list)
        for code in np.flatnonzero(groups < 0).tolist():
            members[texts[code][:length]].append(code)
        yield from ((prefix, x) for prefix, x in members.items() if len(prefix) == length)

    def add(prefix: str, members: list[int]) -> None:
        if gate.passes(np.isin(codes, members)):
            groups[members] = len(titles)
            titles.append(f'has another "{printable(prefix)}…"')

    def rare_siblings(prefix: str, half: int) -> list[int]:
        """The labels of like prefixes that the half lacks too, with too few rows to show it."""
        alike = (x for other, x in prefixes(len(prefix)) if other[:-1] == prefix[:-1] != "")
        few = (x for x in alike if shares[half] * counts[x].sum() < ENOUGH_EXPECTED)
        return [code for x in few if not in_halves[half, x].any() for code in x]

    lengths = range(1, max(map(len, texts)) + 1)
    in_halves = np.array([np.bincount(codes[x], minlength=len(texts)) for x in halves])
    shares = halves.mean(1)
    for length in lengths if len(halves) else ():
        for prefix, members in prefixes(length):
            rows, expected = in_halves[:, members].sum(1), shares * counts[members].sum()
            lacking = (rows <= expected / 100) & (expected >= ENOUGH_EXPECTED)
            if lacking.any() and len(titles) < len(singles) + _MOST_ONE_SIDED:
                add(prefix, members + rare_siblings(prefix, int(lacking.argmax())))
    most = len(titles) + _MOST_PREFIXES
    for _ in range(2):  # the second round spends any spare groups on the labels that are left
        spare, left = most - len(titles), counts[groups < 0].sum()
        least = max(left / spare, 2 * ENOUGH_EXPECTED) if spare else np.inf
        for prefix, members in (x for length in reversed(lengths) for x in prefixes(length)):
            if counts[members].sum() >= least:
                add(prefix, members)
    if (groups < 0).any():
        groups[groups < 0] = len(titles)
        titles.append("has another")
    return groups, tuple(titles)
