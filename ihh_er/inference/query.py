"""`query`: the answer to a question, with how sure it is."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, counted, listing, quoted
from ihh_er.base.limits import MAX_ANSWER_ROWS, MAX_INTERVAL_ROWS, MAX_SAMPLED_ANSWER_ROWS
from ihh_er.families.node import product_index
from ihh_er.families.slicer import Scope
from ihh_er.graph.graph import Names, as_names
from ihh_er.inference import sampled_answers
from ihh_er.inference.evidence import Evidence, Values, read_evidence
from ihh_er.inference.intervals import interval, is_quick
from ihh_er.inference.problem import too_large
from ihh_er.inference.readout import is_never_recorded, readout
from ihh_er.inference.sampled_answers import check_enough, sampled_answer
from ihh_er.inference.unseen_rows import unreached_rows
from ihh_er.network.network import Network, check_network, per_network


class _Answer(NamedTuple):
    """Arrays have the shape (groups, answers), or (groups,). A group with no answer is NaN."""

    value: Array
    bounds: tuple[Array, Array] | None
    recorded: Array  # the probability that the targets are not blank
    notes: list[str]


def query(
    net: Network,
    target: str | Iterable[str],
    given: Values = None,
    do: Values = None,
    by: str | Iterable[str] | None = None,
    level: float | None = 0.95,
) -> pd.DataFrame:
    """The distribution of one or more columns, among the rows that record them.

    It is exact for the network, unless its regressions are too large for that. Then it comes from
    samples with a fixed seed, a note says so, and the interval includes the sampling error.

    Args:
        target: A column, or several categorical ones for their joint distribution.
        given: What is seen: a label, a list of labels or a number for each column. None selects
            the blanks of a column in which they are a state.
        do: What is set by intervention: a label or a number for each column.
        by: Categorical columns. The answer is given within each possible group of them.
        level: The probability that the interval holds. None skips the interval.

    Returns:
        A frame indexed by (*by, *targets), with the columns `probability`, `lower` and `upper`.
        For a column of numbers, the rows are `mean` and `sd` and the first column is `value`.
        The bounds are NaN for a network without counts. `attrs["notes"]` has what else to know,
        such as the share that is blank, and table rows that no data reached.
    """
    check_network(net)
    targets, groups = _names(net, target), _names(net, by)
    if level is not None and not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"`level` is a probability such as 0.95, not {level!r}.")
    tail = None if level is None or net.prior is None else (1 - level) / 2
    index, headings = _axes(net, targets, groups, tail is not None)
    evidence = read_evidence(net, given, do, targets + groups)
    method = _exact if evidence.problem(net, targets + groups).is_exact() else _sampled
    answer = method(net, evidence, targets, groups, tail)
    notes = [*answer.notes, *_on_blanks(net, evidence, targets, answer), *evidence.beyond(net)]

    table = np.full((answer.value.size, 3), np.nan)
    table[:, 0] = answer.value.ravel()
    if answer.bounds:
        # At an edge, such as 0 of 50, the estimate can fall just outside the equal tails.
        table[:, 1] = np.minimum(answer.bounds[0].ravel(), table[:, 0])
        table[:, 2] = np.maximum(answer.bounds[1].ravel(), table[:, 0])
    frame = pd.DataFrame(table, index.view(), headings.view(), copy=False)
    if groups:
        frame = frame[~np.isnan(table[:, 0])]
    frame.attrs["notes"] = notes
    return frame


def _exact(
    net: Network, evidence: Evidence, targets: Scope, by: Scope, tail: float | None
) -> _Answer:
    problem, outcome = evidence.solve(net, targets + by)
    value, recorded = readout(net, targets, by, problem.distribution(outcome, targets, by))
    groups = math.prod(net.columns[name].recorded_states for name in by)
    value, recorded = value.reshape(groups, -1), recorded.ravel()
    if any(net.columns[name].has_blank_state for name in targets):
        shares = problem.shares(outcome, by)[tuple(slice(len(net.labels(name))) for name in by)]
        never = is_never_recorded(net, targets, recorded, shares.ravel())
        value = np.where(never[:, None], np.nan, value)
    if tail is None or np.isnan(value).all():
        return _Answer(value, None, recorded, [])
    bounds = None
    if not is_quick(problem) and value.size <= MAX_SAMPLED_ANSWER_ROWS:
        sampled = sampled_answer(net, problem, evidence, targets, by, with_errors=True)
        if (sampled.effective[~np.isnan(value[:, 0])] >= sampled_answers.ENOUGH_FOR_SHIFTS).all():
            variance = sampled.parameter_variance
            bounds = sampled_answers.bounds(net, targets[0], value, variance, sampled, tail)
    bounds = bounds or interval(net, problem, evidence, targets, by, tail)
    return _Answer(value, bounds, recorded, unreached_rows(net, problem, evidence, targets, by))


def _sampled(
    net: Network, evidence: Evidence, targets: Scope, by: Scope, tail: float | None
) -> _Answer:
    problem = evidence.problem(net, targets + by)
    found = sampled_answer(net, problem, evidence, targets, by, with_errors=tail is not None)
    share = found.share if problem.weighs_all_evidence else 0.0
    never = is_never_recorded(net, targets, found.recorded, share)
    check_enough(found, ~never)
    value, bounds = np.where(never[:, None], np.nan, found.value), None
    if tail is not None:
        variance = found.sampling_variance + found.parameter_variance
        bounds = sampled_answers.bounds(net, targets[0], value, variance, found, tail)
    error = np.sqrt(np.max(found.sampling_variance, where=~np.isnan(value), initial=0))
    note = (
        f"This answer comes from {int(found.drawn.sum()):,} weighted samples, as it is too large "
        f"to work out exactly. Its sampling error is at most {error:.2g} (one standard error)"
    )
    return _Answer(
        value,
        bounds,
        found.recorded,
        [note + (", which the interval includes." if bounds else ".")],
    )


def _on_blanks(net: Network, evidence: Evidence, targets: Scope, answer: _Answer) -> list[str]:
    """How often the targets are blank. Raises if they always are."""
    names = " or ".join(quoted(name) for name in targets if net.columns[name].has_blank_state)
    if not names:
        return []
    is_answered = ~np.isnan(answer.value[:, 0])
    if not is_answered.any():
        raise InputError(
            f"{names} is blank in all rows with {evidence.describe(net) or 'any evidence'}, so "
            "there is no answer. Ask about rows that record it."
        )
    blank = 1 - answer.recorded[is_answered]
    shares = " to ".join(dict.fromkeys(f"{x:z.1%}" for x in (blank.min(), blank.max())))
    notes = [f"{names} is blank in {shares} of these rows. The answer is among the others."]
    if never := int(np.sum(~is_answered & ~np.isnan(answer.recorded))):
        notes.append(f"Left out: {counted(never, 'group')} in which it is always blank.")
    return notes


def _names(net: Network, names: Names) -> Scope:
    return tuple(map(net.graph.find, as_names(names)))


@per_network
def _axes(net: Network, targets: Scope, by: Scope, has_interval: bool) -> tuple[pd.Index, pd.Index]:
    """The answer's index and columns, for a question that is checked to have them."""
    asked = by + targets
    if not targets or len(set(asked)) < len(asked):
        raise InputError(f"Name at least one target, and no column twice: [{listing(asked)}].")
    continuous = [name for name in asked if not net.columns[name].is_categorical]
    if continuous and (tuple(continuous) != targets or len(targets) > 1):
        raise InputError(
            f"{quoted(continuous[-1])} is continuous, so it can only be a question's one target, "
            "or evidence. To group by it, cut it into `bins` in the spec."
        )
    labels = {name: net.columns[name].labels or ("mean", "sd") for name in asked}
    rows = math.prod(map(len, labels.values()))
    if rows > MAX_ANSWER_ROWS:
        raise too_large(rows, MAX_ANSWER_ROWS)
    if has_interval and rows > MAX_INTERVAL_ROWS:
        raise InputError(
            f"This answer has {rows:,} rows, and intervals are given for {MAX_INTERVAL_ROWS:,} at "
            "most. Ask about fewer columns, or pass level=None."
        )
    return product_index(labels), pd.Index(
        ["value" if continuous else "probability", "lower", "upper"]
    )
