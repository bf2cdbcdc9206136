"""`guess_spec`: every guess about an export, in order. Each builds on those before it."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ihh_er.base.text import matching_names
from ihh_er.export.files import ExportData
from ihh_er.export.files.opening import OpenExport, OpenFile, distinct_names, open_export
from ihh_er.export.layout.layout import KeyColumns
from ihh_er.export.layout.sampling import MOST_READ, Route, routes_of, sample_of_people
from ihh_er.export.layout.tree import Joins, joins_of
from ihh_er.guess import compound, links, lookups, order, parts, standards, tree
from ihh_er.guess.declared import apply_declarations
from ihh_er.guess.draft import Draft
from ihh_er.guess.kinds import guess_kinds
from ihh_er.schema.spec import Spec, SpecLike, listed
from ihh_er.schema.verbs import spec_for
from ihh_er.tables.readers.table import Table

_MOST_SAMPLES = 2  # each of which is a pass over the files
_ROWS, _CELLS = 20_000, 1 << 19  # the first of a network's data, in which its unit is sought


def guess_spec(
    data: ExportData, spec: SpecLike = None, *, encoding: str | None = None
) -> dict[str, Any]:
    """The whole spec that `learn_export` would use: kinds, keys, links, order and the person.

    It is a dict that you can change and pass on as `spec`. It came from the rows, so it has
    `guessed = true`, and a release refuses it.

    Args:
        data: A file, a folder, a list of files, a database's URL, a frame, or a dict of frames.
        spec: A TOML file or a dict. What it says is kept, and only the rest is guessed.
    """
    return guessed(data, spec, encoding).spec.as_dict()


def guessed(data: ExportData, spec: SpecLike = None, encoding: str | None = None) -> Draft:
    """Opens the files, and guesses whatever the spec leaves open."""
    stated = spec_for("synthesize", spec, encoding=encoding)
    export = open_export(data, stated, MOST_READ)
    draft, routes = Draft(export, parts.with_parts(export, stated)), list[Route]()
    tables, joins = {stem: x.files for stem, x in draft.readers.items()}, _guess_tree(draft)
    is_large = any(sum(file.size for file in x) >= MOST_READ for x in tables.values())
    has_cohort = any(file.spec.where for file in draft.files)
    # The tree says how to pick people, and their whole histories may then show a better tree.
    for _ in range(_MOST_SAMPLES) if is_large or has_cohort else ():
        earlier, routes = routes, _routes(draft, joins)
        if routes == earlier:
            break
        cohorts = {file.stem: file.spec for file in draft.files if file.spec.where}
        used = {file.stem: tables[file.stem] for file in draft.files}
        sample = tables | sample_of_people(used, routes, cohorts)
        draft = draft.on_other_rows(export._replace(files=[*itertools.chain(*sample.values())]))
        joins = _guess_tree(draft)
    parts.refuse_a_file_for_each_person(draft.files, joins.tree)
    lookups.guess_copied_columns(draft, joins)
    lookups.settle_kinds_of_keys(draft, joins)
    compound.guess_made_of(draft, joins)
    lookups.guess_hierarchies(draft, joins)
    order.guess_days(draft, joins)
    order.guess_order(draft, joins)
    return draft


def _guess_tree(draft: Draft) -> Joins:
    apply_declarations(draft)
    standards.apply_any(draft)
    _guess_as_far_as_the_unit(draft)
    tree.guess_parents(draft)
    return joins_of(draft.files, draft.spec)


def _routes(draft: Draft, joins: Joins) -> list[Route]:
    keys = list(map(KeyColumns.of, joins.keys))
    names = {stem: reader.names for stem, reader in draft.readers.items()}
    return routes_of(joins.tree.parents, keys, joins.links, joins.alike, names)


def _guess_as_far_as_the_unit(draft: Draft) -> None:
    for stem, reader in draft.readers.items():
        spec = draft.spec.of_table(stem)
        if reader.filled[0].size and not spec.skip:
            unit = spec.unit if isinstance(spec.unit, str) and spec.unit != "row" else None
            for name, storage in zip(reader.names, reader.files[0].form[1], strict=True):
                if unit and matching_names(unit, [name, f"{stem}.{name}"]):
                    draft.set_column(stem, name, None, kind="identifier")
                elif spec.column(name).labels:
                    draft.set_column(stem, name, None, kind="categorical")
                elif storage and pa.types.is_time(storage.type):
                    draft.set_column(stem, name, None, kind="time")
            kinds = guess_kinds(reader.filled, reader.names, draft.spec.of_table(stem))
            for name, guess in kinds.items():
                draft.set_column(stem, name, guess.reason, **guess.keys())
    links.guess_links(draft)
    compound.guess_compound_links(draft)
    parts.guess_skipped(draft)
    tree.guess_unit(draft)


def with_guessed_unit(tables: Sequence[Table], spec: Spec, modelled: Collection[str]) -> Spec:
    """The spec of a network, with the person that a stand-in of the first rows would have.

    If they have none, it is their first key, which may repeat further on. The spec is `guessed`
    only if that was found here, and `read_dataset` keeps such a unit only if it does repeat.
    """
    table, spec = tables[0], replace(spec, guessed=False)
    used = [*modelled, spec.count or "", spec.weight or ""]
    others = {heading for heading in table.header if not matching_names(heading, used)}
    if spec.unit or not others:
        return spec
    unreadable = table.unreadable()
    readable = [x for i, x in enumerate(distinct_names(table.header)) if i not in unreadable]
    file = OpenFile(table, "rows", "rows.csv", min(_ROWS, _CELLS // len(table.header)), readable)
    own = {x: y for x, y in spec.columns.items() if matching_names(x, file.header) and not y.origin}
    stated = Spec(missing=spec.missing, decimal=spec.decimal, dates=spec.dates, columns=own)
    draft = Draft(OpenExport([file]), stated)
    _guess_as_far_as_the_unit(draft)
    unit = draft.spec.unit if draft.spec.unit_columns else draft.spec.key
    is_everywhere = all(matching_names(name, x.header) for name in listed(unit) for x in tables)
    is_apt = is_everywhere and not others.isdisjoint(listed(unit))
    return replace(spec, unit=unit, guessed=True) if is_apt else spec
