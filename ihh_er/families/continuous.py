"""The conditional of a normal or lognormal column, which is linear in its regressors.

Methods that take `xp` run on NumPy or on jax.numpy.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, length
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Draws, Family, Rng, Saved, check_array
from ihh_er.regression.features import Features

_LARGEST_LOG = 600  # float64 ends at exp(709), and this leaves room to add such numbers up


class Linear(NamedTuple):
    """y ~ Normal(intercept + slopes . x, sd), for G parent combinations and D parameter draws.

    In a lognormal column that describes log y, and y is exactly 0 with probability `zero`.
    """

    intercept: Array  # (G, D)
    slopes: Array  # (G, D, regressors)
    sd: Array  # (G, D)
    zero: Array | None = None  # (G, D)

    @classmethod
    def of_sites(cls, node: Node, sites: Mapping[str, Any], xp: Any = np) -> "Linear":
        """With the shape (..., G, 1), from values whose last axes are `parameter_shapes`."""
        sd = sites["sd"]
        shape = (*sd.shape[: sd.ndim - len(node.shape)], math.prod(node.shape), 1)

        def flat(name: str, *more: int) -> Any:
            leading = sites[name].shape[: sites[name].ndim - len(node.shape) - len(more)]
            return sites[name].reshape(*leading, *shape[-2:], *more)

        slopes = flat("slopes", len(node.regressors)) if node.regressors else xp.zeros((*shape, 0))
        return cls(flat("intercept"), slopes, flat("sd"), flat("zero") if "zero" in sites else None)

    def map(self, change: Callable[[Array], Array]) -> "Linear":
        return Linear._make(x if x is None else change(x) for x in self)

    def at(self, group: Any, xp: Any = np, draw: int = 0) -> "Linear":
        """One draw's parameters for each row's group, which the methods below take."""
        return self.map(lambda x: xp.asarray(x)[group, draw])

    def location(self, x: Sequence[Any]) -> Any:
        return self.intercept + sum(self.slopes[..., i] * values for i, values in enumerate(x))

    def value(self, x: Sequence[Any], normal: Any, uniform: Any, xp: Any = np) -> Any:
        """The column's value, from a standard normal draw and a uniform one."""
        value = self.location(x) + self.sd * xp.asarray(normal, self.sd.dtype)
        if self.zero is None:
            return value
        is_zero = xp.asarray(uniform) + 2**-24 < self.zero  # in float32, `uniform` can be exactly 0
        return xp.where(is_zero, 0, xp.exp(value))

    def mean(self, x: Sequence[Array]) -> Array:
        if self.zero is None:
            return self.location(x)
        log_mean = np.minimum(self.location(x) + self.sd**2 / 2, _LARGEST_LOG)
        return (1 - self.zero) * np.exp(log_mean)

    def residual(self, y: Array, x: Sequence[Array]) -> Array:
        """In standard deviations, on the linear scale. That of a lognormal's zero is 0."""
        if self.zero is None:
            return (y - self.location(x)) / self.sd
        return np.where(y > 0, np.log(np.where(y > 0, y, 1)) - self.location(x), 0) / self.sd

    def log_density(self, y: Any, x: Sequence[Any], xp: Any = np) -> Any:
        latent = y if self.zero is None else xp.log(xp.where(y > 0, y, 1))
        z = (latent - self.location(x)) / self.sd
        normal = -(z**2) / 2 - xp.log(self.sd * math.sqrt(2 * math.pi))
        if self.zero is None:
            return normal
        return xp.where(y > 0, normal, 0) + log_hurdle(y, self.zero, xp)


def log_hurdle(y: Any, zero: Any, xp: Any = np) -> Any:
    """What a lognormal value adds to the normal log-density of its logarithm."""
    with np.errstate(divide="ignore"):
        positive = xp.log1p(-zero) - xp.log(xp.where(y > 0, y, 1))
        return xp.where(y > 0, positive, xp.where(y == 0, xp.log(zero), -xp.inf))


