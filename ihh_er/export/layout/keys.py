"""The keys that a spec declares: the columns, in one file or several, that share identifiers."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted, suggestion
from ihh_er.base.text import matching_names
from ihh_er.export.files import Cells, File
from ihh_er.export.layout.groups import as_codes, as_values, follow, inverse
from ihh_er.schema.spec import Spec, listed
from ihh_er.tables.cells.identifiers import folded_keys, spelled

_LARGEST = 10**100  # of identifiers that are stored as text, which has no limit


class Place(NamedTuple):
    file: str
    column: int


def by_place(*files: File) -> dict[Place, Cells]:
    """Every column of the files, in order."""
    return {Place(x.name, i): cells for x in files for i, cells in enumerate(x.columns)}


class Coded:
    """A column as codes, with the text of each code that some row has.

    Attributes:
        site: The position of a column, if each of its values has its own identifiers.
    """

    def __init__(self, file: File, column: int, site: int | None = None) -> None:
        self.file, self.place, self.cells = file, Place(file.name, column), file.columns[column]
        self.heading, self.site = self.cells.heading, site
        self.codes, distinct = pd.factorize(self.cells.values)
        if site is not None:
            sites = pd.factorize(file.columns[site].values)[0] + 1
            self.codes, pairs = pd.factorize(as_values(self.codes) + len(distinct) * sites)
            distinct = distinct[as_codes(pairs) % len(distinct)]
        self.size = len(distinct)
        self.is_unique = self.size == np.count_nonzero(self.codes >= 0)
        self._distinct = distinct

    @cached_property
    def texts(self) -> pa.Array:
        if len(self.cells.texts):
            return self.cells.texts.take(as_codes(self._distinct)).cast(pa.large_string())
        is_whole = (self._distinct == np.round(self._distinct)).all()
        return spelled(pa.array(self._distinct.astype(np.int64) if is_whole else self._distinct))


class Key:
    """The columns that hold one set of identifiers.

    Attributes:
        columns: In each file, the first is the one that says whose a row is, as "patient" does
            and "mother" does not. `by_file` has those.
        home: The first column, if its file has a row for each identifier.
        name: That of the rows which the identifiers stand for: the home's file, if there is one.
        codes: For each column, the identifier of each row, or -1.
        texts: The identifiers, by code.
    """

    def __init__(self, columns: Sequence[Coded], has_home: bool, name: str) -> None:
        self.columns, self.home, self.name = columns, columns[0] if has_home else None, name
        self.by_file = {column.file.name: column for column in reversed(columns)}
        self.codes: dict[Place, Array] = {columns[0].place: columns[0].codes}
        self.texts: pa.Array = columns[0].texts
        if len(columns) > 1:
            self._merge_spellings()

    def _merge_spellings(self) -> None:
        is_exact = any(column.cells.rules.exact for column in self.columns)
        names = [column.texts if is_exact else folded_keys(column.texts) for column in self.columns]
        merged = pa.concat_arrays(names).dictionary_encode().indices.to_numpy()
        ends = np.cumsum([column.size for column in self.columns])
        for column, codes in zip(self.columns, np.split(merged, ends[:-1]), strict=True):
            self.codes[column.place] = follow(column.codes, codes)
        texts = pa.concat_arrays([column.texts for column in self.columns])
        self.texts = texts.take(np.unique(merged, return_index=True)[1])

    @property
    def size(self) -> int:
        return len(self.texts)

    @cached_property
    def row_of_code(self) -> Array:
        """Each identifier's row in the home's file, or -1. With no home, it is the code."""
        if self.home is None:
            return np.arange(self.size)
        return inverse(self.codes[self.home.place], self.size)

    def rows(self, column: Coded) -> Array:
        """The row that each of the column's cells refers to, or -1."""
        return follow(self.codes[column.place], self.row_of_code)

    @property
    def largest(self) -> int:
        """The whole number up to which all of its columns hold every one."""
        limits = (column.cells.spelling.storage.largest for column in self.columns)
        return min(filter(None, limits), default=_LARGEST)

    @property
    def links_files(self) -> bool:
        return len(self.by_file) > 1

    def names_another(self, place: Place) -> bool:
        """Whether a column has other identifiers than its row's own, as "previous visit" has."""
        codes, usual = self.codes[place], self.codes[self.by_file[place.file].place]
        return bool(np.mean((codes != usual)[codes >= 0]) > 0.5)


def unused_name(name: str, taken: Mapping[str, object] | set[str]) -> str:
    numbered = (f"{name} {number}" for number in itertools.count(2))
    return next(option for option in itertools.chain([name], numbered) if option not in taken)


