"""Giving each column of a learned network the shares that it has in the file.

A regression matches them when its parents are the file's. Drawn parents differ a little from those,
and the errors add up along the graph. So each regression's intercepts are set again, in order, on
rows that are drawn from the network itself.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from ihh_er.base.arrays import Array, rounded, slices
from ihh_er.base.cases import CaseSource
from ihh_er.base.progress import progress
from ihh_er.families.discrete import Discrete, pick_states
from ihh_er.families.node import Node
from ihh_er.families.protocol import Rng
from ihh_er.families.regression import Regression
from ihh_er.network.network import Network
from ihh_er.regression.features import Features
from ihh_er.regression.lbfgs import minimum
from ihh_er.regression.model import LogLinear, masses

# With 16 drawn rows to each real one, chance leaves no more than `_NEAR` standard errors.
_PER_ROW, _FEWEST, _MOST = 16, 5_000, 200_000
_MOST_CELLS, _IN_CACHE = 50_000_000, 1 << 18  # probabilities that are held, and made at once
_NEAR, _MOST_STEPS = 0.25, 50  # standard errors, and steps to get there
# The price of a tilt's variance over the rows. It leaves 1% of a gap in a column that is free of
# its parents, and half of one where they fix all but 1% of its variance.
_RIDGE = 0.01
_MOST_SHIFT = 30  # of a logit: on top of `REACH`, its exponential is still a float32
_LEVELS = 2**16 - 1  # of likeness, since 16 bits are sorted in linear time
_GOLDEN = (5**0.5 - 1) / 2


def with_margins(net: Network, source: CaseSource | None = None) -> Network:
    """With the file's rows as `source`, two numbers are also equal as often as they are there.

    A column whose blanks are filled is left alone, since its recorded rows are not all of it.
    """
    blanks = net.reading.blanks if net.reading else {}
    moving = [
        name
        for name, node in net.nodes.items()
        if isinstance(net.families[name], Regression)
        and len(node.parents) > 1  # a single parent has the file's shares already
        and (node.column.has_blank_state or name not in blanks)
    ]
    needed, families = net.full_graph.ancestors(moving), dict(net.families)
    n, rng = int(np.clip(_PER_ROW * net.rows, _FEWEST, _MOST)), np.random.default_rng(0)
    rows: dict[str, Array] = {}
    with progress("Setting shares", len(needed), " columns") as bar:
        for name in (name for name in net.nodes if name in needed):
            node, family = net.nodes[name], families[name]
            if not isinstance(family, Discrete):
                rows[name] = family.sample(node, rows, n, rng)
            elif name in moving and isinstance(family, Regression):
                shares = _relation_shares(family.model, node, source) if source else {}
                parents = node.parent_states(rows)
                families[name], rows[name] = _balanced(family, parents, shares, rng)
            else:
                uniform = _spread(np.broadcast_to(node.group(rows), n), rng)
                rows[name] = family.pick(node.parent_states(rows), uniform)
            bar.update()
    return replace(net, families=families) if moving else net


def _spread(likeness: Array, rng: Rng) -> Array:
    """Uniform draws that are evenly spread among any rows that are alike."""
    n, levels = len(likeness), (likeness - likeness.min()) * (_LEVELS / (np.ptp(likeness) or 1))
    shuffled, uniform = rng.permutation(n), np.empty(n)
    order = shuffled[np.argsort(levels.astype(np.uint16)[shuffled], kind="stable")]
    turns = rng.random() + _GOLDEN * np.arange(n)
    uniform[order] = turns - np.floor(turns)
    return uniform


def _relation_shares(model: LogLinear, node: Node, source: CaseSource) -> dict[int, float]:
    """For each exception that follows a parent's value, the file's share of rows in its cells."""
    shares = {}
    for i, term in enumerate(model.design.exceptions):
        if term.kind == "relation":
            cases = source.complete([parent := node.groups[term.parent], node.name])
            is_inside = _cells(model, i)[cases.rows[parent], cases.rows[node.name]]
            shares[i] = cases.each @ is_inside / cases.total
    return shares


def _cells(model: LogLinear, i: int) -> Array:
    """Shape (its parent's states, the child's): whether each is in an exception."""
    term = model.design.exceptions[i]
    is_inside = np.zeros((model.design.parents[term.parent].states, model.child.states), bool)
    for top, bottom, left, right in term.blocks:
        is_inside[top:bottom, left:right] = True
    return is_inside


def _balanced(
    family: Regression, parents: list[Array], shares: dict[int, float], rng: Rng
) -> tuple[Regression, Array]:
    """With the margin of its rows under these parents, and a state drawn for each of them."""
    model, n, k = family.model, len(parents[0]), family.model.child.states
    parts = slices(min(n, _MOST_CELLS // k), max(_IN_CACHE // k, 500))
    blocks = [
        masses(model.logits([states[part] for states in parents], dtype=np.float32))
        for part in parts
    ]
    exceptions = model.exceptions.copy()
    for i, share in shares.items():
        states, cells = parents[model.design.exceptions[i].parent], _cells(model, i).T
        insides = [cells.take(states[part], axis=1).T for part in parts]
        exceptions[i] += _shift_inside(blocks, insides, share, model.child.counts.sum())
    shifts = _shifts(blocks, model.child)
    intercepts, exceptions = rounded(model.intercepts + shifts, 10), rounded(exceptions, 10)
    family = replace(family, model=replace(model, intercepts=intercepts, exceptions=exceptions))
    if sum(map(len, blocks)) < n:
        return family, family.pick(parents, rng.random(n))
    factors = np.exp(shifts, dtype=np.float32)
    moments = np.array([factors, factors * np.arange(k)], np.float32)
    totals, sums = np.hstack([moments @ mass.T for mass in blocks])
    uniform = _spread(sums / totals, rng).astype(np.float32)
    pairs = zip(blocks, parts, strict=True)
    return family, np.concatenate([pick_states(mass * factors, uniform[x]) for mass, x in pairs])


def _shift_inside(blocks: list[Array], insides: list[Array], share: float, rows: float) -> float:
    """Scales the masses in an exception's cells toward their share, and gives the log factor.

    That is the least change in their log odds, up to 1, that brings their mean near to the share.
    """
    pairs = list(zip(blocks, insides, strict=True))
    chances = np.concatenate([(mass * is_inside).sum(1) / mass.sum(1) for mass, is_inside in pairs])
    odds, grid = logit(chances.clip(0, 1)), np.linspace(-1, 1, 5)
    means = [expit(odds + shift).mean() for shift in grid]
    reach = _NEAR * math.sqrt(share * (1 - share) / rows + rows**-2)
    shift = float(np.interp(np.clip(means[2], share - reach, share + reach), means, grid))
    for mass, is_inside in pairs if shift else ():
        mass *= 1 + np.float32(math.expm1(shift)) * is_inside
    return shift


def _statistics(child: Features) -> sparse.csr_array:
    """Shape (states, q): those whose means are to be the file's.

    A number keeps its trends, its blanks and its heaps. To match each of its narrow states as well
    would wreck a tight link.
    """
    if child.is_curved[: child.smooth.shape[1]].any():
        is_kept = ~child.is_curved | (np.arange(child.size) >= child.smooth.shape[1])
        return sparse.csr_array(child.matrix[:, is_kept])
    return sparse.eye_array(child.states, format="csr")


def _shifts(blocks: list[Array], child: Features) -> Array:
    """Of the intercepts: the least tilt that brings each statistic near enough to the file's.

    A column that its parents nearly fix has its margin from theirs. Only a tilt that broke the link
    could move it, so a tilt has a price.
    """
    statistics, rows = _statistics(child), child.counts.sum()
    shares = (child.counts + 1e-3) / (child.counts + 1e-3).sum()
    variances = shares @ statistics**2 - (shares @ statistics) ** 2
    in_errors = statistics @ sparse.diags_array((rows * variances + 0.25) ** -0.5)

    scale = rows / sum(map(len, blocks))

    def loss(x: Array) -> tuple[float, Array]:
        shifts = in_errors @ x
        if np.abs(shifts).max() > _MOST_SHIFT:
            return math.inf, np.full(len(x), np.nan)
        factors, log_z, expected = np.exp(shifts, dtype=np.float32), 0.0, np.zeros(len(shifts))
        for mass in blocks:
            totals = mass @ factors
            log_z += np.log(totals).sum(dtype=float)
            expected += factors * (1 / totals @ mass)
        pull = _RIDGE * rows * shares * (shifts - shares @ shifts)
        value = scale * log_z - (child.counts - pull / 2) @ shifts
        return value, (scale * expected - child.counts + pull) @ in_errors

    return np.asarray(in_errors @ minimum(loss, len(variances), _NEAR, _MOST_STEPS)[0])
