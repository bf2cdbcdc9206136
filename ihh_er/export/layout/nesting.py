"""Which rows belong to which: the person, the plates below, and the lookup tables beside them.

A *level* is a file's rows, or the values of a repeating key that has no file of its own. One level
*refers* to another if each of its rows leads to one row there. The levels that lead to the person
are plates, and the others that they refer to are shared by many people.
"""

import graphlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.text import find_name
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.files import File, titles
from ihh_er.export.gate import Gate
from ihh_er.export.layout.describing import Description
from ihh_er.export.layout.groups import (
    STRAY,
    Pairs,
    ancestry,
    as_codes,
    as_values,
    commonest_in,
    follow,
    nests,
)
from ihh_er.export.layout.keys import Coded, Key, Place, declared_parent
from ihh_er.export.layout.two_columns import TwoColumnLink
from ihh_er.tables.kinds.profile import FEW

_HOUSEHOLD = 5  # people; a key with fewer for each value could not be shown as a label

References = dict[str, dict[str, Array]]  # by level and by target: the target's row, or -1


class Tree(NamedTuple):
    """The plates, parents first, with their rows in the order of the files.

    Attributes:
        rows: Those of the level that have a parent. The others are orphans.
        parent_rows: For each of those, its parent's position among the parent plate's `rows`.
    """

    parents: dict[str, str | None]
    rows: dict[str, Array]
    parent_rows: dict[str, Array]

    def ancestry(self, plate: str) -> dict[str, Array]:
        return ancestry(plate, self.parents, self.parent_rows)

    def gate(self, plate: str, min_people: int) -> Gate:
        """The gate for a plate's rows, whose people are the rows of the top plate above it."""
        return Gate(list(self.ancestry(plate).values())[-1], min_people)

    def contents(self, plates: Mapping[str, Plate], values: Mapping[str, Rows]) -> Contents:
        """The plates' values, sorted by parent and then in sequence. Ties keep their order."""
        contents, positions = Contents(), dict[str, Array]()
        for name, plate in plates.items():
            parent_rows = self.parent_rows[name]
            if plate.parent is not None:
                parent_rows = positions[plate.parent][parent_rows]
            sequence = [values[name][plate.sequence]] if plate.sequence else []
            rows = np.lexsort([*(sequence or self._starts(plate, plates, values)), parent_rows])
            positions[name] = np.argsort(rows)
            contents[name] = PlateRows(take(values[name], rows), parent_rows[rows])
        parent_rows_of = {name: rows.parent for name, rows in contents.items()}
        for name, plate in plates.items():
            for link, target in ((x, f.refers) for x, f in plate.fields.items() if f.refers):
                ours, theirs = (ancestry(x, self.parents, parent_rows_of) for x in (name, target))
                common = next(above for above in ours if above in theirs)
                rows = follow(as_codes(contents[name].values[link]), positions[target])
                places = rows - np.searchsorted(theirs[common], ours[common])
                is_own = follow(rows, theirs[common]) == ours[common]
                contents[name].values[link] = np.where(is_own, places, np.nan)
        return contents

    def is_beside(self, plate: str, other: str) -> bool:
        """Whether two plates have an ancestor in common, and neither is above the other."""
        ours, theirs = _line(plate, self.parents), _line(other, self.parents)
        return ours[-1] == theirs[-1] and plate not in theirs and other not in ours

    def link(self, plate: str, key: Key, place: Place) -> Array:
        """The values that `contents` takes for a field that refers to the key's plate."""
        rows = follow(key.codes[place], key.row_of_code)[self.rows[plate]]
        return as_values(pd.Index(self.rows[key.name]).get_indexer(rows))

    def _starts(
        self, plate: Plate, plates: Mapping[str, Plate], values: Mapping[str, Rows]
    ) -> list[Array]:
        """When the first child of each row is, which orders stays that have only their moves."""
        for name, child in plates.items():
            is_timed = child.sequence and child.fields[child.sequence].kind == "time"
            if plate.parent and child.parent == plate.name and is_timed:
                starts = np.full(len(self.rows[plate.name]), np.inf)
                np.fmin.at(starts, self.parent_rows[name], values[name][str(child.sequence)])
                return [starts]
        return []