def place_of(name: str, files: Sequence[File]) -> Place:
    """The column that a spec calls "table.column", or else the first of that name with values."""
    for file, dot in itertools.product(files, (i for i, x in enumerate(name) if x == ".")):
        if matching_names(name[:dot], [file.stem]) and file.has(name[dot + 1 :]):
            return Place(file.name, file.position(name[dot + 1 :]))
    having = [(file, file.position(name)) for file in files if file.has(name)]
    if not having:
        names = (x.full_name if "." in name else x.name for file in files for x in file.columns)
        raise InputError(f"{quoted(name)} is not a column of the export. {suggestion(name, names)}")
    file, position = min(having, key=lambda x: x[0].columns[x[1]].role == "empty")
    return Place(file.name, position)


def targets_of(files: Sequence[File]) -> dict[Place, Place]:
    """For each column that has `references`, the column that it names."""
    references = {place: cells.rules.references for place, cells in by_place(*files).items()}
    return {place: place_of(x, files) for place in references for x in listed(references[place])}


def _root_of(place: Place, targets: Mapping[Place, Place]) -> Place:
    """The column at the end of a chain of references."""
    seen = [place]
    while (place := targets.get(place, place)) not in seen:
        seen.append(place)
    if place in targets:
        raise InputError(
            f"The `references` in {listing(dict.fromkeys(x.file for x in seen))} go round in a "
            "circle. Remove that of the column which lists the keys."
        )
    return place


def unique_sets(file: File) -> list[tuple[int, ...]]:
    """The positions of the columns in its `key`, and in each list of its `unique`."""
    sets = filter(None, [listed(file.spec.key), *file.spec.unique])
    return [tuple(map(file.position, names)) for names in sets]


def are_unique(file: File, positions: Sequence[int]) -> bool:
    """Whether no two rows have the same values in these columns. A row with a blank is its own."""
    values = pd.DataFrame({i: file.columns[i].values for i in positions})
    return not values.dropna().duplicated().any()


def keys_of(files: Sequence[File], spec: Spec) -> list[Key]:
    """A key for each identifier and name, and for each column that others refer to.

    A label or a time in a compound key is none, since `compound_links` joins the files by those.
    """
    targets, unit = targets_of(files), [place_of(name, files) for name in spec.unit_columns]
    named = {*targets, *targets.values(), *(unit if len(unit) == 1 else ())}
    groups, occasions, homes = dict[Place, list[Coded]](), set[Place](), set[Place]()
    for file in files:
        for first, *others in _checked_sets(file):
            if others and not file.is_lookup:
                modelled = (i for i in (first, *others) if file.columns[i].field)
                occasions.update(Place(file.name, i) for i in modelled)
            elif not _is_the_parent(file, first):
                homes.add(Place(file.name, first))
        sites = unit if len(unit) == 2 and not lists_the_unit(file, unit) else []
        for place, cells in by_place(file).items():
            is_one = cells.rules.kind in ("identifier", "name") or place in named
            if is_one and cells.role != "empty":
                is_by_site = cells.role == "identifier" and place in sites
                site = sites[1 - sites.index(place)].column if is_by_site else None
                column = Coded(file, place.column, site)
                groups.setdefault(_root_of(place, targets), []).append(column)

    keys, taken = [], {file.name for file in files}
    for root, columns in ((root, x) for root, x in groups.items() if root not in occasions):
        columns.sort(key=lambda x: (x.place != root, not _is_the_parent(x.file, x.place.column)))
        has_home = columns[0].place == root and root in homes
        name = root.file if has_home else unused_name(columns[0].heading or "key", taken)
        taken.add(name)
        keys.append(Key(columns, has_home, name))
    return keys


def lists_the_unit(file: File, unit: Sequence[Place]) -> bool:
    """Whether the file has a row for each person, with these columns as its key."""
    return any({Place(file.name, i) for i in x} == set(unit) for x in unique_sets(file))


def _is_the_parent(file: File, position: int) -> bool:
    cells = file.columns[position]
    return bool(matching_names(file.spec.parent or "\0", [cells.name, cells.full_name]))


def _checked_sets(file: File) -> list[tuple[int, ...]]:
    """`unique_sets`. Raises if the rows break one, but a lookup table may have a code twice."""
    for positions in unique_sets(file):
        if not (file.is_lookup or are_unique(file, positions)):
            raise InputError(
                f"{listing(file.columns[i].name for i in positions)} repeats in "
                f"{quoted(file.stem)}, so it cannot be the `key` or `unique`. If it names the "
                "person, give it as `unit`."
            )
    return unique_sets(file)
