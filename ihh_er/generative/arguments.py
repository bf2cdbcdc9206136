"""The checks on what a sampler or a model function is given: its key, its size and its rows."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.arrays import BLANK, Array, first, is_blank
from ihh_er.base.errors import InputError, quoted
from ihh_er.network.network import Network
from ihh_er.tables.encode import check_dtype, checked_rows, common_shape


def check_key(key: object) -> None:
    if isinstance(key, jax.Array | np.ndarray):
        is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0
        if is_typed or (key.dtype == np.uint32 and key.ndim == 1):  # as from `PRNGKey`
            return
    raise InputError(
        "The first argument is one key, such as jax.random.key(0). For many, use `vmap`."
    )


def row_count(n: object, least: int) -> int:
    if not isinstance(n, int | np.integer) or n < least:
        raise InputError(f"`n` is a whole number of rows, {least} or more, not {n!r}.")
    return int(n)


def observed_rows(net: Network, rows: Mapping[str, Any]) -> dict[str, jax.Array]:
    """Flat columns of one length. A code out of range, or a blank that is not a state, raises."""
    if not isinstance(rows, Mapping):
        raise InputError("The model observes a dict of codes. Pass it `encode(net, data)`.")
    is_traced = any(isinstance(values, jax.core.Tracer) for values in rows.values())
    checked = _checked_when_run(net, rows) if is_traced else _checked(net, rows)
    return {
        name: jnp.asarray(values, int if net.columns[name].labels else float)
        for name, values in checked.items()
    }


def _checked(net: Network, rows: Mapping[str, Any]) -> dict[str, Any]:
    checked = checked_rows(net, rows)
    for name, values in checked.items():
        row = first(is_blank(values))
        if not net.columns[name].has_blank_state and row is not None:
            raise InputError(
                f"Row {row}, column {quoted(name)} is blank, and NumPyro cannot observe a blank. "
                'Pass complete rows, or fit with blanks = "state" in the spec.'
            )
    return checked


def _checked_when_run(net: Network, rows: Mapping[str, Any]) -> dict[str, Any]:
    """If any row turns out to be bad, they go back to the host, where `_checked` raises."""
    named = {net.graph.find(name): jnp.asarray(values) for name, values in rows.items()}
    shape = common_shape(named)
    flat = {name: jnp.broadcast_to(values, shape).ravel() for name, values in named.items()}
    is_bad = jnp.array(False)
    for name, values in flat.items():
        column = net.columns[name]
        check_dtype(column, values.dtype)
        if column.is_categorical:
            codes, least = values.astype(int), BLANK if column.has_blank_state else 0
            is_bad |= ((codes < least) | (codes >= len(column.labels))).any()
        elif not column.has_blank_state:
            is_bad |= jnp.isnan(values).any()

    def raise_by_numpy(is_bad: Array, rows: dict[str, Array]) -> Array:
        _checked(net, rows)
        return np.asarray(is_bad)

    def refuse() -> jax.Array:
        arguments = is_bad, jax.lax.stop_gradient(flat)
        return jax.pure_callback(raise_by_numpy, is_bad, *arguments, vmap_method="broadcast_all")

    refused = jax.lax.cond(is_bad, refuse, lambda: is_bad)
    # The values are made to depend on the check, or the compiler would drop it.
    return {name: jnp.where(refused, jnp.zeros_like(x), x) for name, x in flat.items()}
