"""Rules in words, for the summary and the report."""

import calendar
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import counted, printable, quoted
from ihh_er.export.contents import DAY, Field
from ihh_er.export.rules.names import split, spoken
from ihh_er.export.rules.terms import Expression, ListedPairs, TableLookup, Term, term

# How tightly each sign binds.
_INFIX = {"or": 1, "and": 2, **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 3)}
_INFIX |= {"+": 4, "-": 4, "*": 5, "/": 5, "%": 5, "**": 6}
_OF_TIMES = {"<": "before", "<=": "at or before", ">": "after", ">=": "at or after"}
_OF_TIMES["=="] = "the same as"
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "!=": "=="}
_DURATIONS = {60.0: "minutes", 3600.0: "hours", DAY: "days"}
_ROUNDINGS = {"round": "rounded", "floor": "rounded down", "ceil": "rounded up"}
_MOST_LISTED = 3  # labels


class Rule(NamedTuple):
    """What holds in every synthetic row of a plate. `against` marks a row that breaks it."""

    plate: str
    words: str
    against: Expression

    def __repr__(self) -> str:
        return f"In {printable(self.plate)}: {self.words}"


def never(plate: str, against: Expression, fields: Mapping[str, Field]) -> Rule:
    """Returns the rule that no row of the plate matches `against`.

    >>> never("visits", term(">=", "DBP", "SBP"), {}).words
    'never DBP >= SBP'
    """
    return Rule(plate, _Wording(fields).against(against), against)


def blank_together(plate: str, names: Sequence[str]) -> Rule:
    first, *others = (term("blank", name) for name in names)
    against = term(
        "or", *(term("and", a, term("not", b)) for x in others for a, b in ((first, x), (x, first)))
    )
    *most, last = map(spoken, names)
    return Rule(plate, f"{', '.join(most)} and {last} are blank together", against)


def always_equal(plate: str, name: str, value: Expression, fields: Mapping[str, Field]) -> Rule:
    """Returns the rule that a field has a value. One that is halfway may round either way."""
    wording, against = _Wording(fields), term("!=", name, value)
    if isinstance(value, TableLookup) and getattr(value.key, "operation", "") == "band":
        return Rule(plate, wording.of_bands(name, value), against)
    if isinstance(value, TableLookup) and not wording.is_a_copy(name, value):
        return Rule(plate, f"{wording.of(value.key)} fixes {spoken(name)}", against)
    words = f"{spoken(name)} = {wording.of(value)}"
    if isinstance(value, Term) and value.operation == "round":
        exact, step = value.arguments
        against = term(">", term("abs", term("-", name, exact)), term("*", step, 0.500001))
    return Rule(plate, words, against)


