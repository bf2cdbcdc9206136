"""Any network as a NumPyro model function: the definition that the fast paths are held to."""

import contextlib
import functools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.ops.indexing import Vindex

from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.families.continuous import Linear
from ihh_er.families.node import Node
from ihh_er.generative.arguments import observed_rows, row_count
from ihh_er.generative.distributions import LogNormalOrZero, OverStates
from ihh_er.network.network import Network, check_network
from ihh_er.network.posterior import all_sites, by_column
from ihh_er.tables.encode import common_shape

Model = Callable[..., dict[str, jax.Array]]

_PLATE = "ihh_er_row"


def numpyro_model(net: Network, *, priors: bool = False) -> Model:
    """The network as an ordinary NumPyro model function, `model(rows=None, n=None, params=None)`.

    It has a site for each column, named after it, and returns their values. Called bare it is one
    row. With `rows`, a dict as from `encode`, those columns are observed; with `n`, it draws that
    many rows. Both put the columns in a plate. A blank can be observed only where it is a state.

    The parameters are "NAME.table" for a table, "NAME.intercepts" and "NAME.weights" for a
    regression, and "NAME.intercept", "NAME.slopes", "NAME.sd" and "NAME.zero", in the data's units,
    for a normal or lognormal column. `params` is a dict that sets those of some columns, as a prior
    of your own would, and they become deterministic sites. In a site, "/" is written "_".

    Args:
        priors: Draw the other parameters from the network's prior, so that NUTS and SVI can infer
            them from `rows`. `with_posterior` takes the result.
    """
    check_network(net)
    if priors and (not net.prior or any(x.is_drawn for x in net.families.values())):
        raise InputError(
            "`priors=True` needs a network that was fitted with a prior above 0. For any other, "
            "draw the parameters in a model of your own, and pass them to this one as `params`."
        )
    sites = [_PLATE, *(node.site() for node in net.nodes.values())]
    sites += all_sites(net) if priors else []
    name, uses = Counter(sites).most_common(1)[0]
    if uses > 1:
        raise InputError(f"Two sites of the model would be named {quoted(name)}. Rename a column.")
    return functools.partial(_model, net, priors)


def _model(
    net: Network,
    priors: bool,
    rows: Mapping[str, Any] | None = None,
    n: int | None = None,
    params: Mapping[str, Any] | None = None,
) -> dict[str, jax.Array]:
    parameters = _given_parameters(net, params) if params is not None else {}
    for name, node in net.nodes.items():
        if priors and name not in parameters:
            parameters[name] = net.families[name].sample_prior(node)
    observed = observed_rows(net, rows) if rows is not None else {}
    is_plated = observed or n is not None
    values, states = {}, dict[str, jax.Array]()
    with numpyro.plate(_PLATE, _plate_size(observed, n)) if is_plated else contextlib.nullcontext():
        for name, node in net.nodes.items():
            given_parents = conditional(net, name, states, parameters.get(name, {}))
            values[name] = numpyro.sample(node.site(), given_parents, obs=observed.get(name))
            states[name] = node.column.to_states(jnp.asarray(values[name]), jnp)
    return OrderedDict((name, values[name]) for name in net.columns)


def conditional(
    net: Network, name: str, states: Mapping[str, Any], given: Mapping[str, Any]
) -> dist.Distribution:
    """p(column | its parents' states), under the parameters that are `given` or else its own."""
    node, column = net.nodes[name], net.columns[name]
    if node.has_states:
        over_states = net.discrete(name).distribution(node, node.parent_states(states), given)
        is_plain = column.is_categorical and not column.has_blank_state
        return over_states if is_plain else OverStates(over_states, column)
    lines = Linear.of_sites(node, given, jnp) if given else net.linear(name)
    return _continuous(node, lines, states)


def _continuous(node: Node, lines: Linear, states: Mapping[str, Any]) -> dist.Distribution:
    def of_rows(parameter: Any) -> Any:
        return Vindex(jnp.asarray(parameter))[..., node.group(states), 0]

    slopes = Vindex(jnp.asarray(lines.slopes)[..., 0, :])[..., node.group(states), :]
    line = Linear(of_rows(lines.intercept), slopes, of_rows(lines.sd))
    mean, sd = line.location(node.covariates(states, jnp)), jnp.asarray(line.sd)
    if lines.zero is None:
        return dist.Normal(mean, sd)
    return LogNormalOrZero(of_rows(lines.zero), mean, sd)


def _given_parameters(net: Network, params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By column, checked, and recorded as sites so that they are among a run's draws."""
    if not isinstance(params, Mapping):
        raise InputError(f"`params` is a dict by site, not a {type(params).__name__}.")
    sites = all_sites(net)
    for key in params:
        if key not in sites:
            raise InputError(f"{quoted(key)} is not a parameter. {suggestion(key, sites)}")
    parameters = by_column(net, params)
    for name, given in parameters.items():
        node = net.nodes[name]
        for parameter, shape in net.families[name].parameter_shapes(node).items():
            site, value = node.site(parameter), jnp.asarray(given[parameter], float)
            if value.shape[value.ndim - len(shape) :] != shape:
                raise InputError(f"{quoted(site)} has the shape {value.shape}, and needs {shape}.")
            given[parameter] = numpyro.deterministic(site, value)
    return parameters


def _plate_size(observed: Mapping[str, Any], n: int | None) -> int:
    """One observed row, such as {"Day": 6}, holds for all `n`."""
    size = math.prod(common_shape(observed)) if observed else 1
    if n is not None and size not in (1, row_count(n, 1)):
        raise InputError(f"`n` is {n:,}, but there are {size:,} rows. Leave `n` out.")
    return size if n is None else int(n)
