"""A fitted regression: log p(y = k | parents) = θ_k + ψ(parents)ᵀ W φ(k) - log Z.

φ is the child's features, and ψ those of its parents. For a yes/no child this is logistic
regression. For a number, the parents tilt the column's own shape.
"""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg

from ihh_er.base.arrays import Array, Value, distinct
from ihh_er.regression.design import Design
from ihh_er.regression.features import Features


class Coefficients(NamedTuple):
    """θ with the shape (..., states), and W with (..., features of the parents, of the child)."""

    intercepts: Any
    weights: Any


@dataclass(frozen=True, eq=False)
class Laplace(Value):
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
class LogLinear(Value):
    """The posterior mode under a normal prior on W, with the Laplace approximation around it.

    Attributes:
        intercepts: θ. They make the child's margin the data's.
        weights: W.
        prior_sd: The prior standard deviation of each weight.
        laplace: Of the weights, under a first row that stands for the intercepts.
    """

    child: Features
    design: Design
    intercepts: Array
    weights: Array
    prior_sd: Array
    laplace: Laplace

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.intercepts, self.weights)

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
        intercepts, weights = (xp.asarray(x, dtype) for x in coefficients or self.coefficients)
        if weights.ndim == 2:
            tilt = self.design.times(weights, parents, xp)
        else:
            psi = self.design.times(xp.eye(self.design.size), parents, xp)
            tilt = xp.einsum("...d,...dp->...p", psi, weights, optimize=True)
        # In memory the states come first, since NumPy is slow to reduce over a short last axis.
        by_state = xp.asarray(self.child.as_child, dtype) @ tilt.reshape(-1, tilt.shape[-1]).T
        return by_state.T.reshape(*tilt.shape[:-1], self.child.states) + intercepts

    def tempered(self, effect: float) -> Self:
        """With the errors that it would have from `effect` times fewer rows."""
        laplace = replace(self.laplace, sd=self.laplace.sd * math.sqrt(effect))
        child = replace(self.child, counts=self.child.counts / effect)
        return replace(self, laplace=laplace, child=child)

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
        return Coefficients(intercepts, joint[:, 1:])

    def gradients(self, parents: Sequence[Array], child: Array, influence: Array) -> Coefficients:
        """Of `influence.T @ log p(rows)`, with a first axis for each column of `influence`."""
        unique, group = distinct(dict(enumerate(parents)))  # type: ignore[arg-type]
        groups, phi = list(unique.values()), self.child.as_child
        expected = softmax(self.logits(groups))
        psi, residuals = self.design.matrix(groups)[:, 1:], phi[child] - (expected @ phi)[group]
        of_intercepts, of_weights = [], []
        for weights in influence.T:
            used = np.flatnonzero(weights)
            observed = np.bincount(child, weights, self.child.states)
            of_intercepts.append(observed - np.bincount(group, weights) @ expected)
            of_weights.append(psi[group[used]].T @ (residuals[used] * weights[used, None]))
        return Coefficients(np.array(of_intercepts), np.array(of_weights))


def unspanned(counts: Array, phi: Array) -> Callable[[Array], Array]:
    """The projection that takes a constant and φ out of standardized errors in the log counts."""
    root = np.sqrt(counts + 0.5)
    basis = linalg.orth(np.column_stack([root, root[:, None] * phi]), rcond=1e-9)
    return lambda errors: errors - basis @ (basis.T @ errors)


def masses(logits: Array) -> Array:
    """In proportion to the probabilities over the last axis, in place. None underflows to 0."""
    least = math.log(np.finfo(logits.dtype).tiny) + 8  # with room to divide by their sum
    logits -= logits.max(-1, keepdims=True)
    if logits.min(initial=0) < least:
        np.maximum(logits, least, out=logits)
    return np.exp(logits, out=logits)


def softmax(logits: Array) -> Array:
    """The probabilities over the last axis, in place."""
    logits = masses(logits)
    return np.divide(logits, logits.sum(-1, keepdims=True), out=logits)
