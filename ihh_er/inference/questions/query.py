"""`query`: the answer to a question, with how sure it is."""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, printable
from ihh_er.base.limits import MAX_ANSWER_ROWS, MAX_INTERVAL_ROWS
from ihh_er.families.node import product_index
from ihh_er.inference.elimination.evidence import Values
from ihh_er.inference.elimination.problem import too_large
from ihh_er.inference.questions.estimate import Estimate, estimate
from ihh_er.inference.questions.intervals import spreads_of
from ihh_er.inference.questions.notes import on_observed
from ihh_er.inference.questions.observed import Observed, observe
from ihh_er.inference.questions.question import Bins, Question, read_question
from ihh_er.inference.questions.spread import Spread, beta_bounds, bounds, probability_bounds
from ihh_er.network.intervention import under_intervention
from ihh_er.network.network import Network, per_network
from ihh_er.schema.column import Label
from ihh_er.tables.readers.sources import Data


def query(
    net: Network,
    target: str | Iterable[str],
    given: Values = None,
    do: Values = None,
    by: str | Iterable[str] | None = None,
    level: float | None = 0.95,
    *,
    quantiles: Sequence[float] | None = None,
    bins: Bins = None,
    data: Data | None = None,
) -> pd.DataFrame:
    """The distribution of one or more columns, among the rows that record them.

    It is exact for the network, unless its regressions are too large for that. Then it comes from
    samples with a fixed seed, a note says so, and the interval includes the sampling error.

    Args:
        target: A column, or several with labels or bins for their joint distribution.
        given: What is seen: for each column a label, a list of labels, a number, or a range such
            as ">=65" or "[90, 140)". None selects the blanks of a column where they are a state.
        do: What is set by intervention: a label or a number for each column.
        by: Columns with labels or bins. The answer is given within each possible group of them.
        level: The probability that the interval holds. None skips the interval.
        quantiles: For a number, levels such as [0.5, 0.9], which add the rows "50%" and "90%".
        bins: Edges for numbers in `target` or `by`, as in {"Age": [0, 65, inf]}.
        data: A frame, a file or a list of them. It adds the columns `observed`, which is what
            those rows say by themselves, and `rows`, which is how many of them say it.

    Returns:
        A frame indexed by (*by, *targets), with the columns `probability`, `lower` and `upper`.
        For a column of numbers, the rows are `mean` and `sd` and the first column is `value`.
        The bounds are NaN for a network without counts. What else to know, such as that the graph
        rules out any difference, is in `attrs["notes"]` and is a warning to the "ihh_er" log.
    """
    levels = _checked_levels(quantiles)
    question = read_question(
        net, target, by, given=given, do=do, bins=bins, level=level, as_number=bool(levels)
    )
    if levels and question.view.labels:
        raise InputError("`quantiles` and `bins` cannot both be on the target. Keep one.")
    summaries = ("mean", "sd", *(f"{100 * share:.10g}%" for share in levels))
    axes = tuple((name, question.views[name].labels or summaries) for name in question.asked)
    index, headings = _axes(net, axes, question.tail is not None, bool(question.view.labels))
    result = estimate(under_intervention(net, question.evidence.cut), question)

    figures = _shown(question, levels, result.cells[..., None])
    observed = None if data is None else observe(net, question, data, levels)
    interval = functools.partial(_interval, question, levels)
    frame = answer_frame(result, figures, interval, observed, index.view(), headings.view())
    return frame[~np.isnan(figures.ravel())] if question.by else frame


def answer_frame(
    result: Estimate,
    figures: Array,
    interval: Callable[[Spread, float], tuple[Array, Array]],
    observed: Observed | None,
    index: pd.Index,
    headings: Sequence[str],
) -> pd.DataFrame:
    """The figures with their bounds, what is observed of them, and the notes, which are logged.

    The bounds span the `interval` of each spread, and the figure itself: at an edge, such as 0 of
    50, an estimate can fall just outside the equal tails.
    """
    question, notes, table = result.question, result.notes, np.full((len(index), 3), np.nan)
    table[:, 0] = figures.ravel()
    if question.tail is not None:
        spreads, remarks = spreads_of(result)
        intervals, notes = [interval(x, question.tail) for x in spreads], notes + remarks
        table[:, 1] = np.min([table[:, 0], *(lower.ravel() for lower, _ in intervals)], 0)
        table[:, 2] = np.max([table[:, 0], *(upper.ravel() for _, upper in intervals)], 0)
    frame = pd.DataFrame(table, index, headings, copy=False)
    if observed:
        rows = observed.rows.repeat(len(frame) // len(observed.rows))
        frame = frame.assign(observed=observed.figures.ravel(), rows=rows)
        notes = notes + on_observed(result.net, question, frame, observed)
    frame.attrs["notes"] = notes
    for note in notes:
        logging.getLogger("ihh_er").warning("%s", printable(note), extra={"is_note": True})
    return frame


def _shown(question: Question, levels: tuple[float, ...], cells: Array) -> Array:
    """The rows of the answer, shape (G, rows, batch), from its cells."""
    if ranges := question.view.ranges:
        probabilities = cells.swapaxes(1, 2)
        parts = ranges.moments(probabilities), ranges.quantiles(probabilities, np.array(levels))
        return np.concatenate(parts, -1).swapaxes(1, 2)
    return question.named_cells(cells) if question.view.labels else cells


def _interval(
    question: Question, levels: tuple[float, ...], spread: Spread, tail: float
) -> tuple[Array, Array]:
    if question.view.labels and spread.beta:
        return beta_bounds(*spread.beta, tail)
    if question.view.labels:
        return probability_bounds(question.named_cells(spread.draw()), tail, spread.completions)
    lower, upper = bounds(_shown(question, levels, spread.draw()), tail, spread.completions)
    lower[:, 1] = np.maximum(lower[:, 1], 0)
    return np.maximum(lower, 0) if question.view.column.kind == "lognormal" else lower, upper


def _checked_levels(quantiles: Sequence[float] | None) -> tuple[float, ...]:
    try:
        levels = tuple(np.array([] if quantiles is None else quantiles, float, ndmin=1).tolist())
        if all(0 < share < 1 for share in levels):
            return tuple(dict.fromkeys(levels))
    except (TypeError, ValueError):
        pass
    raise InputError(f"`quantiles` are between 0 and 1, such as [0.5, 0.9], not {quantiles!r}.")


def check_answer_size(rows: int, has_interval: bool) -> None:
    if rows > MAX_ANSWER_ROWS:
        raise too_large(rows, MAX_ANSWER_ROWS, "Ask about fewer columns at once.")
    if has_interval and rows > MAX_INTERVAL_ROWS:
        raise InputError(
            f"This answer has {rows:,} rows, and intervals are given for {MAX_INTERVAL_ROWS:,} at "
            "most. Ask about fewer columns, or pass level=None."
        )


@per_network
def _axes(
    net: Network,
    axes: tuple[tuple[str, tuple[Label, ...]], ...],
    has_interval: bool,
    has_labels: bool,
) -> tuple[pd.Index, pd.Index]:
    """The answer's index and columns."""
    check_answer_size(math.prod(len(labels) for _, labels in axes), has_interval)
    headings = ["probability" if has_labels else "value", "lower", "upper"]
    return product_index(dict(axes)), pd.Index(headings)
