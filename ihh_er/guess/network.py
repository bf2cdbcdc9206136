"""The columns of a network: the kinds and labels that the spec leaves open, from one pass."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ihh_er.base.errors import InputError, counted, listing, quoted
from ihh_er.base.limits import MAX_LABELS, MAX_LEARNED_COLUMNS
from ihh_er.base.text import matching_names
from ihh_er.guess import headings, odd_numbers
from ihh_er.guess.kinds import Guess, Verdict, guess_kinds
from ihh_er.guess.profile import Profile
from ihh_er.guess.time_columns import time_columns
from ihh_er.schema.column import KINDS, Column, Kind, natural_order
from ihh_er.schema.er_spec import er_labels, with_er_spellings
from ihh_er.schema.spec import EXPORT_KINDS, ColumnSpec, Spec
from ihh_er.tables.cells import censoring
from ihh_er.tables.cells.chunks import check_spec_names, require
from ihh_er.tables.cells.label_reader import UNIT_REMEDY
from ihh_er.tables.readers.table import Table

_DATE_REMEDY = (
    "holds dates. To model their weekday, hour or month, give the spec a column with "
    "weekday_of = {name}, `hour_of` or `month_of`, and put that one in the graph."
)
_REMEDIES: dict[Verdict, str] = {
    "identifier": "looks like an identifier, and the model would hold its values. Leave it out of "
    'the graph or, to fit it anyway, give it kind = "categorical" or "number" in the spec.',
    "free text": "looks like free text, and the model would hold its values. Leave it out of the "
    'graph, merge its values with `groups`, or give it kind = "categorical" in the spec.',
    "date": _DATE_REMEDY,
    "timestamp": _DATE_REMEDY,
    "time of day": "holds times of day. To model their hour, give the spec a column with "
    "hour_of = {name}, and put that one in the graph.",
    "continuous": "holds measurements, but it is categorical in the model. Fit all of the data "
    "together instead.",
    "number with unit": f"holds numbers with the unit {{units}}. {UNIT_REMEDY}",
    "pair of numbers": "holds pairs of numbers. Split it into two columns, or give it "
    'kind = "categorical" in the spec.',
    "empty": "has no values. Leave it out of the graph, or give it `labels` in the spec.",
}


Findings = Mapping[str, Guess]


class NetworkColumns(NamedTuple):
    """What a model is made of.

    Attributes:
        spec: With the rules that were found: the columns in `from_times`, the codes for
            missing values, and the numbers that stand for censored ones. Read the rows with it.
        left_out: The other columns, and what each looks like.
        from_times: The columns that are made of dates and times.
    """

    columns: dict[str, Column]
    spec: Spec
    left_out: dict[str, Verdict]
    from_times: list[str]


def examine(
    tables: Sequence[Table], names: Sequence[str], spec: Spec, whole: bool = True
) -> Findings:
    """The named columns, judged beside each other and beside any column that may name a person."""
    others = _plain_names(tables, spec) if names else []
    people = (x for x in others if matching_names(x, spec.unit_columns) or headings.names_anyone(x))
    return guess_kinds(tables, list(dict.fromkeys([*names, *people])), spec, whole)


def _plain_names(tables: Sequence[Table], spec: Spec) -> list[str]:
    """The headings that every table has once, and that the spec gives no other meaning."""
    headers = [Counter(table.header) for table in tables]
    return [
        name
        for name in tables[0].header
        if name and all(header[name] == 1 for header in headers) and not spec.column(name).origin
    ]


def settle_columns(
    tables: Sequence[Table], names: Sequence[str], spec: Spec
) -> tuple[dict[str, Column], Spec]:
    """The named columns in the file's order, and the spec to read them with.

    Each must be fit to model. If the spec declares them all, no row is read.
    """
    check_spec_names(tables, names, spec)
    names = in_file_order(tables[0], names, spec)
    open_names = [name for name in names if _is_open(spec.column(name))]
    findings = examine(tables, open_names, spec, whole=False)
    chosen = _choose(tables[0], names, spec, findings)
    if chosen.left_out:  # the other columns may show it to be a code, as they would to `inspect`
        findings = examine(tables, [*open_names, *_plain_names(tables, spec)], spec)
        chosen = _choose(tables[0], names, spec, findings)
    if chosen.left_out:
        raise _unfit(tables[0], next(iter(chosen.left_out)), findings)
    return chosen.columns, _with_odd_numbers(tables[0], chosen, findings)


def learnable_columns(tables: Sequence[Table], spec: Spec) -> NetworkColumns:
    """Every column that can be modelled, in the file's order, but for `ignore` and `unit`."""
    table = tables[0]
    names = [n for n in _column_names(table, spec) if not matching_names(n, spec.unit_columns)]
    if len(names) > MAX_LEARNED_COLUMNS:
        raise InputError(
            f"{table.name} has {len(names):,} columns, and a graph is learned over "
            f"{MAX_LEARNED_COLUMNS} at most. List some in the spec's `ignore`."
        )
    # Every column that will be read is examined, since that settles how it is written.
    ends = [end for name in names for end in spec.column(name).origins[1:]]
    findings = examine(tables, [*names, *ends], spec)
    chosen = _choose(table, names, spec, findings)
    chosen = chosen._replace(spec=_with_odd_numbers(table, chosen, findings))
    if any(rules.date_part for rules in spec.columns.values()):
        return chosen
    return _with_time_columns(table, chosen, findings)


