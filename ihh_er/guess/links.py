"""`references` and `key`: which columns hold the same identifiers, and which lists them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.files import File
from ihh_er.export.layout.groups import STRAY, nests
from ihh_er.export.layout.keys import Coded, Key, Place, by_place, targets_of, unique_sets
from ihh_er.export.layout.tree import mend
from ihh_er.guess import headings, signs
from ihh_er.guess.draft import Draft
from ihh_er.guess.lookups import Description
from ihh_er.schema.column import FEW
from ihh_er.tables.cells.identifiers import folded_keys

_SAMPLE = 1_000  # values, which measure an overlap to within 0.03
_OVERLAP = 0.5  # of the smaller column's values: most of them
_OVERLAP_OF_HEADS = 0.005  # where only the first rows are read, of up to 200 times as many
COVER = 0.8  # of a key's values; a file that lists fewer is an optional table, and not their list
_NO_ACCIDENT = 1e-6  # a chance small enough for the thousands of pairs of columns that are tried
_SAME_RANGE = 1e-3  # the chance at which values are too narrow to be a sample of a key's


class Linkable(Coded):
    """A column that may be linked to others."""

    @cached_property
    def index(self) -> pd.Index:
        """The distinct values in one spelling, as integers if all are."""
        names = folded_keys(self.texts)
        is_integer = pc.match_substring_regex(names, r"^\d{1,18}$")
        names = names.cast(pa.int64()) if pc.all(is_integer).as_py() else names
        return pd.Index(names.to_numpy(zero_copy_only=False)).unique()

    @property
    def is_identifier(self) -> bool:
        return self.cells.role == "identifier"

    @cached_property
    def is_declared(self) -> bool:
        return (self.place.column,) in unique_sets(self.file)

    @cached_property
    def is_a_list(self) -> bool:
        """Whether other files might refer to its values. A few rows may be there twice."""
        is_number = self.cells.field is not None and self.cells.field.kind == "number"
        is_apt = not is_number or self.place.column == 0 or headings.could_be_a_key(self.heading)
        repeats = int(np.count_nonzero(self.codes >= 0)) - self.size
        return self.is_declared or (is_apt and repeats <= STRAY * self.size)

    def is_under(self, other: "Linkable") -> bool:
        """Whether the spec says that the other's table is the parent of this one's."""
        return bool(matching_names(self.file.spec.parent or "", [other.file.stem]))


def guess_links(draft: Draft) -> None:
    """Makes each linked column refer to one of its group, and gives the tables their keys."""
    files, targets = draft.files, targets_of(draft.files)
    columns = {x.place: x for file in files for x in _linkable(file, targets, len(files) > 1)}
    groups, doubts = {column: [column] for column in columns.values()}, dict[Linkable, str]()
    stated = [(columns[x], columns[y], "") for x, y in targets.items() if {x, y} <= columns.keys()]
    for first, second, doubt in itertools.chain(stated, _links(groups)):
        doubts = {first: doubt, second: doubt} | doubts
        group = sorted({*groups[first], *groups[second]}, key=[*groups].index)
        groups |= dict.fromkeys(group, group)

    homes = []
    for group in (group for column, group in groups.items() if column is group[0]):
        free = [column for column in group if column.place not in targets] or group
        home = _home(free, group, draft)
        target = home or free[0]
        for column in (column for column in free if column is not target):
            draft.set(column.cells, doubts[column], references=draft.name_of(target.cells))
        if home and (group[1:] or home.cells.rules.kind in ("identifier", "name")):
            homes.append(home)
    homes.sort(key=lambda home: (-len(groups[home]), not signs.is_filled(home)))
    for file in files:
        declared = {position for positions in unique_sets(file) for position in positions}
        names = [x.cells.name for x in homes if x.file is file and x.place.column not in declared]
        key = names.pop(0) if names and not file.spec.key else None
        draft.set_table(file.stem, key=key, unique=names)


def _linkable(file: File, targets: Mapping[Place, Place], may_link: bool) -> Iterator[Linkable]:
    for place, cells in by_place(file).items():
        kind = cells.rules.kind
        if cells.field is None:
            could_link = kind != "text" or headings.names_a_name(cells.heading)
        elif cells.field.kind == "number":
            is_stated = kind == "number" and not cells.is_guessed
            is_amount = is_stated or headings.names_an_amount(cells.heading)
            could_link = may_link and not is_amount and not (cells.values % 1 > 0).any()
        else:
            could_link = may_link and cells.field.kind == "label"
        if cells.role != "empty" and (could_link or place in {*targets, *targets.values()}):
            yield Linkable(file, place.column)


def _links(groups: Mapping[Linkable, list[Linkable]]) -> Iterator[tuple[Linkable, Linkable, str]]:
    """The pairs that hold the same identifiers, with any doubt. The caller joins their `groups`.

    Counters such as 1 to 300 overlap whatever they count. Unless the headings agree, a column is
    linked to one only if their ranges are the same and nothing surer links the two files.
    """
    fits: dict[Linkable, list[Linkable]] = {}
    for column, target in itertools.permutations(list(groups), 2):
        if target in groups[column] or not _could_refer(column, target):
            continue
        if (chance := _chance_of_overlap(column, target)) is None:
            continue
        is_apt = column.is_identifier or headings.ends_in_id(column.heading) or column.cells.is_code
        if chance < _NO_ACCIDENT:
            yield column, target, ""
        elif _headings_agree(column, target) and (is_apt or _has_the_range(column, target)):
            yield column, target, "the values could overlap by chance, but the headings agree"
        elif target.is_a_list and _may_refer(column, target):
            fits.setdefault(column, []).append(target)

    for column in sorted(fits, key=lambda column: not headings.could_be_a_key(column.heading)):
        joined = [x for x in fits[column] if any(y.file is column.file for y in groups[x])]
        targets = [x for x in fits[column] if x.file is column.file or x not in joined]
        targets = [x for x in targets if not _is_another_counter(column, x, groups)]
        targets = [target for target in targets if column.is_under(target)] or targets
        if not targets or len(groups[column]) > 1:
            continue
        if any(target not in groups[targets[0]] for target in targets):
            keys = {column.cells.name: {"references": targets[0].cells.full_name}}
            raise InputError(
                f"{quoted(column.cells.full_name)} could refer to any of "
                f"{listing(target.cells.full_name for target in targets)}. Say which in the spec, "
                f'or "none", as in:{mend(column.file.stem, columns=keys)}'
            )
        yield column, targets[0], "only the range of its values says so"


def _could_refer(column: Linkable, target: Linkable) -> bool:
    """Within one file, as "previous visit" does to "visit"."""
    are_identifiers = column.is_identifier and target.is_identifier
    if column.cells.rules.references or headings.is_an_index(column.heading):
        return False
    if target.cells.rules.references == "none" and not target.is_declared:
        return False
    if column.file is target.file:
        return are_identifiers and target.is_a_list
    is_namesake = name_key(column.heading) == name_key(target.heading)
    return are_identifiers or target.is_a_list or (is_namesake and target.cells.field is None)


def _chance_of_overlap(column: Linkable, target: Linkable) -> float | None:
    """How likely so many shared values are by accident, or None if most are not shared.

    Numbers could be shared as often as their neighbours are.
    """
    smaller, index = sorted([column.index, target.index], key=len)
    size = min(len(smaller), _SAMPLE)
    smaller = smaller[np.random.default_rng(0).choice(len(smaller), size, replace=False)]
    if smaller.dtype != index.dtype:
        smaller = pd.Index(smaller.astype(str), dtype=object)
        if index.dtype == np.int64:
            smaller = pd.Index([int(x) if x.isdecimal() and len(x) < 19 else -9 for x in smaller])

    def shared(values: Array) -> int:
        return int(np.count_nonzero(index.get_indexer(values) >= 0))

    sample = smaller.to_numpy()
    is_cut = column.file.is_cut or target.file.is_cut
    if shared(sample) < (max(_OVERLAP_OF_HEADS * size, 3) if is_cut else _OVERLAP * size):
        return None
    if index.dtype != np.int64:
        return 0.0 if column.size > 2 or _headings_agree(column, target) else 1.0
    chance = (shared(sample - 1) + shared(sample + 1) + 1) / (2 * size + 2)
    return float(bdtrc(shared(sample) - 1, size, chance))


def _headings_agree(column: Linkable, target: Linkable) -> bool:
    """Each file may have an "id" of its own, but one that repeats is another file's."""
    if name_key(column.heading) == name_key(target.heading) and not column.is_a_list:
        return True
    if headings.is_generic(target.heading):
        return headings.names_the_file(column.heading, target.file.name)
    return name_key(column.heading).endswith(name_key(target.heading))


