"""Choosing the pairs of columns whose counts a network keeps for its intervals, and counting them.

A regression has weights for only so many labels, so a column of more is paired with every other.
A pair is also kept if the network's own draws get it wrong by more than chance.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.special import chdtri, ndtri, rel_entr

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.cases import Cases, CaseSource, count
from ihh_er.base.limits import MAX_PACKED_NUMBERS
from ihh_er.base.pair_counts import PairCounts
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.protocol import Moves
from ihh_er.families.regression import Regression
from ihh_er.inference.weighting.particles import SEED, particles
from ihh_er.network.network import Network
from ihh_er.network.pair_tables import PairTable
from ihh_er.network.uncertainty import Posterior
from ihh_er.regression.features import MOST_AS_CHILD, widened
from ihh_er.regression.fit import TIGHT
from ihh_er.schema.column import Column

Pair = tuple[str, str]

# Normal scores at which a number is cut. Its parts hold 99% of a normal's variance, and the outer
# ones 0.6% of the rows.
_CUTS = np.linspace(-2.5, 2.5, 21)
_FEWEST_ROWS = 5  # of a label with a part of its own, so that its tables spell out no one's row
_PER_ROW, _MOST_DRAWN = 10, 200_000  # drawn rows, whose noise adds a tenth to that of the file's
# The level of a pair's tests is this over the root of their number. Bonferroni's, over the number
# itself, let gaps of three standard errors pass in `prognoses` of benchmarks/hard_questions.py.
_LEVEL = 0.05
_MOST_CELLS = MAX_PACKED_NUMBERS // 10  # of all tables, which leaves a model file to the families


def with_pair_tables(net: Network, cases: Cases) -> Network:
    """The network, with the tables that its intervals need. `cases` are what it was fitted to."""
    parts = {
        name: _parts(column, cases.complete([name]).counts([name], [column.states]))
        for name, column in net.columns.items()
        if column.has_states
    }
    is_learned = net.uncertainty.allows_for_missing_edges
    few = [name for name in parts if len(net.columns[name].labels) <= MOST_AS_CHILD]
    many = [name for name in parts if name not in few and _lacks_weights(net)]
    # Where blanks were filled, the network is not meant to match the rows that record the column.
    doubted = _doubted(net, [name for name in few if cases.rows[name].min() >= 0])
    tight = [pair for pair in doubted if not is_learned and _rests_on_a_tight_link(net, *pair)]
    others = [pair for pair in doubted if pair not in tight]
    pairs = [*itertools.product(many, few), *tight, *_misfitted(net, cases, parts, others)]
    cells = np.cumsum([(parts[a].max() + 1) * (parts[b].max() + 1) for a, b in pairs])
    kept = itertools.compress(pairs, cells <= _MOST_CELLS)
    tables = tuple(_counted(cases, (a, b), (parts[a], parts[b])) for a, b in kept)
    assert isinstance(net.uncertainty, Posterior)
    return replace(net, uncertainty=replace(net.uncertainty, pair_tables=tables))


def needs_rows(net: Network) -> bool:
    """Whether it may need pair tables, which the counts of each conditional are not enough for."""
    return _lacks_weights(net) or bool(_doubted(net, net.columns))


def with_more_rows(
    table: PairTable, source: CaseSource, columns: Mapping[str, Column], moves: Moves
) -> PairTable:
    """The table with these rows counted in. States that are new to it get new parts."""
    parts = []
    for name, before in zip(table.columns, table.parts, strict=True):
        counts = source.complete([name]).counts([name], [columns[name].states])
        part = widened(before, moves[name], len(counts), -1)
        part[part < 0] = before.max() + 1 + _label_parts(counts[part < 0])
        parts.append(part)
    added = _counted(source, table.columns, (parts[0], parts[1]))
    padding = [(0, x - y) for x, y in zip(added.counts.shape, table.counts.shape, strict=True)]
    return replace(added, counts=added.counts + np.pad(table.counts, padding))


def _lacks_weights(net: Network) -> bool:
    """Whether some label may be left without its full effect.

    For a yes/no child, the one small effect that `fit` gives a rare label is all that there is.
    """
    return net.uncertainty.allows_for_missing_edges or any(
        len(net.columns[name].labels) > MOST_AS_CHILD
        or (x.model.child.states > 2 and any(len(y.unmarked) for y in x.model.design.parents))
        for name, x in net.families.items()
        if isinstance(x, Regression)
    )


def _doubted(net: Network, names: Collection[str]) -> list[Pair]:
    """The pairs of these columns that the network may have wrong, though no graph says so.

    Under a given graph, they are a regression and each of its parents if it has several. It fits
    them in the file's rows, and the network's own combinations of parents can be unlike those.
    """
    if net.uncertainty.allows_for_missing_edges:
        return list(itertools.combinations(names, 2))
    return [
        (parent, name)
        for name in names
        for parent in net.nodes[name].parents
        if isinstance(net.families[name], Regression) and len(net.nodes[name].parents) > 1
        if parent in names and net.spec.roots != "independent"
    ]


def _rests_on_a_tight_link(net: Network, parent: str, child: str) -> bool:
    """Whether it is a label and a number, with a tight link at the number or behind it.

    Such a link magnifies small errors. They are too small for a test to find, and yet too large
    for the posterior, which is narrower than a count.
    """
    families = (net.families[name] for name in net.full_graph.ancestors([child]))
    is_tight = any(x.model.prior_sd.max() > TIGHT for x in families if isinstance(x, Regression))
    is_number = bool(net.columns[child].ranges or net.columns[child].labels_as_ranges)
    return is_tight and is_number and net.columns[parent].is_categorical


def _parts(column: Column, counts: Array) -> Array:
    """The part of each state, from the rows in each. A blank has the last part to itself."""
    recorded = counts[: column.recorded_states]
    if column.ranges:
        scores = ndtri((recorded.cumsum() - recorded / 2) / recorded.sum())
        parts = np.unique(np.searchsorted(_CUTS, scores), return_inverse=True)[1]
        parts = parts if len(recorded) > len(_CUTS) + 1 else np.arange(len(recorded))
    else:
        parts = _label_parts(recorded)
    return np.append(parts, parts.max() + 1) if column.has_blank_state else parts


def _label_parts(counts: Array) -> Array:
    """A part for each label, but one for all of the rarest."""
    own = np.where(counts >= _FEWEST_ROWS, np.arange(len(counts)), -1)
    return np.unique(own, return_inverse=True)[1]


def _counted(source: CaseSource, pair: Pair, parts: tuple[Array, Array]) -> PairTable:
    cases = source.complete(pair)
    codes = [part[cases.rows[name]] for name, part in zip(pair, parts, strict=True)]
    return PairTable(pair, parts, count(codes, [x.max() + 1 for x in parts], cases.weights))


@one_blas_thread()
def _misfitted(net: Network, cases: Cases, parts: Rows, pairs: list[Pair]) -> list[Pair]:
    """Those in which the network's draws and the file differ by more than chance, worst first.

    Each label or tail of one column is tested given each of the other's, by its binomial deviance.
    """
    if not pairs:
        return []
    parts = {name: parts[name] for pair in pairs for name in pair}
    n = max(min(_PER_ROW * net.rows, _MOST_DRAWN), len(cases))
    needed = net.full_graph.ancestors(parts)
    active = (name for name in net.nodes if name in needed)
    drawn = Cases(particles(net, active, {}, n, np.random.default_rng(SEED)).rows)
    (observed, sizes), (expected, _) = (_tail_counts(net, x, parts) for x in (cases, drawn))
    rows = observed.diagonal()[:, None]
    chance = (expected + 0.5) / (expected.diagonal()[:, None] + 1)
    others = np.maximum(rows - observed, 0)
    deviance = 2 * (rel_entr(observed, rows * chance) + rel_entr(others, rows * (1 - chance)))
    starts = np.cumsum(sizes) - sizes
    worst = np.maximum.reduceat(np.maximum.reduceat(deviance, starts), starts, 1)
    worst /= np.array([net.design_effects.get(name, 1) for name in parts]) + cases.total / n
    excess = np.maximum(worst, worst.T) / chdtri(1, _LEVEL / np.outer(sizes, sizes) ** 0.5)
    position = {name: i for i, name in enumerate(parts)}
    found = {(a, b): excess[position[a], position[b]] for a, b in pairs}
    return sorted((pair for pair in pairs if found[pair] > 1), key=found.__getitem__, reverse=True)


def _tail_counts(net: Network, cases: Cases, parts: Rows) -> tuple[Array, list[int]]:
    """The rows in each two labels or tails, of all columns in turn, and how many each column has.

    The tail of a number's part is that part with those beyond it, away from the middle.
    """
    pairs, sums = PairCounts({name: x.max() + 1 for name, x in parts.items()}), []
    pairs.add(Cases({name: x[cases.rows[name]] for name, x in parts.items()}, cases.weights))
    for name, size in pairs.sizes.items():
        column, matrix = net.columns[name], np.eye(size)
        if column.ranges and size > parts[name].max():  # which it is unless it was folded
            half = (end := size - column.has_blank_state) // 2
            matrix[:half, :half], matrix[half:end, half:end] = np.tri(half), np.tri(end - half).T
        sums.append(matrix)
    tails = linalg.block_diag(*sums)
    return tails @ pairs.table @ tails.T, list(pairs.sizes.values())
