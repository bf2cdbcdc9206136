"""How sure an answer is: the posterior over the tables, carried through the same elimination."""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from ihh_er.base.arrays import Array
from ihh_er.families.categorical import Categorical
from ihh_er.inference.draws import Draws, posteriors
from ihh_er.inference.elimination import Scope, aligned
from ihh_er.inference.evidence import Evidence
from ihh_er.inference.problem import Problem
from ihh_er.network.network import Network

_SEED = 20_240_607
_MOST_DRAWS, _FEWEST_DRAWS = 8_000, 400
_BUDGET = 40_000_000  # cells times draws; a larger question gets fewer draws
_BLOCK = 4_000_000  # cells times draws in memory at once


def interval(
    net: Network, problem: Problem, evidence: Evidence, targets: Scope, by: Scope, level: float
) -> tuple[Array, Array]:
    """The equal-tailed credible bounds of each answer, each with shape (*by, *targets)."""
    tail = (1 - level) / 2
    names, rows, allowed = problem.requisite(targets, by), evidence.rows(), evidence.allowed(net)
    node, family, parts = net.nodes[targets[0]], net.families[targets[0]], posteriors(net, names)
    one_row = len(targets) == 1 and names == {node.name} and node.name not in allowed
    if one_row and isinstance(family, Categorical) and len(parts) == 1 and not net.privacy:
        return _one_row_bounds(problem, evidence, family, node.name, by, tail)

    measurements = net.privacy.measurements if net.privacy else ()
    cells = problem.cost + sum(table.counts.size for table in measurements)
    cells += sum(net.nodes[name].cells for name in names if not net.nodes[name].size)
    each = int(np.clip(_BUDGET // cells, _FEWEST_DRAWS, _MOST_DRAWS)) // len(parts)
    block, rng, answers = max(min(_BLOCK // cells, each), 1), np.random.default_rng(_SEED), []
    for families in parts:
        for _ in range(-(-each // block)):
            outcome = problem.solve(rows, Draws(net, families, rng, block), allowed)
            answers.append(problem.distribution(outcome, targets, by))
    draws = np.concatenate(answers, axis=-1)
    if not node.size:
        lower, upper = bounds(draws, tail, len(parts))
        return np.maximum(lower, [0 if node.kind == "lognormal" else -np.inf, 0]), upper
    # On the scale of angles, a probability's spread hardly depends on its size.
    lower, upper = bounds(np.arcsin(np.sqrt(np.clip(draws, 0, 1))), tail, len(parts))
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
    # A completion holds expected counts, and so lacks the noise of drawing each blank. If the
    # completions account for a share s of the variance, the whole is at most 1 + sqrt(s) times
    # as large. Student's t allows for there being few of them, as in Rubin's rules.
    ranks = ranked.argsort(-1).argsort(-1).reshape(*draws.shape[:-1], completions, -1)
    share = np.clip(ranks.mean(-1).var(-1, ddof=1) / ranks.var((-2, -1)), 1e-6, 1)
    stretch = np.sqrt((1 + np.sqrt(share)) * (1 + share / completions))
    stretch *= stdtrit((completions - 1) / share**2, tail) / ndtri(tail)
    middle = np.where(np.isfinite(middle), middle, 0)
    return middle + stretch * (lower - middle), middle + stretch * (upper - middle)


def _one_row_bounds(
    problem: Problem, evidence: Evidence, family: Categorical, target: str, by: Scope, tail: float
) -> tuple[Array, Array]:
    """An answer that is one cell of a table has a beta posterior, so it needs no draws."""
    slicer, k = problem.tables[target], family.counts.shape[-1]
    index = slicer.index(evidence.rows()).reshape(
        aligned(slicer.scope, problem.keep, problem.sizes)
    )
    index = index[..., 0].transpose(*map(problem.keep.index, (*by, target)))
    alpha = family.concentration.take(index)
    if k == 1:
        return np.ones_like(alpha), np.ones_like(alpha)
    rest = alpha.sum(-1, keepdims=True) - alpha
    return betaincinv(alpha, rest, tail), betaincinv(alpha, rest, 1 - tail)
