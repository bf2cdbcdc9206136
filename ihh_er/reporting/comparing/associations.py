"""Correlations and regressions on both sides, with errors that allow for a person's many rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ihh_er.base.arrays import Array
from ihh_er.export.gate import Gate
from ihh_er.reporting.comparing.shares import groups_of
from ihh_er.reporting.comparing.sides import FALSE_ALARM, Card, Difference, Sides, Variable

_MOST_ROWS = 20_000  # of each side, which know a correlation to about 0.01
_FEWEST_PEOPLE = 10  # with a label and without it: the usual ten events for each coefficient
_NEGLIGIBLE = 0.1  # a difference between correlations that Cohen (1988) calls small
_COLLINEAR = 0.8  # a correlation from which two terms do not share a regression: the usual rule
_REPEATS = 0.9  # a correlation from which a term is not shown beside an earlier one; set by hand
_MAIN_LABELS, _PAIRS, _PREDICTORS = 4, 8, 5  # of a variable, of a card and of a regression
_MOST_LABELS = 2_000  # of all variables together, beyond their main ones: 160 MB on each side


class _Term(NamedTuple):
    variable: str
    name: str
    values: Array
    is_main: bool = True


class Terms:
    """Each variable as numbers: a rank, its distance from the median, and indicators of groups.

    Attributes:
        variables: The name of each term's variable.
        is_main: Whether each is a rank, one of the commonest labels, or a blank. The others are
            there to catch a lost U shape, season or rare label's effect, and are shown only then.
        correlations: For each side, shape (terms, terms). It is 0 within a variable.
        by_chance: The real correlation that one pair in twenty would reach with no link.
    """

    def __init__(self, sides: Sides) -> None:
        sides = sides.at_most(_MOST_ROWS)
        terms = [term for x in sides.variables for term in _terms(x, sides)]
        self.variables = np.array([term.variable for term in terms], str)
        self.names = [term.name for term in terms]
        self.is_main = np.array([term.is_main for term in terms], bool)
        self._people, self._gate = sides.split(sides.people), sides.gate
        self.by_chance = ndtri(0.975) / np.sqrt(max(sides.real_rows, 1))
        values = np.array([term.values for term in terms], np.float32)
        self._values = sides.split(values.reshape(len(terms), len(sides.people)))
        for side in self._values:
            _standardize(side)
        is_apart = self.variables[:, None] != self.variables
        self.correlations = [is_apart * (x @ x.T) / max(x.shape[1], 1) for x in self._values]

    def may_show(self, first: int, second: int) -> bool:
        """Whether their correlation is of enough people. Two indicators' would give away a cell."""
        real = self._values[0][[first, second]]
        is_high, is_low = (real == end(1, keepdims=True) for end in (real.max, real.min))
        are_indicators = self._gate.min_people > 1 and (is_high | is_low).all()
        return not are_indicators or bool(self._gate.passes_pairs(*is_high[:, :, None]).all())

    def coefficients(self, outcome: int, predictors: Sequence[int]) -> list[Difference]:
        """Standardized, by least squares. With one predictor, it is the correlation."""
        (real, real_error), (synthetic, synthetic_error) = (
            _least_squares(values[list(predictors)].T, values[outcome], people)
            for values, people in zip(self._values, self._people, strict=True)
        )
        gap, error = np.abs(real - synthetic), np.hypot(real_error, synthetic_error)
        has_errors = len(pd.unique(self._people[1])) >= _FEWEST_PEOPLE  # which go by people
        chance = np.where(has_errors & (gap > _NEGLIGIBLE), 2 * ndtr(-gap / error), 1)
        margins = ndtri(0.975) * np.column_stack([real_error, synthetic_error])
        return [
            Difference(self.names[term], real[i], synthetic[i], chance[i], tuple(margins[i]))
            for i, term in enumerate(predictors)
        ]


