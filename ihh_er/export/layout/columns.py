"""Where each column of a stand-in's file gets its cells.

A source works in two steps, with the sorting of the whole file between them. `values` gives a
number for each row of a drawn block, and `cells` turns those numbers into what is written.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY, Contents, Plate
from ihh_er.export.files import PAIR, Spelling
from ihh_er.export.layout.groups import ancestry, as_codes, as_values, relatives
from ihh_er.export.layout.identifiers import Pattern


class Drawn:
    """A block of drawn people, seen from the rows of one plate."""

    def __init__(
        self,
        plates: Sequence[Plate],
        contents: Contents,
        plate: str,
        starts: Mapping[str, int],
        rng: np.random.Generator,
    ) -> None:
        self.rng, self._contents, self._starts = rng, contents, starts
        self.labels = {name: field.labels for x in plates for name, field in x.fields.items()}
        self._parents = {x.name: x.parent for x in plates}
        self._parent_rows = {name: rows.parent for name, rows in contents.items()}
        self.rows = ancestry(plate, self._parents, self._parent_rows)
        self.size, self.parents = len(self.rows[plate]), contents[plate].parent

    def field(self, name: str) -> Array:
        plate = next(plate for plate in self.rows if name in self._contents[plate].values)
        return self._contents[plate].values[name][self.rows[plate]]

    def runs(self, name: str) -> Array:
        """A number for each row, which neighbours with one parent and one value share."""
        is_new = (np.diff(self.parents) != 0) | (np.diff(self.field(name)) != 0)
        return np.append(0, is_new.cumsum())[: self.size]

    def serials(self, plate: str, source: "Identifier | None" = None) -> Array:
        """Each row's place, or its ancestor's, among the plate's rows of all blocks.

        With a `source` that names another row, it is that one's place.
        """
        rows = self.rows.get(plate)
        rows = self._relatives(plate, source.link if source else None) if rows is None else rows
        if source and source.is_previous:
            parents = self._parent_rows[plate] * (self._parents[plate] is not None)
            has_one = np.append(np.diff(parents, prepend=-1) == 0, False)
            rows = np.where(has_one[rows], rows - 1, -1)
        elif source and source.among:
            named = np.flatnonzero(self._contents[plate].values[source.among] == 1)
            choices = self.rng.integers(max(len(named), 1), size=self.size)
            first, second = (np.append(np.roll(named, x), -1)[choices] for x in (0, 1))
            rows = np.where(first != rows, first, np.where(second != rows, second, -1))
        return as_values(rows) + self._starts[plate]

    def _relatives(self, plate: str, link: str | None) -> Array:
        """For each row, a row of a plate that is not above it, under the same ancestor.

        The field `link` says which. With none, it is any.
        """
        first, end = relatives(self.rows, ancestry(plate, self._parents, self._parent_rows))
        places = self.field(link) if link else self.rng.random(self.size) * (end - first)
        chosen = np.minimum(first + as_codes(places), end - 1)
        return np.where((end > first) & ~np.isnan(places), chosen, -1)


class Numbering:
    """Ranks each plate's rows in the order in which they are first written, on disk."""

    def __init__(self, folder: Path, sizes: Mapping[str, int], rng: np.random.Generator) -> None:
        self.sizes, self.seed = sizes, int(rng.integers(2**31))
        self._paths = {plate: folder / f"ranks{number}" for number, plate in enumerate(sizes)}
        self._counts = dict.fromkeys(sizes, 0)

    def has_begun(self, plate: str) -> bool:
        return self._counts[plate] > 0

    def ranks(self, plate: str, serials: Array) -> Array:
        """The rank from 0 of each serial, or -1 for NaN."""
        rows = as_codes(serials)
        self._paths[plate].touch()
        known = np.memmap(self._paths[plate], np.int64, "r+", shape=rows.max(initial=0) + 2)
        fresh = pd.unique(rows[(rows >= 0) & (known[rows] == 0)])
        known[fresh] = self._counts[plate] + 1 + np.arange(len(fresh))
        self._counts[plate] += len(fresh)
        return np.where(rows >= 0, known[rows] - 1, -1)


class Value(Struct, frozen=True, omit_defaults=True, tag="value"):
    """A field of the file's plate, or of one above it.

    Attributes:
        is_filled: Whether no real cell is blank. A parent with no rows in this file had no value
            to learn from, so if it is drawn with such rows, it borrows another's.
        shared: The label that stands for the hidden ones, if they did not join others.
        is_made_up: Whether the labels stand for identifiers. The commonest is then first.
        is_date: Whether the column has only the date of a field that has the time too.
        day: If it has only the time of day, the position of the column that has its day.
        second: If it has pairs, the source of each one's second number.
        within: The position of a column. Rare labels joined the commonest with their value of it.
        has_prefixes: Whether rare codes became the labels that they start with.
    """

    field: str
    is_filled: bool = False
    shared: str | None = None
    is_made_up: bool = False
    is_date: bool = False
    day: int | None = None
    second: "Value | None" = None
    within: int | None = None
    has_prefixes: bool = False

    @property
    def fields(self) -> list[str]:
        return [self.field, *(self.second.fields if self.second else ())]

    def values(self, drawn: Drawn) -> Array:
        values = self._filled(drawn.field(self.field))
        if self.second:
            return PAIR * values.round() + self.second.values(drawn).round()
        if self.day is not None:
            return values % DAY
        return values // DAY * DAY if self.is_date else values

    def _filled(self, values: Array) -> Array:
        known = np.flatnonzero(~np.isnan(values))
        if not self.is_filled or len(known) in (0, len(values)):
            return values
        lender = known[np.searchsorted(known, np.arange(len(values))) % len(known)]
        return values[lender]


