"""Between JAX and NumPy: running NumPy under `jit`, and knowing when float32 will not do."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.network.network import Network, per_network

_MOST_SDS_FROM_ZERO = 2**14  # float32 then resolves a thousandth of an sd
_MOST_STEPS_FROM_ZERO = 2**21  # and a quarter of a step
_LARGEST, _LARGEST_LOG = 1e30, 70  # float32 ends at 3e38, and this leaves room for the tails


def on_host(function: Callable[..., Array], dtype: Any, *columns: Any) -> Any:
    """A NumPy function that takes each row by itself, on flat columns, inside or outside a trace.

    JAX would compile such work again for each column, which takes longer than NumPy does.
    """

    def flattened(*arrays: Any) -> Array:
        flat = (np.asarray(array).ravel() for array in arrays)
        return function(*flat).astype(dtype).reshape(arrays[0].shape)

    if not any(isinstance(column, jax.core.Tracer) for column in columns):
        return flattened(*columns)
    result = jax.ShapeDtypeStruct(columns[0].shape, dtype)
    return jax.pure_callback(flattened, result, *columns, vmap_method="broadcast_all")


@contextlib.contextmanager
def usual_arithmetic() -> Iterator[None]:
    """Shields a verb from the caller's debugging settings: to us a NaN is a blank, not a fault."""
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),
    ):
        yield


def needs_numpy(net: Network, is_traced: bool) -> bool:
    """Whether continuous values must be handled in NumPy's float64, which `jit` cannot do."""
    names = _beyond_float32(net)
    if not names or jax.dtypes.canonicalize_dtype(float) == jnp.float64:
        return False
    if is_traced:
        raise InputError(
            f"{quoted(names[0])} is too far from 0, for its spread or its step, to be held in "
            "float32. Call this outside `jit` and `vmap`, or set JAX_ENABLE_X64=1."
        )
    return True


@per_network
def _beyond_float32(net: Network) -> list[str]:
    """The columns of numbers that float32 would blur or overflow."""
    reach: dict[str, float] = {}  # how far each column's values are from 0
    names = []
    for name, node in net.nodes.items():
        if ranges := node.column.ranges:
            reach[name] = max(abs(ranges.low[0]), abs(ranges.high[-1]))
            is_blurred = reach[name] > _MOST_STEPS_FROM_ZERO * ranges.step
            overflows = reach[name] > _LARGEST or ranges.step < 1 / _LARGEST
        elif not node.has_states:
            linear = net.linear(name)
            parents = np.array([reach[parent] for parent in node.regressors])
            by_group = np.abs(linear.intercept) + np.abs(linear.slopes) @ parents + linear.sd
            reach[name] = by_group.max()
            is_blurred = (by_group > _MOST_SDS_FROM_ZERO * linear.sd).any()
            overflows = reach[name] > (_LARGEST if node.kind == "normal" else _LARGEST_LOG)
        else:
            continue
        if is_blurred or overflows:
            names.append(name)
    return names
