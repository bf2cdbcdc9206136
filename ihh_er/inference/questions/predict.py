"""Answers for every row of a table, whichever of its cells are blank."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, distinct, first, length, slices, take
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.base.progress import progress
from ihh_er.base.threads import one_blas_thread
from ihh_er.inference.elimination.batches import Batch, batches
from ihh_er.inference.elimination.evidence import Evidence
from ihh_er.inference.elimination.problem import Outcome, ParameterSet, Problem
from ihh_er.inference.questions.exact import exact_answer
from ihh_er.inference.questions.question import Question, View, is_never_recorded
from ihh_er.inference.questions.sampled import cell_terms
from ihh_er.inference.weighting import particles as weighting
from ihh_er.inference.weighting.particles import FEWEST_EFFECTIVE, Particles
from ihh_er.network.network import Network, check_network
from ihh_er.schema.column import Column, label_index
from ihh_er.tables.cells.chunks import Chunk
from ihh_er.tables.encode import checked_rows, stream
from ihh_er.tables.readers.sources import Data

_SAMPLES = (1_000, 10_000, 100_000)  # for each row; the next is tried if too few bear on it
_FEWEST = 10  # effective samples after the last try, under which a row is refused; set by hand
_ROWS_PER_VALUE = 4  # from which finding the distinct values saves time; set by hand

_log = logging.getLogger("ihh_er")


def _states_and_densities(column: Column, values: Array) -> tuple[Array, Array]:
    """The densities are logarithms. On a coarse grid, each distinct value is worked out once."""
    assert column.ranges
    if _ROWS_PER_VALUE * column.ranges.points.sum() > len(values):
        return column.to_states(values), column.log_density(values.astype(float))
    position, seen = pd.factorize(values)
    seen = np.append(seen.astype(float), np.nan)  # where a blank's position of -1 leads
    return column.to_states(seen).take(position), column.log_density(seen).take(position)


@one_blas_thread()
def score_rows(net: Network, rows: Rows, dtype: type = float) -> Array:
    """Each row's log-probability in float64, with absent columns and filled blanks summed out.

    Args:
        dtype: The one whose precision is enough. Large regressions are twice as quick in float32.
    """
    scores, within, states = np.empty(length(rows)), np.zeros(length(rows)), {}
    for name, values in rows.items():
        column = net.columns[name]
        if column.ranges:
            states[name], densities = _states_and_densities(column, values)
            within += densities
        else:
            states[name] = column.to_states(values)
    for which, _, solved in _solved("Scoring", net, states, dtype=dtype):
        scores[which] = solved.log_evidence()
    return scores + within


def score_table(net: Network, data: Data) -> Array:
    scores = (score_rows(net, chunk.rows) for chunk in stream(net, data))
    return np.concatenate([np.empty(0), *scores])


@one_blas_thread()
def predict_rows(net: Network, target: str, rows: Rows) -> tuple[Array, Array]:
    """The answers, and the probability that each row records the target.

    The answers have the shape (rows, labels), or (rows, 2) for a mean and an sd. Those of an
    impossible row are NaN.
    """
    view = View.of(net.columns[target])
    question = Question((target,), (), (), Evidence(), {target: view}, {}, None)
    unique, position = distinct(rows)
    cells, recorded = np.empty((length(unique), view.size)), np.ones(length(unique))
    for which, problem, solved in _solved("Predicting", net, unique, frozenset([target])):
        if isinstance(solved, Particles):
            cells[which], recorded[which] = _averaged(net, question, solved)
        else:
            answer = exact_answer(question, problem, solved, view.column.has_blank_state)
            cells[which], recorded[which] = answer.cells[0].T, answer.recorded[0]
    answers = view.ranges.moments(cells) if view.ranges else cells
    return answers.take(position, axis=0), recorded.take(position)


def _averaged(net: Network, question: Question, drawn: Particles) -> tuple[Array, Array]:
    """Each row's cells over its weighted draws, and the probability that it records the target."""
    weights = drawn.weights()
    values = cell_terms(net, question, drawn.rows, np.random.default_rng(0), smooth=True)
    values = values if isinstance(values, np.ndarray) else values.toarray()
    sums = np.einsum("rm,rmc->rc", weights, values.reshape(*weights.shape, -1))
    if question.view.column.has_states:
        return sums / np.maximum(sums.sum(1, keepdims=True), 1e-300), sums.sum(1)
    sums[:, 1] = np.sqrt(np.maximum(sums[:, 1] - sums[:, 0] ** 2, 0))
    return sums, np.ones(len(sums))