def _may_refer(column: Linkable, target: Linkable) -> bool:
    """Whether a column of small numbers could be more than a score or another file's counter."""
    if column.size <= 2:  # any two values lie in the range of some counter
        return False
    if column.file is target.file:  # only some rows have a mother or a twin
        is_apt = not signs.is_filled(column) and not headings.names_the_person(column.heading)
        return is_apt and bool(np.mean(target.index.get_indexer(column.index) < 0) <= STRAY)
    if not _has_the_range(column, target):
        return False
    if column.is_unique or headings.is_an_index(target.heading):
        return name_key(column.heading) == name_key(target.heading)
    if column.is_identifier or headings.could_be_a_key(column.heading):
        return True
    is_covered = target.size > FEW and column.size >= COVER * target.size
    return is_covered and (column.is_under(target) or column.cells.is_code)


def _is_another_counter(
    column: Linkable, target: Linkable, groups: Mapping[Linkable, list[Linkable]]
) -> bool:
    """Whether a file that has other links only numbers its own rows in this column.

    If both files have one of those links, rows with the same number must agree in it.
    """

    def codes(*columns: Linkable) -> Array:
        return np.concatenate([*Key(columns, False, "").codes.values()])

    links = [x for x in groups if x.file is column.file and groups[x][1:]]
    if not (column.is_unique and links) or column.file is target.file:
        return False
    if shared := [(x, y) for x in links for y in groups[x] if y.file is target.file]:
        return not all(nests(codes(column, target), codes(*pair)) for pair in shared)
    return not _has_the_range(column, target, 1 - STRAY)


