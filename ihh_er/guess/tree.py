"""The `unit` and each `parent`.

The levels that lead to the person are plates. The others that those refer to are shared by many
people, so they are lookup tables. What is left has people of its own.
"""

import graphlib
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.export.layout.groups import STRAY
from ihh_er.export.layout.tree import lineage, mend, unit_level
from ihh_er.guess import signs
from ihh_er.guess.draft import Draft
from ihh_er.guess.levels import Levels
from ihh_er.guess.lookups import Description
from ihh_er.guess.person import find_person


def guess_unit(draft: Draft) -> None:
    levels = Levels(draft.files, draft.spec)
    if levels.files and not draft.spec.unit:
        level, columns, reason = find_person(levels, list(levels.references))
        is_named = columns and levels.stated.get(level) is None  # and at the top of the tree
        draft.set_unit(reason, list(map(draft.name_of, columns)) if is_named else "row")


def guess_parents(draft: Draft) -> None:
    files, spec = draft.files, draft.spec
    levels, parents = Levels(files, spec), dict[str, str | None]()
    waiting = list(levels.references)
    while any(level in levels.files for level in waiting):
        top = find_person(levels, waiting, by_rows=spec.unit == "row").level
        if spec.unit_columns and not parents:
            top = unit_level(files, levels.all_keys, spec)[0]
        if top in waiting:
            top = lineage(top, dict.fromkeys(levels.references) | levels.stated)[-1]
        if top not in waiting:
            break  # the spec contradicts itself, which the reader will say
        members = [level for level in waiting if top in levels.above(level)]
        parents |= _family(levels, top, members)
        reached = {x for level in members for x in levels.above(level, by_any_link=True)}
        shared = {key.name for key in levels.keys if key.name in reached} - levels.stated.keys()
        waiting = [level for level in waiting if level not in {*members, *shared}]

    _refuse_public_people(levels, parents)
    for level, parent in parents.items():
        _set_parent(draft, levels, level, parent, parents)
    for key in sorted(levels.keys, key=lambda key: len(key.columns)):  # the most used has the say
        if key.home and key.name not in parents and key.name not in levels.stated:
            draft.set_table(key.name, "many people share its rows", lookup=Description(key).lookup)


def _set_parent(
    draft: Draft, levels: Levels, level: str, parent: str | None, parents: Mapping[str, str | None]
) -> None:
    """A parent is named by its table, unless it has none or only a column says which row it is."""
    top = parent or level
    outer = [key for key in levels.keys if key.name == top]
    if level not in levels.files:
        own = next(key for key in levels.keys if key.name == level).by_file
        both = [(own[x], y.by_file[x]) for y in outer for x in y.by_file if parent and x in own]
        for ours, theirs in both[:1]:
            draft.set(ours.cells, parent=theirs.cells.name)
        return
    columns = [x for key in outer for x in key.columns if x.file.name == level]
    merits = {x: (x.heading == outer[0].columns[0].heading, np.sum(x.codes >= 0)) for x in columns}
    links = (x.by_file[y] for x in outer for y in x.by_file if parents.get(y) == top)
    is_open = top in levels.files and parents[top] is None and top not in levels.stated
    has_nameless = is_open and not all(map(signs.is_filled, links))
    if has_nameless or (parent and columns and (columns[1:] or parent not in levels.files)):
        reason = "some rows name no person, and each counts as one" if has_nameless else ""
        column = max(merits, key=merits.__getitem__) if parent else outer[0].columns[0]
        draft.set_table(level, reason, parent=draft.name_of(column.cells))
    else:
        optional = [x for x in levels.targets[level] if parent and parents.get(x) == parent]
        reason = f"its link to {optional[0]} is often blank" if optional else ""
        draft.set_table(level, reason, parent=parent or "none")


def _refuse_public_people(levels: Levels, parents: Mapping[str, str | None]) -> None:
    for key in levels.all_keys:
        public = [column for column in key.columns if column.file.spec.public]
        if public and (key.name in parents or signs.is_headed_as_person(key)):
            raise InputError(
                f"{quoted(public[0].file.name)} is `public`, but its {quoted(public[0].heading)} "
                "is a key of people or their records. Remove `public`, or leave that column out."
            )


def _family(levels: Levels, top: str, members: Sequence[str]) -> dict[str, str | None]:
    """The parent of the top level and of each one that leads to it."""
    targets = {level: [x for x in levels.targets[level] if x in members] for level in members}
    if top not in levels.files:
        targets[top] = []
    try:
        order = list(graphlib.TopologicalSorter(targets).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][1:]
        parent, child = min(zip(error.args[1], cycle, strict=False), key=lambda x: x[0] != top)
        raise InputError(
            f"{listing(cycle)} refer to each other in a cycle, by {_columns(levels, cycle, cycle)}"
            f". Give the child a `parent` in the spec, as in:{mend(child, parent=parent)}"
        ) from None
    parents: dict[str, str | None] = {top: None}
    for level in order:
        options = [target for target in targets[level] if target in parents]
        if options and not _is_only_an_attribute(levels, level, options):
            parents[level] = _parent(levels, level, options, parents)
    has_a_file = {x for name in parents if name in levels.files for x in lineage(name, parents)}
    return {level: parent for level, parent in parents.items() if level in has_a_file}


def _columns(levels: Levels, children: Sequence[str], parents: Sequence[str]) -> str:
    """The columns by which some levels refer to others, for a message."""
    keys = (key for key in levels.keys if key.name in parents)
    columns = (x.by_file[y] for x in keys for y in children if y in x.by_file and y != x.name)
    return listing(column.cells.full_name for column in columns)


def _is_only_an_attribute(levels: Levels, level: str, options: Sequence[str]) -> bool:
    """Whether a key groups the same rows as its parent or, if it links no files, hardly any."""
    if level in levels.files or level in levels.stated.values():
        return False
    key = next(key for key in levels.keys if key.name == level)
    if key.size <= (1 + STRAY) * max(len(np.unique(levels.rows(level, x))) for x in options):
        return True
    return not key.links_files and key.size > (1 - STRAY) * int(np.sum(key.columns[0].codes >= 0))


def _parent(
    levels: Levels, level: str, options: list[str], parents: Mapping[str, str | None]
) -> str:
    """The lowest of the plates that a level refers to, of those that it seldom leaves blank."""

    def is_given(target: str) -> bool:
        columns = [x.by_file[level] for x in levels.keys if x.name == target and level in x.by_file]
        rows = columns[0].codes if columns else levels.rows(level, target)
        return bool(np.mean(rows < 0) <= STRAY)

    if len(options) > 1:
        options = list(filter(is_given, options)) or options
    lines = {option: lineage(option, parents) for option in options}
    linking = {*levels.files, *(key.name for key in levels.keys if key.links_files)} & {*options}
    if lowest := [option for option in options if linking <= set(lines[option])]:
        return max(lowest, key=lambda option: len(lines[option]))
    apart = [x for x in options if x in linking and sum(x in line for line in lines.values()) == 1]
    raise InputError(
        f"The rows of {quoted(level)} belong to {listing(apart)}, by "
        f"{_columns(levels, [level], apart)}, and neither holds the other. Choose one in the spec, "
        f"as in:{mend(level, parent=apart[0])}"
    )
