"""Finding what never occurs: pairs of labels, and a label beyond some value of a number.

An empty cell is not yet a rule, since a strong link also leaves the far corners empty. A rule has a
sharp edge: the rows come right up to it as often as ever, and then stop. Evidence counts people.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaln

from ihh_er.base.arrays import Array, without_twins
from ihh_er.export.gate import Gate
from ihh_er.export.rules.evidence import (
    ENOUGH_EXPECTED,
    FEW_VALUES,
    Shuffled,
    is_enough,
    typing_errors,
)
from ihh_er.export.rules.terms import Expression, ListedPairs, evaluate, term
from ihh_er.export.rules.thresholds import roundest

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
    def of(cls, values: Array, is_label: bool, gate: Gate) -> "_Coded":
        """Codes the values. A rule may list a label, so one that fails the gate is a blank."""
        codes, distinct = pd.factorize(values, sort=True)
        if is_label := is_label or len(distinct) <= FEW_VALUES:
            is_common = gate.passes_each(codes, len(distinct))
            kept = np.where(is_common, is_common.cumsum() - 1, -1)
            codes, distinct = np.append(kept, -1)[codes], distinct[is_common]
        return cls(distinct, codes, is_label)

    def cells(self) -> Array:
        """Returns each row's label, or its number's quantile bin, from 1. A blank is 0."""
        if self.is_label:
            return (self.codes + 1).astype(np.int32)
        counts = np.bincount(self.codes[self.codes >= 0])
        parts = (counts.cumsum() - counts) * _PARTS // counts.sum()
        return np.append(parts + 1, 0).astype(np.int32)[self.codes]


class Zeros:
    """The search for structural zeros among some variables of one plate."""

    def __init__(self, values: Mapping[str, Array], are_labels: set[str], gate: Gate) -> None:
        self._values, self._people, self._gate = values, gate.people, gate
        self._coded = {name: _Coded.of(x, name in are_labels, gate) for name, x in values.items()}
        self._cells = {name: coded.cells() for name, coded in self._coded.items()}
        self._sizes = {name: int(cells.max()) + 1 for name, cells in self._cells.items()}
        self._originals = without_twins(values).keys()
        self._has_returns, self._are_labels = gate.rows_each > 1, are_labels

    def rules(self, name: str, earlier: Sequence[str], known: Sequence[Expression]) -> list:
        """Returns the rules between a variable and the earlier ones, none implied by others."""
        others = [x for x in earlier if x in self._originals]  # a twin would add no rule
        others = [x for x in others if self._coded[x].is_label or self._coded[name].is_label]
        others = [x for x in others if self._sizes[x] * self._sizes[name] <= _MOST_CELLS]
        promising = self._with_empty_cells(name, others) if others else []
        candidates = [rule for other in promising for rule in self._of(other, name)]
        if not candidates:
            return []
        shuffled, rules = Shuffled(self._values, name), []
        shuffled.forbid(known)
        for rule in sorted(candidates, key=lambda rule: -shuffled.expected(rule)):
            if shuffled.expected(rule) > 0:
                rules.append(rule)
                shuffled.forbid([rule])
        return rules

    def _with_empty_cells(self, name: str, others: Sequence[str]) -> list[str]:
        """Returns the others whose table with this variable has empty cells enough for a rule."""
        cells, size = self._cells[name], self._sizes[name]
        tables = [
            np.bincount(self._cells[x] * size + cells, minlength=self._sizes[x] * size)
            for x in others
        ]
        sizes = [self._sizes[other] for other in others]
        table, starts = np.concatenate(tables).reshape(-1, size)[:, 1:], np.cumsum([0, *sizes[:-1]])
        table[starts] = 0
        across = np.add.reduceat(table, starts)
        shares = (across / (across.sum(1, keepdims=True) + 1e-9)).repeat(sizes, 0)
        lacking = (shares * table.sum(1, keepdims=True) - table) * (
            table <= typing_errors(len(cells))
        )
        totals = np.add.reduceat(lacking.sum(1), starts)
        return [x for x, rows in zip(others, totals, strict=True) if rows >= ENOUGH_EXPECTED]

    def _of(self, first: str, second: str) -> Iterator[Expression]:
        if self._coded[first].is_label and self._coded[second].is_label:
            return self._pairs(first, second)
        return self._edges(*((first, second) if self._coded[first].is_label else (second, first)))

    def _holders(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Returns both variables' codes, with one row for each person and pair of codes."""
        rows = np.flatnonzero((first >= 0) & (second >= 0))
        if self._has_returns:
            pair = first[rows] * (second.max() + 1) + second[rows]
            rows = rows[np.unique(pair * len(first) + self._people[rows], return_index=True)[1]]
        return first[rows], second[rows]

    def _pairs(self, first: str, second: str) -> Iterator[ListedPairs]:
        """Yields the pairs that never occur. The second's labels that fail the gate count as one.

        Were those left open, they would be drawn wherever the rules close all the others.
        """
        one, other, values = self._coded[first], self._coded[second], self._values[second]
        codes, listed, size = other.codes, other.distinct, len(other.distinct)
        if second in self._are_labels:
            codes = np.where((codes < 0) & ~np.isnan(values), size, codes)
            listed = np.arange(np.nanmax(values) + 1)
        cells = np.where((one.codes < 0) | (codes < 0), -1, one.codes * (size + 1) + codes)
        table = self._gate.holders(cells, len(one.distinct) * (size + 1)).reshape(-1, size + 1)
        is_listed = _closed_cells(table, self._gate) | _closed_cells(table.T, self._gate).T
        if not is_listed.any():
            return
        columns = np.where(
            np.isin(listed, other.distinct), other.distinct.searchsorted(listed), size
        )
        rule = ListedPairs(first, second, one.distinct, listed, is_listed[:, columns])
        if rule.is_listed.any() and self._has_few_errors(rule):
            yield rule

    def _has_few_errors(self, rule: Expression) -> bool:
        against = np.unique(self._people[evaluate(rule, self._values)])
        return len(against) <= typing_errors(len(self._people))

    def _edges(self, label: str, number: str) -> Iterator[Expression]:
        labels, numbers = self._coded[label], self._coded[number]
        codes, positions = self._holders(labels.codes, numbers.codes)
        everyone = np.bincount(positions)
        positions = (np.cumsum(everyone > 0) - 1)[positions]
        values, everyone = numbers.distinct[np.flatnonzero(everyone)], everyone[everyone > 0]
        sizes = np.bincount(codes)
        common = np.sum(sizes >= _FALLING * ENOUGH_EXPECTED)
        for code in np.argsort(-sizes, kind="stable")[:common][:_MOST_EDGED]:
            counts = np.bincount(positions[codes == code], minlength=len(values))
            has_it = term("in", label, float(labels.distinct[code]))
            for way in (1, -1):
                outside = _beyond_edge(counts[::way], everyone[::way], values[::way])
                if outside:
                    cut = _cut(values[::way], counts[::way], outside)
                    rule = term("and", has_it, term("<" if way == 1 else ">=", number, cut))
                    if self._has_few_errors(rule):
                        yield rule


