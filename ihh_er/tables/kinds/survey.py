"""A first pass over the data, to settle the kinds and labels that the spec leaves open."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_LABELS, MAX_LEARNED_COLUMNS
from ihh_er.base.progress import progress
from ihh_er.base.text import matching_names
from ihh_er.schema.column import Column, natural_order
from ihh_er.schema.er_spec import er_labels, with_er_spellings
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.chunks import no_rows, require
from ihh_er.tables.cells.label_reader import UNIT_REMEDY
from ihh_er.tables.kinds.profile import ColumnProfile, Verdict
from ihh_er.tables.kinds.time_columns import with_time_columns
from ihh_er.tables.readers.sources import FrameTable
from ihh_er.tables.readers.table import Table

_REMEDIES = {
    "identifier": "looks like an identifier, and the model would hold its values. Leave it out of "
    'the graph or, to fit it anyway, give it kind = "categorical" or "number" in the spec.',
    "free text": "looks like free text, and the model would hold its values. Leave it out of the "
    'graph, merge its values with `groups`, or give it kind = "categorical" in the spec.',
    "timestamp": "holds dates. To model their weekday, hour or month, give the spec a column with "
    "weekday_of = {name}, `hour_of` or `month_of`, and put that one in the graph.",
    "continuous": "holds measurements, but it is categorical in the model. Fit all of the data "
    "together instead.",
    "number with unit": f"holds numbers with the unit {{units}}. {UNIT_REMEDY}",
    "empty": "has no values. Leave it out of the graph, or give it `labels` in the spec.",
}


def profile_columns(
    tables: Sequence[Table], names: Sequence[str], spec: Spec, whole: bool = False
) -> dict[str, ColumnProfile]:
    """A profile of each named column. Unless `whole`, it stops once more rows cannot matter."""
    found = {name: ColumnProfile(name, spec.column(name)) for name in names}
    with progress("Surveying") as bar:
        for table in tables if names else ():
            positions = [require(table, name, spec)[0] for name in names]
            for batch in table.batches(positions):
                for profile, cells in zip(found.values(), batch, strict=True):
                    if whole or not profile.overflowed:
                        profile.add(cells, table)
                bar.update(len(batch[0]))
                listed = isinstance(table, FrameTable)  # its categories are known from the start
                settled = (c.overflowed or (listed and c.categories) for c in found.values())
                if not whole and all(settled):
                    break
    for profile in found.values():
        profile.finish()
    if found and not any(profile.counts or profile.blanks for profile in found.values()):
        raise no_rows(tables[0].name)
    return found


def survey(
    tables: Sequence[Table], names: Sequence[str], spec: Spec
) -> tuple[dict[str, Column], dict[str, Verdict]]:
    """The columns that can be fitted, and what each of the others looks like.

    A column of the ER model has that model's labels and spellings, if its values fit them.
    """
    columns, unfit = _survey(tables, names, spec)
    return columns, {name: profile.verdict for name, profile in unfit.items()}


def _survey(
    tables: Sequence[Table], names: Sequence[str], spec: Spec
) -> tuple[dict[str, Column], dict[str, ColumnProfile]]:
    rules = {name: spec.column(name) for name in names}
    open_names = [
        name
        for name, own in rules.items()
        if own.declared_labels is None and own.kind in (None, "categorical")
    ]
    found = profile_columns(tables, open_names, spec)
    columns: dict[str, Column] = {}
    unfit: dict[str, ColumnProfile] = {}
    for name, own in rules.items():
        profile = found.get(name)
        if profile is None:
            columns[name] = own.column(name, own.kind or "categorical", own.declared_labels or ())
        elif profile.verdict == "categorical" or (own.kind and profile.verdict != "empty"):
            if profile.overflowed or len(profile.labels) > MAX_LABELS:
                raise InputError(
                    f"{tables[0].name}, column {quoted(name)} has more than {MAX_LABELS:,} labels, "
                    "the limit. Merge them with `groups` or `bins` in the spec."
                )
            labels = profile.labels if profile.has_own_order else er_labels(name, profile.labels)
            columns[name] = Column(name, "categorical", labels)
        elif profile.verdict == "continuous":
            columns[name] = Column(name, "number")
        else:
            unfit[name] = profile
    return {name: with_er_spellings(column, spec) for name, column in columns.items()}, unfit


def settle_columns(tables: Sequence[Table], names: Sequence[str], spec: Spec) -> dict[str, Column]:
    """The named columns, all of which must be fit to model."""
    check_spec_names(tables, names, spec)
    columns, unfit = _survey(tables, names, spec)
    if unfit:
        raise _unfit(tables[0], next(iter(unfit.values())), spec)
    return columns


def widened_columns(
    tables: Sequence[Table], columns: Mapping[str, Column], spec: Spec
) -> dict[str, Column]:
    """The columns with any further labels that the tables hold, unless the spec fixes them."""
    widened = dict(columns)
    names = [n for n, c in columns.items() if c.labels and spec.column(n).declared_labels is None]
    for name, profile in profile_columns(tables, names, spec).items():
        old = columns[name]
        labels = old.labels + tuple(x for x in profile.labels if old.lookup.find(x) is None)
        new = labels[len(old.labels) :]
        few_codes = profile.verdict == "continuous" and len(new) < len(old.labels)
        if new and profile.verdict in _REMEDIES and not (few_codes or spec.column(name).kind):
            raise _unfit(tables[0], profile, spec)
        in_order = old.labels == natural_order(old.labels)
        widened[name] = dataclasses.replace(
            old, labels=natural_order(labels) if in_order else labels
        )
    return widened


def _unfit(table: Table, profile: ColumnProfile, spec: Spec) -> InputError:
    name = profile.name
    origin = spec.column(name).origin or name
    remedy = _REMEDIES[profile.verdict].format(name=quoted(origin), units=listing(profile.units))
    return InputError(f"{table.name}, column {quoted(name)} {remedy}")


def check_spec_names(tables: Sequence[Table], names: Sequence[str], spec: Spec) -> None:
    """Raises for a `[columns.NAME]` that applies to nothing, since its name is likely mistyped."""
    for name, rules in spec.columns.items():
        if not rules.origin and not matching_names(name, [*names, *tables[0].header]):
            raise InputError(f"The spec has rules for a column, but {tables[0].lacks(name)}")


def column_names(table: Table, spec: Spec) -> list[str]:
    """Every column on offer: the spec's own making in place of its origin, less `ignore`."""
    check_spec_names([table], [], spec)
    for name in spec.ignore:
        if not matching_names(name, [*table.header, *spec.columns]):
            raise table.lacks(name)
    made = {name: require(table, name, spec)[0] for name in spec.columns}
    names = []
    for position, heading in enumerate(table.header):
        own = [name for name, origin in made.items() if origin == position]
        if own:
            names += own
        elif heading and not matching_names(heading, made):
            names.append(heading)
    used = [spec.count or "", *(end for own in spec.columns.values() for end in own.origins[1:])]
    return [name for name in names if not matching_names(name, [*spec.ignore, *used])]


