"""The tree of plates that a spec declares, with the parent of each row.

A *level* is a file's rows, or the values of a key that has no file of its own. Every file but a
lookup table is a plate, and so is each level that `parent` puts above one.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.base.errors import InputError, listing, quoted, suggestion
from ihh_er.base.text import matching_names
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.files import File
from ihh_er.export.gate import Gate
from ihh_er.export.layout.compound import CompoundLink, compound_links
from ihh_er.export.layout.groups import (
    ancestry,
    as_codes,
    as_values,
    commonest_in,
    follow,
    groups_of,
    inverse,
    relatives,
)
from ihh_er.export.layout.keys import Key, Place, keys_of, lists_the_unit, place_of, unused_name
from ihh_er.schema.spec import Spec
from ihh_er.schema.spec_text import toml_key, toml_line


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
                first, end = relatives(ours, theirs)
                rows = follow(as_codes(contents[name].values[link]), positions[target])
                is_own = (first <= rows) & (rows < end)
                contents[name].values[link] = np.where(is_own, rows - first, np.nan)
        return contents

    def marks(self, files: Mapping[str, File]) -> dict[str, Array]:
        """For each plate's rows, the first sample of people that has them, if there are several."""
        marks = {x: files[x].samples for x in self.parents if x in files}
        found = {x: own[self.rows[x]] for x, own in marks.items() if own is not None}
        for plate, parent in reversed(self.parents.items()):
            if parent and parent not in files and plate in found:
                rows = found.setdefault(parent, np.zeros(len(self.rows[parent]), int))
                rows[self.parent_rows[plate]] = found[plate]
        return found

    def is_beside(self, plate: str, other: str) -> bool:
        """Whether two plates have an ancestor in common, and neither is above the other."""
        ours, theirs = lineage(plate, self.parents), lineage(other, self.parents)
        return ours[-1] == theirs[-1] and plate not in theirs and other not in ours

    def link(self, plate: str, key: Key, place: Place) -> Array:
        """The values that `contents` takes for a field that refers to the key's plate."""
        rows = follow(key.codes[place], key.row_of_code)[self.rows[plate]]
        return as_values(pd.Index(self.rows[key.name]).get_indexer(rows))

    def is_named(self, plate: str, key: Key, place: Place) -> Array:
        """For each row of the key's plate, 1 if that column of a plate names it, and else 0."""
        return 1.0 * np.isin(np.arange(len(self.rows[key.name])), self.link(plate, key, place))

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


class Joins(NamedTuple):
    """How an export's files are joined. `alike` is as in `Layout`."""

    keys: list[Key]
    links: list[CompoundLink]
    tree: Tree
    alike: tuple[int, ...]


def joins_of(files: Sequence[File], spec: Spec) -> Joins:
    """The keys, links and plates, with the people first. Ignored columns count here."""
    files = [file.with_ignored for file in files]
    keys, links = keys_of(files, spec), list(compound_links(files))
    modelled = [file for file in files if file.size and not file.is_lookup]
    if not modelled:
        raise InputError("Every table with rows is `public` or a `lookup`, so none is modelled.")
    levels = (*(file.name for file in modelled), *(key.name for key in keys if key.home is None))
    stated = dict.fromkeys(levels) | stated_parents(files, keys)
    parents = {x: stated[x] for file in modelled for x in reversed(lineage(file.name, stated))}

    sizes = {key.name: key.size for key in keys} | {file.name: file.size for file in files}
    tops = sorted((x for x in parents if parents[x] is None), key=lambda name: -sizes[name])
    people, alike = unit_level(files, keys, spec) if spec.unit_columns else (tops[0], ())
    if people not in tops:
        raise InputError(
            f"The `unit` is {listing(spec.unit_columns)}, but that is not at the top of the tree. "
            "Remove the spec's lines with `parent` and `lookup`, to have those guessed again."
        )
    parents = {people: None} | parents
    if alike:
        name = unused_name("people", sizes)
        parents = {name: None} | parents | {people: name}
    tree = join(parents, files, keys, links, alike)
    for plate in (plate for plate in parents if not len(tree.rows[plate])):
        raise InputError(
            f"No row of {quoted(plate)} joins {quoted(parents[plate])}. If they are not linked, "
            f"put this in the spec:{mend(plate, parent='none')}"
        )
    links = [x for x in links if x.child in parents and x.parent in lineage(x.child, parents)]
    return Joins(keys, links, _one_to_one_first(tree), alike)


def mend(table: str, **keys: object) -> str:
    """The lines of TOML that set these keys for a table, to end a message with."""
    lines = [f"[tables.{toml_key(table)}]", *(toml_line(*entry) for entry in keys.items())]
    return "".join(f"\n    {line}" for line in lines)


def unit_level(
    files: Sequence[File], keys: Sequence[Key], spec: Spec
) -> tuple[str, tuple[int, ...]]:
    """The level that the spec's `unit` names. With no key, its file and its positions there."""
    unit = [place_of(name, files) for name in spec.unit_columns]
    file = next(file for file in files if file.name == unit[0].file)
    if len(unit) > 1 and lists_the_unit(file, unit):
        return file.name, ()
    for key in keys:
        if any(x.place in unit and (len(unit) == 1 or x.site is not None) for x in key.columns):
            return key.name, ()
    if len(unit) == 1 or any(place.file != file.name for place in unit):
        raise InputError(
            f"The spec's `unit` is {listing(spec.unit_columns)}. It needs to be in one table, and "
            "not blank in every row."
        )
    return file.name, tuple(place.column for place in unit)