def _has_the_range(column: Linkable, target: Linkable, cover: float = COVER) -> bool:
    """Whether the column's values spread as widely as a random sample of the target's would."""
    if column.index.dtype != target.index.dtype:
        return False
    values, listed = column.index.to_numpy(), target.index.to_numpy()
    values = values[target.index.get_indexer(values) >= 0]
    if len(values) < cover * column.size:
        return False
    spanned = np.mean((listed >= values.min()) & (listed <= values.max()))
    return bool(spanned >= cover or len(values) * spanned ** (len(values) - 1) > _SAME_RANGE)


def _home(options: Sequence[Linkable], group: Sequence[Linkable], draft: Draft) -> Linkable | None:
    """The column that lists a group's identifiers. Of several, the others are its children."""

    def is_under(column: Linkable, other: Linkable) -> bool:
        """As the spec says, and by this key: a visit is not under a patient's "last visit"."""
        is_alike = other.is_declared or _headings_agree(column, other) or other.size >= column.size
        return is_alike and column.is_under(other)

    def is_a_dictionary(column: Linkable) -> bool:
        """One may have a code twice, as it is in two versions of a classification."""
        key = Key([column, *(x for x in group if x is not column)], True, column.file.name)
        return column.is_a_list and key.links_files and Description(key).is_a_dictionary

    options = [x for x in options if not any(is_under(x, other) for other in group)]
    unique = [x for x in options if x.is_unique] or list(filter(is_a_dictionary, options))
    if not unique:
        return None
    most = max(column.size for column in unique)

    def merit(column: Linkable) -> tuple[bool, bool, int, int, int]:
        name, heading = column.file.name, column.heading
        is_target = column.cells.full_name in (other.cells.rules.references for other in group)
        is_parent = is_target or any(is_under(other, column) for other in group)
        is_complete = column.size >= (1 - STRAY) * most
        is_named = headings.is_generic(heading) or headings.names_the_file(heading, name)
        has_a_parent = any(
            cells.role == "identifier" and np.nanmax(cells.values) + 1 < len(cells.values)
            for cells in column.file.columns
        )
        return is_parent, is_complete, is_named + has_a_parent, column.size, -len(name)

    home = max(unique, key=merit)
    if not home.is_unique:
        draft.set_table(home.file.stem, "it has titles for codes", lookup="codes")
    is_listed = home.size >= COVER * max(column.size for column in group)
    return home if is_listed or home.is_declared or home.file.is_lookup or merit(home)[0] else None
