"""How sure an answer is: the posterior over the tables, carried through the same elimination."""

from collections.abc import Collection

import numpy as np
from scipy.special import betaincinv

from ihh_er.inference.elimination import Scope, aligned
from ihh_er.inference.evidence import Evidence
from ihh_er.inference.problem import Problem
from ihh_er.inference.slicing import Estimate
from ihh_er.network.arrays import Array
from ihh_er.network.categorical import DEFAULT_PRIOR, Categorical
from ihh_er.network.lognormal import Lognormal
from ihh_er.network.network import Network
from ihh_er.network.normal import Linear, Normal
from ihh_er.network.records import Privacy, source_of

_SEED = 20_240_607
_MOST_DRAWS, _FEWEST_DRAWS = 8_000, 400
_BUDGET = 40_000_000  # cells times draws; a larger question gets fewer draws
_BLOCK = 4_000_000  # cells times draws in memory at once


class Draws(Estimate):
    """`n` posterior draws of the named columns' parameters. The others stay at their estimates."""

    def __init__(
        self, net: Network, names: Collection[str], rng: np.random.Generator, n: int
    ) -> None:
        super().__init__(net)
        self._names, self._rng, self._n = names, rng, n
        self._noisy: dict[int, Array] = {}

    def cells(self, name: str, index: Array) -> Array:
        family = self.net.families[name]
        if name not in self._names or not isinstance(family, Categorical):
            return super().cells(name, index)
        row, label = np.divmod(index[..., 0], family.counts.shape[-1])
        rows, position = np.unique(row, return_inverse=True)
        tables = family.draw(self._rng, self._n, rows)
        if self.net.privacy:
            tables = self._with_noise(self.net.privacy, name, family, rows, tables)
        return tables[position.reshape(row.shape), label]

    def linear(self, name: str) -> Linear:
        family = self.net.families[name]
        if name not in self._names or not isinstance(family, Normal | Lognormal):
            return super().linear(name)
        return family.draw(self._rng, self._n)

    def _with_noise(
        self, privacy: Privacy, name: str, family: Categorical, rows: Array, tables: Array
    ) -> Array:
        """Moves each draw by how far the true counts may be from the released ones.

        The cells may come out negative. Clipping them here would push every sum of empty cells
        upward, and the interval off the truth; only the final answer is clipped.
        """
        columns = self.net.nodes[name].family
        source = source_of(columns, privacy.measurements)
        measured = privacy.measurements[source]
        if source not in self._noisy:  # families that were measured together share their noise
            noise = self._rng.laplace(0, privacy.scale, (*measured.counts.shape, self._n))
            self._noisy[source] = measured.counts[..., None] + noise
        k = family.counts.shape[-1]
        plausible = measured.margin(columns, self._noisy[source]).reshape(-1, k, self._n)[rows]
        released = family.counts.reshape(-1, k, 1)[rows]
        weight = released.sum(1, keepdims=True) + (family.prior or DEFAULT_PRIOR)
        counts = tables * weight + plausible - released
        return counts / counts.sum(1, keepdims=True)


def interval(
    net: Network, problem: Problem, evidence: Evidence, targets: Scope, by: Scope, level: float
) -> tuple[Array, Array]:
    """The equal-tailed credible bounds of each answer, each with shape (*by, *targets)."""
    tail = (1 - level) / 2
    names, rows, allowed = problem.requisite(targets, by), evidence.rows(), evidence.allowed(net)
    family = net.families[targets[0]]
    one_row = len(targets) == 1 and names == {targets[0]} and targets[0] not in allowed
    if one_row and isinstance(family, Categorical) and not net.privacy:
        return _one_row_bounds(problem, evidence, family, targets[0], by, tail)

    measurements = net.privacy.measurements if net.privacy else ()
    cells = problem.cost + sum(table.counts.size for table in measurements)
    cells += sum(net.nodes[name].cells for name in names if not net.nodes[name].size)
    total = int(np.clip(_BUDGET // cells, _FEWEST_DRAWS, _MOST_DRAWS))
    block, rng, parts = max(min(_BLOCK // cells, total), 1), np.random.default_rng(_SEED), []
    for _ in range(-(-total // block)):
        outcome = problem.solve(rows, Draws(net, names, rng, block), allowed)
        parts.append(problem.distribution(outcome, targets, by))
    draws = np.concatenate(parts, axis=-1)
    low, high = (0, 1) if net.nodes[targets[0]].size else (-np.inf, np.inf)

    def bound(undefined: float, share: float, method: str) -> Array:
        """A draw with no answer counts against the interval, on both sides."""
        answers = np.clip(np.where(np.isnan(draws), undefined, draws), low, high)
        return np.quantile(answers, share, axis=-1, method=method)  # type: ignore[call-overload]

    return bound(low, tail, "lower"), bound(high, 1 - tail, "higher")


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
