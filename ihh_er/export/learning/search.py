"""The search for one variable's parents among others, on one set of rows."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases
from ihh_er.base.limits import MAX_PARENTS
from ihh_er.export.gate import Gate
from ihh_er.export.learning.density import density_of
from ihh_er.export.plates.conditional import NO_ERRORS, CompactRegression
from ihh_er.export.plates.predictors import Predictors
from ihh_er.export.plates.scale import Scale
from ihh_er.regression.design import ExceptionTerm
from ihh_er.regression.exceptions import find_exceptions
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Effort, Fit, Task, balanced, optimized
from ihh_er.regression.model import Coefficients
from ihh_er.regression.score_test import Residuals, ScoreTest
from ihh_er.regression.screen import Screen
from ihh_er.regression.selection import Candidates, next_parents, select_parents
from ihh_er.schema.ranges import Ranges

_CHILD = "\0child"  # no heading can be this
_TRIAL_PARENTS = 6
_AT_ONCE, _ROUGHLY = Effort(1, 0.5), Effort(2, 0.5)
_AT_LAST = Effort(3, 0.3, rescales=False)


class ParentSearch:
    """Chooses parents among the named variables that vary in the known rows.

    A parent's label that fails the gate in these rows counts as its commonest.
    """

    def __init__(self, known: Predictors, gate: Gate, names: Iterable[str]) -> None:
        features = {name: known.scales[name].regressed for name in names if name in known.scales}
        states = {name: _common(known.states(name), x, gate) for name, x in features.items()}
        self._cases = Cases({name: x for name, x in states.items() if x is not None})
        self._features, self._gate = {name: features[name] for name in self._cases.rows}, gate

    @functools.cached_property
    def _test(self) -> ScoreTest:
        return ScoreTest(self._features, self._cases)

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen(self._features, self._cases)

    def _cut(self, values: Array) -> Ranges:
        return density_of(values, self._gate, 1)

    def task(self, scale: Scale, values: Array) -> Task:
        """Returns the task of regressing these values, of which each of the rows has one."""
        cases = Cases(self._cases.rows | {_CHILD: scale.states(values)})
        effect = self._gate.design_effect(scale.contrasts[:, cases.rows[_CHILD]])
        return Task(
            _CHILD, self._features | {_CHILD: scale.regressed}, cases, effect, cut=self._cut
        )

    def _allowed(self, candidates: Sequence[str]) -> Candidates:
        # The extended BIC of Chen and Chen (2008), with its usual weight of a half. The trend keeps
        # what is left of an effect that is too weak for it.
        names = [name for name in candidates if name in self._features]
        return Candidates((), names, MAX_PARENTS, max(math.log(len(names) or 1) / 2, 1))

    def best(self, task: Task, candidates: Sequence[str]) -> Fit:
        """Fits the task to the best of the candidates, with their interactions."""
        if not (allowed := self._allowed(candidates)).candidates:
            return Fit.start(task)
        return select_parents(task, (), allowed, self._test, self._screen.of(task.cases))[0]

    def few(self, start: Fit, candidates: Sequence[str]) -> list[str]:
        """Picks a few parents for a trial, in one round. `start` is a fit with none."""
        if not (allowed := self._allowed(candidates)).candidates:
            return []
        return sorted(
            next_parents(self._test, Residuals.of_fit(start), (), allowed, _TRIAL_PARENTS)
        )


def quick_fit(start: Fit, parents: Sequence[str]) -> Fit:
    """Fits only the parents' main effects, and only roughly."""
    return optimized(start.with_parents(parents), _AT_ONCE)


def _common(states: Array, features: Features, gate: Gate) -> Array | None:
    """Puts the commonest state in place of each that has an indicator but fails the gate.

    Returns None if that leaves only one state.
    """
    rows = np.bincount(states, minlength=features.states)
    # Of two states, one indicator stands for both.
    marked = features.marked if features.states > 2 else np.arange(features.states)
    marked = marked[(rows[marked] > 0) & (rows[marked] <= gate.most_failing)]
    if len(marked) and len(rare := marked[~gate.passes_each(states, features.states)[marked]]):
        replacements = np.arange(features.states, dtype=states.dtype)
        replacements[rare] = rows.argmax()
        states, rows = replacements.take(states), np.bincount(replacements, rows)
    return states if np.count_nonzero(rows) > 1 else None


def on_all_rows(fit: Fit, known: Predictors, states: Array) -> Fit:
    """Refits a fit of some rows to all of them, and adds the exceptions that only all can show."""
    rows = {name: known.states(name) for name in fit.parents}
    fit = optimized(fit.with_cases(Cases(rows | {_CHILD: states})), _ROUGHLY)
    return fit.with_exceptions(find_exceptions(fit))


def gated(fit: Fit, gate: Gate) -> Fit:
    """Refits a fit of the gate's rows with only the weights and terms that pass the gate."""
    design, rows = fit.design, fit.task.cases.rows
    parents, child = [rows[name] for name in fit.parents], rows[_CHILD]
    sources = design.source_states(parents)
    sides = [
        _upper_side(x.matrix, x.counts)[at] for x, at in zip(design.sources, sources, strict=True)
    ]
    sides.append(np.broadcast_to(design.holding(sources), (len(child), len(design.rules))))
    of_child = _upper_side(fit.task.child.as_child, fit.task.child.counts)[child]
    is_free = np.insert(gate.passes_pairs(np.hstack(sides), of_child), 0, True, axis=0)

    has_weights = is_free.any(1) | (np.arange(len(is_free)) <= design.first_rule)
    is_kept = np.array(
        [_passes(x, parents[x.parent], child, gate) for x in design.exceptions], bool
    )
    design = replace(
        design,
        rules=tuple(itertools.compress(design.rules, has_weights[1 + design.first_rule :])),
        exceptions=tuple(itertools.compress(design.exceptions, is_kept)),
        comparisons=tuple(
            replace(x, features=replace(x.features, counts=gate.rounded(x.features.counts)))
            for x in design.comparisons
        ),
    )
    weights = (fit.at.weights * is_free)[has_weights]
    if has_weights.all() and is_kept.all() and not design.comparisons:
        fit = replace(fit, at=fit.at._replace(weights=weights))
    else:
        at = Coefficients(fit.classes.split(fit.at.intercepts), weights, fit.at.exceptions[is_kept])
        scales, exception_sd = fit.scales[has_weights], fit.exception_sd[is_kept]
        fit = Fit.of(fit.task, fit.parents, design, at, scales, exception_sd)
    return optimized(replace(fit, is_free=is_free[has_weights]), _AT_LAST)


def _upper_side(matrix: Array, counts: Array) -> Array:
    """Marks where each feature is above its mean, with the shape (states, features)."""
    return matrix > counts @ matrix / counts.sum() + 1e-9


def _passes(term: ExceptionTerm, parent: Array, child: Array, gate: Gate) -> bool:
    """Tells whether enough people are in an exception's cells, and enough beside them."""
    sides = [
        ((top <= parent) & (parent < bottom), (left <= child) & (child < right))
        for top, bottom, left, right in term.blocks
    ]
    if term.kind == "relation":
        is_inside = np.any([down & across for down, across in sides], axis=0)
        return gate.passes(is_inside) and gate.passes(~is_inside)
    return all(gate.passes_pairs(down[:, None], across[:, None]).item() for down, across in sides)


def regression_of(fit: Fit) -> CompactRegression | None:
    if not fit.parents:
        return None
    return CompactRegression.of(fit.parents, balanced(fit).model(NO_ERRORS, fit.exception_sd))