def widened_columns(
    tables: Sequence[Table], columns: Mapping[str, Column], spec: Spec
) -> dict[str, Column]:
    """The columns with any further labels that the tables hold, unless the spec fixes them."""
    names = [n for n, c in columns.items() if c.labels and spec.column(n).declared_labels is None]
    findings = examine(tables, names, spec, whole=False)
    widened = dict(columns)
    for name in names:
        column, profile, kind = columns[name], findings[name].profile, findings[name].verdict
        new = tuple(label for label in profile.labels if column.lookup.find(label) is None)
        # A few rows of a long list of codes can look like anything, but most of them are known.
        is_known = len(new) < (len(column.labels) if kind == "continuous" else profile.distinct / 2)
        if new and kind != "categorical" and not (is_known or spec.column(name).kind):
            raise _unfit(tables[0], name, findings)
        labels = column.labels + new
        if column.labels == natural_order(column.labels):
            labels = natural_order(labels)
        widened[name] = dataclasses.replace(column, labels=labels)
    return widened


def _is_open(rules: ColumnSpec) -> bool:
    return rules.declared_labels is None and rules.kind in (None, "categorical", *EXPORT_KINDS)


def _choose(table: Table, names: Sequence[str], spec: Spec, findings: Findings) -> NetworkColumns:
    """A column of the ER model has that model's labels and spellings, if its values fit them."""
    columns: dict[str, Column] = {}
    left_out: dict[str, Verdict] = {}
    for name in names:
        rules, kind = spec.column(name), findings[name].verdict if name in findings else "empty"
        if not _is_open(rules):
            stated: Kind = next((known for known in KINDS if known == rules.kind), "categorical")
            column = rules.column(name, stated, rules.declared_labels or ())
        elif kind == "categorical":
            column = _with_labels(table, name, findings[name].profile)
        elif kind == "continuous":
            column = Column(name, "number")
        else:
            left_out[name] = kind
            continue
        columns[name] = with_er_spellings(column, spec)
    return NetworkColumns(columns, spec, left_out, [])


def _with_labels(table: Table, name: str, profile: Profile) -> Column:
    if not profile.is_complete or len(profile.labels) > MAX_LABELS:
        raise InputError(
            f"{table.name}, column {quoted(name)} has more than {MAX_LABELS:,} labels, "
            "the limit. Merge them with `groups` or `bins` in the spec."
        )
    labels = profile.labels if profile.has_own_order else er_labels(name, profile.labels)
    return Column(name, "categorical", labels)


