"""Finding the keys of an export: the columns, in one file or several, that share identifiers."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted, suggestion
from ihh_er.base.text import find_name, matching_names, name_key
from ihh_er.export.files import Cells, File, titles
from ihh_er.export.files.names import are_names, examples
from ihh_er.export.layout.groups import STRAY, as_codes, as_values, follow, nests
from ihh_er.tables.kinds import headings
from ihh_er.tables.kinds.identifiers import people_of, spelled
from ihh_er.tables.kinds.profile import FEW

_LARGEST = 10**100  # of identifiers that are stored as text, which has no limit
_SHORT_CODE = 5  # characters, which postcodes and most clinical codes have at most
_SAMPLE = 1_000  # values, which measure an overlap to within 0.03
_OVERLAP = 0.5  # of the smaller column's values: most of them
_COVER = 0.8  # of a key's values; a file that lists fewer is an optional table, and not their list
_NO_ACCIDENT = 1e-6  # a chance small enough for the thousands of pairs of columns that are tried
_SAME_RANGE = 1e-3  # the chance at which values are too narrow to be a sample of a key's


class Place(NamedTuple):
    file: str
    column: int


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

    @cached_property
    def names(self) -> pa.Array:
        """The texts in one spelling, so that 7, "007" and 7.0 are equal."""
        return people_of(spelled(self.texts)).cast(pa.large_string())

    @cached_property
    def index(self) -> pd.Index:
        """The distinct names, as integers if all are."""
        is_integer = pc.match_substring_regex(self.names, r"^\d{1,18}$")
        names = self.names.cast(pa.int64()) if pc.all(is_integer).as_py() else self.names
        return pd.Index(names.to_numpy(zero_copy_only=False)).unique()

    @property
    def is_identifier(self) -> bool:
        return self.cells.role == "identifier"

    @property
    def seems_personal(self) -> bool:
        """Whether it is headed or written as an identifier is, and not as a short code is."""
        if self.cells.field is not None:
            return False
        is_headed = titles.could_be_a_key(self.heading) or titles.ends_in_number(self.heading)
        is_stated = self.cells.role == "text" or self.file.spec.column(self.heading).kind
        is_long = pc.mean(pc.utf8_length(self.texts)).as_py() > _SHORT_CODE
        return bool(is_headed or is_stated or is_long)

    @cached_property
    def has_names(self) -> bool:
        """Whether it has people's whole names, or the staff's, under a heading that may not say."""
        if self.cells.role != "text" or titles.names_a_part_of_a_name(self.heading):
            return False
        return are_names(examples(self.texts), self.heading)

    @cached_property
    def has_staff(self) -> bool:
        """Whether it has names whose rows differ in sex or birth or, with neither, are many."""
        if titles.names_a_name(self.heading) or not self.has_names:
            return False
        traits = [x.values for x in self.file.columns if titles.names_a_trait(x.heading)]
        if traits and not titles.may_name_staff(self.heading):
            return not all(nests(self.codes, pd.factorize(values)[0]) for values in traits)
        return titles.may_name_staff(self.heading) or self.file.size > FEW * self.size

    @property
    def is_declared(self) -> bool:
        return bool(matching_names(self.file.spec.key or "\0", [self.heading]))

    @property
    def lists_a_key(self) -> bool:
        """Whether other files might refer to its values. A few rows may be there twice."""
        is_number = self.cells.field is not None and self.cells.field.kind == "number"
        is_apt = not is_number or self.place.column == 0 or titles.could_be_a_key(self.heading)
        repeats = int(np.count_nonzero(self.codes >= 0)) - self.size
        return self.is_declared or (is_apt and repeats <= STRAY * self.size)


class Key:
    """The columns that hold one set of identifiers.

    Attributes:
        home: The column whose file has one row for each identifier, if there is one.
        name: That of the rows which the identifiers stand for: the home's file, if there is one.
        codes: For each column, the identifier of each row, or -1.
        texts: The identifiers, by code.
    """

    def __init__(self, columns: Sequence[Coded], home: Coded | None, name: str) -> None:
        self.home, self.name = home, name
        self.columns = sorted(columns, key=lambda column: column is not home)
        self.codes: dict[Place, Array] = {columns[0].place: columns[0].codes}
        self.texts: pa.Array = columns[0].texts
        if len(columns) > 1:
            self._merge_spellings()

    def _merge_spellings(self) -> None:
        names = pa.concat_arrays([column.names for column in self.columns])
        merged = names.dictionary_encode().indices.to_numpy()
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
        rows = np.full(self.size + 1, -1)
        rows[self.codes[self.home.place]] = np.arange(len(self.home.codes))
        return rows[:-1]

    def rows(self, column: Coded) -> Array:
        """The row that each of the column's cells refers to, or -1."""
        return follow(self.codes[column.place], self.row_of_code)

    @cached_property
    def by_file(self) -> dict[str, Coded]:
        """In each file, the column that says whose a row is, as "patient" and not "mother" does."""

        def merit(column: Coded) -> tuple[bool, bool, int]:
            is_named = _headings_agree(column, self.columns[0]) or column is self.columns[0]
            return column is self.home, is_named, int(np.count_nonzero(column.codes >= 0))

        columns = sorted(self.columns, key=merit, reverse=True)
        return {column.file.name: column for column in reversed(columns)}

    @property
    def largest(self) -> int:
        """The whole number up to which all of its columns hold every one."""
        limits = (column.cells.spelling.storage.largest for column in self.columns)
        return min(filter(None, limits), default=_LARGEST)

    @property
    def links_files(self) -> bool:
        return len(self.by_file) > 1

    @property
    def repeats(self) -> bool:
        return not all(column.is_unique for column in self.columns)

    @property
    def holds_names(self) -> bool:
        return all(column.cells.role == "text" for column in self.columns)

    @property
    def is_staff(self) -> bool:
        is_headed = any(map(titles.names_staff, self.titles))
        return is_headed or any(column.has_staff for column in self.columns)

    @property
    def is_headed_as_person(self) -> bool:
        return any(map(titles.names_the_person, self.titles))

    def names_another(self, place: Place) -> bool:
        """Whether a column has other identifiers than its row's own, as "previous visit" has."""
        codes, usual = self.codes[place], self.codes[self.by_file[place.file].place]
        return bool(np.mean((codes != usual)[codes >= 0]) > 0.5)

    @property
    def titles(self) -> list[str]:
        """The headings, and the home's file if its heading says nothing."""
        words = [column.heading for column in self.columns]
        return [*words, self.name] if self.home and titles.is_generic(words[0]) else words


