"""Multiple imputation: the statistics under each of several plausible fillings of the blanks.

Each completion is the end of a data augmentation chain (Tanner and Wong 1987) that draws the
parameters from their posterior and then adds the blanks' expected statistics. It starts from the
rows that were seen, so what no row settles differs between chains. A regression is drawn once for
each chain, from its Laplace approximation.
"""

import operator
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, Rows, map_arrays
from ihh_er.base.progress import progress
from ihh_er.families.categorical import Categorical, Fixed
from ihh_er.families.linear import Linear
from ihh_er.families.protocol import Continuous, Counted, Family, Rng
from ihh_er.families.regression import Regression
from ihh_er.families.slicer import Slicer
from ihh_er.fitting.e_step import Incomplete
from ihh_er.fitting.em import MAX_ITERATIONS
from ihh_er.graph.graph import Graph
from ihh_er.inference.parameters import Parameters
from ihh_er.network.network import Network
from ihh_er.schema.column import Column

COMPLETIONS = 20
_CHAIN = "\0chain"  # no file has a column of this name
_ROWS_AT_ONCE = 100_000

Statistics = Mapping[str, Counted]


def completions(
    rows: Incomplete, fitted: Mapping[str, Family], starts: Sequence[Statistics], iterations: int
) -> list[Statistics]:
    """Each start with the blanks added in. EM took `iterations` to reach `fitted`."""
    rng, together = np.random.default_rng(0), max(_ROWS_AT_ONCE // len(rows.weights), 1)
    ends: list[Statistics] = []
    with progress("Imputing", len(starts), " chains") as bar:
        for first in range(0, len(starts), together):
            ends += _run(rows, fitted, starts[first : first + together], iterations, rng)
            bar.update(len(ends) - bar.n)
    return ends


def _run(
    rows: Incomplete,
    fitted: Mapping[str, Family],
    starts: Sequence[Statistics],
    iterations: int,
    rng: Rng,
) -> list[Statistics]:
    """A chain mixes at the rate at which EM converges, but needs far less precision.

    So it runs a third as long, and then until its likelihood has stopped climbing.
    """
    stacked: dict[str, Counted] = {}
    drawn: dict[str, Family] = {}
    for name in rows.names:
        if isinstance(family := fitted[name], Regression):
            every = np.indices(rows.net.nodes[name].shape, sparse=True)
            drawn[name] = Fixed(
                np.moveaxis(family.draw_probabilities(every, rng, len(starts)), -2, 0)
            )
        elif isinstance(family, Counted):
            stacked[name] = map_arrays(lambda *x: np.stack(x), *(start[name] for start in starts))
    side_by_side, families = _side_by_side(rows, drawn | stacked, len(starts)), stacked
    fits, settled = [np.full(len(starts), -np.inf)] * 2, np.zeros(len(starts), bool)
    for step in range(MAX_ITERATIONS):
        expected, scores = side_by_side.expected(_OneDraw(side_by_side.net, families, rng))
        families = {name: own + expected[name] for name, own in stacked.items()}
        fits.append(scores.reshape(len(starts), -1) @ rows.weights)
        settled |= fits[-1] <= fits[-3]
        if step >= iterations / 3 and settled.all():
            break
    return [
        {**start, **{n: map_arrays(operator.itemgetter(i), own) for n, own in families.items()}}
        for i, start in enumerate(starts)
    ]


def _side_by_side(rows: Incomplete, stacked: Mapping[str, Family], chains: int) -> Incomplete:
    """Many chains in one pass: the rows once for each, and its number as one more parent."""
    net = rows.net
    parents = {name: net.graph.parents(name) for name in net.nodes}
    graph = Graph(parents | {name: (_CHAIN, *parents[name]) for name in stacked})
    columns = {**net.columns, _CHAIN: Column(_CHAIN, labels=tuple(range(chains)))}
    families = {**net.families, **stacked, _CHAIN: Fixed(np.full(chains, 1 / chains))}
    copies = {name: np.tile(values, chains) for name, values in rows.rows.items()}
    copies[_CHAIN] = np.arange(chains, dtype=np.int16).repeat(len(rows.weights))
    return Incomplete(Network(graph, columns, families), copies, np.tile(rows.weights, chains))


class _OneDraw(Parameters):
    """One value of the parameters, which stays the same from one batch of rows to the next."""

    def __init__(self, net: Network, families: Statistics, rng: Rng) -> None:
        super().__init__(net.families)
        self._tables, self._linear = {}, {}
        for name, filled in families.items():
            family = filled.as_if_seen()
            if isinstance(family, Categorical):  # a cell of exactly 0 could make a row impossible
                self._tables[name] = family.draw(rng, 1, np.arange(family.seen.size)) + 1e-12
            elif isinstance(family, Continuous):
                self._linear[name] = family.draw(rng, 1)

    def cells(self, name: str, slicer: Slicer, rows: Rows) -> Array:
        if name in self._tables:
            return self._tables[name].take(slicer.index(rows))
        return super().cells(name, slicer, rows)

    def linear(self, name: str) -> Linear:
        return self._linear.get(name) or super().linear(name)
