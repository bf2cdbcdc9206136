"""From rows to a regression: its main effects, then its interactions, and then the last digits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ihh_er.base.cases import Cases
from ihh_er.regression.exceptions import find_exceptions, own_scales, small_effects
from ihh_er.regression.fit import ENOUGH_ROWS, Effort, Fit, Task, balanced, optimized
from ihh_er.regression.interactions import find_comparisons, find_rules, plain_products, plain_tails
from ihh_er.regression.model import LogLinear
from ihh_er.regression.single_index import find_index

# An error of t posterior sds adds t² to an answer's variance: 9% at 0.3, and nothing at 0.05.
_AT_FIRST, _AFTER_NEW_TERMS = Effort(rounds=3, tolerance=1.0), Effort(rounds=2, tolerance=1.0)
_AT_LAST = Effort(rounds=3, tolerance=0.3), Effort(rounds=4, tolerance=0.05, rescales=False)
# At 0.3 a tight link seems to have converged, and so is not given the Newton steps that it needs.
_AT_LAST_IF_COMPACT = Effort(rounds=2, tolerance=0.5), Effort(1, tolerance=0.1, rescales=False)
_ON_MANY_ROWS = Effort(rounds=1, tolerance=1.0)
_AT_LAST_ON_MANY_ROWS = (Effort(rounds=4, tolerance=0.3, rescales=False),)
_WITHIN_EM = Effort(rounds=2, tolerance=1e-5, rescales=False)  # finer than EM's own tolerance
_RULE_ROUNDS = 2  # the second finds what the first's rules had hidden


def regress(task: Task, parents: Sequence[str], is_compact: bool) -> LogLinear:
    """The regression on these parents. A compact one has only the terms that the rows call for."""
    on_subsample = replace(task, cases=task.cases.at_most(ENOUGH_ROWS))
    fit = with_terms(Fit.start(on_subsample).with_parents(parents))
    return finished(fit, task.cases, is_compact)


def with_terms(fit: Fit) -> Fit:
    """With the interactions and the exceptions that its main effects leave to be found."""
    fit = optimized(fit, _AT_FIRST)
    if index := find_index(fit):
        fit = _with(fit, index=index)
    if comparisons := find_comparisons(fit):
        fit = _with(fit, comparisons=comparisons)
    return _with_rules(_with_exceptions(fit))


def with_more_parents(fit: Fit, names: Sequence[str]) -> Fit:
    """And with the terms that they call for."""
    design = fit.design.with_more_parents([fit.task.features[name] for name in names])
    fit = optimized(fit.with_design(design, [*fit.parents, *names]), _AFTER_NEW_TERMS)
    return _with_rules(_with_exceptions(fit))


def finished(fit: Fit, cases: Cases, is_compact: bool) -> LogLinear:
    """All that is left to do once the terms are there. The fit may be to a part of the cases."""
    is_whole = fit.task.cases is cases
    if not is_whole:
        fit = optimized(fit.with_cases(cases), _ON_MANY_ROWS)
    if fit.design.exceptions or fit.design.rules or not is_whole:  # they may have hidden others
        fit = fit.with_exceptions(find_exceptions(fit))
    spans, zeros = own_scales(fit)
    fit = fit.with_exceptions(spans)
    if not is_compact:
        rules = fit.design.rules + plain_products(fit) + plain_tails(fit.design)
        fit = fit.with_design(replace(fit.design, rules=rules)).with_exceptions(small_effects(fit))
    efforts = _AT_LAST_IF_COMPACT if is_compact else _AT_LAST
    for effort in efforts if is_whole else _AT_LAST_ON_MANY_ROWS:
        fit = optimized(fit, effort)
    fit = balanced(fit.with_exceptions(zeros))  # last, so that no weight grows to undo them
    return fit.model(fit.laplace(is_compact), fit.exception_errors())


def refitted(model: LogLinear, task: Task, parents: Sequence[str]) -> LogLinear:
    """With the coefficients of other rows, but its own terms, prior and errors."""
    fit = optimized(Fit.resumed(task, parents, model), _WITHIN_EM)
    return fit.model(model.laplace, model.exception_sd[1])


def _with(fit: Fit, **terms: Any) -> Fit:
    return optimized(fit.with_design(replace(fit.design, **terms)), _AFTER_NEW_TERMS)


def _with_exceptions(fit: Fit) -> Fit:
    exceptions = find_exceptions(fit)
    return optimized(fit.with_exceptions(exceptions), _AFTER_NEW_TERMS) if exceptions else fit


def _with_rules(fit: Fit) -> Fit:
    for _ in range(_RULE_ROUNDS if len(fit.parents) > 1 else 0):
        rules = find_rules(fit)
        if not rules:
            break
        fit = _with(fit, rules=fit.design.rules + rules)
    return fit
