"""How far an answer may be off, as draws of its cells, and the bounds that follow from those.

There are two sources of draws. One is the parameters' posterior, put through the same elimination
as the estimate. The other is the cells' own posterior, had so many rows been counted.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError
from ihh_er.base.progress import progress
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.discrete import as_discrete
from ihh_er.families.protocol import Draws
from ihh_er.inference.elimination.plan import aligned
from ihh_er.inference.elimination.problem import ParameterSet
from ihh_er.inference.questions.estimate import Estimate
from ihh_er.inference.questions.exact import exact_answer
from ihh_er.network.uncertainty import Families

SEED = 20_240_607  # any number would do; it is fixed so that an interval repeats
_MOST_DRAWS, _FEWEST_DRAWS = 8_000, 400  # they put a bound within 1% and 4% of the width
_IN_A_TAIL = 4  # draws, at the least
_FINEST_TAIL = _IN_A_TAIL / _MOST_DRAWS
# The rest bound time and memory, and were set by hand.
_BUDGET = 40_000_000  # cells times draws, about half a second; a larger question gets fewer draws
_PER_VARIATE = 6  # cells of arithmetic that take as long as drawing one cell of a table
_PER_COUNTED_CELL = 10  # likewise, for a cell of an answer that is drawn as if counted
_BLOCK = 4_000_000  # cells times draws in memory at once


class Spread(NamedTuple):
    """For G groups and C cells.

    Attributes:
        draw: Gives the cells' draws, with shape (G, C, draws).
        completions: The draws are an equal run from each of so many imputations.
        beta: If each label's share has a beta distribution, its parameters. No draws are needed.
    """

    draw: Callable[[], Array]
    completions: int = 1
    beta: tuple[Array, Array] | None = None


def of_parameters(estimate: Estimate) -> Spread:
    question, problem = estimate.question, estimate.problem
    if question.is_pooled:
        names = problem.requisite(question.asked, ())
    else:
        names = problem.requisite(question.targets, question.by)
    posteriors = estimate.net.posteriors(names)
    beta = _of_one_table(estimate, posteriors)
    return Spread(lambda: _parameter_draws(estimate, posteriors), len(posteriors), beta)


def of_rows(estimate: Estimate, rows: Array) -> Spread:
    """As sure as a count of so many rows in each group, with any sampling error on top."""
    if estimate.sampled:
        with np.errstate(divide="ignore"):
            rows = 1 / (1 / rows + 1 / estimate.sampled.sampling_rows)
    rows, beta = np.clip(np.nan_to_num(rows), 0, 1e12)[:, None], None
    if estimate.question.view.labels:
        beta = jeffreys(estimate.question.named_cells(estimate.cells[..., None])[..., 0], rows)
    return Spread(lambda: _count_draws(estimate, rows), beta=beta)


def _draw_count(tail: float | None, cells: int) -> int:
    if tail is None or tail < _FINEST_TAIL * 0.999:
        raise InputError(
            f"This interval comes from draws, which resolve a `level` of {1 - 2 * _FINEST_TAIL} at "
            "most. Lower it."
        )
    fewest = max(_FEWEST_DRAWS, math.ceil(_IN_A_TAIL / tail))
    return int(np.clip(_BUDGET // cells, fewest, _MOST_DRAWS))


@one_blas_thread()
def _parameter_draws(estimate: Estimate, posteriors: list[Families]) -> Array:
    net, question, problem = estimate[:3]
    cells = problem.cost + problem.logits + sum(x.draw_size for x in posteriors[0].values())
    variates = sum(
        math.prod(slicer.shape)
        for name, slicer in problem.tables.items()
        if name in posteriors[0] and not net.discrete(name).logits_in(slicer)
    )
    each = _draw_count(question.tail, cells + _PER_VARIATE * variates) // len(posteriors)
    rows, allowed = question.evidence.rows(), question.evidence.allowed(net)
    block, rng, answers = max(min(_BLOCK // cells, each), 1), np.random.default_rng(SEED), []
    blocks = [families for families in posteriors for _ in range(math.ceil(each / block))]
    with progress("Drawing parameters", block * len(blocks), " draws") as bar:
        for families in blocks:
            parameters = ParameterSet(net.families, families, Draws.of(rng, block))
            outcome = problem.solve(rows, parameters, allowed)
            answers.append(exact_answer(question, problem, outcome, with_shares=False).cells)
            bar.update(block)
    return np.concatenate(answers, axis=-1)


def _of_one_table(estimate: Estimate, posteriors: list[Families]) -> tuple[Array, Array] | None:
    """The beta posteriors of an answer that is read straight from some rows of one table."""
    net, question, problem = estimate[:3]
    evidence, target = question.evidence, question.targets[0]
    is_plain = all(view.labels and view.matrix is None for view in question.views.values())
    is_alone = len(posteriors) == 1 and {*question.targets, *posteriors[0]} == {target}
    if not (is_plain and is_alone) or target in evidence.columns or question.adjust:
        return None
    concentration = as_discrete(posteriors[0][target]).dirichlet
    if concentration is None:
        return None
    slicer, keep = problem.tables[target], problem.keep
    index = slicer.index(evidence.rows()).reshape(aligned(slicer.scope, keep, problem.sizes))
    index = np.broadcast_to(index[..., 0], [problem.sizes[name] for name in keep])
    labelled = tuple(slice(len(net.labels(name))) for name in question.asked)
    alpha = concentration.take(index.transpose(*map(keep.index, question.asked))[labelled])
    return alpha, alpha.sum(-1, keepdims=True) - alpha


def _count_draws(estimate: Estimate, rows: Array) -> Array:
    rng, view, cells = np.random.default_rng(SEED), estimate.question.view, estimate.cells
    n = _draw_count(estimate.question.tail, _PER_COUNTED_CELL * cells.size)
    if not view.column.has_states:
        dof = np.maximum(rows - 1, 0.5)
        sd = cells[:, 1:] * np.sqrt(dof / (rng.chisquare(dof, (len(cells), n)) + 1e-300))
        mean = cells[:, :1] + sd * rng.standard_normal(sd.shape) / np.sqrt(dof + 1)
        return np.stack([mean, sd], 1)
    # One pseudo-row. For two labels that is Jeffreys' prior.
    prior = view.ranges.counts if view.ranges else np.ones(cells.shape[1])
    concentration = np.nan_to_num(cells) * rows + prior / prior.sum()
    gamma = rng.standard_gamma(concentration[..., None], (*cells.shape, n)) + 1e-300
    return gamma / gamma.sum(1, keepdims=True)


def jeffreys(shares: Array, rows: Array) -> tuple[Array, Array]:
    """The beta posterior of shares that were counted among so many rows."""
    return shares * rows + 0.5, np.maximum(1 - shares, 0) * rows + 0.5


def beta_bounds(successes: Array, failures: Array, tail: float) -> tuple[Array, Array]:
    """A column's only label has no failures, and a share of exactly 1."""
    lower, upper = (betaincinv(successes, failures, level) for level in (tail, 1 - tail))
    return np.where(failures == 0, 1, lower), np.where(failures == 0, 1, upper)


