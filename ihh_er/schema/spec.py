"""The spec: how files are read, and what their columns, keys and people are."""

import dataclasses
import itertools
import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from ihh_er.base import strftime
from ihh_er.base.errors import InputError, listing, quoted, suggestion
from ihh_er.base.text import matching_names, number_key
from ihh_er.graph.graph import Graph
from ihh_er.schema import checks
from ihh_er.schema.column import KINDS, MONTHS, WEEKDAYS, Column, Kind, Label, Lookup

DatePart = Literal["weekday", "hour", "month", "day", "instant", "local", "clock"]
# Kinds that are not those of a network's column. It takes an ordinal one as labels.
ExportKind = Literal["ordinal", "time", "identifier", "name", "text", "row number"]

Names = str | tuple[str, ...]

EXPORT_KINDS = get_args(ExportKind)

_DATE_PARTS: dict[str, DatePart] = {
    "weekday_of": "weekday",
    "hour_of": "hour",
    "month_of": "month",
    "minutes_between": "instant",
    "days_between": "day",
    "years_between": "day",
}
_DATE_LABELS: dict[DatePart | None, tuple[Label, ...]] = {
    "weekday": WEEKDAYS,
    "hour": tuple(range(24)),
    "month": MONTHS,
}


_FLAG = "true or false"
_MISSING = 'a list such as ["??", -9]'
_BETWEEN = 'two columns of dates, such as ["in", "out"]'
_EDGES = 'edges such as "A -> B; B -> C"'


def _key(wants: str, check: Any = None, default: Any = None) -> Any:
    """A field that a spec may set. `wants` describes a good value.

    A value must have the field's type, or else pass `check`, which gives it in that type.
    """
    return field(default=default, metadata={"wants": wants, "check": check})


def _choice(*choices: str) -> Any:
    """A key that takes one of a few words."""
    wants = f"one of {listing(choices)}" if choices[2:] else " or ".join(map(quoted, choices))
    return _key(wants, lambda value: checks.typed(value, Literal[choices]))


