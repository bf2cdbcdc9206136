"""A table of probabilities, fitted as counts under a Dirichlet prior."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import gammaln, xlogy

from ihh_er.base.arrays import Array, Rows, read_only
from ihh_er.base.cases import Cases
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.dirichlet import Dirichlet
from ihh_er.families.discrete import Discrete, GivenTable, counts_frame
from ihh_er.families.node import Node, combination
from ihh_er.families.protocol import (
    DEFAULT_PRIOR,
    Counted,
    Draws,
    Family,
    Moves,
    Rng,
    Saved,
    Settings,
    check_array,
)
from ihh_er.families.slicer import Slicer
from ihh_er.regression.features import Features
from ihh_er.regression.model import one_hot

TRACE_PRIOR = 1e-12  # an unseen cell is never drawn, and still has a finite log-probability
WELL_FILLED = 30  # rows of one parent combination: the usual rule of thumb for a group's shares
_NEARLY_ALL = 0.95
_FEW_LABELS = 10  # up to which one pseudo-row leaves each a tenth
_LOOSE = 0.25  # of a column's entropy, which a parent that nearly fixes it may leave
_ODD_GROUP = 5.0  # the log odds against a group that is unlike the others, as a placeholder's is
_PRIORS, _PRIOR_RATIO = 12, 3.0  # the numbers of pseudo-rows that are tried, and their spacing
_MANY_STATES = 32  # past which drawing two variates for a cell is clearly quicker than all
_PARTS = 64  # of a row, in the counts of one imputation


@dataclass(frozen=True, eq=False)
class ProbabilityTable(Counted, Discrete):
    """Each row of the table is Dirichlet(prior / k, ..., prior / k) a priori, for k states.

    Attributes:
        counts: Shape (*parents' states, k). Fractional where blanks were filled in.
        prior: Pseudo-rows per parent combination.
        is_pooled: Whether they follow the column's overall shares instead.
    """

    tag = "table"
    counts: Array
    seen: Array
    prior: float
    is_pooled: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, counts: Array, prior: float) -> Self:
        """The family of rows that were all seen."""
        return cls(counts, np.asarray(counts.sum(-1)), prior)

    @classmethod
    def filled(cls, counts: Array) -> Self:
        """The statistics that EM expects of rows with blanks, none of which was seen whole."""
        return cls(counts, np.zeros(counts.shape[:-1], np.int64), 0)

    @classmethod
    def tally(cls, node: Node, cases: Cases, prior: float) -> Self:
        return cls.of(node.counts(cases), prior)

    @classmethod
    def fit(cls, node: Node, cases: Cases, settings: Settings) -> Self:
        is_histogram = node.column.ranges and not node.parents  # pseudo-rows would move its mean
        table = cls.tally(node, cases, TRACE_PRIOR if is_histogram else settings.pseudo_rows)
        has_many_labels = node.column.is_categorical and node.size > _FEW_LABELS
        is_open = node.parents and not settings.prefers_tables
        return table.pooled() if has_many_labels and is_open else table

    def updated(self, node: Node, moves: Moves, cases: Cases, settings: Settings) -> Self:
        table = super().updated(node, moves, cases, settings)
        return table.pooled() if self.is_pooled else table

    def pooled(self) -> Self:
        """With the pseudo-rows of highest marginal likelihood, up to as many as Jeffreys' prior.

        One pseudo-row spread over many labels says that a group has few of them. Then a label that
        a small group happens to lack would seem impossible there.
        """
        counts = self.counts.reshape(-1, self._states)
        priors = self._states / 2 / _PRIOR_RATIO ** np.arange(_PRIORS)[:, None]
        (group, state), totals = counts.nonzero(), counts.sum(1)
        alphas = priors * replace(self, is_pooled=True).base[state]
        of_cells = gammaln(counts[group, state] + alphas) - gammaln(alphas)
        by_group = np.array([np.bincount(group, x, len(counts)) for x in of_cells])
        by_group -= gammaln(totals + priors) - gammaln(priors)
        best = priors[np.logaddexp(by_group, by_group.max(0) - _ODD_GROUP).sum(1).argmax(), 0]
        return replace(self, prior=float(best), is_pooled=True)

    @classmethod
    def free_parameters(cls, node: Node) -> int:
        return math.prod(node.shape) * (node.size - 1)

    def check(self, node: Node) -> None:
        check_array("counts", self.counts, (*node.shape, node.size))
        check_array("seen", self.seen, node.shape)
        check_array("prior", np.array(self.prior), ())

    def __add__(self, other: Self) -> Self:
        seen = np.asarray(self.seen + other.seen)
        return replace(self, counts=self.counts + other.counts, seen=seen)

    def with_prior(self, prior: float) -> Self:
        return replace(self, prior=prior)

    def as_if_seen(self) -> Self:
        return replace(self, seen=np.asarray(self.counts.sum(-1)))

    def coarsened(self) -> Self:
        """In whole parts of a row, which leaves a sparse table sparse.

        Rounding the running total keeps the sum, and takes no mass from the small cells as a whole.
        """
        whole = np.floor(self.counts)
        totals = np.round((self.counts - whole).cumsum() * _PARTS)
        parts = np.diff(totals, prepend=0).reshape(whole.shape)
        return replace(self, counts=whole + parts / _PARTS)

    def tempered(self, effect: float) -> Self:
        return replace(self, counts=self.counts / effect, seen=np.asarray(self.seen / effect))

    def total(self) -> float:
        return float(self.counts.sum())

    @property
    def _states(self) -> int:
        return self.counts.shape[-1]

    @cached_property
    def base(self) -> Array:
        """How the pseudo-rows are spread over the states."""
        totals = self.is_pooled * self.counts.reshape(-1, self._states).sum(0) + 1e-9
        return np.asarray(totals / totals.sum())

    @cached_property
    def table(self) -> Array:
        """The posterior mean. A row that has neither counts nor prior is the `base`."""
        mass = self.counts + self.prior * self.base
        totals = mass.sum(-1, keepdims=True)
        if not totals.all():
            mass, totals = np.where(totals > 0, mass, self.base), np.where(totals > 0, totals, 1)
        return read_only(np.divide(mass, totals, out=mass))

    @property
    def proper_prior(self) -> float:
        """The prior behind intervals. With none, 2 of 2 would have an interval of no width."""
        return self.prior if self.prior > TRACE_PRIOR else DEFAULT_PRIOR

    @cached_property
    def concentration(self) -> Array:
        """The Dirichlet parameters behind intervals, shaped like `counts`.

        They are counts + prior / k, except that cells filled in a private release add no weight.
        """
        prior = self.proper_prior
        return read_only(self.with_prior(prior).table * (self.seen + prior)[..., None])

    @property
    def dirichlet(self) -> Array | None:
        return self.concentration

    @cached_property
    def _posterior(self) -> Dirichlet:
        return Dirichlet(self.concentration.reshape(-1, self._states))

    def draw_rows(self, rows: Array, draws: Draws) -> Array:
        """Posterior draws of these rows of the flattened table: shape (rows, k, draws)."""
        if np.array_equal(rows, np.arange(self.seen.size)):
            return self._posterior.draw(draws.rng, draws.n)
        return Dirichlet(self._posterior.concentration[rows]).draw(draws.rng, draws.n)

    def draw_state(self, rows: Array, state: int, draws: Draws) -> Array:
        """The same for one state, shape (rows, 1, draws). The others matter only in their sum."""
        alpha = self._posterior.concentration[rows, state]
        rest = np.maximum(self.seen.ravel()[rows] + self.proper_prior - alpha, 1e-300)
        return Dirichlet(np.column_stack([alpha, rest])).draw(draws.rng, draws.n)[:, :1]

    def draw_probabilities(self, parents: Sequence[Array], draws: Draws) -> Array:
        group = combination(parents, self.seen.shape)
        used, position = np.unique(group, return_inverse=True)
        return self.draw_rows(used, draws).swapaxes(1, 2)[position.reshape(group.shape)]

    def draw_cells(self, slicer: Slicer, rows: Rows, draws: Draws) -> Array:
        *parents, child = (states[..., 0] for states in slicer.states(rows))
        group = combination(parents, self.seen.shape)
        used = np.unique(group)
        if child.size == 1 and self._states > _MANY_STATES:
            drawn = self.draw_state(used, child.item(), draws)
        else:
            drawn = self.draw_rows(used, draws)[:, child.min() : child.max() + 1]
        if not np.array_equal(used, group.ravel()):
            drawn = drawn[np.searchsorted(used, group.ravel())]
        return drawn.reshape(*slicer.shape, draws.n)

    def shifts(self, node: Node, rows: Rows, influence: Array, draws: Draws) -> Array:
        """Normal draws with the Dirichlet's covariance, for only the cells that the rows are in.

        In a row of the table that weighs A, log p errs by (z / √p - Σ z √p) / √(A + 1).
        """
        if self.dirichlet is None:
            return super().shifts(node, rows, influence, draws)
        flat = node.group(rows) * np.intp(self._states) + rows[node.name]
        cells, cell_of, hits = np.unique(flat, return_inverse=True, return_counts=True)
        groups, group_of = np.unique(cells // self._states, return_inverse=True)
        alpha, weight = self.dirichlet.take(cells), self.seen.take(groups) + self.proper_prior
        # One hit in an empty cell stands for many such cells, whose errors are independent.
        root = np.sqrt(np.where(hits > 1, alpha, np.maximum(alpha, 1)) / weight[group_of])
        totals = one_hot(cell_of, len(cells)).T @ influence / np.sqrt(weight + 1)[group_of, None]
        by_group = one_hot(group_of, len(groups)).T @ totals
        shares = alpha / weight[group_of]
        unreached = np.maximum(1 - np.bincount(group_of, shares), 0)
        of_cells = totals / root[:, None] - by_group[group_of] * np.sqrt(shares)[:, None]
        loadings = np.vstack([of_cells, by_group * np.sqrt(unreached)[:, None]])
        return loadings.T @ draws.rng.standard_normal((len(loadings), draws.n))

    def at_one_draw(self, node: Node, rng: Rng) -> Family:
        """No cell is exactly 0, which could make a row impossible."""
        return GivenTable(self._posterior.draw(rng, 1).reshape(self.counts.shape) + TRACE_PRIOR)

    def log_likelihood(self) -> float:
        return counts_log_likelihood(self.counts.reshape(-1, self._states))

    def sample_prior(self, node: Node, parameter: str = "table") -> dict[str, Any]:
        import numpyro

        base = self.base.clip(0.1 / self._states)  # NUTS cannot follow a concentration near 0
        concentration = np.broadcast_to(self.proper_prior * base, self.counts.shape)
        prior = numpyro.distributions.Dirichlet(concentration).to_event()
        return {parameter: numpyro.sample(node.site(parameter), prior)}

    def row_counts(self, node: Node) -> pd.DataFrame:
        return counts_frame(node, self.counts)

    def saved(self) -> dict[str, Any]:
        pooled = {"pooled": True} if self.is_pooled else {}
        return {"prior": self.prior, "counts": self.counts, "seen": self.seen} | pooled

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        counts, seen = np.array(saved["counts"]), np.array(saved["seen"])
        return cls(counts, seen, float(saved["prior"]), is_pooled=bool(saved.get("pooled")))


def can_be_table(node: Node) -> bool:
    """Whether a table is worth counting to see how full it is."""
    return node.has_only_labels and node.cells <= MAX_TABLE_CELLS // 10


def is_well_filled(counts: Array) -> bool:
    """Whether nearly all rows are in well-filled parent combinations, and not alone in a cell."""
    counts = counts.reshape(-1, counts.shape[-1])
    filled = counts[counts.sum(1) >= WELL_FILLED]
    return bool(filled[filled > 1].sum() >= _NEARLY_ALL * counts.sum() > 0)


def counts_log_likelihood(counts: Array) -> float:
    """The maximum log-likelihood of counts with shape (parent combinations, states)."""
    totals = counts.sum(1)
    return float(xlogy(counts, counts).sum() - xlogy(totals, totals).sum())


def tightness(node: Node, cases: Cases) -> float:
    """If one parent nearly fixes a column of many labels, the share of entropy that it explains.

    Otherwise 0. That is how a code list with a placeholder looks, and only a table can hold one.
    """
    if len(node.parents) != 1 or node.size <= _FEW_LABELS or not can_be_table(node):
        return 0
    counts = node.counts(cases)
    counts = counts[counts.sum(1) > 1]  # a row alone in its group agrees with itself
    alone, given = counts_log_likelihood(counts.sum(0)[None]), counts_log_likelihood(counts)
    is_seen = counts.sum() >= max(3 * len(counts), cases.total / 2)
    return 1 - given / alone if is_seen and given > _LOOSE * alone else 0
