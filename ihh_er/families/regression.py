"""The log-linear conditional: log p(y = k | parents) = θ_k + ψ(parents)ᵀ W φ(k) - log Z.

φ is the child's features, and ψ those of its parents. For a yes/no child this is logistic
regression. For a number, the parents tilt the column's own shape.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, distinct, read_only
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.categorical import counts_frame
from ihh_er.families.design import Design
from ihh_er.families.effects import effects_frame
from ihh_er.families.features import Features
from ihh_er.families.index import Index
from ihh_er.families.laplace import Laplace
from ihh_er.families.node import Node
from ihh_er.families.protocol import Discrete, Rng, Saved, check_array, pick_states
from ihh_er.families.slicer import Slicer

TABULATED_CELLS = 50_000  # a regression up to this size is looked up in its table
_MOST_LISTED = 1_000  # parent combinations
_IN_CACHE = 1 << 17  # logits
_LEAST_LOGIT = -700  # so that no probability underflows to 0


def check_factor(name: str, array: Array, shape: Sequence[int]) -> None:
    """A logit sums products of three such numbers, and must stay finite in float32."""
    check_array(name, array, shape, signed=True, largest=1e9)


def is_listed(node: Node) -> bool:
    """Whether a regression is small enough to show as a row for each combination of labels."""
    has_labels = all(node.columns[parent].is_categorical for parent in node.groups)
    return has_labels and math.prod(node.shape) <= _MOST_LISTED and node.cells <= TABULATED_CELLS


@dataclass(frozen=True, eq=False)
class Regression(Discrete):
    """The posterior mode under a normal prior on W, with the Laplace approximation around it.

    Attributes:
        intercepts: θ, with shape (states,). They make the child's margin the data's.
        weights: W, with shape (features of the parents, features of the child).
        prior_sd: The prior standard deviation of each weight.
        laplace: Of the weights, under a first row that stands for the intercepts.
        counts: The rows in each cell, if the regression `is_listed`.
    """

    tag = "regression"
    child: Features
    design: Design
    intercepts: Array
    weights: Array
    prior_sd: Array
    laplace: Laplace
    counts: Array | None

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(own.counts) for own in (*self.design.parents, self.child))

    def check(self, node: Node) -> None:
        if self._shape != (*node.shape, node.size):
            raise ValueError("its features are not those of its columns")
        if index := self.design.index:
            check_array("points", index.points, [sum(node.shape)], signed=True)
            check_array(
                "cuts",
                np.diff(index.cuts, prepend=index.cuts[:1]),
                [len(index.features.counts) - 1],
            )
        sizes = [len(own.counts) for own in self.design.sources]
        for own in (*self.design.sources, self.child):
            check_factor("smooth", own.matrix, (len(own.counts), len(own.is_curved)))
            check_array("counts", own.counts, own.counts.shape)
        for parent, states in (condition for rule in self.design.rules for condition in rule):
            if not (0 <= parent < len(sizes) and set(states) <= set(range(sizes[parent]))):
                raise ValueError("a rule names a parent or a state that it does not have")
        d, p = self.design.size, self.child.as_child.shape[1]
        check_factor("intercepts", self.intercepts, [node.size])
        check_factor("weights", self.weights, (d, p))
        check_array("prior_sd", self.prior_sd, (d, p))
        across = 1 if self.laplace.right.size == 1 else p
        down = (d + 1) * p // across
        check_array("left", self.laplace.left, (down, down), signed=True)
        check_array("sd", self.laplace.sd, (down, across))
        check_array("right", self.laplace.right, (across, across), signed=True)
        if self.counts is not None:
            check_array("counts", self.counts, self._shape)

    def logits(self, parents: Sequence[Any], xp: Any = np, dtype: Any = None) -> Any:
        """Shape (..., states). `xp` is NumPy or jax.numpy."""
        tilt = self.design.times(xp.asarray(self.weights, dtype), parents, xp)
        # In memory the states come first, since NumPy is slow to reduce over a short last axis.
        logits = xp.asarray(self.child.as_child, dtype) @ tilt.reshape(-1, tilt.shape[-1]).T
        logits += xp.asarray(self.intercepts, dtype)[:, None]
        return logits.T.reshape(*tilt.shape[:-1], len(logits))

    def probabilities(self, parents: Sequence[Array]) -> Array:
        masses = _masses(self.logits(parents))
        return np.divide(masses, masses.sum(-1, keepdims=True), out=masses)

    @cached_property
    def table(self) -> Array:
        if math.prod(self._shape) > MAX_TABLE_CELLS:
            raise InputError(
                f"As a table, this regression would have {math.prod(self._shape):,} cells, and the "
                f"limit is {MAX_TABLE_CELLS:,}."
            )
        every = np.indices(self._shape[:-1], sparse=True)
        return read_only(np.ascontiguousarray(self.probabilities(every)))

    def cells(self, slicer: Slicer, rows: Rows) -> Array:
        if math.prod(self._shape) <= TABULATED_CELLS:
            return super().cells(slicer, rows)
        *parents, child = slicer.states(rows)
        masses = _masses(self.logits(parents))
        return np.take_along_axis(masses, child[..., None], -1)[..., 0] / masses.sum(-1)

    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        if math.prod(node.shape) <= n and node.cells <= MAX_TABLE_CELLS:
            return super().sample(node, rows, n, rng)
        parents, uniform = [rows[name] for name in node.groups], rng.random(n).astype(np.float32)
        step, states = max(_IN_CACHE // node.size, 500), np.empty(n, np.int16)
        for part in (slice(start, start + step) for start in range(0, n, step)):
            masses = _masses(self.logits([own[part] for own in parents], dtype=np.float32))
            states[part] = pick_states(masses, uniform[part])
        return states

    @property
    def draw_size(self) -> int:
        return 4 * self.laplace.sd.size

    def tempered(self, effect: float) -> Self:
        laplace = replace(self.laplace, sd=self.laplace.sd * math.sqrt(effect))
        return replace(
            self, laplace=laplace, child=replace(self.child, counts=self.child.counts / effect)
        )

    def errors(self, rng: Rng, n: int) -> tuple[Array, Array]:
        """`n` posterior draws of the errors in θ and W: shapes (n, states) and (n, *W.shape).

        The Laplace approximation covers θ along the child's features. In the directions that those
        leave out, each state's log count has its own independent error.
        """
        phi = self.child.as_child
        noise = rng.standard_normal((n, *self.laplace.sd.shape))
        joint = self.laplace.errors(noise).reshape(n, -1, phi.shape[1])
        root = np.sqrt(self.child.counts + 0.5)
        own = rng.standard_normal((len(root), n))
        spanned = np.column_stack([root, root[:, None] * phi])
        own -= spanned @ np.linalg.lstsq(spanned, own, rcond=1e-9)[0]
        return joint[:, 0] @ phi.T + own.T / root, joint[:, 1:]

    def logit_errors(self, parents: Sequence[Array], rng: Rng, n: int) -> Array:
        """`n` posterior draws of the error in `logits`, with shape (..., n, states)."""
        intercepts, weights = self.errors(rng, n)
        tilt = np.tensordot(self.design.matrix(parents)[..., 1:], weights, (-1, 1))
        return np.tensordot(tilt, self.child.as_child, (-1, 1)) + intercepts

    def draw_probabilities(self, parents: Sequence[Array], rng: Rng, n: int) -> Array:
        """An error d in a log-probability scales it by (1 + d/3)³, and not by exp(d).

        The two agree where the data is plentiful. Where a probability rests on a few rows, its
        posterior is close to a gamma distribution, whose cube root is nearly normal (Wilson and
        Hilferty 1931). With exp(d), draws would make common what no row shows.
        """
        estimate, errors = self.probabilities(parents), self.logit_errors(parents, rng, n)
        errors -= errors @ estimate[..., None]
        root = np.maximum(1 + errors / 3, 1e-3, out=errors)
        drawn = root * root * root * estimate[..., None, :]
        return drawn / drawn.sum(-1, keepdims=True)

    def shifts(self, node: Node, rows: Rows, influence: Array, rng: Rng, n: int) -> Array:
        parents, group = distinct({name: rows[name] for name in node.groups})
        expected, phi = self.probabilities([*parents.values()]), self.child.as_child
        psi = self.design.matrix([*parents.values()])[:, 1:]
        residuals = phi[rows[node.name]] - (expected @ phi)[group]
        surprise = np.empty((influence.shape[1], node.size))
        slopes = np.empty((influence.shape[1], self.weights.size))
        for i, own in enumerate(influence.T):
            used = np.flatnonzero(own)
            slopes[i] = (psi[group[used]].T @ (residuals[used] * own[used, None])).ravel()
            surprise[i] = np.bincount(rows[node.name], own, node.size)
        surprise -= np.array([np.bincount(group, own) for own in influence.T]) @ expected
        intercepts, weights = self.errors(rng, n)
        return surprise @ intercepts.T + slopes @ weights.reshape(n, -1).T

    def summary(self, node: Node) -> pd.DataFrame:
        return super().summary(node) if is_listed(node) else effects_frame(node, self)

    def row_counts(self, node: Node) -> pd.DataFrame | None:
        return None if self.counts is None else counts_frame(node, self.counts)

    def features(self, node: Node) -> dict[str, Features]:
        return dict(zip(node.members, (*self.design.parents, self.child), strict=True))

    def saved(self) -> dict[str, Any]:
        own = {key: getattr(self, key) for key in ("intercepts", "weights", "prior_sd", "counts")}
        return own | {
            "rules": self.design.rules,
            "index": self.design.index and self.design.index.saved(),
            "laplace": self.laplace.saved(),
        }

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        rules = tuple(
            tuple((int(parent), tuple(map(int, states))) for parent, states in rule)
            for rule in saved["rules"]
        )
        return cls(
            child=features[node.name],
            design=Design(
                tuple(features[parent] for parent in node.groups),
                rules,
                saved["index"] and Index.restored(saved["index"]),
            ),
            intercepts=np.array(saved["intercepts"]),
            weights=np.array(saved["weights"]),
            prior_sd=np.array(saved["prior_sd"]),
            laplace=Laplace.restored(saved["laplace"]),
            counts=None if saved["counts"] is None else np.array(saved["counts"]),
        )


def _masses(logits: Array) -> Array:
    """In proportion to the probabilities over the last axis, in place."""
    logits -= logits.max(-1, keepdims=True)
    if logits.min(initial=0) < _LEAST_LOGIT:
        np.maximum(logits, _LEAST_LOGIT, out=logits)
    return np.exp(logits, out=logits)
