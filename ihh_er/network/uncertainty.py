"""What a network's intervals rest on. It is chosen when the network is made."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ihh_er.base.arrays import Array, ArrayValue
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Draws, Family
from ihh_er.families.table import ProbabilityTable
from ihh_er.network.pair_tables import PairTable
from ihh_er.network.provenance import Measurement, Privacy, source_of

Families = Mapping[str, Family]
Completions = tuple[Mapping[str, Counted], ...]


class Uncertainty(ArrayValue):
    """Every interval starts here, be it in an answer, in a table or in a report."""

    tag: ClassVar[str]  # its name in a model file
    has_intervals: ClassVar[bool] = True

    @property
    def allows_for_missing_edges(self) -> bool:
        """Whether the graph was learned, so that its intervals do not take it to be right."""
        return False

    def posteriors(self, nodes: Mapping[str, Node], families: Families) -> list[Families]:
        """The families as they are to be drawn from. Each entry is drawn from equally often."""
        return [families]

    def check(self, node: Node, family: Family) -> None:
        """Raises ValueError unless it agrees with this conditional."""

    def with_draws_of(self, names: Collection[str]) -> "Uncertainty":
        """Once these columns hold posterior draws that were made elsewhere."""
        return Posterior()


@dataclass(frozen=True, eq=False)
class NoUncertainty(Uncertainty):
    """Tables that were given are the whole truth about themselves."""

    tag, has_intervals = "none", False


@dataclass(frozen=True, eq=False)
class Posterior(Uncertainty):
    """Each conditional's own posterior, under a graph that is taken to be right.

    Attributes:
        design_effects: With a unit or survey weights, the factor by which each column's variances
            grow, as against those from as many independent rows.
        completions: Where blanks were filled, the statistics of those families under each of
            several imputations. Their spread carries the uncertainty from the blanks.
        mean_effects: The design effect of each column's overall mean or shares. A unit's errors
            in several conditionals go together, so it does not follow from theirs.
        pair_tables: The file's counts of the pairs of columns that the conditionals may have wrong.
    """

    tag = "posterior"
    design_effects: Mapping[str, float] = field(default_factory=dict)
    completions: Completions = ()
    mean_effects: Mapping[str, float] = field(default_factory=dict)
    pair_tables: tuple[PairTable, ...] = ()

    def posteriors(self, nodes: Mapping[str, Node], families: Families) -> list[Families]:
        is_filled = self.completions and not families.keys().isdisjoint(self.completions[0])
        return [
            {name: self._tempered(name, filled.get(name, x)) for name, x in families.items()}
            for filled in (self.completions if is_filled else [{}])
        ]

    def _tempered(self, name: str, family: Family) -> Family:
        return family.tempered(self.design_effects[name]) if name in self.design_effects else family

    def check(self, node: Node, family: Family) -> None:
        for filled in (x[node.name] for x in self.completions if node.name in x):
            filled.check(node)
            if not (isinstance(family, Counted) and math.isclose(filled.total(), family.total())):
                raise ValueError("its completions count other rows than it does")
        for table in (x for x in self.pair_tables if node.name in x.columns):
            if table.parts[table.columns.index(node.name)].shape != (node.column.states,):
                raise ValueError("a pair table has other states than it does")

    def with_draws_of(self, names: Collection[str]) -> Uncertainty:
        others = (
            {name: family for name, family in filled.items() if name not in names}
            for filled in self.completions
        )
        tables = tuple(x for x in self.pair_tables if set(x.columns).isdisjoint(names))
        return replace(self, completions=tuple(filter(None, others)), pair_tables=tables)


@dataclass(frozen=True, eq=False)
class RowCounts(Posterior):
    """For a learned graph: an answer is as sure as a count of the rows that it is about.

    An edge that the search left out is not known to be absent, so the posterior under that graph
    is too sure. What the rows could show by themselves does not depend on the graph. A table or a
    plot of one conditional still shows that conditional's posterior.
    """

    tag = "row counts"

    @property
    def allows_for_missing_edges(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class ReleaseNoise(Uncertainty):
    """The noise of a private release, on top of the sampling error of its rows."""

    tag = "release noise"
    privacy: Privacy

    @property
    def allows_for_missing_edges(self) -> bool:
        return self.privacy.is_learned

    def posteriors(self, nodes: Mapping[str, Node], families: Families) -> list[Families]:
        if self.privacy.is_learned:
            return [families]
        return [{name: self._noisy(nodes[name], family) for name, family in families.items()}]

    def _noisy(self, node: Node, table: Family) -> "_NoisyTable":
        source = source_of(node.members, self.privacy.measurements)
        if not isinstance(table, ProbabilityTable):
            raise ValueError("a release of a given graph holds only tables")
        return _NoisyTable(
            table.counts, table.seen, table.prior, node.members, self.privacy, source
        )

    def check(self, node: Node, family: Family) -> None:
        self.posteriors({node.name: node}, {node.name: family})


@dataclass(frozen=True, eq=False)
class _NoisyTable(ProbabilityTable):
    """A released table, which is a margin of the measurement numbered `source`."""

    members: tuple[str, ...]
    privacy: Privacy
    source: int

    @property
    def _measured(self) -> Measurement:
        return self.privacy.measurements[self.source]

    @property
    def dirichlet(self) -> None:
        return None

    @property
    def draw_size(self) -> int:
        return self._measured.counts.size

    def draw_rows(self, rows: Array, draws: Draws) -> Array:
        """Each draw is moved by how far the true counts may be from the released ones.

        The cells may come out negative. Clipping them here would push every sum of empty cells
        upward, and the interval off the truth; only the final answer is clipped.
        """
        sampled = ProbabilityTable(self.counts, self.seen, self.prior).tempered(
            self.privacy.rows_as_one
        )
        measured, k = self._measured, self.counts.shape[-1]
        shape = *measured.counts.shape, draws.n
        noise = draws.shared(self.source).laplace(0, self.privacy.scale, shape)
        plausible = measured.margin(self.members, measured.counts[..., None] + noise)
        released = self.counts.reshape(-1, k, 1)[rows]
        errors = plausible.reshape(-1, k, draws.n)[rows] - released
        surplus, shares = errors.sum(1, keepdims=True), sampled.draw_rows(rows, draws)
        # A total within its noise of 0 would throw a ratio far, and with it any sum of ratios.
        noise_sd = self.privacy.scale * math.sqrt(2 * measured.counts.size / self.seen.size)
        total = np.maximum(released.sum(1, keepdims=True) + self.proper_prior + surplus, noise_sd)
        return np.asarray(shares + (errors - shares * surplus) / total)

    def draw_state(self, rows: Array, state: int, draws: Draws) -> Array:
        return self.draw_rows(rows, draws)[:, state : state + 1]