@dataclass(frozen=True)
class ColumnSpec:
    """One `[columns.NAME]` table. docs/spec.md describes each key."""

    kind: Kind | ExportKind | None = _choice(*KINDS, *EXPORT_KINDS)
    references: str | None = _key('"table.column" or "none"')
    parent: str | None = _key('"none", or the name of a table or a column')
    made_of: str | None = _key('a pattern such as "01-{site}-{subject}"')
    day: str | None = _key('"none" or the name of a column of dates')
    exact: bool | None = _key(_FLAG)
    hierarchy: bool | None = _key(_FLAG)
    public: bool | None = _key(_FLAG)
    format: str | None = _key('a pattern of strftime, such as "%Y-%m-%d %H:%M"')
    after: str | None = _key("the name of a column of times")
    fixed: bool | None = _key(_FLAG)
    source: str | None = _key("a column's name")
    labels: tuple[Label, ...] | None = _key('a list such as ["Low", "High"]')
    aliases: Mapping[Label, tuple[Label, ...]] | None = _key(
        'a table such as { Yes = ["Y", 1] }', checks.label_lists
    )
    groups: Mapping[Label, tuple[Label, ...]] | None = _key(
        "a table such as { No = [1, 4], Yes = [2, 3] }", checks.label_lists
    )
    bins: tuple[float, ...] | None = _key("a list of numbers", checks.bins)
    weekday_of: str | None = _key("the name of a column of dates")
    hour_of: str | None = _key("the name of a column of times")
    month_of: str | None = _key("the name of a column of dates")
    minutes_between: tuple[str, str] | None = _key(_BETWEEN)
    days_between: tuple[str, str] | None = _key(_BETWEEN)
    years_between: tuple[str, str] | None = _key(_BETWEEN)
    range: tuple[float, ...] | None = _key(
        'two rising numbers or dates, such as [0, 100] or ["2024-01-01", "2024-12-31"]',
        checks.interval,
    )
    step: checks.Positive | None = _key("a number above 0, such as 0.1")
    censored: Mapping[str, checks.Finite] | None = _key('a table such as { "> 89" = 90 }')
    conditional: str | None = _key('"table" or "regression"')
    blanks: str | None = _choice("state", "fill")
    missing: tuple[Label, ...] = _key(_MISSING, default=())
    decimal: str | None = _choice(".", ",")
    dates: str | None = _choice("day-first", "month-first")
    reasons: Mapping[str, str] = field(default_factory=dict, compare=False)  # for guessed keys

    @property
    def between(self) -> tuple[str, ...] | None:
        """The columns at which this one starts and ends, if it is a duration."""
        return self.minutes_between or self.days_between or self.years_between

    @property
    def origins(self) -> tuple[str, ...]:
        """The file's columns that this one is made from, if they have other names."""
        named = self.weekday_of or self.hour_of or self.month_of or self.source
        return self.between or ((named,) if named else ())

    @property
    def origin(self) -> str | None:
        return next(iter(self.origins), None)

    @property
    def date_part(self) -> DatePart | None:
        """What is read from each cell, if those are dates."""
        return next((part for key, part in _DATE_PARTS.items() if getattr(self, key)), None)

    @property
    def declared_labels(self) -> tuple[Label, ...] | None:
        """The labels, if the spec alone fixes them."""
        if self.labels is not None:
            return self.labels
        if self.groups is not None:
            return tuple(self.groups)
        if self.bins is not None:
            return tuple(f"[{low}, {high})" for low, high in itertools.pairwise(self.bins))
        return _DATE_LABELS.get(self.date_part)

    def column(self, name: str, kind: Kind, labels: tuple[Label, ...] = ()) -> Column:
        label_of = {str(label): label for label in labels}
        aliases = {label_of[str(text)]: others for text, others in (self.aliases or {}).items()}
        return Column(name, kind, labels, aliases)

    def members(self) -> list[tuple[Label, int]]:
        """Each member of `groups`, with the code of its group."""
        code = {str(label): i for i, label in enumerate(self.declared_labels or ())}
        groups = self.groups or {}
        return [(member, code[str(group)]) for group in groups for member in groups[group]]

    def conflicts(self) -> Iterator[str]:
        """What is wrong with the keys taken together. Each test relies on those before it."""
        yield from self._conflicts_of_keys()
        yield from self._conflicts_of_bins()
        yield from self._conflicts_of_labels()

    def _conflicts_of_keys(self) -> Iterator[str]:
        makers = [key for key in ("groups", "bins", *_DATE_PARTS) if getattr(self, key) is not None]
        if self.between and self.bins is not None:
            makers.remove("bins")
        if len(makers) > 1 or (self.date_part and self.source):
            yield f"{listing([*makers, 'from'][:2])} cannot go together. Keep one."
        has_labels = self.declared_labels is not None
        if self.kind not in (None, "categorical") and has_labels:
            yield f'a {self.kind} column has no labels. Remove `kind`, or make it "categorical".'
        if self.format and not self.date_part and self.kind not in (None, "time"):
            yield '`format` is for kind = "time". Remove one of them.'
        if self.format and (fault := strftime.fault_of(self.format)):
            yield f"in `format` {quoted(self.format)}, {fault}"
        has_grid = self.step or (self.range and self.kind != "time")
        if has_grid and (self.kind not in (None, "number") or has_labels):
            yield '`range` and `step` are for kind = "number". Remove them, or the other keys.'
        if self.kind in ("normal", "lognormal") and (self.conditional or self.blanks == "state"):
            yield (
                f"a {self.kind} column has no states, so it takes neither `conditional` nor "
                'blanks = "state". Remove `kind`.'
            )
        is_labelled = not self.bins and (has_labels or self.kind == "categorical")
        if self.between and is_labelled:
            yield f"`{makers[-1]}` gives numbers. For labels, add `bins`."
        if self.censored and (is_labelled or self.date_part):
            yield "`censored` is for a column of numbers. Remove it, or the other keys."

    def _conflicts_of_bins(self) -> Iterator[str]:
        if self.bins is None:
            return
        if len(self.bins) < 2 or any(a >= b for a, b in itertools.pairwise(self.bins)):
            yield "`bins` needs two or more edges, in rising order."
        if self.labels is not None and len(self.labels) != len(self.bins) - 1:
            yield f"`labels` needs one label for each of the {len(self.bins) - 1} bins."
        if not self.source and any(map(number_key, self.labels or ())):
            yield "a bin's label cannot be a number, or it could be read as a value. Use words."

    def _conflicts_of_labels(self) -> Iterator[str]:
        labels = [str(label) for label in self.declared_labels or ()]
        parts = _DATE_LABELS.get(self.date_part)
        if parts and len(labels) != len(parts):
            yield f"`labels` needs one label for each {self.date_part}, from {parts[0]}."
        if any(not label.strip() for label in labels):
            yield "a label cannot be blank."
        for label in (*(self.groups or ()), *(self.aliases or ())):
            if str(label) not in labels:
                yield f"{quoted(label)} is not among its `labels`. Add it there."
        group_of = Lookup(self.members())
        for member, code in self.members():
            if group_of.find(member) != code:
                yield f"{quoted(member)} is in two groups. Keep it in one."
        for code, label in enumerate(labels):
            if not self.source and group_of.find(label) not in (None, code):
                yield f"{quoted(label)} names one group and is a member of another. Rename it."


