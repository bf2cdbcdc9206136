"""What the blanks leave unknown, kept as the statistics of several plausible fillings.

Each completion is the end of a chain like EM's, but with parameters drawn from their posterior at
every step. It starts from the rows that were seen, so what no row settles differs between chains.
"""

import operator
from collections.abc import Sequence

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.progress import progress
from ihh_er.families.categorical import Categorical, Fixed
from ihh_er.families.normal import Linear
from ihh_er.families.statistics import as_if_seen, map_arrays
from ihh_er.fitting.e_step import Incomplete
from ihh_er.fitting.em import MAX_ITERATIONS, Families
from ihh_er.graph.graph import Graph
from ihh_er.inference.slicing import Estimate
from ihh_er.network.network import Network
from ihh_er.schema.column import Column

COMPLETIONS = 20
_CHAIN = "\0chain"  # no file has a column of this name
_ROWS_AT_ONCE = 100_000


def completions(rows: Incomplete, starts: Sequence[Families], iterations: int) -> list[Families]:
    """Each start with the blanks added in. `iterations` is how many EM needed."""
    rng, together = np.random.default_rng(0), max(_ROWS_AT_ONCE // len(rows.weights), 1)
    ends: list[Families] = []
    with progress("Weighing the blanks", len(starts), " chains") as bar:
        for first in range(0, len(starts), together):
            ends += _run(rows, starts[first : first + together], iterations, rng)
            bar.update(len(ends) - bar.n)
    return ends


def _run(
    rows: Incomplete, starts: Sequence[Families], iterations: int, rng: np.random.Generator
) -> list[Families]:
    """A chain forgets at the rate at which EM converges, but needs far less precision.

    So it runs a third as long, and then until its likelihood has stopped climbing.
    """
    stacked = {
        name: map_arrays(lambda *parts: np.stack(parts), *(start[name] for start in starts))
        for name in rows.names
    }
    side_by_side, families = _side_by_side(rows, stacked, len(starts)), stacked
    fits, settled = [np.full(len(starts), -np.inf)] * 2, np.zeros(len(starts), bool)
    for step in range(MAX_ITERATIONS):
        drawn = _OneDraw(side_by_side.net, families, rng)
        families, scores = side_by_side.added_to(stacked, drawn)
        fits.append(scores.reshape(len(starts), -1) @ rows.weights)
        settled |= fits[-1] <= fits[-3]
        if step >= iterations / 3 and settled.all():
            break
    return [
        {**start, **{n: map_arrays(operator.itemgetter(i), own) for n, own in families.items()}}
        for i, start in enumerate(starts)
    ]


def _side_by_side(rows: Incomplete, stacked: Families, chains: int) -> Incomplete:
    """Many chains in one pass: the rows once for each, and its number as one more parent."""
    net = rows.net
    graph = Graph({n: (_CHAIN,) * (n in stacked) + net.graph.parents(n) for n in net.nodes})
    columns = {**net.columns, _CHAIN: Column(_CHAIN, labels=tuple(range(chains)))}
    families = {**net.families, **stacked, _CHAIN: Fixed(np.full(chains, 1 / chains))}
    copies = {name: np.tile(values, chains) for name, values in rows.rows.items()}
    copies[_CHAIN] = np.arange(chains, dtype=np.int16).repeat(len(rows.weights))
    return Incomplete(Network(graph, columns, families), copies, np.tile(rows.weights, chains))


class _OneDraw(Estimate):
    """One value of the parameters, which stays the same from one batch of rows to the next."""

    def __init__(self, net: Network, families: Families, rng: np.random.Generator) -> None:
        super().__init__(net)
        self._tables, self._linear = {}, {}
        for name, filled in families.items():
            family = as_if_seen(filled)
            if isinstance(family, Categorical):  # a cell of exactly 0 could make a row impossible
                self._tables[name] = family.draw(rng, 1, np.arange(family.seen.size)) + 1e-12
            else:
                self._linear[name] = family.draw(rng, 1)

    def cells(self, name: str, index: Array) -> Array:
        return (
            self._tables[name].take(index) if name in self._tables else super().cells(name, index)
        )

    def linear(self, name: str) -> Linear:
        return self._linear.get(name) or super().linear(name)
