"""Backward sampling: each elimination step, in reverse order, gives a conditional to draw from."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.limits import MAX_QUESTION_CELLS
from ihh_er.families.continuous import Linear
from ihh_er.families.discrete import Discrete
from ihh_er.families.slicer import Scope
from ihh_er.inference.elimination.contraction import Semiring, product
from ihh_er.inference.elimination.evidence import Evidence
from ihh_er.inference.elimination.linear_gaussian import Cluster, Solution
from ihh_er.inference.elimination.plan import Contraction
from ihh_er.inference.elimination.problem import too_large
from ihh_er.network.network import Network


class DrawStep(NamedTuple):
    """How to draw one column, once its parents are drawn or fixed."""

    name: str
    groups: Scope  # the parents that act through their states
    regressors: Scope  # those that act through their values
    parameters: Array | Linear | Discrete  # a table has the shape (*groups, states)


def posterior_chain(net: Network, evidence: Evidence) -> list[DrawStep]:
    """One for each ancestor of the evidence that is not fixed. Their product is the posterior."""
    fixed = dict(evidence.values)
    chain: list[DrawStep] = []
    if evidence.values or evidence.among:
        problem, outcome = evidence.solve(net)
        if problem.plan.widest > MAX_QUESTION_CELLS:  # a conditional needs a whole product
            raise too_large(problem.plan.widest, MAX_QUESTION_CELLS, problem.remedy())
        for step in reversed(problem.plan.steps):
            chain += _eliminated_in(step, outcome.slots, outcome.ring)
        for cluster, solution in zip(problem.clusters, outcome.solutions, strict=True):
            names = [name for name in cluster.hidden if name not in fixed]
            chain += _hidden_in(cluster, solution, names)
    return chain


def remaining_conditionals(net: Network, done: Collection[str]) -> Iterator[DrawStep]:
    """The other columns, which the evidence leaves with the conditionals that they have."""
    for name, node in net.nodes.items():
        if name in done:
            continue
        if node.has_states:
            family = net.discrete(name)
            parameters = family.table if family.is_tabulated else family
            yield DrawStep(name, node.groups, (), parameters)
        else:
            yield DrawStep(name, node.groups, node.regressors, net.linear(name))


def _eliminated_in(step: Contraction, slots: list[Array], ring: Semiring) -> Iterator[DrawStep]:
    if not step.summed:
        return
    order = [axis for axis in range(len(step.scope)) if axis not in step.summed] + [*step.summed]
    names = tuple(step.scope[axis] for axis in order)
    joint = ring.conditional(product(step, slots, ring), step.summed)[..., 0].transpose(order)
    for axis in range(len(order) - len(step.summed), len(order)):
        mass = np.nan_to_num(joint.sum(tuple(range(axis + 1, len(order)))))
        mass = np.where(mass.sum(-1, keepdims=True) > 0, mass, 1)  # rows that are never reached
        yield DrawStep(names[axis], names[:axis], (), mass / mass.sum(-1, keepdims=True))


def _hidden_in(cluster: Cluster, solution: Solution, names: list[str]) -> Iterator[DrawStep]:
    """A joint normal as one regression per column on those before it, by Cholesky's factor."""
    if not names:
        return
    positions = list(map(cluster.hidden.index, names))
    covariance = solution.covariance[..., positions, :][..., positions]
    covariance = covariance.reshape(-1, 1, len(names), len(names))
    mean = np.stack([solution.values[name].reshape(-1, 1) for name in names], -1)
    root = np.linalg.cholesky(covariance)
    sd = np.diagonal(root, axis1=-2, axis2=-1)
    slopes = -sd[..., None] * np.linalg.inv(root)
    for i, name in enumerate(names):
        intercept = mean[..., i] - (slopes[..., i, :i] * mean[..., :i]).sum(-1)
        linear = Linear(intercept, slopes[..., i, :i], sd[..., i])
        yield DrawStep(name, cluster.scope, tuple(names[:i]), linear)
