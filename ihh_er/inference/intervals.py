"""How sure an answer is: the posterior over the tables, carried through the same elimination."""

import math

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError
from ihh_er.families.categorical import Categorical
from ihh_er.families.slicer import Scope
from ihh_er.inference.elimination import aligned
from ihh_er.inference.evidence import Evidence
from ihh_er.inference.parameters import Draws, posteriors
from ihh_er.inference.problem import Problem
from ihh_er.inference.readout import readout
from ihh_er.network.network import Network

_SEED = 20_240_607
_MOST_DRAWS, _FEWEST_DRAWS = 8_000, 400
_BUDGET = 40_000_000  # cells times draws; a larger question gets fewer draws
_BLOCK = 4_000_000  # cells times draws in memory at once
_FINEST_TAIL = 0.0005  # that the draws resolve
_QUICK = 100_000  # cells of arithmetic for one draw


def is_quick(problem: Problem) -> bool:
    """Whether drawing the parameters is the best way to an interval, as it is for plain tables."""
    return not problem.logits or problem.cost + problem.logits <= _QUICK


def interval(
    net: Network, problem: Problem, evidence: Evidence, targets: Scope, by: Scope, tail: float
) -> tuple[Array, Array]:
    """The equal-tailed credible bounds of each answer, each with shape (*by, *targets)."""
    names, rows, allowed = problem.requisite(targets, by), evidence.rows(), evidence.allowed(net)
    node, family, parts = net.nodes[targets[0]], net.families[targets[0]], posteriors(net, names)
    one_row = len(targets) == 1 and names == {node.name} and node.name not in allowed
    one_row = one_row and node.column.is_categorical and len(parts) == 1 and not net.privacy
    if one_row and isinstance(family, Categorical):
        return _one_row_bounds(net, problem, evidence, family, (*by, node.name), tail)
    if tail < _FINEST_TAIL * 0.999:
        raise InputError(
            f"This interval comes from draws, which resolve a `level` of {1 - 2 * _FINEST_TAIL} at "
            "most. Lower it."
        )

    measurements = net.privacy.measurements if net.privacy else ()
    cells = problem.cost + problem.logits + sum(table.counts.size for table in measurements)
    cells += sum(family.draw_size for family in parts[0].values())
    fewest = max(_FEWEST_DRAWS, math.ceil(4 / tail))
    each = int(np.clip(_BUDGET // cells, fewest, _MOST_DRAWS)) // len(parts)
    block, rng, answers = max(min(_BLOCK // cells, each), 1), np.random.default_rng(_SEED), []
    for families in parts:
        for _ in range(-(-each // block)):
            outcome = problem.solve(rows, Draws(net, families, rng, block), allowed)
            answers.append(readout(net, targets, by, problem.distribution(outcome, targets, by))[0])
    draws = np.concatenate(answers, axis=-1)
    if not node.column.is_categorical:
        lower, upper = bounds(draws, tail, len(parts))
        return np.maximum(lower, [0 if node.kind == "lognormal" else -np.inf, 0]), upper
    # After the arcsine transform, a probability's variance hardly depends on its size.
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
    # Rubin's rules give the total variance as W + (1 + 1/m) B, from the variances within and
    # between m completions. The pooled draws have W + B. With s = B / (W + B), estimated on ranks,
    # that leaves a factor 1 + s/m, and Student's t with (m - 1) / s² degrees of freedom.
    # A completion holds expected counts, so B lacks the noise of drawing each blank. If a share f
    # of the information is missing, the chains have B = f² W / (1 - f²) where full data
    # augmentation has f W / (1 - f). So s = f², and the variance is short by 1 + f = 1 + sqrt(s).
    ranks = ranked.argsort(-1).argsort(-1).reshape(*draws.shape[:-1], completions, -1)
    share = np.clip(ranks.mean(-1).var(-1, ddof=1) / ranks.var((-2, -1)), 1e-6, 1)
    stretch = np.sqrt((1 + np.sqrt(share)) * (1 + share / completions))
    stretch *= stdtrit((completions - 1) / share**2, tail) / ndtri(tail)
    middle = np.where(np.isfinite(middle), middle, 0)
    return middle + stretch * (lower - middle), middle + stretch * (upper - middle)


def _one_row_bounds(
    net: Network,
    problem: Problem,
    evidence: Evidence,
    family: Categorical,
    axes: Scope,
    tail: float,
) -> tuple[Array, Array]:
    """An answer that is one cell of a table has a beta posterior, so it needs no draws."""
    slicer = problem.tables[axes[-1]]
    index = slicer.index(evidence.rows()).reshape(
        aligned(slicer.scope, problem.keep, problem.sizes)
    )
    index = np.broadcast_to(index[..., 0], [problem.sizes[name] for name in problem.keep])
    labelled = tuple(slice(len(net.labels(name))) for name in axes)
    alpha = family.concentration.take(index.transpose(*map(problem.keep.index, axes))[labelled])
    if alpha.shape[-1] == 1:
        return np.ones_like(alpha), np.ones_like(alpha)
    rest = alpha.sum(-1, keepdims=True) - alpha
    return betaincinv(alpha, rest, tail), betaincinv(alpha, rest, 1 - tail)