def find_keys(files: Sequence[File], unit: str | None) -> list[Key]:
    """Every identifier of the export, and every other column that links files."""
    columns = [column for file in files for column in _candidates(file, unit, len(files) > 1)]
    linked = {column: [column] for column in columns}
    for first, second in _links(columns, linked, files):
        group = list(dict.fromkeys(linked[first] + linked[second]))
        linked |= dict.fromkeys(group, group)

    keys, names = [], {file.name for file in files}
    for column in columns:
        group = sorted(linked[column], key=columns.index)
        is_named = _is_named(column.cells, column.file, unit)
        is_key = len(group) > 1 or is_named or column.is_identifier or _is_a_name(column)
        if is_key and column is group[0]:
            group = group if len(group) > 1 else [_within_its_site(column)]
            home = _home(group, files)
            name = home.file.name if home else unused_name(column.heading or "key", names)
            names.add(name)
            keys.append(Key(group, home, name))
    return [key for key in keys if not _is_outranked(key, keys, unit)]


def _within_its_site(column: Coded) -> Coded:
    """Where each site numbers its own patients, one number has two sexes, but not at one site."""
    others = dict(enumerate(column.file.columns))
    traits = [x.values for x in others.values() if x.field and titles.names_a_trait(x.heading)]
    sites = [i for i, x in others.items() if x.field and titles.names_a_place(x.heading)]
    is_headed = titles.names_the_person(column.heading) or titles.is_generic(column.heading)
    if not (is_headed and traits and sites) or column.is_unique:
        return column

    def are_people(coded: Coded) -> bool:
        return coded.is_unique or all(nests(coded.codes, pd.factorize(x)[0]) for x in traits)

    options = (Coded(column.file, column.place.column, site) for site in sites)
    return column if are_people(column) else next(filter(are_people, options), column)


def _is_a_name(column: Coded) -> bool:
    """Whether a text that repeats is the whole name of a person, and not only a first name."""
    if column.cells.role != "text" or column.is_unique:
        return False
    is_whole = pc.match_substring_regex(column.texts, r"\S[\s,^@]+\S").true_count > column.size / 2
    return is_whole or titles.names_staff(column.heading) or column.has_staff


