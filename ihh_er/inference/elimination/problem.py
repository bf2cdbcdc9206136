"""One shape of question, reduced to factors and a plan that any values can then be put through."""

import itertools
import math
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, is_blank
from ihh_er.base.errors import InputError, listing
from ihh_er.base.limits import MAX_QUESTION_CELLS
from ihh_er.families.continuous import Linear, as_continuous
from ihh_er.families.discrete import as_discrete
from ihh_er.families.protocol import Draws, Family
from ihh_er.families.slicer import Proxy, Scope, Slicer
from ihh_er.families.table import TRACE_PRIOR
from ihh_er.graph.graph import ancestral
from ihh_er.inference.elimination.contraction import Semiring, contract, without_underflow
from ihh_er.inference.elimination.linear_gaussian import Cluster, Solution, clusters
from ihh_er.inference.elimination.order import HOPELESS
from ihh_er.inference.elimination.pattern import QueryShape
from ihh_er.inference.elimination.plan import aligned, cutset, make_plan
from ihh_er.network.network import Network, per_network

# Cells of arithmetic, of which NumPy does about a hundred million a second. All are set by hand.
_MOST_FOR_A_QUESTION = 20_000_000  # past which one with regressions is quicker to sample
_MOST_PRODUCTS = 100 * MAX_QUESTION_CELLS  # multiplications, of which few are ever stored
_WORTH_PRUNING = 50_000  # under which a second plan costs more than it saves
_MOST_ADVISED, _TRIES = 12, 3  # columns that a refusal asks for, and plans made to find them


class ParameterSet(NamedTuple):
    """What a problem is solved under: draws of the `posteriors`, and the other estimates."""

    estimates: Mapping[str, Family]
    posteriors: Mapping[str, Family] = MappingProxyType({})
    draws: Draws | None = None
    dtype: type = float  # whose precision is enough

    def cells(self, name: str, slicer: Slicer, rows: Rows) -> Array:
        """The probabilities at a slicer's cells. Rows or draws take the last axis."""
        if self.draws and name in self.posteriors:
            return as_discrete(self.posteriors[name]).draw_cells(slicer, rows, self.draws)
        return as_discrete(self.estimates[name]).cells(slicer, rows, self.dtype)

    def linear(self, name: str) -> Linear:
        if self.draws and name in self.posteriors:
            return as_continuous(self.posteriors[name]).draw(self.draws)
        return as_continuous(self.estimates[name]).linear


class Outcome(NamedTuple):
    """A contraction. The first slots are the tables, in order, and then the clusters.

    Attributes:
        joint: p(kept columns, evidence) in the ring's terms, with shape (*keep, batch).
    """

    ring: Semiring
    slots: list[Array]
    solutions: list[Solution]
    joint: Array

    def log_evidence(self) -> Array:
        with np.errstate(divide="ignore", under="ignore"):
            return self.ring.to_log(self.ring.total(self.joint, tuple(range(self.joint.ndim - 1))))