def _with_odd_numbers(table: Table, chosen: NetworkColumns, findings: Findings) -> Spec:
    """The spec with what was found of the undeclared columns, such as their missing codes."""
    spec = chosen.spec
    for name, column in chosen.columns.items():
        if column.labels_as_ranges and headings.names_a_code(name) and not spec.column(name).kind:
            spec = spec.with_column(name, kind="categorical")  # which `decode` keeps as labels
        if column.is_categorical or not _is_open(spec.column(name)):
            continue
        profile, place = findings[name].profile, f"{table.name}, column {quoted(name)}"
        if odd_numbers.has_doubtful_minus_one(profile):
            raise InputError(
                f"{place}: -1 may be a value, or a code for a missing one. In the spec's table "
                'for this column, put kind = "number" if it is a value, or missing = [-1] if not.'
            )
        if codes := odd_numbers.missing_codes(profile):
            spec = spec.with_column(name, missing=tuple(codes))
            logging.getLogger("ihh_er").warning(
                '%s: %s is read as blank in %s. If it is a value, give the column kind = "number".',
                place,
                " or ".join(map(str, codes)),
                counted(sum(codes.values()), "row"),
            )
        if profile.limits:
            stated = spec.column(name).censored or {}
            found = censoring.stand_ins(profile.limits, profile.by_number[0])
            spec = spec.with_column(name, censored={**found, **stated})
    return spec


def _with_time_columns(table: Table, chosen: NetworkColumns, findings: Findings) -> NetworkColumns:
    """With the columns that are made of dates and times, in place of those."""
    origins = {n: kind for n, kind in chosen.left_out.items() if not chosen.spec.column(n).origin}
    recipes = {
        name: _with_spellings(rules, chosen.spec, findings)
        for name, rules in time_columns({n: findings[n].profile for n in origins}, origins).items()
        if table.position(name) is None
    }
    spec = dataclasses.replace(chosen.spec, columns={**chosen.spec.columns, **recipes})
    columns = chosen.columns | _choose(table, list(recipes), spec, findings).columns
    used = {origin for rules in recipes.values() for origin in rules.origins}
    return NetworkColumns(
        {name: columns[name] for name in in_file_order(table, list(columns), spec)},
        spec,
        {name: kind for name, kind in chosen.left_out.items() if name not in used},
        list(recipes),
    )


def _with_spellings(recipe: ColumnSpec, spec: Spec, findings: Findings) -> ColumnSpec:
    """The recipe with the keys that the spec has for its origins, which it needs to read them."""
    stated = [spec.columns[key] for x in recipe.origins for key in matching_names(x, spec.columns)]
    formats = (findings[origin].profile.rules.format for origin in recipe.origins)
    return dataclasses.replace(
        recipe,
        missing=tuple(code for rules in stated for code in rules.missing),
        dates=next((rules.dates for rules in stated if rules.dates), None),
        format=next(filter(None, formats), None),
    )


def _unfit(table: Table, name: str, findings: Findings) -> InputError:
    profile = findings[name].profile
    remedy = _REMEDIES[findings[name].verdict].format(
        name=quoted(profile.heading), units=listing(profile.units)
    )
    return InputError(f"{table.name}, column {quoted(name)} {remedy}")


def _column_names(table: Table, spec: Spec) -> list[str]:
    """Every column on offer: those that the spec makes in place of their origins, less `ignore`."""
    check_spec_names([table], [], spec)
    for name in spec.ignore:
        if not matching_names(name, [*table.header, *spec.columns]):
            raise table.lacks(name)
    origins = {name: require(table, name, spec)[0] for name in spec.columns}
    names = []
    for position, heading in enumerate(table.header):
        in_its_place = [name for name, origin in origins.items() if origin == position]
        if in_its_place:
            names += in_its_place
        elif heading and not matching_names(heading, origins):
            names.append(heading)
    ends = [end for rules in spec.columns.values() for end in rules.origins[1:]]
    left_out = [*spec.ignore, spec.count or "", spec.weight or "", *ends]
    return [name for name in names if not matching_names(name, left_out)]


def in_file_order(table: Table, names: Sequence[str], spec: Spec) -> list[str]:
    return sorted(names, key=lambda name: require(table, name, spec)[0])