def _is_outranked(key: Key, keys: Sequence[Key], unit: str | None) -> bool:
    """Two patients may have one name, so names count only where nothing else tells them apart."""
    is_stated = any(_is_named(column.cells, column.file, unit) for column in key.columns)
    if not key.holds_names or key.is_staff or is_stated:
        return False
    first = key.columns[0]
    return any(
        other.is_headed_as_person or other.by_file[first.file.name].size < first.size / _COVER
        for other in keys
        if not (other.holds_names or other.is_staff) and first.file.name in other.by_file
        if other.repeats and other.by_file[first.file.name].size >= _COVER * first.size
    )


def unused_name(name: str, taken: Mapping[str, object] | set[str]) -> str:
    numbered = (f"{name} {number}" for number in itertools.count(2))
    return next(option for option in itertools.chain([name], numbered) if option not in taken)


def declared_parent(file: File, files: Sequence[File]) -> str | None:
    """The file that the spec says is this one's parent, or "none"."""
    names, parent = [other.name for other in files if other is not file], file.spec.parent
    if parent is None or parent == "none":
        return parent
    if not matching_names(parent, names):
        raise InputError(
            f"The `parent` of {quoted(file.name)} is {quoted(parent)}, which is not another file "
            f"of the export. {suggestion(parent, [*names, 'none'])}"
        )
    return matching_names(parent, names)[0]


def _is_named(cells: Cells, file: File, unit: str | None) -> bool:
    return any(matching_names(name, [cells.heading]) for name in (unit, file.spec.key) if name)


def _candidates(file: File, unit: str | None, may_link: bool) -> Iterator[Coded]:
    if file.spec.key:
        find_name(file.spec.key, [cells.heading for cells in file.columns], quoted(file.name))
    for position, cells in enumerate(file.columns):
        is_stated = cells.role == "identifier" or _is_named(cells, file, unit)
        is_a_name = cells.role == "text" and (
            titles.names_a_name(cells.heading) or Coded(file, position).has_names
        )
        if not (is_stated or is_a_name or (may_link and _could_link(cells, file))):
            continue
        column = Coded(file, position)
        if column.is_declared and column.size < len(column.codes):
            raise InputError(
                f"{quoted(column.heading)} is blank or repeats in {quoted(file.name)}, so it "
                "cannot be the `key`. If it names the person, give it as `unit`."
            )
        if column.size:
            yield column


def _could_link(cells: Cells, file: File) -> bool:
    if cells.field is None or cells.field.kind != "number":
        return cells.field is not None and cells.field.kind == "label"
    is_amount = headings.names_an_amount(cells.heading) or file.spec.column(cells.heading).kind
    return not is_amount and not (cells.values % 1 > 0).any()


def _links(
    columns: Sequence[Coded], linked: Mapping[Coded, list[Coded]], files: Sequence[File]
) -> Iterator[tuple[Coded, Coded]]:
    """The pairs of columns that hold the same identifiers. The caller joins them in `linked`.

    Counters such as 1 to 300 overlap whatever they count. Unless the headings agree, a column is
    linked to one only if their ranges are the same and nothing surer links the two files.
    """
    fits: dict[Coded, list[Coded]] = {}
    lists = {column for column in columns if column.lists_a_key}
    for column, target in itertools.permutations(columns, 2):
        if not _could_refer(column, target, target in lists) or _overlap(column, target) is None:
            continue
        if _is_sure(column, target):
            yield column, target
        elif target in lists and _may_refer(column, target) and _has_the_range(column, target):
            fits.setdefault(column, []).append(target)

    for column in sorted(fits, key=lambda column: not titles.could_be_a_key(column.heading)):
        targets = [t for t in fits[column] if all(c.file is not column.file for c in linked[t])]
        if targets and len(linked[column]) == 1:
            yield column, _only_target(column, targets, linked, files)


def _could_refer(column: Coded, target: Coded, is_a_list: bool) -> bool:
    """Within one file, as "previous visit" does to "visit"."""
    are_identifiers = column.is_identifier and target.is_identifier
    if titles.is_an_index(column.heading):
        return False
    if column.file is target.file:
        return are_identifiers and is_a_list
    is_namesake = name_key(column.heading) == name_key(target.heading)
    return are_identifiers or is_a_list or (is_namesake and target.cells.field is None)


def _only_target(
    column: Coded, targets: list[Coded], linked: Mapping[Coded, list[Coded]], files: Sequence[File]
) -> Coded:
    parent = declared_parent(column.file, files)
    targets = [target for target in targets if target.file.name == parent] or targets
    if any(target not in linked[targets[0]] for target in targets):
        raise InputError(
            f"{quoted(column.heading)} in {quoted(column.file.name)} could refer to any of "
            f"{listing(target.file.name for target in targets)}. Say which, with `parent` under "
            f"[tables.{column.file.name}] in the spec."
        )
    return targets[0]


