"""What every search for rules shares: how much evidence is enough, and how many errors pass."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.rules.terms import Expression, evaluate, names_in

FEW_VALUES = 31  # up to which each value of a number counts as a label: the days of a month
# Rows that chance would have put against a rule. All miss with a probability of e⁻¹², or six in a
# million, and a wide table offers some thousands of rules.
ENOUGH_EXPECTED = 12.0

_ROWS_PER_ERROR = 2_000  # so rare a row is not missed, whether it was an error or not
_DEALS, _SHUFFLED_ROWS = 4, 20_000  # times each row is dealt, and rows at most


def typing_errors(rows: float) -> int:
    """Returns how many of so many rows may break a rule that still holds."""
    return 1 + int(rows // _ROWS_PER_ERROR)


def is_enough(expected: float, errors: float) -> bool:
    """Whether so few rows against a rule are as unlikely under chance as none would have to be."""
    if expected <= errors:
        return False
    surprise = expected - errors - errors * math.log(expected / errors) if errors else expected
    return surprise >= ENOUGH_EXPECTED * (1 + errors / 2)


class Shuffled:
    """The rows with one variable dealt out at random, which shows what chance would give."""

    def __init__(self, values: Mapping[str, Array], name: str) -> None:
        recorded = np.flatnonzero(~np.isnan(values[name]))
        rng, size = np.random.default_rng(0), min(_DEALS * len(recorded), _SHUFFLED_ROWS)
        self._rows = rng.choice(recorded, size)
        self._values, self._name, self._dealt = values, name, rng.permutation(self._rows)
        self._is_allowed = np.ones(len(self._rows), bool)
        self._scale, self._matches = len(recorded) / max(size, 1), dict[Expression, Array]()

    def _matching(self, rule: Expression) -> Array:
        if rule not in self._matches:
            rows = {x: self._dealt if x == self._name else self._rows for x in names_in(rule)}
            self._matches[rule] = evaluate(rule, {x: self._values[x][rows[x]] for x in rows})
        return self._matches[rule]

    def expected(self, rule: Expression) -> float:
        """Counts the rows that chance would put against a rule, of those not yet forbidden."""
        return float(self._scale * np.count_nonzero(self._matching(rule) & self._is_allowed))

    def forbid(self, rules: Iterable[Expression]) -> None:
        for rule in rules:
            self._is_allowed &= ~self._matching(rule)


def is_off_mode(values: Array) -> Array:
    """Marks the values other than the mode. Only those can show that a rule is no mere habit."""
    distinct, counts = np.unique(values, return_counts=True)
    return values != distinct[counts.argmax()]
