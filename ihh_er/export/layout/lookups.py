"""Keys that many people share, such as codes, sites and clinicians, and their lookup tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.export.files import Cells, File, says_nothing, titles
from ihh_er.export.gate import Gate
from ihh_er.export.layout.columns import Column, Listed, Placeholder
from ihh_er.export.layout.groups import as_codes
from ihh_er.export.layout.identifiers import pattern_of
from ihh_er.export.layout.keys import Key, Place
from ihh_er.export.layout.labels import SHARED_LABEL, Pooled, are_numbers, is_boolean
from ihh_er.tables.kinds import headings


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
        self.is_staff = key.is_staff or titles.names_staff(key.name)
        self.labels: list[str] = key.texts.to_pylist()
        self.spare: str | None = None
        if self.is_staff or _are_identifiers(key):
            *self.labels, self.spare = _made_up(key).to_pylist()

    def show(self, labels: Pooled) -> None:
        self.shown.update(labels.shown.tolist())
        if labels.shared is not None and labels.shared not in self.added:
            self.added.append(labels.shared)

    def listed_rows(self) -> Array:
        """The rows of the lookup table that are shown."""
        rows = self.key.row_of_code[sorted(self.shown)]
        return np.sort(rows[rows >= 0])


def _made_up(key: Key) -> pa.Array:
    """A label for each of the key's values, and one more."""
    ranks, cells = np.arange(key.size + 1), key.columns[-1].cells
    if any(column.cells.role == "text" for column in key.columns):
        return placeholder(cells, "").texts(ranks)
    pattern = pattern_of(key.texts, Gate(ranks[:-1], 1), key.texts[:0])
    return pattern.within(key.largest, len(ranks)).texts(ranks, len(ranks), seed=0)


def _are_identifiers(key: Key) -> bool:
    if any(map(titles.names_a_code, key.titles)):
        return False
    return any(column.seems_personal for column in key.columns if column is not key.home)


def placeholder(cells: Cells, plate: str) -> Placeholder:
    """What stands for a text. An address for email stays one."""
    if all("@" in text for text in cells.texts[:100].to_pylist()):
        return Placeholder(plate, "placeholder{}@example.invalid")
    return Placeholder(plate)


def listed_columns(
    files: Sequence[File], shared: Mapping[Place, SharedKey]
) -> dict[str, tuple[Column, ...]]:
    """The columns of each lookup table, with the rows that the stand-in refers to."""
    keys = {
        file.name: [k for k in dict.fromkeys(shared.values()) if k.key.name == file.name]
        for file in files
    }

    def rows_of(name: str) -> Array:
        return np.unique(np.concatenate([np.empty(0, int), *(k.listed_rows() for k in keys[name])]))

    for _ in files:  # one table may refer to another, as clinicians do to sites
        for place, key in shared.items():
            if place.file in keys and place.file != key.key.name:
                rows = rows_of(place.file)
                codes = key.key.codes[place][rows if len(rows) else slice(1)]
                key.shown.update(codes[codes >= 0].tolist())
    return {
        file.name: _columns(file, rows_of(file.name), keys[file.name], shared) for file in files
    }


def _columns(
    file: File, rows: Array, own_keys: Sequence[SharedKey], shared: Mapping[Place, SharedKey]
) -> tuple[Column, ...]:
    """An added row has what the first shown row has, but for its key and its descriptions."""
    added = max((len(key.added) for key in own_keys), default=0)
    copied = np.append(rows, np.full(added, rows[0] if len(rows) else 0))
    is_staff = any(key.is_staff for key in own_keys)
    columns = []
    for position, cells in enumerate(file.columns):
        place, spelling = Place(file.name, position), cells.spelling
        key = shared.get(place)
        if key is not None:
            texts = [
                key.labels[code] if code >= 0 else None for code in key.key.codes[place][copied]
            ]
            if key.key.home and key.key.home.place == place:
                texts[len(rows) :] = [*key.added, *[None] * (added - len(key.added))]
        elif cells.field is not None and cells.field.kind != "label":
            spelling = spelling.without([x for x in spelling.words if not says_nothing(x)])
            columns.append(Column(spelling, _numbers(cells.values, copied, len(rows), is_staff)))
            continue
        else:
            texts = _texts(cells, copied, len(rows), is_staff)
        shown = [text for text in dict.fromkeys(texts) if text is not None]
        spelling = spelling.only(() if spelling.placeholder else shown)
        columns.append(Column(spelling, Listed(tuple(texts))))
    return tuple(columns)


def _numbers(values: Array, rows: Array, real: int, is_staff: bool) -> Listed:
    """The staff are people too, so each of them has the median."""
    known = np.sort(values[~np.isnan(values)])
    numbers = values[rows]
    numbers[0 if is_staff else real :] = known[len(known) // 2] if len(known) else np.nan
    return Listed(
        numbers=tuple(None if np.isnan(number) else number for number in numbers.tolist())
    )


def _texts(cells: Cells, rows: Array, real: int, is_staff: bool) -> list[str | None]:
    codes, heading = as_codes(cells.values[rows]), cells.heading
    if cells.role == "empty":
        return [None] * len(rows)
    is_personal = headings.names_a_contact_detail(heading) or headings.names_a_coordinate(heading)
    is_a_name = is_staff and (cells.field is None or headings.is_only_name(heading))
    is_a_name |= titles.names_a_member_of_staff(heading)
    if cells.role == "identifier" and titles.could_be_a_key(heading) and not is_personal:
        pattern = pattern_of(cells.texts, Gate(np.arange(len(cells.texts)), 1), cells.texts[:0])
        return pattern.texts(np.arange(len(rows)), len(rows), seed=1).to_pylist()
    if is_personal or is_a_name:
        return placeholder(cells, "").texts(np.arange(len(rows))).to_pylist()
    texts = cells.texts.take(pa.array(codes, mask=codes < 0)).to_pylist()
    labels = cells.texts.to_pylist()
    if not (are_numbers(labels) or is_boolean(labels)):
        texts[real:] = [SHARED_LABEL] * (len(rows) - real)
    return texts