def in_file_order(table: Table, names: Sequence[str], spec: Spec) -> list[str]:
    return sorted(names, key=lambda name: require(table, name, spec)[0])


class Survey(NamedTuple):
    """What a model of a whole table is made of.

    Attributes:
        columns: In the file's order.
        spec: With the rules that read the columns in `from_times`.
        left_out: The other columns, and what each looks like.
        from_times: The columns that are made of timestamps.
    """

    columns: dict[str, Column]
    spec: Spec
    left_out: dict[str, Verdict]
    from_times: list[str]


def learnable_columns(tables: Sequence[Table], spec: Spec) -> Survey:
    """Every column that can be modelled, but for the spec's `ignore` and `unit`."""
    names = [
        name
        for name in column_names(tables[0], spec)
        if not matching_names(name, [spec.unit or ""])
    ]
    if len(names) > MAX_LEARNED_COLUMNS:
        raise InputError(
            f"{tables[0].name} has {len(names):,} columns, and a graph is learned over "
            f"{MAX_LEARNED_COLUMNS} at most. List some in the spec's `ignore`."
        )
    columns, unfit = survey(tables, names, spec)
    timed = with_time_columns(tables, [name for name in unfit if unfit[name] == "timestamp"], spec)
    if made := [name for name in timed.columns if name not in spec.columns]:
        spec, columns = timed, columns | survey(tables, made, timed)[0]
        columns = {name: columns[name] for name in in_file_order(tables[0], list(columns), spec)}
        used = {origin for name in made for origin in spec.columns[name].origins}
        unfit = {name: looks for name, looks in unfit.items() if name not in used}
    return Survey(columns, spec, unfit, made)