def references_of(
    files: Sequence[File], keys: Sequence[Key], links: Sequence[TwoColumnLink]
) -> References:
    references: References = {file.name: {} for file in files} | {key.name: {} for key in keys}
    for key in keys:
        for file_name, column in key.by_file.items():
            if key.name != file_name:
                references[file_name].setdefault(key.name, key.rows(column))
        for other in keys:
            if key.home is None and other is not key and _lies_within(key, other):
                references[key.name].setdefault(other.name, rows_in(other, key))
    for link in links:
        references[link.child][link.parent] = link.rows({file.name: file for file in files})
    return references


def _side_by_side(inner: Key, outer: Key) -> tuple[Array, Array]:
    """The rows that two keys refer to, in all the files that have both."""
    names = [name for name in inner.by_file if name in outer.by_file]
    inner_rows, outer_rows = (
        np.concatenate([np.empty(0, int), *(key.rows(key.by_file[name]) for name in names)])
        for key in (inner, outer)
    )
    return inner_rows, outer_rows


def _lies_within(inner: Key, outer: Key) -> bool:
    """Whether each of one key's values goes with one of the other's. Never true both ways."""
    inner_rows, outer_rows = _side_by_side(inner, outer)
    if not len(inner_rows) or not nests(inner_rows, outer_rows):
        return False
    if outer.home is not None or not nests(outer_rows, inner_rows):
        return True
    inner_rank, outer_rank = (
        (key.is_headed_as_person, len(key.columns), -key.columns[0].place.column, key.name)
        for key in (inner, outer)
    )
    return inner_rank < outer_rank


def rows_in(outer: Key, inner: Key) -> Array:
    """For each value of the inner key, the outer key's row that it usually goes with."""
    inner_rows, outer_rows = _side_by_side(inner, outer)
    return as_codes(commonest_in(inner_rows, as_values(outer_rows), inner.size))


def find_parents(
    files: Sequence[File], keys: Sequence[Key], references: References, unit: str | None
) -> dict[str, str | None]:
    """The parent of each plate, parents first. The first plate is the people."""
    return _Nesting(files, keys, references).parents(unit)


