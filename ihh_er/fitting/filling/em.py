"""Expectation-maximization over rows with blanks, which are taken to be missing at random.

For intervals, EM is followed by multiple imputation. Each completion is the end of a data
augmentation chain (Tanner and Wong 1987) that draws the parameters from their posterior and then
adds the blanks' expected statistics. It starts from the rows that were seen, so what no row settles
differs between chains. A regression is drawn once for each chain.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases
from ihh_er.base.progress import progress
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.node import Node
from ihh_er.families.protocol import DEFAULT_PRIOR, Counted, Family, Rng
from ihh_er.families.table import ProbabilityTable
from ihh_er.fitting.filling.e_step import Incomplete, incomplete_rows
from ihh_er.network.network import Network
from ihh_er.network.uncertainty import Completions, Families, Posterior

COMPLETIONS = 20  # enough where up to a third of the information is missing (Graham et al. 2007)

# The rules for stopping were set by hand.
MAX_ITERATIONS = 1_000
_TOLERANCE = 1e-6  # on the root mean square change in the rows' log-probabilities
_LOOSE_TOLERANCE = 1e-4  # with regressions, whose M-step is itself iterative
_FEWEST_STEPS = 4  # of a chain
_SETTLED = 0.8  # the spread of the chains, over that of one step earlier

Statistics = Mapping[str, Counted]
# The M-step of a family with no statistics: from its last fit, and the rows that blanks add.
Refit = Callable[[Node, Family, Cases], Family]


@one_blas_thread()
def with_blanks_filled(net: Network, cases: Cases, refit: Refit) -> Network:
    """The network at EM's fixed point, from one that was fitted to the cells that are known.

    Any completions that it has are those of earlier rows, with the known cells added.
    """
    rows = incomplete_rows(net, cases)
    if not rows:
        return net
    assert net.reading
    assert isinstance(net.uncertainty, Posterior)
    rows.check_size()
    families, iterations, has_converged = _maximized(rows, refit)
    known = {name: x for name, x in _counted(net.families).items() if name in rows.names}
    starts = [known | dict(start) for start in net.completions or [{}] * COMPLETIONS]
    completions = _completions(rows, families, starts, iterations) if known else net.completions
    reading = replace(
        net.reading,
        iterations=net.reading.iterations + iterations,
        converged=net.reading.converged and has_converged,
    )
    uncertainty = replace(net.uncertainty, completions=completions)
    return replace(net, families=families, reading=reading, uncertainty=uncertainty)


def _counted(families: Families) -> dict[str, Counted]:
    return {name: family for name, family in families.items() if isinstance(family, Counted)}


def _maximized(rows: Incomplete, refit: Refit) -> tuple[Families, int, bool]:
    """The families at the fixed point, the iterations that it took, and whether it was reached."""
    known, nodes = _counted(rows.net.families), rows.net.nodes
    # A prior at the start, so that no way to complete a row is ruled out from the outset.
    families = dict(rows.net.families)
    families |= {name: family.with_prior(DEFAULT_PRIOR) for name, family in known.items()}
    tolerance = _TOLERANCE if known.keys() >= {*rows.names} else _LOOSE_TOLERANCE
    scores = np.full(len(rows.weights), np.inf)
    with progress("Filling blanks", unit=" iterations") as bar:
        for iteration in range(1, MAX_ITERATIONS + 1):
            before, (expected, scores) = scores, rows.expected(families)
            families |= known
            for name, added in expected.items():
                if name in known:
                    families[name] = known[name] + added
                elif isinstance(added, ProbabilityTable):
                    filled = Cases.of_table(nodes[name].members, added.counts)
                    families[name] = refit(nodes[name], families[name], filled)
            if np.average((scores - before) ** 2, weights=rows.weights) < tolerance**2:
                return families, iteration, True
            bar.update()
    return families, MAX_ITERATIONS, False


def _completions(
    rows: Incomplete, fitted: Families, starts: Sequence[Statistics], iterations: int
) -> Completions:
    """Each start with the blanks added in. EM took `iterations` to reach `fitted`.

    A chain forgets its start at the rate at which EM converges, but needs far less precision. So
    the chains run a third as long, and then until they have stopped drawing together.
    """
    rng = np.random.default_rng(0)
    chains = [_Chain(rows, fitted, start, rng) for start in starts]
    fewest, spread = max(iterations / 3, _FEWEST_STEPS), np.inf
    with progress("Imputing", unit=" passes") as bar:
        for step in range(1, MAX_ITERATIONS + 1):
            sums, squares = np.zeros((2, len(rows.weights)))
            for chain in chains:
                scores = chain.advance()
                sums, squares = sums + scores, squares + scores**2
                bar.update()
            before, spread = spread, float(rows.weights @ (squares - sums**2 / len(chains)))
            if step >= fewest and not spread < _SETTLED * before:
                break
    return tuple(chain.completion() for chain in chains)


class _Chain:
    """Data augmentation from `start`. A family with no statistics is drawn once, and then held."""

    def __init__(self, rows: Incomplete, fitted: Families, start: Statistics, rng: Rng) -> None:
        self._rows, self._start, self._rng = rows, start, rng
        self._statistics = {name: start[name] for name in rows.names if name in start}
        held = {name: self._drawn(name, fitted[name]) for name in rows.names if name not in start}
        self._others = {**fitted, **held}

    def _drawn(self, name: str, family: Family) -> Family:
        return family.at_one_draw(self._rows.net.nodes[name], self._rng)

    def advance(self) -> Array:
        """Draws the parameters and fills the blanks under them. Returns the rows' scores."""
        drawn = {name: self._drawn(name, x.as_if_seen()) for name, x in self._statistics.items()}
        expected, scores = self._rows.expected(self._others | drawn)
        self._statistics = {name: self._start[name] + expected[name] for name in drawn}
        return scores

    def completion(self) -> Statistics:
        end = {**self._start, **{name: x.coarsened() for name, x in self._statistics.items()}}
        return {name: end[name].as_if_seen() for name in self._rows.net.nodes if name in end}
