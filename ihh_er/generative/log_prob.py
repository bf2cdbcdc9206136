"""`log_prob`: compiled kernels for complete rows, and elimination for the others."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ihh_er.base.arrays import BLANK, Array, take
from ihh_er.generative import whole_rows
from ihh_er.generative.host import needs_numpy, with_usual_arithmetic
from ihh_er.inference.questions.predict import score_rows, score_table
from ihh_er.network.network import Network, check_network
from ihh_er.tables.encode import check_dtype, checked_rows, common_shape
from ihh_er.tables.readers.sources import Data

if TYPE_CHECKING:
    from ihh_er.export.model import Export


@with_usual_arithmetic
def log_prob(net: "Network | Export", rows: Mapping[str, Any] | Data) -> Any:
    """The log-probability of each row under a network, or of each person under an `Export`.

    A network sums out absent columns, and blanks unless they are a state. An impossible row scores
    -inf, and a number contributes its density. A row that lacks many parents of a regression is
    scored by sampling, and a warning goes to the "ihh_er" log.

    Args:
        rows: A frame or a path, which holds labels and gives a NumPy float64 array. Or a dict of
            arrays that broadcast together, which holds codes and gives a JAX array. There a blank
            is -1 or NaN, and a code out of range raises, or scores -inf under `jit` and `vmap`.
            For an export's model, files or frames like the real ones, which give a Series that is
            indexed by the person's key.
    """
    if not isinstance(net, Network):
        return _of_people(net, rows)
    if not isinstance(rows, Mapping):
        return score_table(net, rows)
    columns = {
        net.graph.find(name): values if isinstance(values, jax.Array) else np.asarray(values)
        for name, values in rows.items()
    }
    shape = common_shape(columns)
    for name, values in columns.items():
        check_dtype(net.columns[name], values.dtype)
    is_traced = any(isinstance(values, jax.core.Tracer) for values in columns.values())
    in_numpy = needs_numpy(net, is_traced)
    if is_traced:
        return _traced(net, {name: jnp.broadcast_to(x, shape) for name, x in columns.items()})
    is_whole = len(columns) == len(net.nodes) and all(map(_fits_int32, columns.values()))
    if is_whole and not in_numpy and whole_rows.is_quick(net):
        with jax.ensure_compile_time_eval():
            scores = whole_rows.of_states(net, columns)
        if not np.isnan(np.asarray(scores).sum()):
            return scores
    dtype = jax.dtypes.canonicalize_dtype(float).type
    return jnp.asarray(score_rows(net, checked_rows(net, columns), dtype).reshape(shape))


def _of_people(model: "Export", data: Any) -> pd.Series:
    from ihh_er.export.layout import contents_and_keys  # a network needs none of this
    from ihh_er.export.model import Export

    if not isinstance(model, Export):
        check_network(model)
    contents, keys = contents_and_keys(model.layout, data)
    return pd.Series(sum(model.log_probs(contents).values()), keys, float, "log_prob")


def _fits_int32(values: Array | jax.Array) -> bool:
    """JAX would wrap a huge int64 into range on its way to int32."""
    is_wide = values.dtype.kind in "iu" and values.itemsize > 4
    return not (is_wide and values.size) or bool(np.abs(values).max() < 2**31)


def _traced(net: Network, rows: dict[str, jax.Array]) -> jax.Array:
    """Rows that the compiled path cannot score go back to the host, if there turn out to be any."""
    shape = common_shape(rows)
    scores = (
        whole_rows.traced_scores(net)(rows)
        if len(rows) == len(net.nodes)
        else jnp.full(shape, jnp.nan)
    )

    def mended_by_numpy(scores: Array, rows: dict[str, Array]) -> Array:
        mended = np.array(scores).ravel()
        flat = {name: np.ravel(values) for name, values in rows.items()}
        pending = np.isnan(mended)
        mended[pending] = -np.inf
        for name, values in flat.items():
            if labels := net.columns[name].labels:
                pending &= (values >= BLANK) & (values < len(labels))
        mended[pending] = score_rows(net, checked_rows(net, take(flat, pending)))
        return mended.reshape(scores.shape)

    def mend() -> jax.Array:
        result = jax.ShapeDtypeStruct(shape, scores.dtype)
        arguments = jax.lax.stop_gradient((scores, rows))
        mended = jax.pure_callback(mended_by_numpy, result, *arguments, vmap_method="broadcast_all")
        return jnp.where(jnp.isnan(scores), _without_slope(mended, jnp.isnan(scores), rows), scores)

    return jax.lax.cond(jnp.isnan(scores).any(), mend, lambda: scores)


@jax.custom_jvp
def _without_slope(scores: jax.Array, mended: jax.Array, rows: dict[str, jax.Array]) -> jax.Array:
    """The host gives no derivative, so that of a mended row is NaN, and never a plausible 0."""
    return scores


@_without_slope.defjvp
def _unknown_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    scores, mended, _ = primals
    change = sum(x for x in tangents[2].values() if jnp.issubdtype(x.dtype, jnp.floating))
    return scores, (jnp.where(mended, jnp.nan, 0) * change).astype(scores.dtype)
