"""Keys that many people share, such as codes, sites and clinicians, and their lookup tables."""

import itertools
import re
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.files import Cells, File, says_nothing
from ihh_er.export.files.names import tells_of_a_person
from ihh_er.export.gate import Gate
from ihh_er.export.layout.columns import Listed, OutputColumn, Placeholder
from ihh_er.export.layout.groups import as_codes, inverse
from ihh_er.export.layout.identifiers import pattern_of
from ihh_er.export.layout.keys import Key, Place, by_place
from ihh_er.export.layout.labels import (
    SHARED_LABEL,
    Pooled,
    are_numbers,
    is_boolean,
    longest_prefixes,
)
from ihh_er.export.layout.tree import Tree
from ihh_er.schema.spec import listed as names_in

REMOVED = "Placeholder"  # in place of a description that tells of a person

_MOST_WORDS = 12  # of a title that are compared with others, which bounds the time
_TOO_SHORT = 4  # letters, as in "with", to say anything alone


class SharedKey:
    """A key whose values are labels.

    Attributes:
        labels: By code. They are made up if the key's values are identifiers, and not codes.
        spare: One more that is made up, to stand for the rare ones.
        shown: The codes that the stand-in has.
        added: The labels that it has in place of the others.
    """

    def __init__(self, key: Key) -> None:
        self.key, self.shown, self.added = key, set[int](), list[str]()
        self.labels: list[str] = key.texts.to_pylist()
        self.spare: str | None = None
        self._has_prefixes = False
        is_public = any(column.file.spec.public for column in key.columns)
        if not is_public and any(column.cells.field is None for column in key.columns):
            *self.labels, self.spare = _made_up(key).to_pylist()

    def show(self, labels: Pooled) -> None:
        self.shown.update(labels.shown.tolist())
        self._has_prefixes |= bool(labels.prefixes)
        shared = [labels.shared] if labels.shared else []
        self.added = list(dict.fromkeys([*labels.prefixes, *self.added, *shared]))

    def rows_of_added(self) -> list[Array]:
        """For each added label, the lookup table's rows for the rare codes that it stands for.

        It has none if the table lacks one of those codes, since the others may be one person's.
        """
        codes = np.arange(len(self.labels) if self._has_prefixes else 0)
        rare = codes[~np.isin(codes, list(self.shown))]
        prefixes = longest_prefixes([self.labels[code] for code in rare], self.added)
        row_of = inverse(self.key.codes[self.key.columns[0].place], len(self.labels))
        members = (row_of[rare[prefixes == i]] for i in range(len(self.added)))
        return [rows if rows.min(initial=0) >= 0 else rows[:0] for rows in members]

    def listed_rows(self) -> Array:
        """The rows of the lookup table that are shown."""
        return np.flatnonzero(np.isin(self.key.codes[self.key.columns[0].place], list(self.shown)))


def is_shared(key: Key, tree: Tree, min_people: int) -> bool:
    """Whether a key is a lookup table's, or most of its rows have a value of many people."""
    columns = [column for column in key.columns if column.file.name in tree.parents]
    if key.name in tree.parents or key.home or any(x.file.spec.public for x in key.columns):
        return key.name not in tree.parents and key.links_files
    file, name = key.columns[0].file, key.columns[0].cells.name
    spells_a_key = any(f"{{{name}}}" in (cells.rules.made_of or "") for cells in file.columns)
    if not columns or name in names_in(file.spec.key) or spells_a_key:
        return False
    plate = columns[0].file.name
    codes, gate = key.codes[columns[0].place][tree.rows[plate]], tree.gate(plate, min_people)
    holders = gate.holders(codes, key.size)[codes[codes >= 0]]  # of each row's value
    people = np.median(holders) if len(holders) else 0
    return bool(people >= 2 and gate.admits(people))


def _made_up(key: Key) -> pa.Array:
    """A label for each of the key's values, and one more."""
    ranks, cells = np.arange(key.size + 1), key.columns[-1].cells
    if any(column.cells.role == "text" for column in key.columns):
        return placeholder(cells, "").texts(ranks)
    pattern = pattern_of(key.texts, Gate(ranks[:-1], 1), key.texts[:0])
    seed = zlib.crc32(key.name.encode())
    return pattern.within(key.largest, len(ranks)).texts(ranks, len(ranks), seed)


def placeholder(cells: Cells, plate: str) -> Placeholder:
    """What stands for a text. An address for email stays one."""
    if all("@" in text for text in cells.texts[:100].to_pylist()):
        return Placeholder(plate, "placeholder{}@example.invalid")
    return Placeholder(plate)


def listed_columns(
    files: Sequence[File], shared: Mapping[Place, SharedKey]
) -> dict[str, tuple[OutputColumn, ...]]:
    """The columns of each lookup table, with the rows that the stand-in refers to.

    A public table has all of its rows.
    """
    distinct = dict.fromkeys(shared.values())
    keys = {file.name: [x for x in distinct if x.key.name == file.name] for file in files}

    def rows_of(file: File) -> Array:
        rows = [np.arange(file.size if file.spec.public else 0)]
        return np.unique(np.concatenate(rows + [key.listed_rows() for key in keys[file.name]]))

    for _, file in itertools.product(files, files):  # one may refer to another, as staff to sites
        for place, key in shared.items():
            if place.file == file.name != key.key.name:
                rows = rows_of(file)
                codes = _links(file, place, key, keys[file.name])[rows if len(rows) else slice(1)]
                key.shown.update(codes[codes >= 0].tolist())
    return {file.name: _columns(file, rows_of(file), keys[file.name], shared) for file in files}


