"""Whether JAX's floats can hold a network's continuous columns."""

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.errors import InputError, quoted
from ihh_er.network.network import Network, per_network

_MOST_SDS_FROM_ZERO = 2**14  # float32 then resolves a thousandth of an sd


def needs_numpy(net: Network, traced: bool) -> bool:
    """Whether continuous values must be handled in NumPy's float64, which `jit` cannot do."""
    names = _beyond_float32(net)
    if not names or jax.dtypes.canonicalize_dtype(float) == jnp.float64:
        return False
    if traced:
        raise InputError(
            f"{quoted(names[0])} is too far from 0, for its spread, to be held in float32. Call "
            "this outside `jit` and `vmap`, or set JAX_ENABLE_X64=1."
        )
    return True


@per_network
def _beyond_float32(net: Network) -> list[str]:
    reach: dict[str, float] = {}
    names = []
    for name, node in net.nodes.items():
        if not node.size:
            linear = net.linear(name)
            parents = np.array([reach[parent] for parent in node.regressors])
            size = np.abs(linear.intercept) + np.abs(linear.slopes) @ parents + linear.sd
            reach[name] = size.max()
            out_of_range = reach[name] > (1e30 if node.kind == "normal" else 70)
            if out_of_range or (size > _MOST_SDS_FROM_ZERO * linear.sd).any():
                names.append(name)
    return names