class Identifier(Struct, frozen=True, omit_defaults=True, tag="identifier"):
    """A made-up identifier for each row of a plate. Columns with one `series` have the same.

    Attributes:
        is_previous: Whether it names another row than its own: the one before, with its parent.
        link: If the plate is beside the file's, the field that `refers` to it.
        among: If it names another row, as "mother" does, the field that says which can be named.
        parts: If it is made of labels too, its fixed texts with the name of a field between each
            two. An empty name stands for what the pattern gives.
    """

    plate: str
    pattern: Pattern = Pattern()
    series: int = 0
    is_previous: bool = False
    link: str | None = None
    among: str | None = None
    parts: tuple[str, ...] = ()

    @property
    def fields(self) -> list[str]:
        return [name for name in (self.link, self.among, *self.parts[1::2]) if name]

    def values(self, drawn: Drawn) -> Array:
        """Each row's serial. The codes of its labels follow that, as further digits would."""
        values = drawn.serials(self.plate, self)
        for name in filter(None, self.parts[1::2]):
            values = values * len(drawn.labels[name]) + np.nan_to_num(drawn.field(name))
        return values

    def cells(
        self, values: Array, labels: Mapping[str, pa.Array], numbering: Numbering
    ) -> pa.Array:
        pieces: list[str | pa.Array] = list(self.parts or ("", "", ""))
        for i in reversed(range(1, len(self.parts), 2)):
            if name := self.parts[i]:
                values, codes = np.divmod(values, len(labels[name]))
                pieces[i] = _taken(labels[name], as_codes(codes))
        seed, size = numbering.seed + (self.series << 32), numbering.sizes[self.plate]
        own = _of_ranks(
            lambda x: self.pattern.texts(x, size, seed), numbering.ranks(self.plate, values)
        )
        pieces[2 * (self.parts[1::2] or ("",)).index("") + 1] = own
        return pc.binary_join_element_wise(*pieces, "")


class Placeholder(Struct, frozen=True, omit_defaults=True, tag="placeholder"):
    """A text for each row of a plate. Any "{}" in it is the row's number, counted from `first`."""

    plate: str
    text: str = "Placeholder {}"
    first: int = 1

    def texts(self, ranks: Array) -> pa.Array:
        before, mark, after = self.text.partition("{}")
        numbers = pa.array(ranks + self.first).cast(pa.string())
        middles = numbers if mark else pa.repeat("", len(ranks))
        return pc.binary_join_element_wise(before, middles, after, "")


class Listed(Struct, frozen=True, omit_defaults=True, tag="listed"):
    """The cells of a lookup table's column, as texts or as numbers. With neither, all are blank.

    Attributes:
        is_made_up: Whether they are placeholders or made-up identifiers, and not the real cells.
    """

    texts: tuple[str | None, ...] = ()
    numbers: tuple[float | None, ...] = ()
    is_made_up: bool = False

    def cells(self, rows: int) -> Array | pa.Array:
        if self.numbers:
            return np.array(self.numbers, float)
        return pa.array(self.texts or itertools.repeat(None, rows), pa.string(), size=rows)


class OutputColumn(Struct, frozen=True, omit_defaults=True):
    """One column of one file.

    Attributes:
        recorded: The field that is 0 where the cell is blank, if the source does not say.
        blank_as: The field that says how a blank is spelled, if that varies.
        blanks: For each label of that field, its position in the spelling's `blanks`.
    """

    spelling: Spelling
    source: Value | Identifier | Placeholder | Listed
    recorded: str | None = None
    blank_as: str | None = None
    blanks: tuple[int, ...] = ()

    def values(self, drawn: Drawn) -> Array:
        """For each row, the field's value or the plate's serial. A blank is NaN."""
        if isinstance(self.source, Listed):
            return np.full(drawn.size, np.nan)
        if isinstance(self.source, Placeholder):
            values = drawn.serials(self.source.plate)
        else:
            values = self.source.values(drawn)
        if self.recorded:
            return np.where(drawn.field(self.recorded) == 0, np.nan, values)
        return values

    def blank_spellings(self, drawn: Drawn) -> Array:
        """For each row, the way of spelling a blank that it would have."""
        labels = np.nan_to_num(drawn.field(str(self.blank_as))).astype(int)
        return np.array(self.blanks, float)[labels]

    def cells(
        self, values: Array, labels: Mapping[str, pa.Array], numbering: Numbering
    ) -> Array | pa.Array:
        """What is written for `values`. `labels` has those of each field that has any."""
        if isinstance(self.source, Listed):
            return self.source.cells(len(values))
        if isinstance(self.source, Value):
            texts = labels.get(self.source.field)
            return values if texts is None else _taken(texts, as_codes(values))
        if isinstance(self.source, Identifier):
            return self.source.cells(values, labels, numbering)
        return _of_ranks(self.source.texts, numbering.ranks(self.source.plate, values))


def _of_ranks(texts: Callable[[Array], pa.Array], ranks: Array) -> pa.Array:
    """The text of each rank, which is worked out once. A rank of -1 is a blank."""
    distinct, positions = np.unique(np.maximum(ranks, 0), return_inverse=True)
    return _taken(texts(distinct), np.where(ranks < 0, -1, positions))


def _taken(texts: pa.Array, codes: Array) -> pa.Array:
    return texts.take(pa.array(codes, mask=codes < 0))
