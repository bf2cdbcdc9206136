"""`guess_spec`: every guess about an export, in order. Each builds on those before it."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from ihh_er.base.text import matching_names, name_key
from ihh_er.export.files import ExportData
from ihh_er.export.files.opening import OpenExport, OpenFile, open_export
from ihh_er.export.files.reading import TableReader
from ihh_er.export.layout.tree import structure_of
from ihh_er.guess import headings, shapes
from ihh_er.guess.compound import guess_compound_links, guess_made_of
from ihh_er.guess.draft import Draft
from ihh_er.guess.kinds import Guess, guess_kinds
from ihh_er.guess.links import guess_links
from ihh_er.guess.lookups import guess_copied_columns, settle_kinds_of_keys
from ihh_er.guess.order import guess_days, guess_order
from ihh_er.guess.parts import guess_skipped, refuse_a_file_for_each_person, with_parts
from ihh_er.guess.standards import with_standard
from ihh_er.guess.tree import guess_parents, guess_unit
from ihh_er.schema.spec import Spec, SpecLike, listed
from ihh_er.schema.verbs import spec_for
from ihh_er.tables.cells import parsing
from ihh_er.tables.readers.table import Table

_ROWS_FOR_A_UNIT, _CELLS_FOR_A_UNIT = 20_000, 1 << 19  # the first of a network's data


def guess_spec(
    data: ExportData, spec: SpecLike = None, *, encoding: str | None = None
) -> dict[str, Any]:
    """The whole spec that `learn_export` would use: kinds, keys, links, order and the person.

    It is a dict that you can change and pass on as `spec`. It came from the rows, so it has
    `guessed = true`, and a release refuses it.

    Args:
        data: A file, a folder, a list of files, a frame, or a dict of named frames.
        spec: A TOML file or a dict. What it says is kept, and only the rest is guessed.
    """
    return guessed(data, spec, encoding).spec.as_dict()


def guessed(data: ExportData, spec: SpecLike = None, encoding: str | None = None) -> Draft:
    """Opens the files, and guesses whatever the spec leaves open."""
    stated = spec_for("synthesize", spec, encoding=encoding)
    export = open_export(data, stated)
    draft = Draft(export, with_standard(export.files, with_parts(export, stated)))
    _guess_as_far_as_the_unit(draft)
    guess_parents(draft)
    settle_kinds_of_keys(draft, structure_of(draft.files(), draft.spec))
    structure = structure_of(files := draft.files(), draft.spec)
    for file in files:
        refuse_a_file_for_each_person(file, structure.tree)
    guess_copied_columns(draft, files, structure)
    guess_made_of(draft, structure)
    guess_days(draft, structure.tree.parents)
    guess_order(draft, structure)
    return draft


def _guess_as_far_as_the_unit(draft: Draft) -> None:
    for stem, reader in draft.readers.items():
        spec = draft.spec.of_table(stem)
        if reader.filled[0].size and not spec.skip:
            for name, guess in _kinds_of_table(reader, spec).items():
                draft.set_column(stem, name, guess.reason, **guess.keys())
            draft.try_reading(stem)
    guess_links(draft)
    guess_compound_links(draft)
    guess_skipped(draft)
    guess_unit(draft)


def _kinds_of_table(reader: TableReader, spec: Spec) -> dict[str, Guess]:
    """The kinds, but for those that the spec's keys or the types of the cells have settled."""
    keys = [x for x in (listed(spec.key), spec.unit_columns) if len(x) == 1]
    first, columns = reader.files[0], {name: spec.column(name) for name in reader.names}
    for name, storage, cells in zip(reader.names, first.form[1], first.columns, strict=True):
        kind: Any = "categorical" if columns[name].labels else None
        if any(matching_names(key, [name, f"{first.stem}.{name}"]) for (key,) in keys):
            kind = "identifier"
        elif storage and pa.types.is_time(storage.type):
            kind = "time"
        elif storage and pa.types.is_duration(storage.type):
            kind = "number"
        elif (
            storage
            and not storage.is_text
            and parsing.is_text(cells)
            and parsing.matching(cells, "%$").any()
        ):
            kind = "number"
        columns[name] = dataclasses.replace(columns[name], kind=columns[name].kind or kind)
    guesses = guess_kinds(reader.filled, reader.names, Spec(unit=spec.unit, columns=columns))
    reason = "it is headed as the person, and is the number of each"
    return {
        name: x._replace(kind="identifier", reason=reason) if _numbers_a_few_people(x) else x
        for name, x in guesses.items()
    }


def _numbers_a_few_people(guess: Guess) -> bool:
    """Whether labels are the numbers of a small study's subjects, which a network may compare."""
    profile = guess.profile
    is_headed = headings.names_the_person(profile.heading) or name_key(profile.heading) == "id"
    if (
        not is_headed
        or guess.verdict != "categorical"
        or profile.rules.kind
        or profile.distinct <= 2
    ):
        return False
    return shapes.are_made_up(profile) and not (
        profile.has_fractions or shapes.count_from_one(profile)
    )


def with_guessed_unit(tables: Sequence[Table], spec: Spec, modelled: Collection[str]) -> Spec:
    """The spec of a network, with the person that a stand-in of the first rows would have.

    If they have none, it is their first key, which may repeat further on. The spec is `guessed`
    only if that was found here, and `read_dataset` keeps such a unit only if it does repeat.
    """
    table, spec = tables[0], dataclasses.replace(spec, guessed=False)
    others = [
        x
        for x in table.header
        if x and not matching_names(x, [*modelled, spec.count or "", spec.weight or ""])
    ]
    if spec.unit or not others:
        return spec
    rows = min(_ROWS_FOR_A_UNIT, _CELLS_FOR_A_UNIT // len(table.header))
    columns = {
        x: rules
        for x, rules in spec.columns.items()
        if not rules.origin and table.position(x) is not None
    }
    stated = Spec(missing=spec.missing, decimal=spec.decimal, dates=spec.dates, columns=columns)
    draft = Draft(OpenExport([OpenFile(table, "rows", "rows.csv", rows)]), stated)
    _guess_as_far_as_the_unit(draft)
    unit = draft.spec.unit if draft.spec.unit_columns else draft.spec.key
    is_usable = any(x in others for x in listed(unit)) and all(
        y.position(x) is not None for x in listed(unit) for y in tables
    )
    return dataclasses.replace(spec, unit=unit, guessed=True) if is_usable else spec
