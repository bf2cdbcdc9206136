"""A fitted regression: log p(y = k | parents) = θ_k + ψ(parents)ᵀ W φ(k) + exceptions - log Z.

φ is the child's features, and ψ those of its parents. For a yes/no child this is logistic
regression. For a number, the parents tilt the column's own shape. Each exception is a weight on
some cells of one parent against the child.
"""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from ihh_er.base.arrays import Array, ArrayValue, distinct
from ihh_er.regression.design import Design
from ihh_er.regression.features import Features

# Logits this near to 0 need no shift: no ratio of their exponentials is a slow denormal in float32.
REACH = 40


class Coefficients(NamedTuple):
    """θ, W and the exceptions' weights. They may all have the same leading axes."""

    intercepts: Any  # (states,)
    weights: Any  # (features of the parents, features of the child)
    exceptions: Any

    def flat(self) -> Array:
        return np.concatenate(self, axis=None)

    def like(self, flat: Array) -> "Coefficients":
        """The inverse of `flat`."""
        k, smooth = self.intercepts.size, self.intercepts.size + self.weights.size
        return Coefficients(flat[:k], flat[k:smooth].reshape(self.weights.shape), flat[smooth:])


@dataclass(frozen=True, eq=False)
class Laplace(ArrayValue):
    """A normal distribution of the error in a weight matrix: left @ (sd * noise) @ right.T.

    For few weights, `left` is a root of the whole covariance and `right` is 1. For many, the two
    are the eigenvectors of a Kronecker-factored curvature, with the exact curvature along each pair
    of them in `sd` (EKFAC: George et al. 2018).
    """

    left: Array
    sd: Array
    right: Array

    def errors(self, noise: Array) -> Array:
        """The errors that standard normal noise of shape (..., *sd.shape) stands for."""
        return self.left @ (self.sd * noise) @ self.right.T

    def pull_back(self, gradient: Array) -> Array:
        """The transpose of `errors`: a gradient in the weights, as one in the noise."""
        return self.sd * (self.left.T @ gradient @ self.right)

    def variances(self) -> Array:
        """Of each weight's error."""
        return self.left**2 @ self.sd**2 @ self.right.T**2

    def saved(self) -> dict[str, Any]:
        """As float32 bytes in base64, since these are most of a model file's numbers."""
        return {
            key: {"shape": x.shape, "float32": base64.b64encode(x.astype("<f4").tobytes()).decode()}
            for key, x in vars(self).items()
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        parts = {
            key: np.frombuffer(base64.b64decode(part["float32"]), "<f4").reshape(part["shape"])
            for key, part in saved.items()
        }
        return cls(**parts)


@dataclass(frozen=True, eq=False)
class LogLinear(ArrayValue):
    """The posterior mode under a normal prior on W, with the Laplace approximation around it.

    Attributes:
        intercepts: θ. They make the child's margin the data's.
        weights: W.
        prior_sd: The prior standard deviation of each weight.
        laplace: Of the weights, under a first row that stands for the intercepts.
        exceptions: Their weights.
        exception_sd: Shape (2, exceptions): their prior sds, and those of their errors, which are
            taken to be independent.
    """

    child: Features
    design: Design
    intercepts: Array
    weights: Array
    prior_sd: Array
    laplace: Laplace
    exceptions: Array = field(default_factory=lambda: np.zeros(0))
    exception_sd: Array = field(default_factory=lambda: np.zeros((2, 0)))

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.intercepts, self.weights, self.exceptions)

    def logits(
        self,
        parents: Sequence[Any],
        coefficients: Coefficients | None = None,
        xp: Any = np,
        dtype: Any = None,
    ) -> Any:
        """Shape (..., states), on NumPy or jax.numpy.

        Leading axes of the coefficients, as of draws or of a plate, broadcast against the parents.
        """
        intercepts, weights = (
            xp.asarray(x, dtype) for x in (coefficients or self.coefficients)[:2]
        )
        phi = self.child.as_child
        if coefficients is None and dtype is np.float32:
            phi, effects = self._smooth_in_float32
            tilt = self.design.times(weights, parents, xp, effects)
        elif weights.ndim == 2:
            tilt = self.design.times(weights, parents, xp)
        else:
            psi = self.design.times(xp.eye(self.design.size), parents, xp)
            tilt = xp.einsum("...d,...dp->...p", psi, weights, optimize=True)
        # In memory the states come first, since NumPy is slow to reduce over a short last axis.
        by_state = xp.asarray(phi, dtype) @ tilt.reshape(-1, tilt.shape[-1]).T
        logits = by_state.T.reshape(*tilt.shape[:-1], self.child.states)
        logits += intercepts
        for parent in self._cells:
            if coefficients is None:
                table = (self._offsets_in_float32 if dtype is np.float32 else self._offsets)[parent]
                # No state is out of range, and "wrap" is the quickest mode.
                offsets = xp.asarray(table).take(parents[parent], axis=1, mode="wrap")
                logits += xp.moveaxis(offsets, 0, -1)
            else:
                logits += self._offsets_under(coefficients.exceptions, parent, parents[parent], xp)
        return logits

    @cached_property
    def _smooth_in_float32(self) -> tuple[Array, list[Array]]:
        """φ and each source's effects, which would take most of a call if labels are many."""
        effects = self.design.effects(self.weights.astype(np.float32))
        return self.child.as_child.astype(np.float32), [x.astype(np.float32) for x in effects]

    @cached_property
    def _cells(self) -> dict[int, sparse.csr_array]:
        return self.design.exception_cells(self.child.states)

    @cached_property
    def _offsets(self) -> dict[int, Array]:
        """For each parent with exceptions, shape (states, its states): what they add to logits."""
        shape = -1, self.child.states
        return {i: (x @ self.exceptions).reshape(shape).T.copy() for i, x in self._cells.items()}

    @cached_property
    def _offsets_in_float32(self) -> dict[int, Array]:
        return {parent: table.astype(np.float32) for parent, table in self._offsets.items()}

    def _offsets_under(self, weights: Any, parent: int, states: Any, xp: Any) -> Any:
        """The same under other weights, for these states alone."""
        k, cells = self.child.states, self._cells[parent]
        if xp is np:
            used, states = np.unique(states, return_inverse=True)
            of_used = cells[(used[:, None] * np.intp(k) + np.arange(k)).ravel()]
            offsets = (of_used @ np.atleast_2d(weights).T).T
        else:
            cell, term = cells.nonzero()
            flat = weights.reshape(-1, weights.shape[-1])
            offsets = xp.zeros((len(flat), cells.shape[0])).at[:, cell].add(flat[:, term])
        leading = np.arange(len(offsets)).reshape(weights.shape[:-1])
        return offsets.reshape(len(offsets), -1, k)[leading, states]

    def tempered(self, effect: float) -> Self:
        """With the errors that it would have from `effect` times fewer rows."""
        return replace(
            self,
            laplace=replace(self.laplace, sd=self.laplace.sd * math.sqrt(effect)),
            child=replace(self.child, counts=self.child.counts / effect),
            exception_sd=self.exception_sd * [[1], [math.sqrt(effect)]],
        )

    def errors(self, rng: np.random.Generator, n: int) -> Coefficients:
        """`n` posterior draws of the errors in the coefficients, on a first axis.

        The Laplace approximation covers θ along the child's features. In the directions that those
        leave out, each state's log count has an independent error, as under Jeffreys' prior.
        """
        phi = self.child.as_child
        noise = rng.standard_normal((n, *self.laplace.sd.shape))
        joint = self.laplace.errors(noise).reshape(n, -1, phi.shape[1])
        by_state = unspanned(self.child.counts, phi)(rng.standard_normal((self.child.states, n)))
        intercepts = joint[:, 0] @ phi.T + by_state.T / np.sqrt(self.child.counts + 0.5)
        exceptions = self.exception_sd[1] * rng.standard_normal((n, len(self.exceptions)))
        return Coefficients(intercepts, joint[:, 1:], exceptions)

    def gradients(self, parents: Sequence[Array], child: Array, influence: Array) -> Coefficients:
        """Of `influence.T @ log p(rows)`, with a first axis for each column of `influence`."""
        unique, group = distinct({str(i): states for i, states in enumerate(parents)})
        groups, phi = list(unique.values()), self.child.as_child
        expected, psi = softmax(self.logits(groups)), self.design.matrix(groups)[:, 1:]
        gradients = []
        for weights in influence.T:
            used = np.flatnonzero(weights)
            # Observed less expected, by group and state.
            outcomes = sparse.coo_array((weights[used], (group[used], child[used])), expected.shape)
            surprise = outcomes.toarray() - np.bincount(group, weights)[:, None] * expected
            of_exceptions = np.zeros(len(self.exceptions))
            for parent, cells in self._cells.items():
                by_state = one_hot(groups[parent], self.design.parents[parent].states).T @ surprise
                of_exceptions += by_state.ravel() @ cells
            gradients.append((surprise.sum(0), psi.T @ (surprise @ phi), of_exceptions))
        return Coefficients(*map(np.array, zip(*gradients, strict=True)))


