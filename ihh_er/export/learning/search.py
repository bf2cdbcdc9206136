"""The search for one variable's parents among others, on one set of rows."""

import functools
import math
from collections.abc import Sequence

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases
from ihh_er.base.limits import MAX_PARENTS
from ihh_er.export.plates.conditional import NO_ERRORS, Regression
from ihh_er.export.plates.scale import Known, Scale
from ihh_er.regression.exceptions import find_exceptions
from ihh_er.regression.fit import Effort, Fit, Task, balanced, optimized
from ihh_er.regression.score_test import Residuals, ScoreTest
from ihh_er.regression.screen import Screen
from ihh_er.regression.selection import Menu, next_parents, select_parents

_CHILD = "\0child"  # no heading can be this
_TRIAL_PARENTS = 6
_AT_ONCE, _ROUGHLY, _AT_LAST = Effort(1, 0.5), Effort(2, 0.5), Effort(2, 0.3)


class Search:
    """Among the variables that have these names, and vary in the known rows."""

    def __init__(self, known: Known, names: Sequence[str]) -> None:
        states = {name: known.states(name) for name in names if name in known.scales}
        self._cases = Cases({name: x for name, x in states.items() if x.min() < x.max()})
        self._features = {name: known.scales[name].regressed for name in self._cases.rows}

    @functools.cached_property
    def _test(self) -> ScoreTest:
        return ScoreTest(self._features, self._cases)

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen(self._features, self._cases)

    def best(self, scale: Scale, values: Array, candidates: Sequence[str], is_trial: bool) -> Fit:
        """A trial only chooses between two forms, so it has a few main effects and no more."""
        cases = Cases(self._cases.rows | {_CHILD: scale.states(values)})
        task = Task(_CHILD, self._features | {_CHILD: scale.regressed}, cases)
        names = [name for name in candidates if name in self._features]
        if not names:
            return Fit.start(task)
        # The extended BIC of Chen and Chen (2008), with its usual weight of a half. The trend keeps
        # what is left of an effect that is too weak for it.
        menu = Menu((), names, MAX_PARENTS, max(math.log(len(names)) / 2, 1))
        if is_trial:
            fit = Fit.start(task)
            parents = next_parents(self._test, Residuals.of_fit(fit), (), menu, _TRIAL_PARENTS)
            return optimized(fit.with_parents(list(parents)), _AT_ONCE)
        fit, _ = select_parents(task, (), menu, self._test, self._screen.of(cases))
        return optimized(fit, _AT_LAST)


def on_all_rows(fit: Fit, known: Known, states: Array) -> Fit:
    """The fit to some rows, fitted again to all, with the exceptions that only they can show."""
    rows = {name: known.states(name) for name in fit.parents}
    fit = optimized(fit.with_cases(Cases(rows | {_CHILD: states})), _ROUGHLY)
    exceptions = find_exceptions(fit)
    return optimized(fit.with_exceptions(exceptions), _AT_ONCE) if exceptions else fit


def regression_of(fit: Fit) -> Regression | None:
    if not fit.parents:
        return None
    return Regression.of(fit.parents, balanced(fit).model(NO_ERRORS, fit.exception_sd))