class _Wording:
    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields

    def against(self, rule: Expression) -> str:
        """Words a rule as a plain sentence, or else as "never" and its condition."""
        match rule:
            case ListedPairs():
                return self._of_pairs(rule)
            case Term(sign, (first, second)) if sign in _OPPOSITES and self._is_time(first):
                return self._infix(_OPPOSITES[sign], (first, second))
            case Term("and", (case, Term("in", (str() as place, is_last)))) if (
                split(place)[1] == "last row"
            ):
                return f"{self.of(case)} only {'before' if is_last else 'in'} the last row"
            case Term("and", (case, Term(">", (str() as place, 1)))) if (
                split(place)[1] == "rows left"
            ):
                return f"{self.of(case)} only in the last two rows"
            case Term("and", (case, Term("not", (Term("in" | ">") as needed,)))):
                return f"if {self.of(case)}, then {self.of(needed)}"
            case Term("and", (Term("in", (str() as name, _)) as case, Term(sign, sides))) if (
                sign in _OPPOSITES and self._field(name)
            ):
                return f"if {self.of(case)}, then {self._infix(_OPPOSITES[sign], sides)}"
        return f"never {self.of(rule)}"

    def of(self, expression: Expression, binding: int = 0) -> str:
        """Words an expression, in brackets if it binds less tightly than `binding`."""
        match expression:
            case str():
                return spoken(expression)
            case TableLookup(key):
                return self.of(key, binding)
            case Term("and" | "or", (only,)):
                return self.of(only, binding)
            case Term("==" | "in", (str() as name, *values)) if {*map(type, values)} == {float}:
                return self._has(name, *values)  # type: ignore[arg-type]
            case Term("!=", (str() as name, float() as value)):
                return f"{spoken(name)} is not {self._value(name, value)}"
            case Term("in", (Term("weekday", (time,)), *days)):
                names = (calendar.day_name[int(day)] for day in days if isinstance(day, float))
                return f"{self.of(time)} on a {' or '.join(names)}"
            case Term("in", (Term("date", (time,)), float() as first, *others)):
                more = f", nor on {counted(len(others), 'other day')}" if others else ""
                return f"{self.of(time)} on {_date(first / DAY)}{more}"
            case Term("/", (Term("-", (end, start)), float() as unit)) if (
                unit in _DURATIONS and self._is_time(end)
            ):
                return f"the {_DURATIONS[unit]} from {self.of(start)} to {self.of(end)}"
            case Term(sign, parts) if sign in _INFIX:
                words = self._infix(sign, parts)
                return f"({words})" if _INFIX[sign] < binding else words
            case Term(operation, parts):
                return self._function(operation, parts)
        return f"{expression:.10g}"

    def _infix(self, sign: str, parts: tuple[Expression, ...]) -> str:
        first, *others = parts
        if sign == "/" and others == [DAY] and self._is_time(first):  # as the spec's rules have it
            return self.of(first)
        if sign in _OF_TIMES and self._is_time(first):
            later = _date(others[0]) if isinstance(others[0], float) else self.of(others[0])
            return f"{self.of(first)} is {_OF_TIMES[sign]} {later}"
        binding = _INFIX[sign]
        rest = (self.of(part, binding + (sign not in ("and", "or"))) for part in others)
        return f" {sign} ".join([self.of(first, binding), *rest])

    def _function(self, operation: str, parts: tuple[Expression, ...]) -> str:
        words = [self.of(part) for part in parts]
        if operation == "floor" and self._is_time(parts[0]):
            return f"the date of {words[0]}" if parts[1] == DAY else words[0]
        if operation == "round" and _is_whole_sum(parts[0]):
            return words[0]
        if operation in _ROUNDINGS:
            return f"{words[0]}, {_ROUNDINGS[operation]} to {words[1]}"
        if operation in ("days", "years"):
            return f"the {operation} from {words[0]} to {words[1]}"
        if operation == "blank":
            return f"{words[0]} is blank"
        if operation in ("not", "abs"):
            return f"{operation} ({words[0]})"
        return f"the {operation} of {', '.join(words)}"

    def _field(self, variable: str) -> Field | None:
        name, part = (variable, "") if variable in self._fields else split(variable)
        is_its_value = part in ("", "previous row", "last recorded") or part.startswith("when ")
        return self._fields.get(name) if is_its_value else None

    def _is_time(self, expression: Expression) -> bool:
        if isinstance(expression, Term) and expression.operation in ("date", "/"):
            return self._is_time(expression.arguments[0])
        field = self._field(expression) if isinstance(expression, str) else None
        return field is not None and field.kind == "time"

    def _has(self, variable: str, *values: float) -> str:
        name, part = split(variable)
        if part == "blank":
            return f"{spoken(name)} is {'blank' if values[0] else 'recorded'}"
        if part in ("first row", "last row"):
            return f"the row is {'' if values[0] else 'not '}the {part.removesuffix(' row')}"
        return f"{spoken(variable)} is {' or '.join(self._value(variable, x) for x in values)}"

    def _value(self, variable: str, value: float) -> str:
        field = self._field(variable)
        return quoted(field.labels[int(value)]) if field and field.labels else f"{value:.10g}"

    def is_a_copy(self, name: str, lookup: TableLookup) -> bool:
        """Whether each label that it lists gives the one with the same text."""
        field = self._field(lookup.key) if isinstance(lookup.key, str) else None
        pairs = [
            (int(k), int(x)) for k, x in zip(lookup.keys, lookup.values, strict=True) if x == x
        ]
        labels = self._fields[name].labels
        return bool(field and labels and field.labels) and all(
            field and field.labels[key] == labels[value] for key, value in pairs
        )

    def of_bands(self, name: str, bands: TableLookup) -> str:
        assert isinstance(bands.key, Term)
        number, *cuts = bands.key.arguments
        kind = getattr(self._field(number), "kind", "") if isinstance(number, str) else "clock"
        spell = {"time": lambda x: _date(x / DAY), "clock": _clock}.get(kind, self.of)
        if len(cuts) > _MOST_LISTED:
            return f"{spoken(name)} is one of {len(cuts) + 1} bands of {self.of(number)}"
        first, *rest = (self._value(name, value) for value in bands.values)
        later = (f"{label} from {spell(cut)}" for label, cut in zip(rest, cuts, strict=True))
        return f"{spoken(name)} goes by {self.of(number)}: {first}, then {', then '.join(later)}"

    def _of_pairs(self, pairs: ListedPairs) -> str:
        """Words forbidden pairs from the side that is briefest, or else by an example."""
        sides = [
            (pairs.first, pairs.first_values, pairs.second, pairs.second_values, pairs.is_listed),
            (pairs.second, pairs.second_values, pairs.first, pairs.first_values, pairs.is_listed.T),
        ]
        if split(pairs.first) == (pairs.second, "previous row") and np.array_equal(
            pairs.is_listed, pairs.first_values[:, None] == pairs.second_values
        ):
            return f"{spoken(pairs.second)} is never that of the previous row"
        for name, _, other, _, is_listed in sides:
            if min(is_listed.shape) > 2 and (np.sum(~is_listed, axis=1) == 1).all():
                return f"{spoken(name)} fixes {spoken(other)}"
        clauses = (self._clauses(*side) for side in sides)
        briefest = min(clauses, key=lambda x: len("".join(x)) + 30 * "".join(x).count("never"))
        if len(briefest) <= 2 and all(x.count(" or ") < _MOST_LISTED for x in briefest):
            return "; ".join(briefest)
        i, j = np.argwhere(pairs.is_listed)[0]
        return (
            f"{pairs.is_listed.sum():,} pairs of {spoken(pairs.first)} and "
            f"{spoken(pairs.second)} never occur, such as "
            f"{self._value(pairs.first, pairs.first_values[i])} with "
            f"{self._value(pairs.second, pairs.second_values[j])}"
        )

    def _clauses(
        self, name: str, values: Array, other: str, others: Array, is_listed: Array
    ) -> list[str]:
        clauses = []
        for value, is_closed in zip(values, is_listed, strict=True):
            if is_closed.any() and is_closed.sum() < np.sum(~is_closed):
                clauses.append(
                    f"never {self._has(name, value)} where {self._has(other, *others[is_closed])}"
                )
            elif is_closed.any() and not is_closed.all():
                clauses.append(
                    f"{self._has(name, value)} only where {self._has(other, *others[~is_closed])}"
                )
        return clauses


def _date(days: Any) -> str:
    moment = datetime(1970, 1, 1) + timedelta(days)
    return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _clock(seconds: Any) -> str:
    return f"{datetime(1970, 1, 1) + timedelta(seconds=seconds):%H:%M:%S}".removesuffix(":00")


def _is_whole_sum(expression: Expression) -> bool:
    """Whether an expression only adds and counts, so that rounding it is not worth a mention."""
    if not isinstance(expression, Term):
        return True
    counts = expression.operation in ("days", "years", "hour", "weekday", "day", "month", "year")
    return counts or (
        expression.operation in "+-" and all(map(_is_whole_sum, expression.arguments))
    )