class _Nesting:
    def __init__(self, files: Sequence[File], keys: Sequence[Key], references: References) -> None:
        self._files, self._keys = {file.name: file for file in files}, keys
        self._references = references
        self._declared = {file.name: declared_parent(file, files) for file in files}
        self._linking = {*self._files, *(key.name for key in keys if key.links_files)}
        self._targets = {level: self._possible_parents(level) for level in references}
        for child, parent in self._declared.items():  # a file's parent is never its child
            if parent in self._targets and child in self._targets[parent]:
                self._targets[parent].remove(child)

    def _possible_parents(self, level: str) -> list[str]:
        parent = self._declared.get(level)
        if parent in self._files and parent not in self._references[level]:
            raise InputError(
                f"The `parent` of {quoted(level)} is {quoted(parent)}, but none of its columns "
                f"holds that file's keys. Name them with `key` under [tables.{parent}]."
            )
        targets = self._references[level]
        return [
            t for t in targets if parent in (None, t) or parent in self._above(t, self._references)
        ]

    @staticmethod
    def _above(level: str, targets: Mapping[str, Sequence[str] | Mapping[str, Array]]) -> set[str]:
        """The level, and all that it leads to."""
        reached, waiting = set(), [level]
        while waiting:
            reached.add(level := waiting.pop())
            waiting += [target for target in targets[level] if target not in reached]
        return reached

    def parents(self, unit: str | None) -> dict[str, str | None]:
        parents: dict[str, str | None] = {}
        waiting = list(self._targets)
        while any(level in self._files for level in waiting):
            top = self._top(waiting, unit if unit == "row" or not parents else None)
            members = [level for level in waiting if top in self._above(level, self._targets)]
            parents |= self._family(top, members)
            reached = {other for level in members for other in self._above(level, self._references)}
            listed = {key.name for key in self._keys if not self._declared.get(key.name)}
            reached = {*members, *(reached & listed)}  # the rest of those are lookup tables
            waiting = [level for level in waiting if level not in reached]
        return parents

    def _top(self, levels: Sequence[str], unit: str | None) -> str:
        """The level that stands for people: a key's, or else the rows of the largest file."""
        keys = [key for key in self._keys if key.name in levels]
        if unit not in (None, "row"):
            by_heading = {c.heading: key for key in reversed(keys) for c in key.columns}
            every_heading = [
                cells.heading for file in self._files.values() for cells in file.columns
            ]
            heading = find_name(unit, dict.fromkeys(every_heading), "the export")
            if heading not in by_heading:
                raise InputError(
                    f"The spec's `unit` is {quoted(unit)}, which is blank in every row."
                )
            return by_heading[heading].name
        keys = [key for key in keys if self._could_be_people(key, unit)]
        files = [level for level in levels if level in self._files]
        unreferred = [f for f in files if not any(f in self._targets[other] for other in files)]
        largest = max(unreferred or files, key=lambda name: self._files[name].size)
        top = self._person(keys).name if keys else largest
        seen = {top}
        while (parent := self._declared.get(top)) in levels and parent not in seen:
            seen.add(top := str(parent))
        return top

    def _could_be_people(self, key: Key, unit: str | None) -> bool:
        if key.home is None and unit == "row" and not key.links_files:
            return False
        if key.is_headed_as_person:
            return True
        if (key.home and not key.links_files) or key.is_staff:
            return False
        if self._has_a_trait(key) or titles.names_the_person(key.name):
            return True
        if self._has_crowds(key):
            return False
        if _lists_records(key):
            return True
        if any(map(titles.names_a_list, key.titles)):
            return False
        if key.home is None:
            column = key.columns[0]
            return key.links_files or (_is_filled(column.codes) and not _is_a_category(column))
        others = [cells for cells in key.home.file.columns if cells is not key.home.cells]
        has_a_name = any(cells.field is None or _is_unique(cells.values) for cells in others)
        has_amounts = any(cells.field and cells.field.kind != "label" for cells in others)
        return has_amounts or not has_a_name or not others

    def _has_a_trait(self, key: Key) -> bool:
        """Whether each of its values has a sex or a date of birth."""
        return any(
            column is key.home or Pairs(key.codes[column.place]).agree_in(cells.values)
            for column in key.by_file.values()
            for cells in column.file.columns
            if titles.names_a_trait(cells.heading)
        )

    def _has_crowds(self, key: Key) -> bool:
        """Whether its values have many rows each, in a file where those differ in sex or birth."""
        return any(
            column.file.size > FEW * column.size and titles.names_a_trait(cells.heading)
            for column in key.by_file.values()
            for cells in column.file.columns
            if cells.field is not None
        )

    def _person(self, keys: Sequence[Key]) -> Key:
        """The likeliest key or, if its values come a few to each of another's, that one."""
        likeliest = max(keys, key=lambda k: (k.is_headed_as_person, self._has_a_trait(k), k.size))

        def is_wider(key: Key) -> bool:
            if key.is_headed_as_person < likeliest.is_headed_as_person:  # as a household is
                return key.size / (1 - STRAY) < likeliest.size < _HOUSEHOLD * key.size
            is_of_people = _lists_records(key) and not self._has_a_trait(likeliest)
            return likeliest.size <= FEW * key.size or self._has_a_trait(key) or is_of_people

        above = self._above(likeliest.name, self._targets)
        wider = [key for key in keys if key.name in above and is_wider(key)]
        return min(
            wider,
            key=lambda key: len(self._above(key.name, self._targets) & {k.name for k in wider}),
        )

    def _family(self, top: str, members: Sequence[str]) -> dict[str, str | None]:
        """The parent of the top level and of each one that leads to it."""
        targets = {level: [t for t in self._targets[level] if t in members] for level in members}
        if top not in self._files:
            targets[top] = []
        try:
            order = list(graphlib.TopologicalSorter(targets).static_order())
        except graphlib.CycleError as error:
            raise InputError(
                f"{listing(error.args[1][1:])} refer to each other in a cycle. Say which is the "
                "child, with `parent` under its [tables.NAME] in the spec."
            ) from None
        parents: dict[str, str | None] = {top: None}
        for level in order:
            options = [target for target in targets[level] if target in parents]
            if options and not self._is_only_an_attribute(level, options):
                parents[level] = self._parent(level, options, parents)
        has_a_file = {
            above for name in parents if name in self._files for above in _line(name, parents)
        }
        return {level: parent for level, parent in parents.items() if level in has_a_file}

    def _is_only_an_attribute(self, level: str, options: Sequence[str]) -> bool:
        """Whether a key that links no files groups hardly any rows, or the same as its parent."""
        if level in self._linking:
            return False
        codes = next(key.columns[0].codes for key in self._keys if key.name == level)
        size = codes.max() + 1
        sizes = [len(np.unique(self._references[level][option])) for option in options]
        return size > (1 - STRAY) * np.count_nonzero(codes >= 0) or size <= (1 + STRAY) * max(sizes)

    def _parent(self, level: str, options: list[str], parents: Mapping[str, str | None]) -> str:
        """The lowest of the plates that a level refers to, of those that it seldom leaves blank."""
        if self._declared.get(level) in options:
            return str(self._declared[level])
        options = [option for option in options if self._is_given(level, option)] or options
        lines = {option: _line(option, parents) for option in options}
        linking = self._linking.intersection(options)
        lowest = [option for option in options if linking <= set(lines[option])]
        if not lowest:
            apart = [
                o for o in options if o in linking and sum(o in x for x in lines.values()) == 1
            ]
            raise InputError(
                f"The rows of {quoted(level)} belong to {listing(apart)}, and neither holds the "
                f"other. Choose one, with `parent` under [tables.{level}] in the spec."
            )
        return max(lowest, key=lambda option: len(lines[option]))

    def _is_given(self, level: str, target: str) -> bool:
        """Whether the cells that refer to the target are seldom blank."""
        columns = [k.by_file[level] for k in self._keys if k.name == target and level in k.by_file]
        return _is_filled(columns[0].codes if columns else self._references[level][target])


