"""Keys of several columns: a site and its own number, a patient and a visit, or a spelled code."""

import itertools
import re
from collections.abc import Iterator, Sequence
from statistics import mode

import numpy as np

from ihh_er.base.text import name_key
from ihh_er.export.layout.compound import CompoundLink, compound_links
from ihh_er.export.layout.groups import STRAY
from ihh_er.export.layout.keys import Coded, Key, are_unique, keys_of
from ihh_er.export.layout.tree import Joins
from ihh_er.guess import signs
from ihh_er.guess.draft import Draft
from ihh_er.schema.column import FEW

_ROWS = 200  # that must all hold a column's text, for it to be a part of their key


def guess_compound_links(draft: Draft) -> None:
    """Links each file that has one to the file that lists the most of its sites or occasions."""
    files, links = {file.name: file for file in draft.files}, list(compound_links(draft.files))
    options = _candidates(keys_of(draft.files, draft.spec))
    for link in sorted(options, key=lambda link: -files[link.parent].size):
        child, parent, width = files[link.child], files[link.parent], len(link.columns)
        # Each level of a chain needs one more column than the level above it.
        is_taken = any(
            x.child == link.child
            or (x.child == link.parent and len(x.columns) >= width)
            or (x.parent == link.child and len(x.columns) <= width)
            for x in links
        )
        if is_taken or child.is_lookup or parent.is_lookup or np.mean(link.rows(files) < 0) > STRAY:
            continue
        links.append(link)
        names = [parent.columns[position].name for position in link.parent_key]
        keys = {"unique": [*parent.spec.unique, names]} if parent.spec.key else {"key": names}
        draft.set_table(parent.stem, "only together do these tell its rows apart", **keys)
        for ours, theirs in link.columns:
            draft.set(child.columns[ours], references=parent.columns[theirs].full_name)


def _candidates(keys: Sequence[Key]) -> Iterator[CompoundLink]:
    """For two files in which a key repeats, and which have no finer key in common."""
    for key in keys:
        columns = [column for column in key.by_file.values() if not column.is_unique]
        for child, parent in itertools.permutations(columns, 2):
            names = child.file.name, parent.file.name
            if any(other.size > key.size and {*names} <= other.by_file.keys() for other in keys):
                continue
            theirs = {name_key(x.heading): j for j, x in enumerate(parent.file.columns) if x.field}
            ours = {name_key(x.heading): i for i, x in enumerate(child.file.columns) if x.field}
            shared = [(ours[x], theirs[x]) for x in ours if x in theirs]
            sites = [(x,) for x in shared if key.home is None and signs.is_a_site(parent, x[1])]
            occasions = [(x,) for x in shared if signs.is_an_occasion(parent.file.columns[x[1]])]
            own = child.place.column, parent.place.column
            for more in (*sites, *occasions, *(x + y for x in sites for y in occasions)):
                if are_unique(parent.file, [j for _, j in (own, *more)]):
                    yield CompoundLink(*names, own, more[0], more[1:])


def guess_made_of(draft: Draft, joins: Joins) -> None:
    """Finds the keys that are spelled from other columns, such as a site and a number."""
    plates = list(joins.tree.parents)
    for key in joins.keys:
        column = key.columns[0]
        is_apt = key.name in (plates if key.home else plates[:1]) and key.size > FEW
        if not is_apt or column.cells.role != "identifier":
            continue
        pattern, parts = _spelling(column)
        numbers = [x for x in parts if x.cells.field is None]
        if not numbers and "{}" not in pattern:  # each site has numbered its own
            numbers = sorted(parts, key=lambda part: part.size)[-1:]
        if len(numbers) + pattern.count("{}") == 1 and len(parts) > len(numbers):
            draft.set(column.cells, made_of=pattern)
            for part in parts:
                kind = "identifier" if part in numbers else "categorical"
                draft.set(part.cells, "it is a part of a key", kind=kind, fixed=key.home is None)


def _spelling(column: Coded) -> tuple[str, list[Coded]]:
    """The pattern that a column's texts follow, as `made_of` has it, and the columns in it."""
    file, rows = column.file, np.flatnonzero(column.codes >= 0)[:: column.file.size // _ROWS + 1]
    patterns, parts = column.texts.take(column.codes[rows]).to_pylist(), dict[Coded, list[str]]()
    for position, cells in enumerate(file.columns):
        is_apt = cells is not column.cells and cells.rules.kind != "time"
        if is_apt and np.ptp(cells.values[rows]) > 0:
            part = Coded(file, position)
            texts = part.texts.take(part.codes[rows]).to_pylist()
            parts |= {part: texts} if all(map(str.__contains__, patterns, texts)) else {}
    order = sorted(parts, key=lambda part: -len(parts[part][0]))
    for i, part in enumerate(order):  # each is marked by a control character
        patterns = [x.replace(y, chr(i), 1) for x, y in zip(patterns, parts[part], strict=True)]
    pattern = mode(patterns)
    if 2 * patterns.count(pattern) < len(patterns):  # some of it is in no other column
        pattern = f"{_start_of(patterns)}{{}}{_start_of([x[::-1] for x in patterns])[::-1]}"
    used = [order[ord(mark)] for mark in re.findall("[\0-\x1f]", pattern)]
    return pattern.translate({i: f"{{{x.cells.name}}}" for i, x in enumerate(order)}), used


def _start_of(texts: Sequence[str]) -> str:
    shared = itertools.takewhile(lambda x: len({*x}) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in shared)