def _closed_cells(table: Array, gate: Gate) -> Array:
    """Marks the cells that are empty but for typing errors, in rows that clearly avoid them.

    A row with several lone cases would soon have met a new label (Good 1953), so it avoids none.
    Nor does one with a cell that fails the gate, which the rule would point out by leaving it open.
    """
    down, across = table.sum(1, keepdims=True), table.sum(0)
    expected = down * across / max(table.sum(), 1)
    allowed = np.array(list(map(typing_errors, down[:, 0].tolist())))
    is_lone = (table <= allowed[:, None]) & (table < _OWN_SHARE * np.minimum(down, across))
    is_empty = (is_lone | ~gate.admits(table)) & (expected > 0)
    if (expected * is_empty).sum(1).max(initial=0) < ENOUGH_EXPECTED - 1:
        return np.zeros_like(is_empty)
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
    """Counts the first values of a number that a label sharply avoids, from the rows at each."""
    labelled, rows = (np.append(0, x.cumsum()) for x in (counts, everyone))
    is_far_in = rows[:-1] >= _FALLING * ENOUGH_EXPECTED
    for edge in np.flatnonzero(
        (counts > 0) & is_far_in & (labelled[:-1] <= typing_errors(rows[-1]))
    ):
        errors = labelled[edge]
        near = min(labelled[-1] - errors, _NEAR)
        if near < _NEAREST or not is_enough(near / _FALLING, errors):
            break
        wanted = errors + np.array([_NEAREST, near])
        spans = [_rows_holding(x, labelled, rows) - rows[edge] for x in wanted]
        reach = np.abs(values[labelled.searchsorted(wanted) - 1] - values[edge])
        share = max(spans[0] / spans[1], reach[0] / (reach[1] or 1))  # in rank, and in value
        is_even = near == _NEAR and share <= 2 * _NEAREST / _NEAR
        expected = near * min(rows[edge] / spans[1], 1)
        if (is_even or counts[edge] >= near) and is_enough(expected / _FALLING, errors):
            return int(edge)
    return 0


def _rows_holding(wanted: float, labelled: Array, rows: Array) -> float:
    """Counts the rows up to the `wanted`-th that has the label. Ties are evenly mixed."""
    reached = int(np.searchsorted(labelled, wanted))
    around = slice(reached - 1, reached + 1)
    return float(np.interp(wanted, labelled[around], rows[around]))


def _cut(values: Array, counts: Array, edge: int) -> float:
    """Returns a round number just outside the edge, and further out if few people mark it."""
    nearest = edge + np.searchsorted(counts[edge:].cumsum(), _NEAREST)
    outside, mirrored = values[edge - 1], 2 * values[edge] - values[nearest]
    further = max(outside, mirrored, key=lambda value: abs(value - values[edge]))
    return roundest(*sorted([values[edge], outside if counts[edge] >= _NEAREST / 2 else further]))
