"""Keys of several columns: a site and its own number, a patient and a visit, or a made-up code."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ihh_er.base.text import name_key
from ihh_er.export.files import Cells
from ihh_er.export.layout.compound import CompoundLink, compound_links
from ihh_er.export.layout.groups import STRAY
from ihh_er.export.layout.keys import Coded, Key, are_unique, keys_of
from ihh_er.export.layout.tree import Joins
from ihh_er.guess import headings, signs
from ihh_er.guess.draft import Draft
from ihh_er.schema.column import FEW

_ROWS = 200  # in all of which a part must stand at the same place


def guess_compound_links(draft: Draft) -> None:
    """Links each file that has one to the file that lists the most of its sites or occasions."""
    files = draft.files()
    by_name, links = {file.name: file for file in files}, list(compound_links(files))
    keys = keys_of(files, draft.spec)
    for link in sorted(_candidates(keys), key=lambda link: -by_name[link.parent].size):
        child, parent = by_name[link.child], by_name[link.parent]
        is_free = all(
            link.child != x.child and (x.parent, x.child) != (link.child, link.parent)
            for x in links
        )
        is_free &= all(len(x.columns) < len(link.columns) for x in links if x.child == link.parent)
        is_free &= all(len(x.columns) > len(link.columns) for x in links if x.parent == link.child)
        if (
            not is_free
            or child.is_lookup
            or parent.is_lookup
            or np.mean(link.rows(by_name) < 0) > STRAY
        ):
            continue
        links.append(link)
        names = tuple(parent.columns[theirs].name for _, theirs in link.columns)
        reason = "only together do these tell its rows apart"
        if parent.spec.key:
            draft.set_table(parent.stem, reason, unique=(*parent.spec.unique, names))
        else:
            draft.set_table(parent.stem, reason, key=names)
        for ours, theirs in link.columns:
            target = Coded(parent, theirs).full_name
            draft.set_column(child.stem, child.columns[ours].name, references=target)


def _candidates(keys: Sequence[Key]) -> Iterator[CompoundLink]:
    """For two files in which a key repeats, and which have no finer key in common."""
    for key in keys:
        columns = [column for column in key.by_file.values() if not column.is_unique]
        for child, parent in itertools.permutations(columns, 2):
            names = {child.file.name, parent.file.name}
            if any(other.size > key.size and names <= other.by_file.keys() for other in keys):
                continue
            shared = [
                (i, j)
                for i, ours in enumerate(child.file.columns)
                for j, theirs in enumerate(parent.file.columns)
                if ours.field and theirs.field and _are_the_same(ours, theirs)
            ]
            own = child.place.column, parent.place.column
            sites = [(x,) for x in shared if key.home is None and _is_a_site(parent, x[1])]
            occasions = [(x,) for x in shared if is_an_occasion(parent.file.columns[x[1]])]
            both = (x + y for x, y in itertools.product(sites, occasions))
            for first, *others in (*sites, *occasions, *both):
                if are_unique(parent.file, [own[1], first[1], *(j for _, j in others)]):
                    yield CompoundLink(child.file.name, parent.file.name, own, first, (*others,))


def _are_the_same(ours: Cells, theirs: Cells) -> bool:
    has_its_labels = len(ours.texts) > 1 and ours.texts.equals(theirs.texts)
    return has_its_labels or name_key(ours.heading) == name_key(theirs.heading)


def is_an_occasion(cells: Cells) -> bool:
    return cells.rules.kind == "time" or headings.names_an_occasion(cells.heading)


def _is_a_site(column: Coded, position: int) -> bool:
    """Whether each value of a column of labels may have its own series of a key's numbers."""
    cells = column.file.columns[position]
    if cells.rules.kind not in ("categorical", "ordinal") or signs.is_a_trait(cells):
        return False
    if not signs.traits_of(column.file):
        return headings.names_a_place(cells.heading)
    within = Coded(column.file, column.place.column, position)
    return not signs.has_one_sex_each(column) and signs.has_one_sex_each(within)


def site_of(column: Coded) -> Coded | None:
    """The column of sites, if one number has two sexes in a flat file, but never at one site."""
    if column.is_unique or not signs.traits_of(column.file):
        return None
    places = [i for i, x in enumerate(column.file.columns) if headings.names_a_place(x.heading)]
    return next((Coded(column.file, i) for i in places if _is_a_site(column, i)), None)


def guess_made_of(draft: Draft, structure: Joins) -> None:
    """Finds the keys that are spelled from other columns, such as a site and a number."""
    people = next(iter(structure.tree.parents))
    for key in structure.keys:
        column = key.columns[0]
        is_whole = key.name in structure.tree.parents and (key.home or key.name == people)
        if not is_whole or column.cells.role != "identifier" or key.size <= FEW:
            continue
        rows = np.flatnonzero(column.codes >= 0)[:: column.file.size // _ROWS + 1]
        kinds = ("identifier", "categorical", "ordinal", "number")
        others = (
            Coded(column.file, i)
            for i, x in enumerate(column.file.columns)
            if x.rules.kind in kinds
        )
        texts = {
            x: x.texts.take(x.codes[rows])
            for x in others
            if x.codes[rows].max() > x.codes[rows].min() >= 0 and x.place != column.place
        }
        own = column.texts.take(column.codes[rows]).to_pylist()
        options = {x: texts[x].to_pylist() for x in texts if texts[x][0].as_py() in own[0]}
        first, own = _leading(own, options)
        mirrored = {x: [text[::-1] for text in cells] for x, cells in options.items()}
        last, own = _leading([text[::-1] for text in own], mirrored)
        parts = [x for x in (*first, *last) if isinstance(x, Coded)]
        numbers = [x for x in parts if x.cells.field is None]
        numbers = numbers or ([] if any(own) else sorted(parts, key=lambda x: x.size)[-1:])
        if len(numbers) + any(own) != 1 or len(parts) == len(numbers):
            continue
        pieces = [*first, *(["{}"] if any(own) else []), *reversed(last)]
        pattern = "".join(x if isinstance(x, str) else f"{{{x.cells.name}}}" for x in pieces)
        draft.set_column(column.file.stem, column.cells.name, made_of=pattern)
        for part in parts:
            kind = "identifier" if part in numbers else "categorical"
            draft.set_kind(part, kind, f"it is a part of {column.cells.name}")
            draft.set_column(part.file.stem, part.cells.name, fixed=None if key.home else True)


def _leading(
    texts: list[str], options: dict[Coded, list[str]]
) -> tuple[list[Coded | str], list[str]]:
    """The columns and the characters that all the texts start with, and what is left of each."""
    pieces: list[Coded | str] = []
    while all(texts):
        fitting = [x for x in options if all(map(str.startswith, texts, options[x]))]
        piece = max(fitting, key=lambda x: len(options[x][0]), default=texts[0][0])
        starts = options[piece] if isinstance(piece, Coded) else [piece] * len(texts)
        if piece in ("{", "}") or not all(map(str.startswith, texts, starts)):
            break
        pieces, texts = [*pieces, piece], list(map(str.removeprefix, texts, starts))
    return pieces, texts