def one_hot(states: Array, size: int, weights: Array | None = None) -> sparse.csr_array:
    """A sparse matrix with a row for each state given, and its weight in that state's column."""
    weights = np.ones(len(states)) if weights is None else weights
    return sparse.csr_array((weights, states, np.arange(len(states) + 1)), (len(states), size))


def indicators(states: Sequence[Array], sizes: Sequence[int]) -> sparse.csc_array:
    """Shape (the states of some columns end to end, rows): 1 where the row is in the state."""
    starts = np.cumsum([0, *sizes], dtype=np.int32)
    slots = np.add(np.array(states).T, starts[:-1], dtype=np.int32, order="C")
    ends = np.arange(0, slots.size + 1, len(sizes), dtype=np.int32)
    ones = np.ones(slots.size, np.float32)
    return sparse.csc_array((ones, slots.ravel(), ends), (starts[-1], len(slots)))


def unspanned(counts: Array, phi: Array) -> Callable[[Array], Array]:
    """The projection that takes a constant and φ out of standardized errors in the log counts."""
    root = np.sqrt(counts + 0.5)
    basis = linalg.orth(np.column_stack([root, root[:, None] * phi]), rcond=1e-9)
    return lambda errors: errors - basis @ (basis.T @ errors)


def masses(logits: Array) -> Array:
    """In proportion to the probabilities over the last axis, in place. None underflows to 0."""
    _shift(logits)
    return np.exp(logits, out=logits)


def log_softmax_at(logits: Array, states: Array) -> Array:
    """The log-probability of one state in each row, in float64. The logits are used up."""
    picked = logits[*np.indices(logits.shape[:-1], sparse=True), states].astype(float)
    peak = _shift(logits)
    log_z = peak + np.log(np.exp(logits, out=logits).sum(-1), dtype=float)
    return (picked - log_z).clip(_least_logit(float), 0)


def _shift(logits: Array) -> Array | int:
    """Makes them safe to take exponentials of, in place, and gives what each row was lowered by."""
    if logits.max(initial=0) <= REACH and logits.min(initial=0) >= -REACH:
        return 0
    peak = logits.max(-1, keepdims=True)
    logits -= peak
    logits.clip(_least_logit(logits.dtype), 0, out=logits)
    return peak[..., 0]


def _least_logit(dtype: Any) -> float:
    return math.log(np.finfo(dtype).tiny) + 8  # with room to divide by their sum


def softmax(logits: Array) -> Array:
    """The probabilities over the last axis, in place."""
    logits = masses(logits)
    return np.divide(logits, logits.sum(-1, keepdims=True), out=logits)