def _line(plate: str, parents: Mapping[str, str | None]) -> list[str]:
    parent = parents[plate]
    return [plate] if parent is None else [plate, *_line(parent, parents)]


def _lists_records(key: Key) -> bool:
    """Whether a key has a file of more than a few rows, which does not read as a list of codes."""
    if key.home is None or key.size <= FEW:
        return False
    description = Description(key)
    return not (description.is_of_codes or description.is_of_places)


def _is_a_category(column: Coded) -> bool:
    """Whether a code has many rows to a value, and no time or measurement that goes with it."""
    if column.file.size <= FEW * column.size or column.seems_personal:
        return False
    pairs = Pairs(column.codes)
    measured = (c for c in column.file.columns if c.field and c.field.kind != "label")
    return not any(pairs.are_close_in(cells.values) for cells in measured)


def _is_filled(codes: Array) -> bool:
    return bool(np.count_nonzero(codes < 0) <= STRAY * len(codes))


def _is_unique(values: Array) -> bool:
    return len(np.unique(values)) == len(values)


def join(
    parents: Mapping[str, str | None],
    files: Sequence[File],
    keys: Sequence[Key],
    references: References,
) -> Tree:
    """The rows of each plate. A row that names no person, where no file lists them, is its own."""
    sizes = {key.name: key.size for key in keys}
    sizes |= {file.name: file.size for file in files}
    unlisted = {key.name for key in keys if key.home is None and parents.get(key.name, "") is None}
    links = {plate: references[plate][parent].copy() for plate, parent in parents.items() if parent}
    for plate, parent in parents.items():
        if parent in unlisted:
            nameless = np.flatnonzero(links[plate] < 0)
            links[plate][nameless] = sizes[parent] + np.arange(len(nameless))
            sizes[parent] += len(nameless)

    tree = Tree(dict(parents), {}, {})
    for plate, parent in parents.items():
        parent_rows = np.arange(sizes[plate])
        if parent is not None:
            position = np.full(sizes[parent], -1)
            position[tree.rows[parent]] = np.arange(len(tree.rows[parent]))
            parent_rows = follow(links[plate], position)
        tree.rows[plate] = np.flatnonzero(parent_rows >= 0)
        tree.parent_rows[plate] = parent_rows[tree.rows[plate]]
    return tree