def probability_bounds(draws: Array, tail: float, completions: int) -> tuple[Array, Array]:
    """After the arcsine transform, a probability's variance hardly depends on its size."""
    lower, upper = bounds(np.arcsin(np.sqrt(np.clip(draws, 0, 1))), tail, completions)
    return np.sin(np.clip(lower, 0, np.pi / 2)) ** 2, np.sin(np.clip(upper, 0, np.pi / 2)) ** 2


def bounds(draws: Array, tail: float, completions: int) -> tuple[Array, Array]:
    """Quantiles over the last axis, which holds an equal run of draws from each completion.

    A draw with no answer counts against the interval, on both sides.
    """
    lower = np.quantile(np.where(np.isnan(draws), -np.inf, draws), tail, -1, method="lower")
    ranked = np.where(np.isnan(draws), np.inf, draws)
    middle, upper = np.quantile(ranked, [0.5, 1 - tail], -1, method="higher")
    if completions == 1:
        return lower, upper
    stretch = _rubins_stretch(ranked, tail, completions)
    middle = np.where(np.isfinite(middle), middle, 0)
    return middle + stretch * (lower - middle), middle + stretch * (upper - middle)


def _rubins_stretch(draws: Array, tail: float, completions: int) -> Array:
    """How much wider an interval is than the quantiles of the pooled draws.

    Rubin's rules give the total variance as W + (1 + 1/m) B, from the variances within and between
    m completions. The pooled draws have W + B. With s = B / (W + B), estimated on ranks, that
    leaves a factor 1 + s/m, and Student's t with (m - 1) / s² degrees of freedom.

    A completion holds expected counts, so B lacks the noise of drawing each blank. If a share f of
    the information is missing, the chains have B = f² W / (1 - f²) where full data augmentation
    has f W / (1 - f). So s = f², and the variance is short by 1 + f = 1 + sqrt(s).
    """
    ranks = draws.argsort(-1).argsort(-1).reshape(*draws.shape[:-1], completions, -1)
    share = np.clip(ranks.mean(-1).var(-1, ddof=1) / ranks.var((-2, -1)), 1e-6, 1)
    of_variance = np.sqrt((1 + np.sqrt(share)) * (1 + share / completions))
    return of_variance * (stdtrit((completions - 1) / share**2, tail) / ndtri(tail))
