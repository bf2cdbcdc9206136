"""From rows to a regression: its main effects, then its interactions, and then the last digits."""

from collections.abc import Sequence
from dataclasses import replace

from ihh_er.base.cases import Cases
from ihh_er.regression.fit import ENOUGH_ROWS, Effort, Fit, Task, balanced, optimized
from ihh_er.regression.interactions import find_rules
from ihh_er.regression.model import LogLinear
from ihh_er.regression.single_index import find_index

# An error of t posterior sds adds t² to an answer's variance: 9% at 0.3, and nothing at 0.05.
_AT_FIRST, _AFTER_NEW_TERMS = Effort(rounds=3, tolerance=0.3), Effort(rounds=2, tolerance=0.3)
_AT_LAST = Effort(rounds=3, tolerance=0.1), Effort(rounds=4, tolerance=0.05, rescales=False)
_ON_MANY_ROWS = Effort(rounds=1, tolerance=1.0), Effort(rounds=4, tolerance=0.3, rescales=False)
_WITHIN_EM = Effort(rounds=2, tolerance=1e-5, rescales=False)  # finer than EM's own tolerance
_RULE_ROUNDS = 2  # the second finds what the first's rules had hidden


def regress(task: Task, parents: Sequence[str], is_compact: bool) -> LogLinear:
    """The regression on these parents."""
    glimpse = replace(task, cases=task.cases.at_most(ENOUGH_ROWS))
    return finished(Fit.start(glimpse).with_parents(parents), task.cases, is_compact)


def finished(fit: Fit, cases: Cases, is_compact: bool) -> LogLinear:
    """All that is left to do once the parents are there. The fit may be to a part of the cases."""
    fit = _with_interactions(optimized(fit, _AT_FIRST))
    is_whole = fit.task.cases is cases
    if not is_whole:
        fit = fit.with_cases(cases)
    for effort in _AT_LAST if is_whole else _ON_MANY_ROWS:
        fit = optimized(fit, effort)
    fit = balanced(fit)
    return fit.model(fit.laplace(is_compact))


def refitted(model: LogLinear, task: Task, parents: Sequence[str]) -> LogLinear:
    """With the coefficients of other rows, but its own terms, prior and errors."""
    return optimized(Fit.resumed(task, parents, model), _WITHIN_EM).model(model.laplace)


def _with_interactions(fit: Fit) -> Fit:
    if index := find_index(fit):
        fit = optimized(fit.with_design(replace(fit.design, index=index)), _AFTER_NEW_TERMS)
    for _ in range(_RULE_ROUNDS if len(fit.parents) > 1 else 0):
        rules = find_rules(fit)
        if not rules:
            break
        design = replace(fit.design, rules=fit.design.rules + rules)
        fit = optimized(fit.with_design(design), _AFTER_NEW_TERMS)
    return fit
