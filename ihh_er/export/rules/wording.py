"""Rules in words, for the summary and the report."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from ihh_er.base.errors import counted, printable, quoted
from ihh_er.export.contents import DAY, Field
from ihh_er.export.rules.terms import Expression, Lookup, Pairs, Term, term

# How tightly each sign binds.
_INFIX = {"or": 1, "and": 2, **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 3)}
_INFIX |= {"+": 4, "-": 4, "*": 5, "/": 5, "%": 5, "**": 6}
_OF_TIMES = {"<": "before", "<=": "at or before", ">": "after", ">=": "at or after"}
_ROUNDINGS = {"round": "rounded", "floor": "rounded down", "ceil": "rounded up"}
_EXAMPLES = 2  # of the pairs that never occur


class Rule(NamedTuple):
    """What holds in every synthetic row of a plate. `against` marks a row that breaks it."""

    plate: str
    words: str
    against: Expression


def never(plate: str, against: Expression, fields: Mapping[str, Field]) -> Rule:
    """
    >>> never("visits", term(">=", "DBP", "SBP"), {}).words
    'never DBP >= SBP'
    """
    return Rule(plate, f"never {_Wording(fields).of(against)}", against)


def always_equal(plate: str, name: str, value: Expression, fields: Mapping[str, Field]) -> Rule:
    """A value that is halfway between two steps may be rounded either way."""
    wording, against = _Wording(fields), term("!=", name, value)
    if isinstance(value, Lookup):
        return Rule(plate, f"{wording.of(value.key)} fixes {printable(name)}", against)
    words = f"{printable(name)} = {wording.of(value)}"
    if isinstance(value, Term) and value.operation == "round":
        exact, step = value.arguments
        against = term(">", term("abs", term("-", name, exact)), term("*", step, 0.500001))
    return Rule(plate, words, against)


class _Wording:
    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields

    def of(self, expression: Expression, binding: int = 0) -> str:
        """In brackets, if it binds less tightly than what it is part of."""
        match expression:
            case str():
                return printable(expression)
            case Lookup(key):
                return self.of(key, binding)
            case Pairs():
                return self._pairs(expression)
            case Term("and" | "or", (only,)):
                return self.of(only, binding)
            case Term("==" | "!=" | "in" as sign, (str() as name, float() as value)):
                return self._has(name, value, sign != "!=")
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
            is_day = isinstance(others[0], float)
            later = self._date(others[0]) if is_day else self.of(others[0])
            return f"{self.of(first)} {_OF_TIMES[sign]} {later}"
        binding = _INFIX[sign]
        rest = (self.of(part, binding + (sign not in ("and", "or"))) for part in others)
        return f" {sign} ".join([self.of(first, binding), *rest])

    def _function(self, operation: str, parts: tuple[Expression, ...]) -> str:
        words = [self.of(part) for part in parts]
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
        return self._fields.get(variable) or self._fields.get(
            variable.removesuffix(" (previous row)")
        )

    def _is_time(self, expression: Expression) -> bool:
        if isinstance(expression, Term) and expression.operation in ("date", "/"):
            return self._is_time(expression.arguments[0])
        field = self._field(expression) if isinstance(expression, str) else None
        return field is not None and field.kind == "time"

    def _date(self, days: object) -> str:
        assert isinstance(days, float)
        return f"{datetime.fromtimestamp(days * DAY, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")

    def _has(self, variable: str, value: float, is_so: bool = True) -> str:
        field, (name, _, part) = self._field(variable), variable.removesuffix(")").rpartition(" (")
        if field is None and part == "blank":
            return f"{printable(name)} is {'blank' if bool(value) == is_so else 'recorded'}"
        if field is None and part in ("first row", "last row"):
            return f"{'' if bool(value) == is_so else 'not '}the {part}"
        shown = quoted(field.labels[int(value)]) if field and field.labels else f"{value:.10g}"
        return f"{printable(variable)} is {'' if is_so else 'not '}{shown}"

    def _pairs(self, pairs: Pairs) -> str:
        cells = np.argwhere(pairs.is_listed)
        examples = [
            f"{self._has(pairs.first, pairs.first_values[i])} and "
            f"{self._has(pairs.second, pairs.second_values[j])}"
            for i, j in cells[:_EXAMPLES]
        ]
        if len(cells) > _EXAMPLES:
            return f"{examples[0]}, nor {counted(len(cells) - 1, 'other pair')} of those two"
        return ", nor ".join(examples)
