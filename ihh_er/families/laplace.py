"""The Laplace approximation to the posterior of a regression's weights."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ihh_er.base.arrays import Array, Value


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

    def saved(self) -> dict[str, Any]:
        """As float32 bytes in base64, since these are most of a model file's numbers."""
        return {
            key: {
                "shape": own.shape,
                "float32": base64.b64encode(own.astype("<f4").tobytes()).decode(),
            }
            for key, own in vars(self).items()
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        parts = {
            key: np.frombuffer(base64.b64decode(own["float32"]), "<f4").reshape(own["shape"])
            for key, own in saved.items()
        }
        return cls(**parts)

    def errors(self, noise: Array) -> Array:
        """The errors that standard normal noise of shape (..., *sd.shape) stands for."""
        return self.left @ (self.sd * noise) @ self.right.T

    def pull_back(self, gradient: Array) -> Array:
        """The transpose of `errors`: a gradient in the weights, as one in the noise."""
        return self.sd * (self.left.T @ gradient @ self.right)

    def variances(self) -> Array:
        """Of each weight's error."""
        return self.left**2 @ self.sd**2 @ self.right.T**2
