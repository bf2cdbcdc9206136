"""From noisy correlations to a graph and its conditionals, a column at a time.

A column is fitted over synthetic rows of those before it, and is then drawn for those after it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ihh_er.base.arrays import Array, Rows, rounded
from ihh_er.families.discrete import pick_states
from ihh_er.families.protocol import DEFAULT_PRIOR, Family, Rng
from ihh_er.families.regression import Regression
from ihh_er.families.table import ProbabilityTable
from ihh_er.graph.graph import Graph
from ihh_er.privacy.links import Correlations, LinkRounds
from ihh_er.privacy.moment_fit import USUAL_SD, Fitted, Targets, fit_to_correlations
from ihh_er.privacy.zeros import Zeros
from ihh_er.regression.design import Design, ExceptionTerm
from ihh_er.regression.model import Laplace, LogLinear
from ihh_er.search.bic import mask_of, members
from ihh_er.search.constraints import Constraints

_MOST_TARGETS = 600  # of one column; the work of a fit grows with their cube
_NEVER = -1e4  # the logit of a pair that the spec forbids, which no other weight can make up for
_FAINTEST = 0.02  # tuned: of signal over noise, in variance, for a correlation to be matched


class Fits(NamedTuple):
    """Each column's fit, parents first. `targets.row` numbers the contrasts of all columns."""

    links: LinkRounds
    fits: Mapping[str, Fitted]

    def states(self, n: int, rng: Rng) -> Rows:
        """`n` new synthetic rows, with one state standing for all that have its contrasts."""
        links, drawn = self.links, dict[str, Array]()
        psi = np.zeros((n, len(links.owner)), np.float32, order="F")
        for name, fit in self.fits.items():
            child, contrasts = list(links.contrasts).index(name), links.contrasts[name]
            standard, example = contrasts.standard, contrasts.groups[0]
            weights = np.zeros((len(links.owner), standard.shape[1]), np.float32)
            weights[fit.targets.row, fit.targets.column] = fit.weights
            logits = psi @ weights @ standard[example].T + fit.intercepts
            logits += _offsets(links, name, drawn, n).T
            drawn[name] = example[pick_states(softmax(logits, 1), rng.random(n))]
            psi[:, links.owner == child] = standard[drawn[name]]
        return drawn

    def finished(self, constraints: Constraints) -> tuple[Graph, dict[str, Family]]:
        links, fits = self
        names, families = list(links.contrasts), dict[str, Family]()
        features = [column.features(links.rows) for column in links.contrasts.values()]
        parents = [
            mask_of(set(fits[name].targets.parent.tolist())) | required
            for name, required in zip(names, constraints.required, strict=True)
        ]
        for child, name in enumerate(names):
            its_parents = members(parents[child])
            if its_parents:
                terms = _zero_terms(name, [names[i] for i in its_parents], links.zeros)
                design = Design(tuple(features[i] for i in its_parents), exceptions=tuple(terms))
                cells = np.isin(links.owner, its_parents), links.owner == child
                families[name] = _regression(name, design, fits[name], cells, links)
            else:
                families[name] = ProbabilityTable.of(features[child].counts, DEFAULT_PRIOR)
        return constraints.graph(parents), families


def fit_columns(
    links: LinkRounds, known: Correlations, constraints: Constraints, n: int, rng: Rng
) -> Fits:
    """Over `n` synthetic rows."""
    names, strengths = list(links.contrasts), links.strengths(known)
    signal = links.prior_variances(strengths) * known.precision
    psi = np.zeros((n, len(links.owner)), np.float32, order="F")
    fits, drawn = {}, dict[str, Array]()
    for child, allowed in _in_order(strengths, constraints):
        contrasts = links.contrasts[names[child]]
        targets, used = _targets(links, known, signal, child, allowed)
        # States with the same contrasts are fitted as one, and keep their shares of it.
        example, group = contrasts.groups
        shares = np.bincount(group, contrasts.shares)
        fit, probabilities = fit_to_correlations(
            psi[:, used],
            contrasts.standard[example],
            shares,
            _offsets(links, names[child], drawn, n),
            targets,
            links.rows,
            members(constraints.required[child]),
            constraints.max_parents,
        )
        fits[names[child]] = fit._replace(targets=fit.targets._replace(row=used[fit.targets.row]))
        stratified = (rng.permutation(n) + rng.random(n)) / n
        drawn[names[child]] = states = example[pick_states(probabilities, stratified)]
        psi[:, links.owner == child] = contrasts.standard[states]
    return Fits(links, fits)


