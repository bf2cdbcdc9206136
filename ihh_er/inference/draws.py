"""Draws of a network's parameters from their posterior."""

from collections.abc import Collection, Mapping

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.categorical import DEFAULT_PRIOR, Categorical
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.normal import Linear, Normal
from ihh_er.families.statistics import Fitted
from ihh_er.inference.slicing import Estimate
from ihh_er.network.network import Network
from ihh_er.network.provenance import Privacy, source_of


def posteriors(net: Network, names: Collection[str]) -> list[dict[str, Fitted]]:
    """The named families: once for each completion of the blanks, if blanks bear on them."""
    own = {name: net.statistics(name) for name in names}
    if not net.completions or own.keys().isdisjoint(net.completions[0]):
        return [own]
    return [{name: filled.get(name, own[name]) for name in own} for filled in net.completions]


class Draws(Estimate):
    """`n` posterior draws of these families' parameters. The others stay at their estimates."""

    def __init__(
        self, net: Network, families: Mapping[str, Fitted], rng: np.random.Generator, n: int
    ) -> None:
        super().__init__(net)
        self._families, self._rng, self._n = families, rng, n
        self._noisy: dict[int, Array] = {}

    def cells(self, name: str, index: Array) -> Array:
        family = self._families.get(name)
        if not isinstance(family, Categorical):
            return super().cells(name, index)
        row, label = np.divmod(index[..., 0], family.counts.shape[-1])
        rows, position = np.unique(row, return_inverse=True)
        tables = family.draw(self._rng, self._n, rows)
        if self.net.privacy:
            tables = self._with_noise(self.net.privacy, name, family, rows, tables)
        return tables[position.reshape(row.shape), label]

    def linear(self, name: str) -> Linear:
        family = self._families.get(name)
        if not isinstance(family, Normal | Lognormal):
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