class Continuous(Family):
    """All that follows from its line, and from draws of that, is worked out here."""

    form = ""

    @property
    @abstractmethod
    def linear(self) -> Linear:
        """The point estimate, as one draw."""

    @abstractmethod
    def draw(self, draws: Draws) -> Linear: ...

    @property
    def draw_size(self) -> int:
        return self.linear.sd.size * (self.linear.slopes.shape[-1] + 2) ** 2

    def log_prob(self, node: Node, rows: Rows) -> Array:
        line = self.linear.at(node.group(rows))
        return line.log_density(rows[node.name], node.covariates(rows))

    def sample(self, node: Node, rows: Rows, n: int, rng: Rng) -> Array:
        line = self.linear.at(node.group(rows))
        return line.value(node.covariates(rows), rng.standard_normal(n), rng.random(n))

    def shifts(self, node: Node, rows: Rows, influence: Array, draws: Draws) -> Array:
        lines, estimate = self.draw(draws), self.log_prob(node, rows)
        group = np.broadcast_to(node.group(rows), length(rows))
        y, x = rows[node.name], node.covariates(rows)
        changes = (lines.at(group, draw=i).log_density(y, x) - estimate for i in range(draws.n))
        return np.nan_to_num(np.transpose([change @ influence for change in changes]))

    def at_one_draw(self, node: Node, rng: Rng) -> Family:
        return DrawnLinear(*self.draw(Draws.of(rng, 1)))

    def parameter_shapes(self, node: Node) -> dict[str, tuple[int, ...]]:
        shapes = {"intercept": node.shape, "sd": node.shape}
        if node.regressors:
            shapes["slopes"] = (*node.shape, len(node.regressors))
        if node.kind == "lognormal":
            shapes["zero"] = node.shape
        return shapes

    def as_sites(self, node: Node, line: Linear) -> dict[str, Any]:
        """A line that was drawn from the prior, as deterministic sites in the data's units."""
        import numpyro

        plates = line.sd.shape[:-2]
        return {
            x: numpyro.deterministic(node.site(x), getattr(line, x).reshape((*plates, *shape)))
            for x, shape in self.parameter_shapes(node).items()
        }

    def with_draws(self, node: Node, draws: Mapping[str, Array]) -> Family:
        by_draw = Linear.of_sites(node, draws)  # (draws, groups, 1)
        return DrawnLinear(*by_draw.map(lambda x: x[:, :, 0].swapaxes(0, 1)))

    def summary(self, node: Node, posterior: Self) -> pd.DataFrame:
        line = self.linear
        zero = [] if line.zero is None else [line.zero]
        values = np.hstack([*zero, line.intercept, line.slopes[:, 0], line.sd])
        return node.frame(values, line_headings(node))


def line_headings(node: Node) -> list[str]:
    """What a frame calls each parameter: any chance of a zero, the intercept, slopes and the sd."""
    slopes = [f"slope on {parent}" for parent in node.regressors]
    headings = ["intercept" if slopes else "mean", *slopes, "sd"]
    return ["P(0)", *(f"log {x}" for x in headings)] if node.kind == "lognormal" else headings


def as_continuous(family: Family) -> Continuous:
    """The family of a column that has no states."""
    assert isinstance(family, Continuous)
    return family


class Expected(NamedTuple):
    """Rows of a continuous family that are known up to a normal distribution, as EM gives them."""

    group: Array
    values: list[Array]  # the regressors, and then the column on its linear scale
    weights: Array
    covariance: Array  # (rows, values, values)
    is_zero: Array


class Conjugate(Counted, Continuous):
    """A continuous family whose statistics are moments, so that EM can add blanks to them."""

    @classmethod
    @abstractmethod
    def expected(cls, node: Node, rows: Expected) -> Self:
        """The statistics that such rows are expected to add."""


@dataclass(frozen=True, eq=False)
class DrawnLinear(Continuous):
    """Draws of a normal or lognormal column, shaped as in `Linear`. One draw is a given line."""

    tag, is_drawn = "line of draws", True
    intercept: Array
    slopes: Array
    sd: Array
    zero: Array | None = None

    @property
    def _lines(self) -> Linear:
        return Linear(self.intercept, self.slopes, self.sd, self.zero)

    def check(self, node: Node) -> None:
        groups = math.prod(node.shape)
        shape = groups, max(self.sd.size // groups, 1)
        check_array("intercept", self.intercept, shape, signed=True)
        check_array("slopes", self.slopes, (*shape, len(node.regressors)), signed=True)
        check_array("sd", self.sd, shape)
        if not self.sd.all():
            raise ValueError('"sd" must be above 0')
        if (self.zero is None) != (node.kind == "normal"):
            raise ValueError('a lognormal column has a "zero", and a normal one has none')
        if self.zero is not None:
            check_array("zero", np.minimum(self.zero, 1 - self.zero), shape)

    @cached_property
    def linear(self) -> Linear:
        """The draws averaged by their precision, 1 / sd², as the conjugate estimate is.

        A plain mean would not do: in a group of a few rows, the posterior has none.
        """
        if self.sd.shape[1] == 1:
            return self._lines
        least = self.sd.min(1, keepdims=True)
        precision = (least / self.sd) ** 2
        weights = precision / precision.sum(1, keepdims=True)
        return Linear(
            (weights * self.intercept).sum(1, keepdims=True),
            (weights[..., None] * self.slopes).sum(1, keepdims=True),
            least / np.sqrt(precision.mean(1, keepdims=True)),
            None if self.zero is None else self.zero.mean(1, keepdims=True),
        )

    def tempered(self, effect: float) -> Self:
        """Draws that were made elsewhere are taken as they are."""
        return self

    def draw(self, draws: Draws) -> Linear:
        picks = draws.picks(self.sd.shape[1])
        return self._lines.map(lambda x: x[:, picks])

    def saved(self) -> dict[str, Any]:
        return self._lines._asdict()

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        zero = None if saved["zero"] is None else np.array(saved["zero"], float)
        intercept, slopes, sd = (np.array(saved[x], float) for x in ("intercept", "slopes", "sd"))
        return cls(intercept, slopes, sd, zero)
