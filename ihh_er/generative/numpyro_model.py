"""Any network as a NumPyro model function: the definition that the fast paths are held to."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro

from ihh_er.base.arrays import first, is_blank
from ihh_er.base.errors import InputError, quoted
from ihh_er.generative.conditionals import conditional, draw_parameters
from ihh_er.generative.keys import row_count
from ihh_er.network.network import Network, check_network
from ihh_er.tables.encode import checked_rows, common_shape

Model = Callable[..., dict[str, jax.Array]]


def numpyro_model(net: Network, *, priors: bool = False) -> Model:
    """The network as an ordinary NumPyro model function, `model(rows=None, n=None)`.

    It has a site per column, named after it, and returns their values. Called bare it is one
    row. With `rows`, a dict as from `encode`, those columns are observed; with `n`, it draws that
    many rows. Both put the columns in a plate. A blank can be observed only where it is a state.

    Args:
        priors: Draw the parameters from the network's prior, so that NUTS and SVI can infer them
            from `rows`. The sites are "NAME/table" for a table, "NAME/intercepts" and
            "NAME/weights" for a regression, and "NAME/variance", "NAME/coefficients" (in standard
            units) and "NAME/zero" for a normal or lognormal column.
    """
    check_network(net)
    if priors and not net.prior:
        raise InputError("`priors=True` needs a network that was fitted with a prior above 0.")

    def model(rows: Mapping[str, Any] | None = None, n: int | None = None) -> dict[str, jax.Array]:
        drawn = {name: draw_parameters(name, own) for name, own in net.families.items() if priors}
        observed = _observed(net, rows) if rows is not None else {}

        def columns() -> dict[str, jax.Array]:
            values, states = {}, dict[str, jax.Array]()
            for name, node in net.nodes.items():
                given_parents = conditional(node, net.families[name], states, drawn.get(name))
                values[name] = numpyro.sample(name, given_parents, obs=observed.get(name))
                states[name] = node.column.to_states(jnp.asarray(values[name]), jnp)
            return {name: values[name] for name in net.columns}

        if not observed and n is None:
            return columns()
        with numpyro.plate("(rows)", _plate_size(observed, n)):
            return columns()

    return model


def _plate_size(observed: Mapping[str, Any], n: int | None) -> int:
    """One observed row, such as {"Day": 6}, holds for all `n`."""
    size = math.prod(common_shape(observed)) if observed else 1
    if n is not None and size not in (1, row_count(n, 1)):
        raise InputError(f"`n` is {n:,}, but there are {size:,} rows. Leave `n` out.")
    return size if n is None else int(n)


def _observed(net: Network, rows: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(rows, Mapping):
        raise InputError("The model observes a dict of codes. Pass it `encode(net, data)`.")
    if any(isinstance(values, jax.core.Tracer) for values in rows.values()):
        return {net.graph.find(name): values for name, values in rows.items()}
    checked = checked_rows(net, rows)
    for name, values in checked.items():
        if not net.columns[name].has_blank_state and (row := first(is_blank(values))) is not None:
            raise InputError(
                f"Row {row}, column {quoted(name)} is blank, and NumPyro cannot observe a blank. "
                "Pass complete rows; `fit` and `log_prob` handle the others."
            )
    return {n: jnp.asarray(x, int if net.columns[n].labels else float) for n, x in checked.items()}
