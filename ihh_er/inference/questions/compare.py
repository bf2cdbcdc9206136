"""`compare`: how groups differ in one column, crudely or at an equal mix of others."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.node import product_index
from ihh_er.inference.elimination.evidence import Values
from ihh_er.inference.questions.estimate import estimate
from ihh_er.inference.questions.observed import Observed, observe
from ihh_er.inference.questions.query import answer_frame, check_answer_size
from ihh_er.inference.questions.question import Bins, Question, View, read_question
from ihh_er.inference.questions.spread import Spread, bounds
from ihh_er.network.network import Network
from ihh_er.schema.column import Column
from ihh_er.tables.readers.sources import Data

_MEASURES = ("difference", "ratio", "odds ratio")


def compare(
    net: Network,
    target: str,
    by: str,
    against: Any = None,
    given: Values = None,
    bins: Bins = None,
    adjust: str | Iterable[str] | None = None,
    level: float | None = 0.95,
    *,
    data: Data | None = None,
) -> pd.DataFrame:
    """Each group of `by` set against one of them, with intervals from joint posterior draws.

    Args:
        by: A column with labels, or a number with `bins`.
        against: The label of the reference group. By default it is the first.
        given: Evidence that holds in every group, as for `query`.
        bins: Edges for a number in `target` or `by`, as in {"Age": [0, 65, inf]}.
        adjust: Columns whose mix is made the same in all groups: that of the groups together
            (direct standardization).
        data: Rows to set beside the answer, as for `query`. `rows` counts the group's own.

    Returns:
        A frame indexed by the group, the target's label and the measure, with the columns `value`,
        `lower` and `upper`. The measures are `difference`, `ratio` and `odds ratio`. For a number
        the label is `mean`, and there is no odds ratio. Notes are as for `query`.
    """
    question = read_question(net, target, by, given=given, bins=bins, level=level, adjust=adjust)
    if len(question.targets) != 1 or len(question.by) != 1:
        raise InputError("`compare` takes one target and one column as `by`.")
    groups, labels = question.views[question.by[0]], question.view.labels
    measures = _MEASURES if labels else _MEASURES[:2]
    rows = len(groups.labels) * max(len(labels), 1) * len(measures)
    check_answer_size(rows, question.tail is not None)
    result = estimate(net, question)
    reference = _reference(groups, against, result.is_answered)

    index = product_index({"group": groups.labels, "label": labels or ("mean",), "": measures})
    index = index.set_names([*question.by, *question.targets, "measure"])
    contrasts = _contrasts(question, _figures(question, result.cells[..., None]), reference)
    observed = None
    if data is not None:
        observed = _observed_contrasts(question, observe(net, question, data, ()), reference)
    interval = functools.partial(_interval, question, reference)
    frame = answer_frame(result, contrasts, interval, observed, index, ["value", "lower", "upper"])
    frame.attrs["against"] = groups.labels[reference]
    is_shown = result.is_answered & (np.arange(len(groups.labels)) != reference)
    return frame[is_shown.repeat(len(index) // len(is_shown))]


@np.errstate(all="ignore")
def _interval(
    question: Question, reference: int, spread: Spread, tail: float
) -> tuple[Array, Array]:
    contrasts = _contrasts(question, _figures(question, spread.draw()), reference)
    lower, upper = bounds(contrasts, tail, spread.completions)
    if spread.completions > 1 and question.view.labels:  # a stretched ratio must stay above 0
        logs = bounds(np.log(contrasts[:, :, 1:]), tail, spread.completions)
        lower[..., 1:], upper[..., 1:] = np.exp(logs)
    return lower, upper


def _reference(groups: View, against: Any, is_answered: Array) -> int:
    name = quoted(groups.column.name)
    if is_answered.sum() < 2:
        raise InputError(
            f"Fewer than two groups of {name} have an answer, so there is nothing to compare. Give "
            "less evidence, or adjust for fewer columns."
        )
    if against is None:
        return int(is_answered.argmax())
    named = (
        groups.column if groups.matrix is None else Column(groups.column.name, labels=groups.labels)
    )
    if not is_answered[reference := named.code(against)]:
        raise InputError(f"The group {quoted(against)} of {name} has no answer. Choose another.")
    return reference


def _figures(question: Question, cells: Array) -> Array:
    """The shares or the mean, shape (G, labels, batch), from cells of shape (G, C, batch)."""
    if ranges := question.view.ranges:
        return np.tensordot(cells, ranges.means, (1, 0))[:, None]
    if question.view.labels:  # under a release's noise, a drawn probability can leave [0, 1]
        return question.named_cells(cells).clip(0, 1)
    return cells[:, :1]


@np.errstate(all="ignore")
def _contrasts(question: Question, figures: Array, reference: int) -> Array:
    """Shape (G, labels, measures, batch)."""
    measures = [figures - figures[reference], figures / figures[reference]]
    if question.view.labels:
        measures.append(measures[1] * (1 - figures[reference]) / (1 - figures))
    return np.stack(measures, 2)


def _observed_contrasts(question: Question, groups: Observed, reference: int) -> Observed:
    """Only the differences get bounds (Newcombe 1998), since the ratios tell the same story."""
    labels = len(question.view.labels) or 1
    figures, below, above = (x[:, :labels] for x in (groups.figures, groups.below, groups.above))
    contrasts = _contrasts(question, figures[..., None], reference)[..., 0]
    reach = np.full((2, *contrasts.shape), np.inf)
    reach[..., 0] = np.hypot(below, above[reference]), np.hypot(above, below[reference])
    return groups._replace(figures=contrasts, below=reach[0], above=reach[1])
