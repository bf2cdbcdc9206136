"""Blanks filled with plausible draws, so that every family can be scored on the same rows."""

import numpy as np

from ihh_er.base.arrays import Array, Rows, is_blank, take, without_blanks
from ihh_er.families.categorical import DEFAULT_PRIOR
from ihh_er.families.statistics import tally
from ihh_er.inference.batches import blocks
from ihh_er.inference.problem import Problem, pattern_of
from ihh_er.inference.slicing import Estimate
from ihh_er.network.network import Network
from ihh_er.network.skeleton import Skeleton

_SWEEPS = 20


def complete(shape: Skeleton, rows: Rows, start: Rows | None = None) -> Rows:
    """The rows with their blanks drawn under the graph, by stochastic EM from a fixed seed.

    Each sweep fits the tables to the rows as they stand, and redraws each blank given the rest of
    its row. A lognormal column has no children that need it, so its blanks stay.
    """
    rng = np.random.default_rng(0)
    holes = {
        name: blank
        for name, node in shape.nodes.items()
        if node.kind != "lognormal" and (blank := is_blank(rows[name])).any()
    }
    filled = dict(start or rows)
    for name, blank in holes.items():
        filled[name] = filled[name].copy()
        if start is None:
            filled[name][blank] = rng.choice(rows[name][~blank], blank.sum())
    problems = {name: _given_its_blanket(shape, name, take(filled, b)) for name, b in holes.items()}
    for _ in range(_SWEEPS if holes and shape.graph.edges else 0):
        estimate = Estimate(_fitted(shape, filled))
        for name, (problem, blanket) in problems.items():
            for which in blocks(np.flatnonzero(holes[name]), problem):
                outcome = problem.solve({n: filled[n][which] for n in blanket}, estimate)
                answer = problem.distribution(outcome, (name,))
                filled[name][which] = _draw(rng, answer, len(which), shape.nodes[name].size)
    return filled


def _given_its_blanket(shape: Skeleton, name: str, rows: Rows) -> tuple[Problem, set[str]]:
    """Only the tables of the column and of its children bear on it when all else is known."""
    own = {name, *shape.graph.children(name)}
    blanket = {other for member in own for other in shape.nodes[member].family} - {name}
    pattern = pattern_of(shape.nodes, {n: rows[n] for n in blanket}, frozenset([name]))
    return Problem(shape.nodes, pattern._replace(cut=frozenset(blanket - own))), blanket


def _fitted(shape: Skeleton, rows: Rows) -> Network:
    families = {
        name: tally(node, without_blanks(rows, node.family), DEFAULT_PRIOR)
        for name, node in shape.nodes.items()
    }
    return Network(shape.graph, shape.columns, families, DEFAULT_PRIOR)


def _draw(rng: np.random.Generator, answer: Array, n: int, labels: int) -> Array:
    if labels:
        return (answer[:-1].cumsum(0) <= rng.random(n)).sum(0)
    return rng.normal(answer[0], answer[1], n)
