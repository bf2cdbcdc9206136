"""Finding what never occurs: pairs of labels, and a label beyond some value of a number.

An empty cell is not yet a rule, since a strong link also leaves the far corners empty. A rule has a
sharp edge: the rows come right up to it as often as ever, and then stop. Evidence counts people.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import betaln

from ihh_er.base.arrays import Array
from ihh_er.export.rules.evidence import (
    ENOUGH_EXPECTED,
    FEW_VALUES,
    Shuffled,
    is_enough,
    typing_errors,
)
from ihh_er.export.rules.terms import Expression, Pairs, evaluate, term

_MOST_CELLS = 1_000_000  # of one pair
_PARTS = 8  # into which a number is cut, only to see quickly whether any cell is empty
_MOST_EDGED = 12  # labels of one variable, the commonest, that are tried for an edge
# The 10 rows nearest to an edge must lie as densely as the nearest 100, to within a factor of 2. On
# an even slope they do 999 times in 1,000, and in an exponential tail they take up over half.
_NEAREST, _NEAR = 10, 100
_FALLING = 4  # times fewer rows, that a smooth decline might have left beyond the edge
_OWN_SHARE = 0.1  # of a label's rows; a cell with so many is no typing error


class _Coded(NamedTuple):
    """A variable's distinct values, and each row's position among them, or -1 for a blank."""

    distinct: Array
    codes: Array
    is_label: bool

    @classmethod
    def of(cls, values: Array, is_label: bool) -> "_Coded":
        distinct = np.unique(values[~np.isnan(values)])
        codes = np.where(np.isnan(values), -1, np.searchsorted(distinct, values))
        return cls(distinct, codes, is_label or len(distinct) <= FEW_VALUES)

    def indicators(self) -> sparse.csr_array:
        """Shape (rows, cells): one for each label, or for each of a number's parts."""
        rows = np.flatnonzero(self.codes >= 0)
        cells = self.codes[rows]
        if not self.is_label:
            counts = np.bincount(cells)
            cells = ((counts.cumsum() - counts) * _PARTS // len(rows))[cells]
        shape = len(self.codes), cells.max(initial=0) + 1
        return sparse.csr_array((np.ones(len(rows), np.float32), (rows, cells)), shape)


class Zeros:
    """Among some variables of one plate."""

    def __init__(self, values: Mapping[str, Array], are_labels: set[str], people: Array) -> None:
        self._values, self._people = values, people
        self._coded = {name: _Coded.of(x, name in are_labels) for name, x in values.items()}
        self._indicators = {name: coded.indicators() for name, coded in self._coded.items()}
        self._all = sparse.hstack(list(self._indicators.values()), "csr")
        sizes = [x.shape[1] for x in self._indicators.values()]
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._owner = np.repeat(range(len(sizes)), sizes)

    def rules(self, name: str, earlier: Sequence[str], known: Sequence[Expression]) -> list:
        """Those between a variable and the earlier ones, without any that the others imply."""
        promising = self._with_empty_cells(name)
        candidates = [x for other in earlier if other in promising for x in self._of(other, name)]
        if not candidates:
            return []
        shuffled, rules = Shuffled(self._values, name), []
        shuffled.forbid(known)
        for rule in sorted(candidates, key=lambda rule: -shuffled.expected(rule)):
            if shuffled.expected(rule) > 0:
                rules.append(rule)
                shuffled.forbid([rule])
        return rules

    def _with_empty_cells(self, name: str) -> set[str]:
        """The variables whose table against this one lacks enough rows to hold a rule."""
        table = (self._indicators[name].T @ self._all).toarray()
        down = np.add.reduceat(table, self._starts, axis=1)
        expected = (down / (down.sum(0) + 1e-9))[:, self._owner] * table.sum(0)
        is_empty = table <= typing_errors(len(self._people))
        lacking = np.add.reduceat((expected - table) * is_empty, self._starts, axis=1).sum(0)
        return {x for x, rows in zip(self._coded, lacking, strict=True) if rows >= ENOUGH_EXPECTED}

    def _of(self, first: str, second: str) -> Iterator[Expression]:
        one, other = self._coded[first], self._coded[second]
        if one.is_label and other.is_label:
            if len(one.distinct) * len(other.distinct) <= _MOST_CELLS:
                yield from self._pairs(first, second)
        elif one.is_label or other.is_label:
            yield from self._edges(*((first, second) if one.is_label else (second, first)))

    def _holders(self, first: Array, second: Array) -> tuple[Array, Array]:
        """The codes of both, in one row for each person and pair."""
        rows = np.flatnonzero((first >= 0) & (second >= 0))
        pair = first[rows] * (second.max() + 1) + second[rows]
        rows = rows[np.unique(pair * len(first) + self._people[rows], return_index=True)[1]]
        return first[rows], second[rows]

    def _pairs(self, first: str, second: str) -> Iterator[Pairs]:
        one, other = self._coded[first], self._coded[second]
        table = np.zeros((len(one.distinct), len(other.distinct)))
        np.add.at(table, self._holders(one.codes, other.codes), 1)
        is_listed = _closed_cells(table) | _closed_cells(table.T).T
        rule = Pairs(first, second, one.distinct, other.distinct, is_listed)
        if is_listed.any() and self._has_few_errors(rule):
            yield rule

    def _has_few_errors(self, rule: Expression) -> bool:
        against = np.unique(self._people[evaluate(rule, self._values)])
        return len(against) <= typing_errors(len(self._people))

    def _edges(self, label: str, number: str) -> Iterator[Expression]:
        labels, numbers = self._coded[label], self._coded[number]
        codes, positions = self._holders(labels.codes, numbers.codes)
        recorded, positions, everyone = np.unique(
            positions, return_inverse=True, return_counts=True
        )
        values = numbers.distinct[recorded]
        for code in np.argsort(-np.bincount(codes), kind="stable")[:_MOST_EDGED]:
            counts = np.bincount(positions[codes == code], minlength=len(values))
            has_it = term("in", label, float(labels.distinct[code]))
            for way in (1, -1):
                outside = _beyond_edge(counts[::way], everyone[::way], values[::way])
                if outside:
                    cut = _cut(values[::way], counts[::way], outside)
                    rule = term("and", has_it, term("<" if way == 1 else ">=", number, cut))
                    if self._has_few_errors(rule):
                        yield rule


def _closed_cells(table: Array) -> Array:
    """The cells that are empty but for typing errors, in each row that clearly avoids them.

    A row with several lone cases would soon have met a new label (Good 1953), so it avoids none.
    """
    down, across = table.sum(1, keepdims=True), table.sum(0)
    expected = down * across / max(table.sum(), 1)
    allowed = np.array([typing_errors(rows) for rows in down[:, 0]])
    is_lone = (table <= allowed[:, None]) & (table < _OWN_SHARE * np.minimum(down, across))
    is_empty = ((table == 0) | is_lone) & (expected > 0)
    # Where other cells of its row or column also fall short of chance, so might one with no rule.
    ratios = np.where(is_empty | (table == 0), 1, table / (expected + 1e-300)).clip(max=1)
    lacking = (expected * is_empty * np.minimum.outer(ratios.min(1), ratios.min(0))).sum(1)
    empty, labels = is_empty.sum(1), np.count_nonzero(across)
    log_choices = -betaln(empty + 1, labels - empty + 1) - math.log(labels + 1)
    errors = (table * is_empty).sum(1)
    is_closed = np.zeros(len(table), bool)
    for i in np.flatnonzero((errors <= allowed) & (lacking - log_choices >= ENOUGH_EXPECTED - 1)):
        is_closed[i] = is_enough(lacking[i] - log_choices[i] + math.log(labels), errors[i])
    return is_empty & is_closed[:, None]


def _beyond_edge(counts: Array, everyone: Array, values: Array) -> int:
    """How many of a number's first values a label sharply avoids, from the rows at each value."""
    so_far = counts.cumsum()
    for errors in range(typing_errors(everyone.sum()) + 1):
        edge = int(np.searchsorted(so_far, errors, "right"))
        near = min(so_far[-1] - errors, _NEAR)
        if edge == 0 or so_far[edge - 1] != errors or near < _NEAREST:
            continue
        labelled, rows = (np.append(0, x[edge:].cumsum()) for x in (counts, everyone))
        spans = [_rows_holding(wanted, labelled, rows) for wanted in (_NEAREST, near)]
        reach = np.abs(values[edge + labelled.searchsorted([_NEAREST, near]) - 1] - values[edge])
        share = max(spans[0] / spans[1], reach[0] / (reach[1] or 1))  # in rank, and in value
        is_even = near == _NEAR and share <= 2 * _NEAREST / _NEAR
        expected = near * min(everyone[:edge].sum() / spans[1], 1)
        if (is_even or counts[edge] >= near) and is_enough(expected / _FALLING, errors):
            return edge
    return 0


def _rows_holding(wanted: float, labelled: Array, rows: Array) -> float:
    """From the edge, up to the wanted number with the label. Rows that tie are evenly mixed."""
    reached = int(np.searchsorted(labelled, wanted))
    around = slice(reached - 1, reached + 1)
    return float(np.interp(wanted, labelled[around], rows[around]))


def _cut(values: Array, counts: Array, edge: int) -> float:
    """A round number just outside the edge. It lies further out where few people mark the edge."""
    nearest = edge + np.searchsorted(counts[edge:].cumsum(), _NEAREST)
    outside, mirrored = values[edge - 1], 2 * values[edge] - values[nearest]
    further = max(outside, mirrored, key=lambda value: abs(value - values[edge]))
    return _roundest(*sorted([values[edge], outside if counts[edge] >= _NEAREST / 2 else further]))


def _roundest(lower: float, upper: float) -> float:
    """The number with the fewest digits that is above the one and not above the other.

    >>> _roundest(37.96, 38.02), _roundest(64, 65)
    (38.0, 65.0)
    """
    largest = math.ceil(math.log10(max(abs(lower), abs(upper)))) + 1
    for digits in range(-largest, 16 - largest):
        cut = round(math.floor(upper * 10.0**digits + 1e-9) / 10.0**digits, digits)
        if lower < cut <= upper:
            return float(cut)
    return float(upper)
