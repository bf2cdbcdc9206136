"""Reading the spec's `never`: comparisons of columns, joined by and, or and not.

Python's parser reads the text, and only the forms listed here are taken from its tree.
"""

import ast
import itertools
import re
from collections.abc import Mapping
from datetime import UTC, datetime, time

import numpy as np

from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.base.text import matching_names
from ihh_er.export.contents import DAY, Field
from ihh_er.export.rules.terms import Expression, TableLookup, names_in, term
from ihh_er.schema import column

_LONGEST = 500  # characters, which keeps the tree shallow
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.In: "in",
    ast.NotIn: "not in",
}
_FORMS = (
    "Write comparisons such as DBP >= SBP or Sex == 'M', and join them with and, or and not. "
    "A name with spaces goes in backticks."
)


def parse_never(text: str, fields: Mapping[str, Field], key: str = "never") -> Expression:
    """Parses a text into a condition on rows. A time counts in days, and "" is a blank.

    >>> from ihh_er.export.rules.terms import evaluate
    >>> fields = {"Sex": Field("Sex", "label", ("F", "M")), "Age": Field("Age", "number")}
    >>> rule = parse_never("Sex == 'M' and 15 < age <= 50", fields)
    >>> evaluate(rule, {"Sex": np.array([0, 1, 1]), "Age": np.array([30, 30, np.nan])}).tolist()
    [False, True, False]
    """
    try:
        if len(text) > _LONGEST:
            raise InputError(f"it is longer than {_LONGEST} characters. Split it into several.")
        rule = _Parser(text, fields).parse()
        if not names_in(rule):
            raise InputError(f"it names no column. {_FORMS}")
    except InputError as error:
        raise InputError(f"The spec's `{key}` has {quoted(text)}, and {error}") from None
    return rule


class _Parser:
    def __init__(self, text: str, fields: Mapping[str, Field]) -> None:
        self._fields, self._quoted_names = fields, dict[str, str]()
        self._text = re.sub(r"""'[^']*'|"[^"]*"|`([^`]*)`""", self._as_identifier, text.strip())

    def _as_identifier(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        identifier = f"_quoted_{len(self._quoted_names)}_"
        self._quoted_names[identifier] = match[1]
        return identifier

    def parse(self) -> Expression:
        try:
            return self._condition(ast.parse(self._text, mode="eval").body)
        except InputError:
            raise
        except (SyntaxError, ValueError, OverflowError, RecursionError):
            raise InputError(f"it cannot be read. {_FORMS}") from None

    def _condition(self, node: ast.expr) -> Expression:
        match node:
            case ast.BoolOp(joint, parts):
                word = "and" if isinstance(joint, ast.And) else "or"
                return term(word, *map(self._condition, parts))
            case ast.UnaryOp(ast.Not(), part):
                return term("not", self._condition(part))
            case ast.Compare(first, signs, others) if {*map(type, signs)} <= {*_COMPARISONS}:
                sides = zip(signs, itertools.pairwise([first, *others]), strict=True)
                return term("and", *(self._compared(_COMPARISONS[type(s)], *x) for s, x in sides))
        raise SyntaxError

    def _compared(self, sign: str, left: ast.expr, right: ast.expr) -> Expression:
        if sign in ("in", "not in"):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
                raise SyntaxError
            word, each = ("or", "==") if sign == "in" else ("and", "!=")
            return term(word, *(self._compared(each, left, item) for item in right.elts))
        for side, other in ((left, right), (right, left)):
            if isinstance(other, ast.Constant) and other.value == "" and sign in ("==", "!="):
                is_blank = term("blank", self._field(side))
                return is_blank if sign == "==" else term("not", is_blank)
            if isinstance(side, ast.Name) and self._fields[self._field(side)].kind == "label":
                if sign not in ("==", "!="):
                    raise self._not_a_number(self._field(side))
                return term(sign, self._field(side), self._label(other, self._field(side)))
        return term(sign, self._number(left), self._number(right))

    def _field(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name):
            raise SyntaxError
        written = self._quoted_names.get(node.id, node.id)
        by_heading = {field.heading: name for name, field in self._fields.items()}
        names = by_heading | {name: name for name in self._fields}
        if matches := matching_names(written, names):
            return names[matches[0]]
        raise InputError(
            f"{quoted(written)} is not a column of labels, numbers or times. "
            f"{suggestion(written, by_heading)}"
        )

    def _label(self, node: ast.expr, name: str) -> Expression:
        """Returns a constant's position among a field's labels, or another field's label's."""
        labels = self._fields[name].labels
        position_of = column.Lookup(zip(labels, itertools.count())).find
        if isinstance(node, ast.Name):
            others = self._fields[self._field(node)].labels
            if not others:
                raise self._not_a_number(name)
            positions = [-1 if position_of(x) is None else position_of(x) for x in others]
            keys = np.arange(len(others), dtype=float)
            return TableLookup(self._field(node), keys, np.array(positions, float))
        written = ast.literal_eval(node)
        position = position_of(written)
        if position is None:
            raise InputError(
                f"the stand-in has no label {quoted(written)} in {quoted(name)}: it is mistyped, "
                f"or too rare to be shown. {suggestion(written, labels)}"
            )
        return float(position)

    def _number(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Constant(str() as text):
                return _days(text)
            case ast.UnaryOp(ast.USub(), part):
                return term("-", 0, self._number(part))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return term(_ARITHMETIC[type(sign)], self._number(left), self._number(right))
        name = self._field(node)
        if self._fields[name].kind == "label":
            raise self._not_a_number(name)
        return name if self._fields[name].kind == "number" else term("/", name, DAY)

    def _not_a_number(self, name: str) -> InputError:
        return InputError(f"{quoted(name)} holds labels. Compare it to a label with == or !=.")


def _days(text: str) -> float:
    """Parses a date into days since 1970, or a time of day into a fraction of a day."""
    try:
        if re.fullmatch(r"\d\d:\d\d(:\d\d)?", text):
            clock = time.fromisoformat(text)
            return (3600 * clock.hour + 60 * clock.minute + clock.second) / DAY
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() / DAY
    except ValueError:
        raise InputError(
            f"{quoted(text)} is compared to a number. Write a date as '2025-03-14', and a time of "
            "day as '08:15'."
        ) from None
