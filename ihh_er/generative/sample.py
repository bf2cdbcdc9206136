"""`sample`: ancestral sampling from a network, or from its exact conditional."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_SAMPLED_CELLS
from ihh_er.families.normal import Linear
from ihh_er.generative.kernels import Packed, Stream
from ihh_er.generative.keys import check_key, row_count
from ihh_er.generative.numpyro_model import group_of
from ihh_er.generative.precision import needs_numpy
from ihh_er.inference.backward_sampling import Conditional, conditionals
from ihh_er.inference.evidence import Evidence, Values, read_evidence
from ihh_er.network.network import Network, check_network, per_network


def sample(
    key: jax.Array, net: Network, n: int, given: Values = None, do: Values = None
) -> dict[str, jax.Array]:
    """`n` independent rows, drawn exactly from the network or from its conditional.

    A label of probability 0 is never drawn. This works under `jit` and `vmap` over `key`.

    Args:
        given: What is seen: a label, a list of labels or a number for each column.
        do: What is set by intervention: a label or a number for each column.

    Returns:
        An array of shape (n,) for each column: int16 codes, or floats. If float32 would blur a
        continuous column, the continuous columns are NumPy float64 arrays.
    """
    n = _checked(key, net, n)
    evidence = read_evidence(net, given, do)
    chain, tables = _program(net, evidence)
    stream = Stream(key, len(chain), n, tables)
    xp = np if needs_numpy(net, stream.is_traced) else jnp
    rows: dict[str, Any] = {
        name: jnp.full(n, value, jnp.int16) if net.nodes[name].size else xp.full(n, value)
        for name, value in evidence.values
    }
    for i, step in enumerate(chain):
        if isinstance(step.parameters, Linear):
            shape = tuple(net.nodes[parent].size for parent in step.groups)
            group = group_of(step.groups, shape, rows)
            regressors = [rows[name] for name in step.regressors]
            rows[step.name] = _continuous(xp, step.parameters, group, regressors, *stream.noise(i))
        else:
            rows[step.name] = stream.codes(i, [rows[name] for name in step.groups])
    return {name: rows[name] for name in net.nodes}


def _checked(key: object, net: Network, n: int) -> int:
    check_key(key)
    check_network(net)
    n = row_count(n, least=0)
    if n * len(net.nodes) > MAX_SAMPLED_CELLS:
        raise InputError(
            f"{n:,} rows are more than one call holds, which is {MAX_SAMPLED_CELLS:,} cells. "
            "Draw blocks with split keys, or use `ihh-er sample`, which writes them as it goes."
        )
    return n


@per_network
def _program(net: Network, evidence: Evidence) -> tuple[list[Conditional], Packed]:
    chain = conditionals(net, evidence)
    tables = {i: x.parameters for i, x in enumerate(chain) if not isinstance(x.parameters, Linear)}
    return chain, Packed.of(tables)


def _continuous(
    xp: Any, linear: Linear, group: Any, regressors: list[Any], normal: Any, uniform: Any
) -> Any:
    """`xp` is NumPy or jax.numpy."""
    intercept, slopes, sd, zero = linear.at(group, xp)
    value = intercept + sd * xp.asarray(normal, sd.dtype)
    for i, regressor in enumerate(regressors):
        value += slopes[..., i] * regressor
    return value if zero is None else xp.where(xp.asarray(uniform) < zero, 0, xp.exp(value))