def _solved(
    task: str, net: Network, rows: Rows, asked: frozenset[str] = frozenset(), dtype: type = float
) -> Iterator[tuple[Array, Problem, Outcome | Particles]]:
    """The positions of some rows at a time, with their contraction or else their weighted draws."""
    parameters, inexact = ParameterSet(net.families, dtype=dtype), []
    with progress(task, length(rows)) as bar:
        for batch in batches(net, rows, asked):
            if batch.is_exact:
                yield batch.which, batch.problem, batch.problem.solve(batch.rows, parameters)
            else:
                inexact.append(batch)
            bar.update(len(batch.which))
    if inexact:
        yield from _weighted(net, inexact)


def _weighted(net: Network, inexact: list[Batch]) -> Iterator[tuple[Array, Problem, Particles]]:
    """Weighted draws for the rows. A row comes again, with more, until enough bear on it."""
    rng, total = np.random.default_rng(weighting.SEED), sum(len(batch.which) for batch in inexact)
    with progress("Sampling", total) as bar:
        for which, rows, problem, _ in inexact:
            effective = np.zeros(len(which))
            for m in _SAMPLES:
                pending = np.flatnonzero(effective < FEWEST_EFFECTIVE)
                for run in slices(len(pending), max(weighting.BLOCK // m, 1)):
                    part = pending[run]
                    drawn = weighting.particles(net, problem.active, take(rows, part), m, rng)
                    effective[part] = weighting.effective_size(drawn.weights())
                    bar.update(np.count_nonzero(effective[part] >= FEWEST_EFFECTIVE))
                    yield which[part], problem, drawn
            if effective.min() < _FEWEST:
                raise weighting.too_few_samples(effective.min(), _SAMPLES[-1])
    _log.warning(
        "The answers for %s come from %s or more weighted samples each, as they lack too many "
        "columns to work out exactly.",
        counted(total, "distinct row"),
        f"{_SAMPLES[0]:,}",
    )


def _checked_answers(
    net: Network, target: str, rows: Rows, size: int, place: Callable[[int], str]
) -> Array:
    """NaN for a row that would leave the target blank. An impossible row raises."""
    # With nothing known, a column of unknowns still says how many rows there are.
    states = net.states(rows) or {target: np.full(size, np.nan)}
    answers, recorded = predict_rows(net, target, states)
    is_unrecorded = is_never_recorded(net, (target,), recorded, 0)
    row = first(np.isnan(answers[:, 0]) & ~is_unrecorded)
    if row is not None:
        raise InputError(
            f"{place(row)}: the model gives these values probability 0, so nothing "
            "follows from them. Correct the row, or fit with a prior above 0."
        )
    answers[is_unrecorded] = np.nan
    return answers


def _warn_of_unanswered(target: str, rows: int) -> None:
    if rows:
        message = "No prediction for %s: %s is blank in rows like them."
        _log.warning(message, counted(rows, "row"), quoted(target))


def predict_chunks(
    net: Network, target: str, data: Data, with_cells: bool = False
) -> Iterator[tuple[Chunk, Array]]:
    unanswered = 0
    for chunk in stream(net, data, skip=[target], with_cells=with_cells, new_labels="nearest"):
        answers = _checked_answers(net, target, chunk.rows, chunk.size, chunk.place)
        unanswered += int(np.isnan(answers[:, 0]).sum())
        yield chunk, answers
    _warn_of_unanswered(target, unanswered)


def predict(net: Network, target: str, data: Data | Mapping[str, Any]) -> pd.DataFrame:
    """The distribution of `target` given each row's other cells, if the row records it.

    Absent columns are summed out, and so are blanks unless they are a state. The target's own
    column is ignored. A row that lacks many parents of a regression is answered by sampling, and a
    warning goes to the "ihh_er" log.

    Returns:
        A row per row of `data`, with a frame's own index. There is a column per label or, for
        numbers, `mean` and `sd`. They are NaN where rows like it leave the target blank.
    """
    check_network(net)
    target = net.graph.find(target)
    headings = label_index(net.columns[target].labels or ("mean", "sd"), target)
    if isinstance(data, Mapping):
        rows = checked_rows(net, data)
        size = length(rows)
        rows.pop(target, None)
        parts = [_checked_answers(net, target, rows, size, "Row {}".format)]
        _warn_of_unanswered(target, int(np.isnan(parts[0][:, 0]).sum()))
    else:
        parts = [answers for _, answers in predict_chunks(net, target, data)]
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.DataFrame(np.concatenate([np.empty((0, len(headings))), *parts]), index, headings)