@dataclass(frozen=True)
class Spec:
    """A whole spec file. docs/spec.md describes each key."""

    guessed: bool = _key(_FLAG, default=False)
    graph: Graph | None = _key('text such as "A -> B; A, B -> C"', Graph)
    encoding: str | None = _key('the name of a text encoding, such as "cp1252"', checks.encoding)
    sheet: str | None = _key("a worksheet's name")
    schema: str | None = _key("the name of a database's schema")
    missing: tuple[Label, ...] = _key(_MISSING, default=())
    decimal: str | None = _choice(".", ",")
    dates: str | None = _choice("day-first", "month-first")
    blanks: str | None = _choice("state", "fill")
    ignore: tuple[str, ...] = _key("a list of column names", default=())
    tiers: tuple[tuple[str, ...], ...] = _key(
        'a list such as [["Age"], ["Acuity"]]', checks.tiers, default=()
    )
    require: tuple[tuple[str, str], ...] = _key(_EDGES, checks.edges, default=())
    forbid: tuple[tuple[str, str], ...] = _key(_EDGES, checks.edges, default=())
    max_parents: checks.Count | None = _key("a whole number, 0 or more")
    roots: str | None = _choice("linked", "independent")
    unit: Names | None = _key('"row", or the columns that name a person', checks.name_or_names)
    count: str | None = _key("the name of the column that counts each row's visits")
    weight: str | None = _key("the name of the column of survey weights")
    max_rows: checks.PositiveCount | None = _key("a whole number from 1 to 1,000,000")
    budget: checks.Positive | None = _key("the most epsilon that releases may spend in all")
    min_people: checks.PositiveCount = _key("a whole number, 1 or more", default=5)
    never: tuple[str, ...] = _key('a list such as ["DBP >= SBP"]', default=())
    where: str | None = _key('a condition such as "Age >= 65"')
    parts: tuple[str, ...] = _key("a list of files' names, with no suffix", default=())
    skip: bool | None = _key(_FLAG)
    key: Names | None = _key("the column or columns that tell rows apart", checks.name_or_names)
    unique: tuple[tuple[str, ...], ...] = _key(
        'a list such as [["a", "b"]]', checks.tiers, default=()
    )
    parent: str | None = _key('"none", or the name of a table or a column')
    order: Names | None = _key('"none", or the columns that order the rows', checks.name_or_names)
    lookup: str | None = _choice("codes", "places", "staff")
    public: bool = _key(_FLAG, default=False)
    columns: Mapping[str, ColumnSpec] = field(default_factory=dict)
    tables: Mapping[str, "Spec"] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict, compare=False)  # for guessed keys

    @property
    def unit_columns(self) -> tuple[str, ...]:
        return listed(self.unit, but="row")

    def section(self, name: str) -> "Spec":
        """The `[tables.NAME]` of a file, or of the table that it is one of the `parts` of."""
        wholes = [key for key, table in self.tables.items() if name in table.parts]
        return next((self.tables[x] for x in wholes or matching_names(name, self.tables)), Spec())

    def of_table(self, name: str) -> "Spec":
        """The spec of one file of an export: this one, with what `[tables.NAME]` sets.

        The table's `missing`, `ignore` and `never` add to this spec's. Its other keys, and its
        `[columns.NAME]` tables, take the place of those with the same name.
        """
        table = self.section(name)
        keys = _keys_set(table)
        keys["reasons"] = {**self.reasons, **table.reasons}
        keys |= {key: getattr(self, key) + getattr(table, key) for key in _ADDED_BY_A_TABLE}
        columns = {n: r for n, r in self.columns.items() if not matching_names(n, table.columns)}
        return dataclasses.replace(self, **keys, columns={**columns, **table.columns}, tables={})

    def column(self, name: str) -> ColumnSpec:
        """The rules for one column, with the file-wide ones filled in."""
        keys = matching_names(name, self.columns)
        return self._filled_in(self.columns[keys[0]]) if len(keys) == 1 else self._unlisted

    def with_column(self, name: str, **keys: Any) -> "Spec":
        """This spec with some keys of one column set. `missing` adds to the codes that it has."""
        name = next(iter(matching_names(name, self.columns)), name)
        rules = self.columns.get(name, ColumnSpec())
        keys["missing"] = rules.missing + keys.get("missing", ())
        columns = {**self.columns, name: dataclasses.replace(rules, **keys)}
        return dataclasses.replace(self, columns=columns)

    @cached_property
    def _unlisted(self) -> ColumnSpec:
        return self._filled_in(ColumnSpec())

    def _filled_in(self, rules: ColumnSpec) -> ColumnSpec:
        is_number = rules.range or rules.step or (rules.between and not rules.bins)
        is_time = rules.format and not rules.date_part
        return dataclasses.replace(
            rules,
            kind=rules.kind or ("time" if is_time else "number" if is_number else None),
            blanks=rules.blanks or self.blanks,
            missing=self.missing + rules.missing,
            decimal=rules.decimal or self.decimal,
            dates=rules.dates or self.dates,
        )

    def decimal_mark(self, heading: str) -> str:
        """The mark that the file's column of this name is expected to have."""
        for name, rules in self.columns.items():
            if matching_names(rules.origin or name, [heading]):
                return self.column(name).decimal or "."
        return self.decimal or "."

    def but(self, **arguments: Any) -> "Spec":
        """This spec with a function's arguments in place of its keys; None leaves a key alone."""
        given = {key: value for key, value in arguments.items() if value is not None}
        return dataclasses.replace(self, **checked(Spec, given, "The arguments"))

    def as_dict(self) -> dict[str, Any]:
        """The keys that are set, as JSON values that `read_spec` reads back."""
        columns = {name: plain(rules) for name, rules in self.columns.items()}
        tables = {name: table.as_dict() for name, table in self.tables.items()}
        return plain(self) | {"columns": columns} | ({"tables": tables} if tables else {})


SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Spec | None
_SPELLING = {"source": "from"}  # `from` cannot name a field
_ADDED_BY_A_TABLE = ("missing", "ignore", "never")
_OF_THE_WHOLE_EXPORT = ("guessed", "unit", "min_people", "budget", "schema", "tables")


def listed(names: Names | None, but: str = "none") -> tuple[str, ...]:
    """The names in a key that takes one, a list of them, or a word that stands for no name."""
    return () if names in (None, but) else (names,) if isinstance(names, str) else (*(names or ()),)


def read_spec(spec: SpecLike) -> Spec:
    """The spec in a TOML file or a dict, checked."""
    if spec is None or isinstance(spec, Spec):
        return spec or Spec()
    where = "The spec"
    if not isinstance(spec, Mapping):
        where = os.fspath(spec)
        try:
            spec = tomllib.loads(Path(spec).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"{where}: cannot read the spec: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"{where}: a spec is a TOML file in UTF-8. {error}.") from None
    for key in {"public", "lookup", "skip"} & spec.keys():
        raise InputError(f"{where}: `{key}` is for one table. Move it under [tables.NAME].")
    return _spec_of(spec, where)


def _spec_of(stated: Mapping[str, Any], where: str) -> Spec:
    keys = dict(stated)
    columns, tables = {}, {}
    for name, table in _sections(keys.pop("columns", {}), "column", where).items():
        place = f"{where}, column {quoted(name)}"
        columns[name] = ColumnSpec(**checked(ColumnSpec, table, place))
        if conflict := next(columns[name].conflicts(), None):
            raise InputError(f"{place}: {conflict}")
    for name, table in _sections(keys.pop("tables", {}), "table", where).items():
        place = f"{where}, table {quoted(name)}"
        if key := next((key for key in _OF_THE_WHOLE_EXPORT if key in table), None):
            raise InputError(f"{place}: `{key}` is for the whole export. Move it to the top.")
        tables[name] = _spec_of(table, place)
    return Spec(**checked(Spec, keys, where), columns=columns, tables=tables)


def _sections(stated: Any, noun: str, where: str) -> Mapping[str, Mapping[str, Any]]:
    if not isinstance(stated, Mapping) or not all(isinstance(t, Mapping) for t in stated.values()):
        raise InputError(f"{where}: `{noun}s` holds a table for each {noun}: [{noun}s.NAME].")
    return stated


def checked(record: type, keys: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The values of some keys of a `Spec` or a `ColumnSpec`, as its fields hold them."""
    fields, values = _fields(record), {}
    for key, value in keys.items():
        if key not in fields:
            raise InputError(f"{where}: {quoted(key)} is not a key. {suggestion(key, fields)}")
        name, kind, rule = fields[key].name, fields[key].type, fields[key].metadata
        try:
            values[name] = rule["check"](value) if rule["check"] else checks.typed(value, kind)
        except checks.FAULTS:
            raise InputError(f"{where}: `{key}` takes {rule['wants']}, not {value!r}.") from None
    return values


def plain(record: Spec | ColumnSpec) -> dict[str, Any]:
    """The keys that are set, but for `columns` and `tables`, as they are written in a spec."""

    def as_json(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(as_json, value))
        return str(value) if isinstance(value, Graph) or value in (math.inf, -math.inf) else value

    return {_SPELLING.get(key, key): as_json(value) for key, value in _keys_set(record).items()}


def _keys_set(record: Spec | ColumnSpec) -> dict[str, Any]:
    """The values that differ from the default, by the name of their field."""
    kind: type = type(record)
    fields = _fields(kind).values()
    return {f.name: value for f in fields if (value := getattr(record, f.name)) != f.default}


@cache
def _fields(record: type) -> dict[str, dataclasses.Field[Any]]:
    """Those that a spec may set, by their key."""
    return {_SPELLING.get(f.name, f.name): f for f in dataclasses.fields(record) if f.metadata}
