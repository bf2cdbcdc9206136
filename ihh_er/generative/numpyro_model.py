"""Any network as a NumPyro model function: the definition that the fast paths are held to."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ihh_er.base.arrays import first, is_blank, length
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.categorical import Categorical
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.node import Node
from ihh_er.families.normal import Linear, Normal
from ihh_er.generative.keys import row_count
from ihh_er.network.network import Network, check_network
from ihh_er.tables.encode import checked_rows

Model = Callable[..., dict[str, jax.Array]]


class LogNormalOrZero(dist.Distribution):
    """Exactly 0 with probability `zero`, and otherwise LogNormal(loc, scale)."""

    support = dist.constraints.nonnegative
    pytree_data_fields = ("zero", "loc", "scale")

    def __init__(self, zero: jax.Array, loc: jax.Array, scale: jax.Array) -> None:
        self.zero, self.loc, self.scale = jnp.broadcast_arrays(zero, loc, scale)
        super().__init__(batch_shape=self.loc.shape)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        whether, how_much = jax.random.split(key)
        value = dist.LogNormal(self.loc, self.scale).sample(how_much, sample_shape)
        return jnp.where(jax.random.bernoulli(whether, self.zero, value.shape), 0, value)

    def log_prob(self, value: jax.Array) -> jax.Array:
        log = jnp.log(jnp.where(value > 0, value, 1))
        density = dist.Normal(self.loc, self.scale).log_prob(log) - log
        otherwise = jnp.where(value == 0, jnp.log(self.zero), -jnp.inf)
        return jnp.where(value > 0, jnp.log1p(-self.zero) + density, otherwise)


def numpyro_model(net: Network, *, priors: bool = False) -> Model:
    """The network as an ordinary NumPyro model function, `model(rows=None, n=None)`.

    It has a site per column, named after it, and returns their values. Called bare it is one
    row. With `rows`, a dict of codes without blanks, those columns are observed; with `n`, it
    draws that many rows. Both put the columns in a plate.

    Args:
        priors: Draw the parameters from the network's prior, so that NUTS and SVI can infer them
            from `rows`. The sites are "NAME/table" for a categorical column, and "NAME/variance",
            "NAME/coefficients" (in standard units) and "NAME/zero" for a continuous one.
    """
    check_network(net)
    if priors and not net.prior:
        raise InputError("`priors=True` needs a network that was fitted with a prior above 0.")

    def model(rows: Mapping[str, Any] | None = None, n: int | None = None) -> dict[str, jax.Array]:
        parameters = {
            name: _drawn(net, name) if priors else _estimated(net, name) for name in net.nodes
        }
        observed = _observed(net, rows) if rows is not None else {}

        def columns() -> dict[str, jax.Array]:
            values: dict[str, jax.Array] = {}
            for name, node in net.nodes.items():
                conditional = distribution(node, parameters[name], values)
                values[name] = numpyro.sample(name, conditional, obs=observed.get(name))
            return values

        if not observed and n is None:
            return columns()
        with numpyro.plate("(rows)", length(observed) if observed else row_count(n, 1)):
            return columns()

    return model


def distribution(node: Node, parameters: Any, values: Mapping[str, Any]) -> dist.Distribution:
    """p(node | its parents' values), from a table or a `Linear`."""
    group = group_of(node.groups, node.shape, values)
    if node.size:
        return dist.Categorical(jnp.asarray(parameters).reshape(-1, node.size)[group])
    intercept, slopes, sd, zero = parameters.at(group, jnp)
    mean = intercept + sum(slopes[..., i] * values[x] for i, x in enumerate(node.regressors))
    return dist.Normal(mean, sd) if zero is None else LogNormalOrZero(zero, mean, sd)


def group_of(parents: tuple[str, ...], shape: tuple[int, ...], values: Mapping[str, Any]) -> Any:
    """The position of the parents' codes among all their combinations."""
    group = np.zeros((), np.int32)  # wider than the codes
    for parent, size in zip(parents, shape, strict=True):
        group = group * size + values[parent]
    return group


def _observed(net: Network, rows: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(rows, Mapping):
        raise InputError("The model observes a dict of codes. Pass it `encode(net, data)`.")
    if any(isinstance(values, jax.core.Tracer) for values in rows.values()):
        return {net.graph.find(name): values for name, values in rows.items()}
    checked = checked_rows(net, rows)
    for name, values in checked.items():
        if (row := first(is_blank(values))) is not None:
            raise InputError(
                f"Row {row}, column {quoted(name)} is blank, and NumPyro cannot observe a blank. "
                "Pass complete rows; `fit` and `log_prob` handle the others."
            )
    return {n: jnp.asarray(x, int if net.nodes[n].size else float) for n, x in checked.items()}


def _estimated(net: Network, name: str) -> Any:
    return net.probabilities(name) if net.nodes[name].size else net.linear(name)


def _drawn(net: Network, name: str) -> Any:
    match net.statistics(name):
        case Categorical() as family:
            return _dirichlet(f"{name}/table", family)
        case Normal() as family:
            return _normal_inverse_gamma(name, family)
        case Lognormal(zeros=zeros, logs=logs):
            zero = _dirichlet(f"{name}/zero", zeros)[..., 1].reshape(-1, 1)
            return _normal_inverse_gamma(name, logs)._replace(zero=zero)


def _dirichlet(site: str, family: Categorical) -> Any:
    shape = family.counts.shape
    prior = dist.Dirichlet(jnp.full(shape, family.prior / shape[-1]))
    return numpyro.sample(site, prior.to_event())


def _normal_inverse_gamma(name: str, family: Normal) -> Linear:
    belief = family.prior_belief
    prior = dist.InverseGamma(belief.dof / 2, belief.squares / 2)
    variance = numpyro.sample(f"{name}/variance", prior.to_event())
    spread = jnp.sqrt(variance[:, None] / belief.precision.diagonal(axis1=1, axis2=2))
    coefficients = numpyro.sample(f"{name}/coefficients", dist.Normal(0, spread).to_event())
    return family.in_own_units(coefficients[:, None], jnp.sqrt(variance)[:, None])  # type: ignore[arg-type]