class Problem:
    """Only the ancestors of what is known or asked take part: the rest sums to 1.

    Attributes:
        active: The columns that take part, parents first.
        tables: How to slice the conditional of each that has states and no proxy.
        clusters: The normal and lognormal ones.
        keep: The axes of the answer: what is asked, and what its continuous part depends on.
        cost: Roughly the arithmetic for one row.
        logits: How many logits of regressions one draw of the parameters needs.
    """

    def __init__(self, net: Network, pattern: QueryShape) -> None:
        observed, partial, asked, cut = pattern
        self._net, self.pattern, needed = net, pattern, pattern.needed(net.nodes)
        self._unknowns = len(needed - observed)
        nodes = [node for name, node in net.nodes.items() if name in needed]
        active = [node for node in nodes if node.name not in cut]
        self.active = tuple(node.name for node in active)
        self.sizes = {node.name: node.size for node in nodes if node.has_states}
        self._rank = {name: i for i, name in enumerate(self.sizes)}
        self._proxies = _proxies(net, self.active, pattern)

        self.tables = {
            node.name: self._slicer(node.members)
            for node in active
            if node.has_states and node.name not in self._proxies
        }
        self.clusters = clusters([x for x in active if not x.has_states], observed, self.sizes)
        self._marked = {name: self._slicer((name,)) for name in self._in_order(partial)}
        behind = (cluster.scope for cluster in self.clusters if asked.intersection(cluster.hidden))
        self.keep = self._in_order(asked.union(*behind))

        parts: list[Slicer | Cluster] = [*self.tables.values(), *self.clusters]
        scopes = [part.scope for part in parts] + [mark.scope for mark in self._marked.values()]
        self._ones = [np.ones(1)] * max(2 - len(scopes), 0)  # a plan needs two factors
        self.plan = make_plan(scopes + [()] * len(self._ones), self._scope(self.keep), self.sizes)
        self.largest = max([self.plan.largest, *(cluster.cost for cluster in self.clusters)])
        self.logits, self.cost = 0, self.plan.cost + sum(x.cost for x in self.clusters)
        for name, slicer in self.tables.items():
            family = net.discrete(name)
            self.logits += family.logits_in(slicer)
            self.cost += 0 if family.is_tabulated else family.logits_in(slicer)

    def _in_order(self, names: Iterable[str]) -> Scope:
        return tuple(sorted(self._rank.keys() & names, key=self._rank.__getitem__))

    def _variable(self, name: str) -> str:
        return self._proxies[name].name if name in self._proxies else name

    def _scope(self, names: Iterable[str]) -> Scope:
        """The variables that a factor over these columns has."""
        return self._in_order({*map(self._variable, names)} - self.pattern.observed)

    def _slicer(self, axes: Scope) -> Slicer:
        return Slicer(axes, self._scope(axes), self.pattern.observed, self.sizes, self._proxies)

    @property
    def weighs_all_evidence(self) -> bool:
        return not self.pattern.cut

    def is_exact(self, budget: int = _MOST_FOR_A_QUESTION) -> bool:
        """Whether to use elimination. Plain tables always do, and so does a single unknown."""
        return not self.logits or self._unknowns <= 1 or self.cost <= budget

    @property
    def fits(self) -> bool:
        """Whether it is within the limits on memory and on time."""
        return self.largest <= MAX_QUESTION_CELLS and self.cost <= _MOST_PRODUCTS

    def check_size(self) -> None:
        if self.largest > HOPELESS:  # the planner gave up, so its size is no guide
            raise too_large(0, MAX_QUESTION_CELLS, self.remedy(), "a table of trillions of cells")
        if self.largest > MAX_QUESTION_CELLS:
            raise too_large(self.largest, MAX_QUESTION_CELLS, self.remedy())
        if not self.fits:
            raise too_large(self.cost, _MOST_PRODUCTS, self.remedy(), "{} multiplications")

    def remedy(self) -> str:
        if math.prod(self.sizes[name] for name in self.keep) > MAX_QUESTION_CELLS:
            return "Ask about fewer columns at once."
        if given := self._enough_to_give():
            return (
                f"It is within the limit if you also give one value for {listing(given)}. "
                "Other evidence can make it larger, as each column brings in its ancestors."
            )
        return (
            "Each column that is known or asked about brings in its ancestors. Leave out some that "
            "have many, or use a graph with fewer edges."
        )

    def _enough_to_give(self) -> list[str]:
        """A few columns with which a plan was seen to fit, if any. Not all evidence helps."""
        problem, given, (observed, partial, asked, cut) = self, list[str](), self.pattern
        for _ in range(_TRIES if self.largest <= HOPELESS else 0):
            more = cutset(problem.plan, asked, self.sizes, MAX_QUESTION_CELLS)
            given += itertools.islice(more, _MOST_ADVISED + 1)
            if not 0 < len(given) <= _MOST_ADVISED:
                break
            pattern = QueryShape(observed.union(given), partial.difference(given), asked, cut)
            problem = Problem(self._net, pattern)
            if problem.fits and problem.plan.widest <= MAX_QUESTION_CELLS:
                return given
        return []

    def solve(
        self, rows: Rows, parameters: ParameterSet, allowed: Mapping[str, Array] | None = None
    ) -> Outcome:
        """`allowed` holds a mask over labels for each partial column that is not in `rows`."""
        self.check_size()
        tables = [parameters.cells(name, slicer, rows) for name, slicer in self.tables.items()]
        marks = [self._mark(name, rows, allowed or {}) for name in self._marked]
        with np.errstate(all="ignore"):
            solutions = [cluster.solve(rows, parameters.linear) for cluster in self.clusters]

        def compute(ring: Semiring) -> Outcome:
            factors = [
                *map(ring.from_linear, tables),
                *(solution.log_likelihood for solution in solutions),
                *map(ring.from_linear, marks + self._ones),
            ]
            slots = contract(self.plan, factors, ring)
            return Outcome(ring, slots, solutions, self._over_kept(slots[-1], ring))

        return without_underflow(compute, logs_only=bool(solutions))

    def _mark(self, name: str, rows: Rows, allowed: Mapping[str, Array]) -> Array:
        """The factor, of shape (states, batch), that says what is known of a partial column."""
        if name in allowed:
            mark = allowed[name][:, None].astype(float)
        else:
            agrees = rows[name] == np.arange(self.sizes[name], dtype=np.int16)[:, None]
            mark = (agrees | is_blank(rows[name])).astype(float)
        if name not in self._proxies:
            return mark
        return np.maximum(mark[self._proxies[name].image], TRACE_PRIOR / self.sizes[name])

    def _over_kept(self, joint: Array, ring: Semiring) -> Array:
        """A joint over the plan's variables, with each proxy summed into the column asked."""
        if self._proxies.keys().isdisjoint(self.keep):
            return joint
        variables = self._scope(self.keep)
        joint = joint.transpose(*(variables.index(self._variable(x)) for x in self.keep), -1)
        for axis, name in enumerate(self.keep):
            if name in self._proxies:
                leading = joint.swapaxes(0, axis)
                sums = ring.from_linear(np.zeros((self.sizes[name], *leading.shape[1:])))
                ring.plus.at(sums, self._proxies[name].image, leading)
                joint = sums.swapaxes(0, axis)
        return joint

    def distribution(self, outcome: Outcome, targets: Scope, by: Scope = ()) -> Array:
        """p(targets | by, evidence), with shape (*by, *targets, batch); NaN if that is impossible.

        For a continuous target, the axis before the batch holds its mean and its sd.
        """
        axes = tuple(axis for axis, name in enumerate(self.keep) if name not in by)
        weights = outcome.ring.conditional(outcome.joint, axes)
        if targets[0] in self.sizes:
            return weights.transpose(*map(self.keep.index, by + targets), -1)
        moments = self._mean_and_sd(outcome, targets[0], weights, axes)
        return moments.transpose(*map(self._in_order(by).index, by), -2, -1)

    def _mean_and_sd(
        self, outcome: Outcome, target: str, weights: Array, axes: tuple[int, ...]
    ) -> Array:
        """Of a continuous target, which is a mixture with these weights over these axes."""
        position = next(i for i, cluster in enumerate(self.clusters) if target in cluster.hidden)
        cluster, solution = self.clusters[position], outcome.solutions[position]
        shape = aligned(cluster.scope, self.keep, self.sizes)
        with np.errstate(all="ignore"):
            means, variances = (
                np.where(weights == 0, 0, moment.reshape(shape))
                for moment in cluster.mean_and_variance(solution, target)
            )
            mean = (weights * means).sum(axes, keepdims=True)
            variance = (weights * (variances + (means - mean) ** 2)).sum(axes)
        return np.stack([mean.squeeze(axes), np.sqrt(variance)], -2)

    def shares(self, outcome: Outcome, by: Scope) -> Array:
        """p(by | evidence), with shape (*by, batch)."""
        joint = outcome.ring.conditional(outcome.joint, tuple(range(len(self.keep))))
        shares = joint.sum(tuple(axis for axis, name in enumerate(self.keep) if name not in by))
        return shares.transpose(*map(self._in_order(by).index, by), -1)

    def requisite(self, targets: Scope, by: Scope) -> set[str]:
        """The columns whose parameters bear on the answer. The other factors cancel."""
        parts = [({name}, {*slicer.scope}) for name, slicer in self.tables.items()]
        for cluster in self.clusters:
            parts.append(({node.name for node in cluster.nodes}, {*cluster.scope, *cluster.hidden}))
        links: dict[str, set[str]] = {}
        for _, variables in parts:
            for name in variables:
                links.setdefault(name, set()).update(variables.difference(by))
        reached = ancestral(links, map(self._variable, targets))
        return {name for names, variables in parts if variables & reached for name in names}