def _offsets(links: LinkRounds, name: str, drawn: Rows, n: int) -> Array:
    """Shape (groups of states, n): what the spec's zeros add to each row's logits."""
    example = links.contrasts[name].groups[0]
    offsets = np.zeros((len(example), n), np.float32)
    for (parent, child), cells in links.zeros.items():
        if child == name:
            offsets[cells.T[example][:, drawn[parent]]] = _NEVER
    return offsets


def _zero_terms(name: str, parents: Sequence[str], zeros: Zeros) -> Iterator[ExceptionTerm]:
    """Each has a block for each run of the child's states."""
    for position, parent in enumerate(parents):
        if (parent, name) in zeros and zeros[parent, name].any():
            state, edge = np.nonzero(np.diff(zeros[parent, name], prepend=False, append=False))
            blocks = np.column_stack([state[::2], state[::2] + 1, edge[::2], edge[1::2]])
            yield ExceptionTerm(position, tuple(map(tuple, blocks.tolist())), "zero")


def _targets(
    links: LinkRounds, known: Correlations, signal: Array, child: int, allowed: list[int]
) -> tuple[Targets, Array]:
    """The child's correlations that are worth matching, and the parents' contrasts in them."""
    of_child = np.flatnonzero(links.owner == child)
    useful = signal[of_child] * np.isin(links.owner, allowed)
    least = max([_FAINTEST, *np.sort(useful, axis=None)[-_MOST_TARGETS:][:1]])
    column, row = np.nonzero(useful >= least)
    cells, (used, local) = (of_child[column], row), np.unique(row, return_inverse=True)
    targets = Targets(
        row=local,
        column=column,
        parent=links.owner[row],
        values=known.values[cells].clip(-1, 1),
        variance=1 / known.precision[cells],
        expected=links.expected[cells],
    )
    return targets, used


def _in_order(strengths: Array, constraints: Constraints) -> Iterator[tuple[int, list[int]]]:
    """Each column, with the parents that it may have. Hubs come first, as they do in `learn`."""
    waiting, placed = np.argsort(strengths.diagonal() - strengths.sum(1)).tolist(), 0
    while waiting:
        child = next(i for i in waiting if not constraints.earlier[i] & ~placed)
        yield child, members(placed & ~constraints.barred[child])
        waiting.remove(child)
        placed |= 1 << child


def _regression(
    name: str, design: Design, fit: Fitted, cells: tuple[Array, Array], links: LinkRounds
) -> Regression:
    """`cells` marks the parents' contrasts and the child's, among those of all columns."""
    prior_sd = USUAL_SD * links.expected[np.ix_(*cells)]
    weights, sd = np.zeros_like(prior_sd), prior_sd.copy()
    fitted = cells[0].cumsum()[fit.targets.row] - 1, fit.targets.column
    weights[fitted], sd[fitted] = fit.weights, fit.sd
    sd = np.vstack([np.full(sd.shape[1], links.rows**-0.5), sd]).astype(np.float32)
    left, right = (np.eye(size, dtype=np.float32) for size in sd.shape)
    contrasts = links.contrasts[name]
    child, group = contrasts.features(links.rows), contrasts.groups[1]
    within = np.log(contrasts.shares / np.bincount(group, contrasts.shares)[group])
    intercepts = rounded(fit.intercepts[group] + within)
    weights, prior_sd, laplace = rounded(weights), rounded(prior_sd), Laplace(left, sd, right)
    zeros = np.full(len(design.exceptions), _NEVER), design.exception_priors[[1, 1]]
    model = LogLinear(child, design, intercepts, weights, prior_sd, laplace, *zeros)
    return Regression(model, None)
