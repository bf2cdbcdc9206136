"""The log-likelihood of a regression, with its gradient and its curvature.

Rows with the same parents form a group. For G groups, K states, D features of the parents and p of
the child, ψ has the shape (G, D), φ (K, p), θ (K,) and W (D, p). The first column of ψ is 1.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ihh_er.base.arrays import Array, slices
from ihh_er.base.cases import count
from ihh_er.regression.design import Design
from ihh_er.regression.model import REACH, Coefficients, Laplace, indicators

_IN_CACHE = 1 << 18  # logits at once: a megabyte of float32
_IN_FLOAT64 = 50_000  # logits in all; a larger fit is in float32, which is twice as quick
_OUTER_PRODUCTS = 256  # groups whose outer products are held at once
_WIDEST = 2_048  # groups in a run that is too long for the cache, which bounds its memory
_REMEMBERED = 1 << 19  # logits in all whose probabilities are held; more would leave the cache


class Run(NamedTuple):
    """Consecutive groups, with their rows of Z.

    Each adds a whole table to the sums over Z's columns, so it is no shorter than Z is wide.
    """

    part: slice
    indicators: sparse.csr_array
    transposed: sparse.csc_array


class DesignMatrix:
    """ψ = Z B, where Z is sparse and B is small, so that memory does not grow with the features.

    Z has a constant, an indicator for each state of each source, and one for each rule. B is block
    diagonal, and holds each state's features.

    Args:
        groups: Each parent's state in each group. With no parents there is one group.
        states: Of the child.
    """

    def __init__(
        self, design: Design, groups: Sequence[Array], states: int, dtype: type | None = None
    ) -> None:
        self.design, self.groups, self._states = design, groups, states
        self.size = len(groups[0]) if groups else 1
        self.dtype = dtype or (float if self.size * states <= _IN_FLOAT64 else np.float32)
        self._starts = list(itertools.accumulate((x.states for x in design.sources), initial=1))
        self._blocks = [
            (source.matrix, slice(start, start + source.states), slice(1 + x.start, 1 + x.stop))
            for source, start, x in zip(design.sources, self._starts, design.spans, strict=False)
        ]
        self.width = self._starts[-1] + len(design.rules)
        self._in_state: dict[tuple[int, int], sparse.csc_array] = {}
        step = max(_IN_CACHE // states, _OUTER_PRODUCTS, min(self.width, _WIDEST))
        self.runs = [
            self._run(slice(start, min(start + step, self.size)))
            for start in range(0, self.size, step)
        ]

    def _run(self, part: slice) -> Run:
        design, n = self.design, part.stop - part.start
        sources = design.source_states([states[part] for states in self.groups])
        columns = np.zeros((n, 1 + len(sources) + len(design.rules)), np.int32)
        for i, states in enumerate(sources):
            columns[:, 1 + i] = states + self._starts[i]
        cells, ends = columns.ravel(), np.arange(n + 1, dtype=np.int32) * columns.shape[1]
        if design.rules:
            columns[:, 1 + len(sources) :] = np.arange(self._starts[-1], self.width)
            is_set = np.ones(columns.shape, bool)
            is_set[:, 1 + len(sources) :] = design.holding(sources)
            cells, ends[1:] = columns[is_set], is_set.sum(1).cumsum()
        ones: Array = np.ones(len(cells), self.dtype)
        z = sparse.csr_array((ones, cells, ends), (n, self.width))
        return Run(part, z, z.T)

    def in_state(self, parent: int, run: Run) -> sparse.csc_array:
        """Shape (a parent's states, the run's groups)."""
        if (key := (parent, run.part.start)) not in self._in_state:
            states, size = self.groups[parent][run.part], self.design.parents[parent].states
            self._in_state[key] = indicators([states], [size])
        return self._in_state[key]

    def effects(self, weights: Array) -> Array:
        """B @ weights."""
        by_source = (matrix @ weights[features] for matrix, _, features in self._blocks)
        parts = weights[:1], *by_source, weights[1 + self.design.first_rule :]
        return np.concatenate(parts, dtype=self.dtype)

    def slopes(self, sums: Array) -> Array:
        """Bᵀ @ sums."""
        by_source = (matrix.T @ sums[states] for matrix, states, _ in self._blocks)
        return np.concatenate([sums[:1], *by_source, sums[self._starts[-1] :]])

    def rarity(self, rows: Array) -> Array:
        """For each group, the sum of its shares of the rows that have each of its indicators."""
        inverse = 1 / (sum(run.transposed @ rows[run.part] for run in self.runs) + 1e-9)
        return rows * np.concatenate([run.indicators @ inverse for run in self.runs])

    def take(self, which: Array) -> "DesignMatrix":
        groups = [states[which] for states in self.groups]
        return DesignMatrix(self.design, groups, self._states, self.dtype)

    @cached_property
    def dense(self) -> Array:
        """Shape (groups, features), for when the groups are few."""
        return self.design.matrix(self.groups, self.dtype).reshape(self.size, -1)


class Evaluation(NamedTuple):
    """How well some coefficients fit, and what they expect of the child."""

    value: float  # the log-likelihood
    gradient: Coefficients
    tables: dict[int, Array]  # for each parent with exceptions, the expected rows in each cell
    margin: Array  # (K,): the expected rows in each state
    means: Array  # (G, p): of φ in each group


class _Softmax(NamedTuple):
    """The conditional distributions of a run of groups."""

    run: Run
    tilt: Array  # (groups, p): ψ W
    mass: Array  # (groups, K): the probabilities, times `total`
    total: Array
    log_z: Array


class Likelihood:
    """Of `outcomes`, a sparse matrix (G, K) of the rows of each group in each state.

    Args:
        cells: For each parent with exceptions, shape (its states * K, exceptions): their cells.
        is_first: Whether no other rows came before these. A state that no row has then gets a
            fraction of one, so that its intercept stays finite.
    """

    def __init__(
        self,
        psi: DesignMatrix,
        phi: Array,
        outcomes: sparse.sparray,
        cells: Mapping[int, sparse.csr_array],
        is_first: bool = True,
    ) -> None:
        self.psi, self._cells, self._is_first = psi, cells, is_first
        self.outcomes = outcomes = outcomes.tocoo()
        self.phi: Array = phi.astype(psi.dtype)
        self._ones: Array = np.ones(len(phi), psi.dtype)
        (group, state), rows = outcomes.coords, outcomes.data
        totals, counts = np.bincount(group, rows, psi.size), np.bincount(state, rows, len(phi))
        is_unseen = (counts < 1e-9) & is_first
        extra = is_unseen / max(is_unseen.sum(), 2)
        shares = totals / totals.sum() if totals.any() else np.full(len(totals), 1 / len(totals))
        self.counts = counts + extra
        self.totals = (totals + shares * extra.sum()).astype(psi.dtype)
        self.observed = (outcomes @ phi).reshape(psi.size, -1).astype(psi.dtype, copy=False)
        for run in psi.runs if is_unseen.any() else ():
            self.observed[run.part] += np.outer(shares[run.part], extra @ phi)
        self._in_exceptions = np.zeros(len(psi.design.exceptions))
        self._cells_transposed = {parent: matrix.T for parent, matrix in cells.items()}
        for parent in cells:
            of_group, size = psi.groups[parent], psi.design.parents[parent].states
            table = count([of_group[group], state], (size, len(phi)), rows)
            table += np.outer(np.bincount(of_group, shares, size), extra)
            self._in_exceptions += self._cells_transposed[parent] @ table.ravel()
        self._sketches: dict[int, Likelihood] = {}
        self._held: tuple[bytes, list[_Softmax]] = b"", []
        self._latest: tuple[bytes, Evaluation] | None = None

    def sketch(self, size: int) -> "Likelihood":
        """That of about `size` groups, weighted to stand for all, which is enough for a curvature.

        Half are picked by their rows. The others are picked by how rare their parents' states and
        their outcomes are, so that every weight is still informed.
        """
        if self.psi.size <= 1.5 * size:  # picking them would cost what it saves
            return self
        if size not in self._sketches:
            rarity = self.psi.rarity(self.totals) + self.outcomes @ (1 / (self.counts + 1e-9))
            chance = np.minimum(size / 2 * sum(x / x.sum() for x in (rarity, self.totals)), 1)
            picked = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
            outcomes = sparse.diags_array(1 / chance[picked]) @ self.outcomes.tocsr()[picked]
            self._sketches[size] = Likelihood(
                self.psi.take(picked), self.phi, outcomes, self._cells, self._is_first
            )
        return self._sketches[size]

    def _softmaxes(self, at: Coefficients) -> Iterable[_Softmax]:
        """The latest are held if they are few, since many steps look at the same fit."""
        if self.psi.size * len(self.phi) > _REMEMBERED:
            return self._new_softmaxes(at)
        point = at.flat().tobytes()
        if self._held[0] != point:
            self._held = point, list(self._new_softmaxes(at))
        return self._held[1]

    def _new_softmaxes(self, at: Coefficients) -> Iterator[_Softmax]:
        effects, dtype = self.psi.effects(at.weights), self.psi.dtype
        # θ is one more feature of the child, with a tilt of 1, which saves a pass over the logits.
        features: Array = np.concatenate([self.phi.T, at.intercepts[None]], dtype=dtype)
        offsets = {
            parent: (cells @ at.exceptions).reshape(-1, len(self.phi)).astype(dtype)
            for parent, cells in self._cells.items()
        }
        for run in self.psi.runs:
            tilt = run.indicators @ effects
            logits, peak = np.concatenate([tilt, np.ones((len(tilt), 1), dtype)], 1) @ features, 0
            for parent, by_state in offsets.items():
                logits += by_state.take(self.psi.groups[parent][run.part], axis=0)
            if logits.max() > REACH or logits.min() < -REACH:
                peak = logits.max(1)
                logits -= peak[:, None]
                logits.clip(-REACH, 0, out=logits)
            mass = np.exp(logits, out=logits)
            total = mass @ self._ones
            yield _Softmax(run, tilt, mass, total, peak + np.log(total))

    def evaluate(self, at: Coefficients) -> Evaluation:
        """The latest is held, since each step starts where the one before it ended."""
        point = at.flat().tobytes()
        if not self._latest or self._latest[0] != point:
            self._latest = point, self._new_evaluation(at)
        return self._latest[1]

    def _new_evaluation(self, at: Coefficients) -> Evaluation:
        value = float(self.counts @ at.intercepts + self._in_exceptions @ at.exceptions)
        sums, means = np.zeros((self.psi.width, self.phi.shape[1])), np.empty_like(self.observed)
        margin, tables = np.zeros(len(self.counts)), self._empty_tables(self._cells)
        for softmax in self._softmaxes(at):
            run, tilt, mass, total, log_z = softmax
            observed, rows = self.observed[run.part], self.totals[run.part]
            value += (np.einsum("gp,gp->g", observed, tilt) - rows * log_z).sum(dtype=float)
            margin += rows / total @ mass
            np.divide(mass @ self.phi, total[:, None], out=means[run.part])
            sums += run.transposed @ (observed - rows[:, None] * means[run.part])
            self._add_to(tables, softmax)
        in_exceptions = sum(self._cells_transposed[i] @ x.ravel() for i, x in tables.items())
        parts = self.counts - margin, self.psi.slopes(sums), self._in_exceptions - in_exceptions
        return Evaluation(value, Coefficients(*parts), tables, margin, means)

    def tables(self, at: Coefficients, parents: Iterable[int]) -> dict[int, Array]:
        """For each of these parents, shape (its states, K): the expected rows in each cell."""
        tables = self._empty_tables(parents)
        for softmax in self._softmaxes(at):
            self._add_to(tables, softmax)
        return tables

    def _empty_tables(self, parents: Iterable[int]) -> dict[int, Array]:
        return {i: np.zeros((self.psi.design.parents[i].states, len(self.phi))) for i in parents}

    def _add_to(self, tables: Mapping[int, Array], softmax: _Softmax) -> None:
        if tables:
            expected = softmax.mass * (self.totals[softmax.run.part] / softmax.total)[:, None]
        for parent, table in tables.items():
            table += self.psi.in_state(parent, softmax.run) @ expected

    def exception_information(self, at: Coefficients) -> Array:
        """The curvature along each exception, with the groups of one state taken to be alike."""
        information = np.zeros(len(at.exceptions))
        for parent, table in self.evaluate(at).tables.items() if self._cells else ():
            cells, size = self._cells[parent], len(information)
            cell = np.arange(table.size).repeat(np.diff(cells.indptr))
            pairs, pair = np.unique(
                cell // table.shape[1] * size + cells.indices, return_inverse=True
            )
            (state, term), inside = np.divmod(pairs, size), np.bincount(pair, table.take(cell))
            information += np.bincount(
                term, inside - inside**2 / (table.sum(1) + 1e-300)[state], size
            )
        return np.maximum(information, 0)

    def means_of(self, at: Coefficients, values: Array) -> Array:
        """Shape (G, q): each group's mean of any functions of the state, of shape (K, q)."""
        values = values.astype(self.psi.dtype)
        return np.concatenate([x.mass @ values / x.total[:, None] for x in self._softmaxes(at)])

    def residuals(self, at: Coefficients) -> Array:
        """Shape (G, p): the observed sums of φ less the expected ones."""
        return self.observed - self.totals[:, None] * self.evaluate(at).means

    def covariance(self, at: Coefficients) -> Array:
        """Shape (p, p): that of φ within a group, summed over the rows."""
        expected = self.evaluate(at)
        phi, means = self.phi.astype(float), expected.means.astype(float)
        return (phi.T * expected.margin) @ phi - (means.T * self.totals) @ means

    def variances(self, at: Coefficients, directions: Array) -> Array:
        """Shape (G, p): the variance of each group's sum of φ @ directions."""
        along = (self.phi @ directions).astype(self.phi.dtype)
        along -= self.counts @ along / self.counts.sum()
        squares, variances = along**2, np.empty_like(self.observed)
        for run, _, mass, total, _ in self._softmaxes(at):
            mean, square = (mass @ x / total[:, None] for x in (along, squares))
            of_one_row = (square - mean**2).clip(1e-12, np.inf)
            variances[run.part] = of_one_row * self.totals[run.part, None]
        return variances

    def information(self, variances: Array, directions: Array) -> Array:
        """Shape (D, p): the curvature along each direction of ψ, with each of `variances`."""
        effects = self.psi.effects(directions)
        parts = (np.square(x.indicators @ effects).T @ variances[x.part] for x in self.psi.runs)
        return functools.reduce(np.add, parts)

    def factored_laplace(self, at: Coefficients, prior_sd: Array) -> Laplace:
        """The Kronecker-factored approximation, in units in which the prior is nearly round."""
        across = np.exp(np.log(prior_sd[1:]).mean(0)) if len(prior_sd) > 1 else prior_sd[0]
        right = uncorrelated(self.covariance(at), across)[1]
        variances = self.variances(at, right)
        importance = 1 / (variances.sum(0) + 1)  # of each direction, for the prior and the rows
        down = (prior_sd**-2 @ right**2 @ importance / importance.sum()) ** -0.5
        down[0] = 1 / across.max()
        relative = variances @ importance
        scaled = self.psi.dense * np.sqrt(relative + 1e-12)[:, None]
        left = uncorrelated(scaled.T @ scaled, down)[1]
        information = self.information(variances, left)
        return Laplace(left, (information + left.T**2 @ prior_sd**-2 @ right**2) ** -0.5, right)

    def exact_laplace(self, at: Coefficients, prior_sd: Array) -> Laplace:
        root = inverse_root(self.hessian(at, with_intercepts=False), prior_sd.ravel())
        return Laplace(root, np.ones((prior_sd.size, 1)), np.ones((1, 1)))

    def hessian(self, at: Coefficients, with_intercepts: bool) -> Array:
        """Of minus the log-likelihood, in W flattened, after θ if that is asked for.

        In W it is Σ ψψᵀ ⊗ Cov(φ) over the rows.
        """
        (d, p), k, phi = at.weights.shape, len(self.counts), self.phi.astype(float)
        squares, of_weights = _pairs(phi, phi), np.zeros((d * d, p * p))
        of_intercepts, mixed = np.zeros((k, k)), np.zeros((k, d, p))
        for psi, rows, probabilities in self._in_float64(at):
            means = probabilities @ phi
            within = (probabilities @ squares - _pairs(means, means)) * rows
            if p > 1:
                of_weights += _pairs(psi, psi).T @ within
            else:
                of_weights += ((psi.T * within.T) @ psi).reshape(-1, 1)
            if with_intercepts:
                expected = (probabilities * rows).T
                of_intercepts += np.diag(expected.sum(1)) - expected @ probabilities
                mixed += (expected @ psi)[:, :, None] * phi[:, None]
                mixed -= (expected @ _pairs(psi, means)).reshape(k, d, p)
        of_weights = of_weights.reshape(d, d, p, p).transpose(0, 2, 1, 3).reshape(d * p, d * p)
        if not with_intercepts:
            return of_weights
        mixed = mixed.reshape(k, -1)
        return np.block([[of_intercepts, mixed], [mixed.T, of_weights]])

    def _in_float64(self, at: Coefficients) -> Iterator[tuple[Array, Array, Array]]:
        """A few groups at a time: their ψ, their rows, and their probabilities."""
        for softmax in self._softmaxes(at):
            psi, rows = self.psi.dense[softmax.run.part], self.totals[softmax.run.part, None]
            step = _OUTER_PRODUCTS if self.phi.shape[1] > 1 else len(rows)
            for few in slices(len(rows), step):
                mass = softmax.mass[few].astype(float)
                yield psi[few].astype(float), rows[few], mass / mass.sum(1, keepdims=True)


def inverse_root(hessian: Array, prior_sd: Array) -> Array:
    """The upper triangular R for which R Rᵀ is the posterior covariance."""
    precision = hessian + np.diag(prior_sd**-2 + 1e-11 * hessian.diagonal().max())
    return lapack.dtrtri(np.linalg.cholesky(precision).T)[0]


def uncorrelated(covariance: Array, prior_sd: Array) -> tuple[Array, Array]:
    """The variances along directions that are uncorrelated and have a prior sd of 1, and those."""
    variances, basis = np.linalg.eigh(prior_sd[:, None] * covariance * prior_sd)
    return np.maximum(variances, 0), prior_sd[:, None] * basis


def _pairs(rows: Array, others: Array) -> Array:
    """Each row's outer product with the same row of `others`, flattened."""
    return (rows[:, :, None] * others[:, None, :]).reshape(len(rows), -1)