def _overlap(column: Coded, target: Coded) -> tuple[Array, pd.Index] | None:
    """A sample of the smaller column's values, and the larger's, if most of those are in these."""
    smaller, larger = sorted([column.index, target.index], key=len)
    size = min(len(smaller), _SAMPLE)
    smaller = smaller[np.random.default_rng(0).choice(len(smaller), size, replace=False)]
    if smaller.dtype != larger.dtype:
        smaller = pd.Index(smaller.astype(str), dtype=object)
        if larger.dtype == np.int64:
            smaller = pd.Index([int(x) if x.isdecimal() and len(x) < 19 else -9 for x in smaller])
    sample = smaller.to_numpy()
    return (sample, larger) if _count_in(sample, larger) >= _OVERLAP * len(sample) else None


def _count_in(values: Array, index: pd.Index) -> int:
    return int(np.count_nonzero(index.get_indexer(values) >= 0))


def _is_sure(column: Coded, target: Coded) -> bool:
    """Whether an overlap is no accident. Numbers could overlap as often as their neighbours do."""
    sample, index = _overlap(column, target) or (np.empty(0), column.index)
    if index.dtype != np.int64:
        return column.size > 2 or _headings_agree(column, target)
    neighbours = _count_in(sample - 1, index) + _count_in(sample + 1, index)
    chance = (neighbours + 1) / (2 * len(sample) + 2)
    if bdtrc(_count_in(sample, index) - 1, len(sample), chance) < _NO_ACCIDENT:
        return True
    is_apt = column.is_identifier or headings.ends_in_id(column.heading) or column.cells.is_code
    return _headings_agree(column, target) and (is_apt or _has_the_range(column, target))


def _headings_agree(column: Coded, target: Coded) -> bool:
    """Each file may have an "id" of its own, but one that repeats is another file's."""
    if name_key(column.heading) == name_key(target.heading) and not column.lists_a_key:
        return True
    if titles.is_generic(target.heading):
        return titles.names_the_file(column.heading, target.file.name)
    return name_key(column.heading).endswith(name_key(target.heading))


def _may_refer(column: Coded, target: Coded) -> bool:
    """Whether a column of small numbers could be more than a score or another file's counter."""
    if column.file is target.file:
        return False
    if column.is_unique or titles.is_an_index(target.heading):
        return name_key(column.heading) == name_key(target.heading)
    if column.is_identifier or titles.could_be_a_key(column.heading):
        return True
    is_declared = bool(matching_names(column.file.spec.parent or "", [target.file.name]))
    is_covered = target.size > FEW and column.size >= _COVER * target.size
    return is_covered and (is_declared or column.cells.is_code)


def _has_the_range(column: Coded, target: Coded) -> bool:
    """Whether the column's values spread as widely as a random sample of the target's would."""
    if column.index.dtype != target.index.dtype:
        return False
    values, listed = column.index.to_numpy(), target.index.to_numpy()
    values = values[target.index.get_indexer(values) >= 0]
    if len(values) < _COVER * column.size:
        return False
    spanned = np.mean((listed >= values.min()) & (listed <= values.max()))
    return bool(spanned >= _COVER or len(values) * spanned ** (len(values) - 1) > _SAME_RANGE)


def _home(columns: Sequence[Coded], files: Sequence[File]) -> Coded | None:
    """The column that lists the identifiers, each once. Of several, the others are its children."""

    def is_under(column: Coded, other: Coded) -> bool:
        """As the spec says, and by this key: a visit is not under a patient's "last visit"."""
        is_alike = other.is_declared or _headings_agree(column, other) or other.size >= column.size
        return is_alike and declared_parent(column.file, files) == other.file.name

    unique = [c for c in columns if c.is_unique and not any(is_under(c, x) for x in columns)]
    if not unique:
        return None
    most = max(column.size for column in unique)

    def merit(column: Coded) -> tuple[bool, bool, int, int, int]:
        name = column.file.name
        is_parent = any(is_under(other, column) for other in columns)
        is_complete = column.size >= (1 - STRAY) * most
        is_named = titles.is_generic(column.heading) or titles.names_the_file(column.heading, name)
        has_a_parent = any(
            cells.role == "identifier" and np.nanmax(cells.values) + 1 < len(cells.values)
            for cells in column.file.columns
        )
        return is_parent, is_complete, is_named + has_a_parent, column.size, -len(name)

    home = max(unique, key=merit)
    is_listed = home.size >= _COVER * max(column.size for column in columns)
    return home if is_listed or home.is_declared or merit(home)[0] else None
