"""The `unit` and each `parent`.

The levels that lead to the person are plates. The others that those refer to are shared by many
people, so they are lookup tables. What is left has people of its own.
"""

import graphlib
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.export.layout.groups import STRAY
from ihh_er.export.layout.keys import Coded
from ihh_er.export.layout.tree import lineage, mend, unit_level
from ihh_er.guess import signs
from ihh_er.guess.draft import Draft
from ihh_er.guess.levels import Levels
from ihh_er.guess.lookups import Description
from ihh_er.guess.person import find_person


def guess_unit(draft: Draft) -> None:
    levels = Levels(draft.files(), draft.spec)
    if levels.files and not draft.spec.unit:
        person = find_person(levels, list(levels.references))
        names = tuple(map(draft.name_of, person.columns))
        is_under = levels.stated.get(person.level) not in (None, person.level)
        draft.set_unit(
            "row" if is_under or not names else names if names[1:] else names[0], person.reason
        )


def guess_parents(draft: Draft) -> None:
    files, spec = draft.files(), draft.spec
    levels, parents = Levels(files, spec), dict[str, str | None]()
    waiting = list(levels.references)
    while any(level in levels.files for level in waiting):
        top = find_person(levels, waiting, by_rows=spec.unit == "row").level
        if spec.unit_columns and not parents:
            top = unit_level(files, levels.all_keys, spec)[0]
        seen = {top}
        while (above := levels.stated.get(top)) in waiting and above not in seen:
            seen.add(top := str(above))
        if top not in waiting:
            break  # the spec contradicts itself, which the reader will say
        members = [level for level in waiting if top in levels.above(level)]
        parents |= _family(levels, top, members)
        reached = {x for level in members for x in levels.above(level, by_any_link=True)}
        shared = reached & {key.name for key in levels.keys} - (
            levels.stated.keys() & levels.files.keys()
        )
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
    own, above = ([key for key in levels.keys if key.name == x] for x in (level, parent))
    if level not in levels.files:
        for outer, name in [(x, y) for x in above for y in x.by_file if y in own[0].by_file][:1]:
            target = (
                str(parent)
                if parent in levels.files and parent != name
                else draft.name_of(outer.by_file[name])
            )
            draft.set_column(name, own[0].by_file[name].cells.name, parent=target)
        return
    columns = [x for key in above for x in key.columns if x.file.name == level]
    if unlisted := _unlisted_people(levels, parent or level, parents):
        column = columns[0] if parent else unlisted
        draft.set_table(
            level,
            "some rows name no person, and each of those counts as one",
            parent=draft.name_of(column),
        )
    elif len(columns) > 1 or (columns and parent not in levels.files):
        merit = {
            x: (x.heading == above[0].columns[0].heading, np.sum(x.codes >= 0)) for x in columns
        }
        draft.set_table(level, parent=draft.name_of(max(columns, key=merit.__getitem__)))
    else:
        optional = [x for x in levels.targets[level] if x in parents and parents[x] == parent]
        reason = f"its link to {optional[0]} is often blank" if parent and optional else ""
        draft.set_table(level, reason, parent=parent or "none")


def _unlisted_people(levels: Levels, top: str, parents: Mapping[str, str | None]) -> Coded | None:
    """The key of a table of people, if many of the rows under it leave that blank."""
    for key in levels.keys:
        if key.name == top and parents[top] is None and top not in levels.stated:
            links = (x for name, x in key.by_file.items() if parents.get(name) == top)
            if not all(map(signs.is_filled, links)):
                return key.home
    return None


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
            f"{listing(cycle)} refer to each other in a cycle, by {_columns(levels, cycle, cycle)}. "
            f"Say which is the child with `parent` in the spec, as in:{mend(child, parent=parent)}"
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
    return listing(
        x.by_file[y].full_name for x in keys for y in children if y in x.by_file and y != x.name
    )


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
        return (
            signs.is_filled(columns[0])
            if columns
            else np.mean(levels.rows(level, target) < 0) <= STRAY
        )

    if len(options) > 1:
        options = list(filter(is_given, options)) or options
    lines = {option: lineage(option, parents) for option in options}
    linking = {*levels.files, *(key.name for key in levels.keys if key.links_files)} & {*options}
    if lowest := [option for option in options if linking <= set(lines[option])]:
        return max(lowest, key=lambda option: len(lines[option]))
    apart = [x for x in options if x in linking and sum(x in line for line in lines.values()) == 1]
    raise InputError(
        f"The rows of {quoted(level)} belong to {listing(apart)}, by {_columns(levels, [level], apart)}, "
        f"and neither holds the other. Choose one in the spec, as in:{mend(level, parent=apart[0])}"
    )