def stated_parents(files: Sequence[File], keys: Sequence[Key]) -> dict[str, str | None]:
    """The level that each `parent` in the spec names, by the level that has it."""
    columns = [(key, column) for key in keys for column in key.columns]
    names = [(x.name, x, x.spec.parent) for x in files if x.size and not x.is_lookup]
    names += [(key.name, x.file, x.cells.rules.parent) for key, x in columns if key.home is None]
    parents: dict[str, str | None] = {}
    for level, file, name in (entry for entry in names if entry[2]):
        own = [(x.cells, key.name) for key, x in columns if x.file.name == file.name]
        options = {x: level for cells, level in own for x in (cells.name, cells.full_name)}
        options |= {x.stem: x.name for x in files if x.name != file.name}
        if not (matches := matching_names(str(name), [*options, "none"])):
            raise InputError(
                f"A `parent` in {quoted(file.stem)} is {quoted(name)}, which is neither another "
                f"file nor one of its own keys. {suggestion(name, [*options, 'none'])}"
            )
        parents[level] = options.get(matches[0])
    return parents


def lineage(level: str, parents: Mapping[str, str | None]) -> list[str]:
    """The level, its parent, and so on to the top."""
    line = [level]
    while (parent := parents[line[-1]]) is not None:
        if parent in line or parent not in parents:
            raise InputError(
                f"The `parent` of {quoted(line[-1])} is {quoted(parent)}, which is under it, is a "
                f"lookup table or has no rows. Change it, as in:{mend(line[-1], parent='none')}"
            )
        line.append(parent)
    return line


def _one_to_one_first(tree: Tree) -> Tree:
    """The same tree, with each plate followed by its children, the one-to-one tables first."""

    def family(parent: str | None) -> list[str]:
        children = [plate for plate in tree.parents if tree.parents[plate] == parent]
        if parent is not None:
            children.sort(key=lambda plate: (np.bincount(tree.parent_rows[plate]).max() > 1, plate))
        return [plate for child in children for plate in (child, *family(child))]

    return tree._replace(parents={plate: tree.parents[plate] for plate in family(None)})


def side_by_side(inner: Key, outer: Key) -> tuple[Array, Array]:
    """The rows that two keys refer to, in all the files that have both."""
    names = [name for name in inner.by_file if name in outer.by_file]
    inner_rows, outer_rows = (
        np.concatenate([np.empty(0, int), *(key.rows(key.by_file[name]) for name in names)])
        for key in (inner, outer)
    )
    return inner_rows, outer_rows


def rows_above(
    level: str,
    parent: str,
    files: Mapping[str, File],
    keys: Sequence[Key],
    links: Sequence[CompoundLink],
) -> Array:
    """For each row of a level, its row in another, or -1. A key's value has its usual row."""
    for link in (link for link in links if (link.child, link.parent) == (level, parent)):
        return link.rows(files)
    for outer in (key for key in keys if key.name == parent):
        if level in outer.by_file:
            return outer.rows(outer.by_file[level])
        for inner in (x for x in keys if x.name == level and x.by_file.keys() & outer.by_file):
            inner_rows, outer_rows = side_by_side(inner, outer)
            return as_codes(commonest_in(inner_rows, as_values(outer_rows), inner.size))
    target = next((x.columns[0].cells.full_name for x in keys if x.name == parent), f"{parent}.KEY")
    line = mend(level, columns={"NAME": {"references": target}})
    raise InputError(
        f"The `parent` of {quoted(level)} is {quoted(parent)}, but none of its columns holds that "
        f"file's keys. If one does, say which:{line}"
    )


def join(
    parents: Mapping[str, str | None],
    files: Sequence[File],
    keys: Sequence[Key],
    links: Sequence[CompoundLink],
    alike: Sequence[int] = (),
) -> Tree:
    """The rows of each plate. A row that names no person, where no file lists them, is its own.

    Args:
        alike: The columns by which the rows under the first plate share a person, if no key says.
    """
    by_name, people = {file.name: file for file in files}, next(iter(parents))
    sizes = {key.name: key.size for key in keys} | {file.name: file.size for file in files}
    pointers = dict[str, Array]()
    for plate, parent in parents.items():
        if alike and parent == people:
            columns = [by_name[plate].columns[position].values for position in alike]
            nameless = np.where(np.isnan(columns[0]), np.arange(sizes[plate]), -1)
            pointers[plate] = groups_of([*columns, nameless])
            sizes[people] = pointers[plate].max() + 1
        elif parent is not None:
            pointers[plate] = rows_above(plate, parent, by_name, keys, links).copy()
            if parent not in by_name and parents[parent] is None:
                nameless = np.flatnonzero(pointers[plate] < 0)
                pointers[plate][nameless] = sizes[parent] + np.arange(len(nameless))
                sizes[parent] += len(nameless)

    tree = Tree(dict(parents), {}, {})
    for plate, parent in parents.items():
        parent_rows = np.arange(sizes[plate])
        if parent is not None:
            parent_rows = follow(pointers[plate], inverse(tree.rows[parent], sizes[parent]))
        tree.rows[plate] = np.flatnonzero(parent_rows >= 0)
        tree.parent_rows[plate] = parent_rows[tree.rows[plate]]
    return tree