def _terms(variable: Variable, sides: Sides) -> Iterator[_Term]:
    name, (names, codes) = variable.name, groups_of(variable, sides)
    real, blank = sides.real(codes), len(names) - 1
    counts = np.bincount(real, minlength=blank + 1)
    used = [group for group in np.argsort(-counts[:blank], kind="stable") if counts[group]]
    gate = Gate(sides.real(sides.people), max(_FEWEST_PEOPLE, sides.min_people))

    def is_common(group: int) -> bool:
        return gate.passes(real == group) and gate.passes(real != group)

    if variable.labels:
        indicated = used[1:] if len(used) <= 2 else used
        indicated = indicated[: _MAIN_LABELS + _MOST_LABELS // len(sides.variables)]
    else:
        indicated = []
        if any(map(is_common, used)):
            known = counts[:blank]
            ranks = np.append((known.cumsum() - known / 2) / known.sum(), 0.5)
            yield _Term(name, name, ranks[codes])
            if len(used) > 2:
                distances = np.abs(ranks - 0.5)
                distances[blank] = known @ distances[:blank] / known.sum()
                yield _Term(name, f"{name} (far from its median)", distances[codes], is_main=False)
    for group in filter(is_common, [*indicated, blank] if variable.blank else indicated):
        is_main = group not in indicated[_MAIN_LABELS:]
        yield _Term(name, f"{name} ({names[group]})", codes == group, is_main)


def _standardize(values: Array) -> None:
    """In place, for the shape (terms, rows). A constant term becomes all 0."""
    rows = max(values.shape[1], 1)
    values -= values[:, :1].copy()
    values -= values.sum(1, keepdims=True) / rows
    spread = np.sqrt((values**2).sum(1, keepdims=True) / rows)
    values /= np.where(spread > 0, spread, 1)


def _least_squares(x: Array, y: Array, people: Array) -> tuple[Array, Array]:
    """The coefficients and their cluster-robust standard errors.

    Those are raised to the usual ones where they are smaller, as they are when two rare labels
    happen never to meet. One row's worth of ridge and of error settles a constant term.
    """
    x = x.astype(float)
    inverse = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    coefficients = inverse @ x.T @ y
    residuals = y - x @ coefficients
    by_person = np.array([np.bincount(people, residuals * column) for column in x.T])
    robust = ((inverse @ by_person) ** 2).sum(1)
    usual = np.diag(inverse) * (residuals @ residuals + 1) / (len(y) + 1)
    return coefficients, np.sqrt(np.maximum(robust, usual))


def pairs(
    title: str, terms: Terms, about: Collection[str], among: Collection[str] | None = None
) -> Card:
    """Compares the strongest pairs in the real rows, and any that are far off, out of all pairs.

    Args:
        about: The variables, of which a pair has at least one.
        among: The variables that they are paired with. The default is all.
    """
    real, synthetic = terms.correlations
    is_about = np.isin(terms.variables, list(about))
    is_among = np.isin(terms.variables, list(terms.variables if among is None else among))
    is_tried = np.triu(np.outer(is_about, is_among) | np.outer(is_among, is_about), 1)
    is_main = is_tried & np.outer(terms.is_main, terms.is_main)
    main, others = int(is_main.sum()), int((is_tried & ~is_main).sum())

    def differences(sizes: Array) -> Iterator[Difference]:
        for a, b in _largest(sizes, terms.variables):
            label = f"{terms.names[a]} and {terms.names[b]}"
            if terms.may_show(a, b):
                yield terms.coefficients(a, [b])[0]._replace(label=label)

    is_new = (np.abs(np.tril(real)[:, terms.is_main]) < _REPEATS).all(1)
    strongest = differences(np.abs(real) * (is_main & np.outer(is_new, is_new)))
    gaps = np.abs(real - synthetic)
    far_off = [x for x in differences(gaps * is_main) if x.chance < 1]
    # However many the other pairs are, they take at most half of the chance of a false alarm.
    for x in differences(gaps * (is_tried & ~is_main)):
        if (chance := x.chance * max(others / max(main, 1), 1)) < FALSE_ALARM:
            far_off.append(x._replace(chance=chance))
    by_label = {x.label: x for x in (*strongest, *far_off)}
    return Card(title, list(by_label.values()), main + min(others, main))


def _largest(sizes: Array, variables: Array) -> Iterator[tuple[int, int]]:
    """The pairs of terms with the largest sizes, and just one for any two variables."""
    for _ in range(_PAIRS):
        if not sizes.any():
            return
        a, b = divmod(int(sizes.argmax()), len(sizes))
        yield a, b
        sizes[np.ix_(variables == variables[a], variables == variables[b])] = 0


def regressions(terms: Terms, outcomes: Iterable[str], among: Collection[str]) -> Iterator[Card]:
    """Of each outcome on the terms that go most with it in real rows, short of repeating it."""
    is_candidate = terms.is_main & np.isin(terms.variables, list(among))
    strengths = np.abs(terms.correlations[0]) * is_candidate
    first_terms = dict(zip(*np.unique(terms.variables, return_index=True), strict=True))
    for target in (first_terms[name] for name in outcomes if name in first_terms):
        usable = np.flatnonzero(
            (strengths[target] > terms.by_chance) & (strengths[target] < _COLLINEAR)
        )
        predictors = list[int]()
        for term in usable[np.argsort(-strengths[target, usable], kind="stable")]:
            is_new = terms.variables[term] not in terms.variables[predictors]
            if is_new and all(strengths[term, predictors] < _COLLINEAR):
                predictors.append(term)
            if len(predictors) == _PREDICTORS:
                break
        if predictors:
            yield Card(terms.names[target], terms.coefficients(target, predictors), len(usable))
