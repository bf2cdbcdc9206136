"""Finding the numbers and times that are never above another, or above a sum of two others."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, subsample
from ihh_er.export.contents import DAY
from ihh_er.export.rules.evidence import (
    ENOUGH_EXPECTED,
    Shuffled,
    is_enough,
    typing_errors,
)
from ihh_er.export.rules.terms import Expression, Term, evaluate, term

_PROBE_ROWS = 1_000  # a subsample, which is enough to rule out nearly all pairs
_MOST_ERRORS_MET = 4  # of the half an error that so many hold; more come once in 5,000 samples
_MOST_ADDENDS = 5  # tried in pairs: the numbers below a total that follow it most closely


def orders_of_number(name: str, others: Sequence[str], values: Mapping[str, Array]) -> list[Term]:
    """Finds the others that a number is never above or below, though by chance it often is."""
    rows = subsample(~np.isnan(values[name]), _PROBE_ROWS)
    if not others or not len(rows):
        return []
    x, y = np.array([values[other][rows] for other in others]), values[name][rows]
    errors, dealt = _errors_in_sample(values[name]), np.roll(y, len(y) // 2)
    candidates: list[tuple[str, Expression]] = []
    for sign, is_beyond in (("<", np.less), (">", np.greater)):
        by_chance, against = is_beyond(dealt, x).sum(1), is_beyond(y, x).sum(1)
        may_hold = (against <= errors) & (by_chance > against)
        candidates += [(sign, others[i]) for i in np.argsort(-by_chance) if may_hold[i]]
    return _supported(name, candidates, values)


def sums_within(
    name: str, others: Sequence[str], values: Mapping[str, Array], known: Sequence[Term]
) -> list[Term]:
    """Finds the sums of two others that a total is never below, beyond the `known` rules."""
    rows = subsample(~np.isnan(values[name]), _PROBE_ROWS)
    if len(others) < 2 or not len(rows):
        return []
    x, y = np.array([values[other][rows] for other in others]), values[name][rows]
    errors = _errors_in_sample(values[name])
    is_within = ((x > y).sum(1) <= errors) & ~(x < 0).any(1) & (x > 0).any(1)
    centred = np.nan_to_num(x[is_within] - np.nanmean(x[is_within], 1, keepdims=True))
    addends = np.flatnonzero(is_within)[np.argsort(-centred @ (y - y.mean()))[:_MOST_ADDENDS]]
    candidates = [
        ("<", term("+", others[i], others[j]))
        for i, j in itertools.combinations(sorted(addends), 2)
        if (x[i] + x[j] > y * (1 + 1e-9)).sum() <= errors
        and (x[i] + x[j] > np.roll(y, len(y) // 2)).any()
        and (x[i] + x[j] > y * (1 - 1 / 20)).sum() >= ENOUGH_EXPECTED  # the bound is often met
    ]
    return _supported(name, candidates, values, known)


def _errors_in_sample(values: Array) -> int:
    """Returns how many of the typing errors in all rows the subsample may hold."""
    return min(typing_errors(len(values)), _MOST_ERRORS_MET)


def _supported(
    name: str,
    candidates: Sequence[tuple[str, Expression]],
    values: Mapping[str, Array],
    known: Sequence[Term] = (),
) -> list[Term]:
    """Returns the candidates that hold beyond chance, in the rows that earlier ones allow."""
    if not candidates:
        return []
    shuffled, rules = Shuffled(values, name), []
    shuffled.forbid(known)
    for sign, bound in candidates:
        rule, errors = _strictest(name, sign, bound, values)
        if errors <= typing_errors(len(values[name])) and is_enough(
            shuffled.expected(rule), errors
        ):
            rules.append(rule)
            shuffled.forbid([rule])
    return rules


def _strictest(
    left: Expression, sign: str, right: Expression, values: Mapping[str, Array]
) -> tuple[Term, int]:
    """Returns the rule, which forbids ties too if there are none, and how many rows break it."""
    has_ties = evaluate(term("==", left, right), values).any()
    rule = term(sign if has_ties else f"{sign}=", left, right)
    return rule, int(evaluate(rule, values).sum())


def orders_of_time(
    name: str, others: Sequence[str], values: Mapping[str, Array], steps: Mapping[str, float]
) -> list[Term]:
    """Finds a time's orders with others. Events have orders, so any that chance breaks counts."""
    shuffled, rules = Shuffled(values, name), []

    def looseness(rule: Term) -> tuple[float, float]:
        """Among years, chance may not tell a stay's end from its start. The nearer says more."""
        gaps = np.abs(evaluate(term("-", *rule.arguments), values))
        return -shuffled.expected(rule), np.nanmean(gaps)

    for rule in sorted(_held(name, others, values, steps), key=looseness):
        if shuffled.expected(rule) > 0:
            rules.append(rule)
            shuffled.forbid([rule])
    return rules


def _held(
    name: str, others: Sequence[str], values: Mapping[str, Array], steps: Mapping[str, float]
) -> Iterator[Term]:
    for other in others:
        rows = int(np.sum(~np.isnan(values[name] + values[other])))
        left, right = comparable(name, other, steps)
        for sign in "<>":
            rule, errors = _strictest(left, sign, right, values)
            if errors <= typing_errors(rows) and is_enough(rows / 2, errors):
                yield rule


def comparable(first: str, second: str, steps: Mapping[str, float]) -> list[Expression]:
    """Returns two times as expressions to compare, both as dates if either is a date."""
    are_dates = max(steps[first], steps[second]) >= DAY
    return [term("date", x) if are_dates and steps[x] < DAY else x for x in (first, second)]