def _links(file: File, place: Place, key: SharedKey, own_keys: Sequence[SharedKey]) -> Array:
    """The code in each row. A detail of the staff's that is not `public` is the same for all."""
    codes = key.key.codes[place]
    if file.spec.lookup != "staff" or key in own_keys or file.columns[place.column].rules.public:
        return codes
    return np.full_like(codes, np.bincount(codes + 1).argmax() - 1)


def _columns(
    file: File, rows: Array, own_keys: Sequence[SharedKey], shared: Mapping[Place, SharedKey]
) -> tuple[OutputColumn, ...]:
    """An added row has what the first shown row has, but for its key and its descriptions."""
    added = max((len(key.added) for key in own_keys), default=0)
    copied = np.append(rows, np.full(added, rows[0] if len(rows) else 0))
    members = max((key.rows_of_added() for key in own_keys), key=len, default=[])
    columns = []
    for place, cells in by_place(file).items():
        spelling = cells.spelling
        if cells.role == "empty":
            listed = Listed((None,) * len(copied))
        elif key := shared.get(place):
            codes = _links(file, place, key, own_keys)[copied]
            texts = [key.labels[code] if code >= 0 else None for code in codes]
            if key.key.home and key.key.home.place == place:
                texts[len(rows) :] = [*key.added, *[None] * (added - len(key.added))]
            elif key.added and not file.spec.public:  # a hidden doctor works at a hidden site
                texts[len(rows) :] = key.added[-1:] * added
            listed = Listed(tuple(texts), is_made_up=key.spare is not None)
        elif file.spec.public or cells.rules.public:
            listed, spelling = _copy(cells, rows, members), replace(spelling, placeholder=None)
            is_a_place, texts = file.spec.lookup == "places", list(listed.texts)
            for i, text in enumerate(() if file.spec.public else listed.texts):
                if text and tells_of_a_person(text, is_of_a_place=is_a_place):
                    texts[i] = REMOVED
            listed = replace(listed, texts=tuple(texts))
        else:
            listed = _made_up_cells(cells, len(copied))
        if not (file.spec.public or len(cells.texts) or cells.role == "empty"):
            spelling = spelling.without([x for x in spelling.words if not says_nothing(x)])
        if not listed.numbers:
            shown = [text for text in dict.fromkeys(listed.texts) if text is not None]
            spelling = spelling.only(() if spelling.placeholder else shown)
        columns.append(OutputColumn(spelling, listed))
    return tuple(columns)


def _copy(cells: Cells, rows: Array, members: Sequence[Array]) -> Listed:
    """The cells of these rows, and then one that stands for the rows of each of `members`."""
    values = cells.values[np.append(rows, np.full(len(members), rows[0] if len(rows) else 0))]
    if not len(cells.texts):
        known = np.sort(cells.values[~np.isnan(cells.values)])
        values[len(rows) :] = known[len(known) // 2] if len(known) else np.nan
        return Listed(numbers=tuple(None if np.isnan(x) else x for x in values.tolist()))
    labels = cells.texts.to_pylist()
    texts = [labels[code] if code >= 0 else None for code in as_codes(values)]
    if not (are_numbers(labels) or is_boolean(labels)):
        of_rows = np.array([*labels, ""], object)[as_codes(cells.values)]
        titles = (of_rows[own].tolist() for own in members)
        texts[len(rows) :] = map(_shared_title, titles)
    return Listed(tuple(texts))


def _shared_title(titles: Sequence[str]) -> str:
    """Returns the longest run of words that all of the titles have, which is no one code's.

    >>> _shared_title(["Septicemia due to anaerobes", "Other specified septicemias"])
    'Other (rare): Septicemia'
    """
    if len(titles) < 2 or not all(titles):
        return SHARED_LABEL
    if len(set(titles)) == 1:
        return titles[0]
    words = min(titles, key=len).split()[:_MOST_WORDS]
    ends = itertools.combinations(range(len(words) + 1), 2)
    runs = (" ".join(words[start:stop]).strip(",;:") for start, stop in ends)
    for run in sorted(filter(None, runs), key=len, reverse=True):
        pattern = re.compile(rf"(?i)(?<!\w){re.escape(run)}s?(?!\w)")
        if len(run) > _TOO_SHORT and all(map(pattern.search, titles)):
            return f"{SHARED_LABEL}: {run}"
    return SHARED_LABEL


def _made_up_cells(cells: Cells, size: int) -> Listed:
    """Cells of the column's type that say nothing, not even which of the real ones are blank."""
    ranks, labels = np.arange(size), cells.texts.to_pylist()
    if not labels:
        return Listed(numbers=(0.0,) * size, is_made_up=True)
    if cells.role == "identifier":
        pattern = pattern_of(cells.texts, Gate(np.arange(len(labels)), 1), cells.texts[:0])
        texts = pattern.texts(ranks, size, seed=1).to_pylist()
    elif are_numbers(labels) or is_boolean(labels):
        texts = ["False" if is_boolean(labels) else "0"] * size
    else:
        texts = placeholder(cells, "").texts(ranks).to_pylist()
    return Listed(tuple(texts), is_made_up=True)