def _proxies(net: Network, active: Scope, pattern: QueryShape) -> dict[str, Proxy]:
    """An unknown column that an unknown parent fixes needs no variable: the parent's stands in.

    That spares a factor over both, which for a code and its text would be vast. A variable can be
    only one axis of the answer, and a continuous family has no use for a proxy.
    """
    proxies: dict[str, Proxy] = {}
    taken = set(pattern.asked)
    if not all(net.nodes[name].has_states for name in active):
        return proxies
    for name in active:
        image = net.discrete(name).image
        if image is None or not pattern.observed.isdisjoint(net.nodes[name].members):
            continue
        (parent,) = net.nodes[name].parents
        if parent in proxies:
            parent, image = proxies[parent].name, image[proxies[parent].image]
        if name not in pattern.asked:
            proxies[name] = Proxy(parent, image)
        elif parent not in taken:
            proxies[name] = Proxy(parent, image)
            taken.add(parent)
    return proxies


def too_large(cells: int, limit: int, remedy: str, need: str = "a table of {} cells") -> InputError:
    size = f"{cells:,}" if cells < 10**15 else f"about 10^{len(str(cells)) - 1}"
    return InputError(
        f"This question needs {need.format(size)}, and the limit is {limit:,}. {remedy}"
    )


@per_network
def problem_for(net: Network, pattern: QueryShape) -> Problem:
    """Where regressions make it large, only the evidence that bears on what is asked is used."""
    problem = Problem(net, pattern)
    if not (pattern.asked and problem.logits and problem.cost > _WORTH_PRUNING):
        return problem
    observed, partial, _, cut = pattern.pruned(net.nodes)
    pruned = pattern._replace(partial=partial, cut=cut | (pattern.observed - observed))
    return problem if pruned == pattern else Problem(net, pruned)
