"""`log_prob`: compiled kernels for complete rows, and elimination for the others."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ihh_er.base.arrays import BLANK, Array, take
from ihh_er.families.slicer import Scope, broadcastable
from ihh_er.generative.host import needs_numpy, on_host, usual_arithmetic
from ihh_er.generative.kernels import Packed, kernel, lookup
from ihh_er.generative.numpyro_model import conditional
from ihh_er.inference.questions.predict import score_rows, score_table
from ihh_er.network.network import Network, check_network, per_network
from ihh_er.tables.encode import check_dtype, checked_rows, common_shape
from ihh_er.tables.readers.sources import Data

if TYPE_CHECKING:
    from ihh_er.export.model import Export

Columns = dict[str, Any]
Factor = tuple[Scope, Array]

# These change only the time, and were set by hand.
_TOGETHER = 2  # tables in one pass over the rows; a CPU streams only so many columns at once
_WORTH_MOVING = 10_000  # rows, from which a column is put on the device once for all its uses
_MOST_CELLS, _MOST_AXES = 4_096, 10  # of a sum of tables, so that it stays in the first cache


@usual_arithmetic()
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
    if is_whole and not in_numpy and _is_quick(net):
        with jax.ensure_compile_time_eval():
            scores = _score_whole_rows(net, columns)
        if not np.isnan(np.asarray(scores).sum()):
            return scores
    dtype = jax.dtypes.canonicalize_dtype(float).type
    return jnp.asarray(score_rows(net, checked_rows(net, columns), dtype).reshape(shape))


def _of_people(model: "Export", data: Any) -> pd.Series:
    from ihh_er.export.layout import samples_and_keys  # a network needs none of this
    from ihh_er.export.model import Export

    if not isinstance(model, Export):
        check_network(model)
    (contents,), keys = samples_and_keys(model.layout, data)
    return pd.Series(sum(model.log_probs(contents).values()), keys, float, "log_prob")


def _fits_int32(values: Array | jax.Array) -> bool:
    """JAX would wrap a huge int64 into range on its way to int32."""
    is_wide = values.dtype.kind in "iu" and values.itemsize > 4
    return not (is_wide and values.size) or bool(np.abs(values).max() < 2**31)


def _traced(net: Network, rows: dict[str, jax.Array]) -> jax.Array:
    """Rows that the compiled path cannot score go back to the host, if there turn out to be any."""
    shape = common_shape(rows)
    is_whole = len(rows) == len(net.nodes)
    scores = _traced_scores(net)(rows) if is_whole else jnp.full(shape, jnp.nan)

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


def _is_quick(net: Network) -> bool:
    """Whether the kernels beat NumPy. They would not on a number, or on a large regression."""
    has_numbers = any(column.ranges for column in net.columns.values())
    return not (has_numbers or _scorer(net).untabulated)


@per_network
def _traced_scores(net: Network) -> Callable[[Columns], jax.Array]:
    @jax.jit
    def score(rows: Columns) -> jax.Array:
        states, within = dict(rows), jnp.zeros(())
        for name, column in net.columns.items():
            if column.ranges:
                states[name] = column.to_states(rows[name].astype(float), jnp)
                within += column.log_density(rows[name].astype(float), jnp)
        return _score_whole_rows(net, states) + within

    return score


class _Scorer(NamedTuple):
    scopes: list[Scope]  # of the tables, each padded at its start to the most axes
    limits: jax.Array  # (tables, axes): the numbers of states of those columns
    logs: Packed
    untabulated: list[str]  # the other columns with states, which NumPy scores
    of_lines: Callable[[Columns], jax.Array] | None  # the score of the columns without states


def _score_whole_rows(net: Network, rows: Columns) -> jax.Array:
    """The compiled score of whole rows. It is NaN for one with a blank to sum out or a bad code.

    Numbers are given as their states, and labels as their codes.
    """
    scorer, shape = _scorer(net), common_shape(rows)
    states, total = {}, _flat(np.zeros(()), shape, float)
    for name, column in net.columns.items():
        states[name] = _flat(rows[name], shape, np.int32 if column.has_states else float)
        if column.is_categorical and column.has_blank_state:
            states[name] = _with_blank_state(states[name], column.recorded_states)
    for i in range(0, len(scorer.scopes), _TOGETHER):
        columns = [[states[name] for name in scope] for scope in scorer.scopes[i : i + _TOGETHER]]
        total = _plus_tables(total, scorer.logs, scorer.limits, i, columns)
    for name in scorer.untabulated:
        members = (states[member] for member in net.nodes[name].members)
        total += on_host(functools.partial(_by_numpy, net, name), total.dtype, *members)
    total = total + scorer.of_lines(states) if scorer.of_lines else total
    return total if total.shape == shape else total.reshape(shape)


def _by_numpy(net: Network, name: str, *members: Array) -> Array:
    """A bad code has already made its row's score NaN, so any state will do for it."""
    node = net.nodes[name]
    pairs = zip(node.members, members, strict=True)
    rows = {member: x.clip(0, node.columns[member].states - 1) for member, x in pairs}
    return net.families[name].log_prob(node, rows)


def _flat(values: Any, shape: tuple[int, ...], dtype: type) -> Any:
    """With as few calls into JAX as can be, since they are most of the time for a few rows."""
    canonical = jax.dtypes.canonicalize_dtype(dtype)
    if not isinstance(values, jax.Array):
        if not values.ndim and math.prod(shape) >= _WORTH_MOVING:
            return jnp.full(math.prod(shape), values, canonical)
        values = np.broadcast_to(values, shape).astype(canonical).ravel()
        return values if len(values) < _WORTH_MOVING else jax.device_put(values)
    if values.dtype == canonical and values.shape == shape and len(shape) == 1:
        return values
    return jnp.broadcast_to(values, shape).astype(canonical).ravel()


@jax.jit
def _with_blank_state(codes: jax.Array, blank: int) -> jax.Array:
    """The blank state's own number is not a code, so it becomes one that is out of range."""
    return jnp.where(codes == BLANK, blank, jnp.where(codes == blank, BLANK, codes))


@kernel(donated=("total",))  # fresh memory for each pass would take as long as the pass
def _plus_tables(
    total: jax.Array, logs: Packed, limits: jax.Array, first: int, columns: list[list[jax.Array]]
) -> jax.Array:
    for i, states in enumerate(columns):
        pairs = zip(states, limits[first + i], strict=True)
        in_range = (x.view(jnp.uint32) < size for x, size in pairs)
        is_valid = functools.reduce(jnp.logical_and, in_range)
        total += jnp.where(is_valid, lookup(logs.cells, logs.position(first + i, states)), jnp.nan)
    return total


@per_network
def _scorer(net: Network) -> _Scorer:
    sizes = {name: node.size for name, node in net.nodes.items() if node.has_states}
    tabulated = [name for name in reversed(sizes) if net.discrete(name).is_tabulated]
    untabulated = [name for name in sizes if name not in tabulated]
    with np.errstate(divide="ignore"):
        tables = [(net.nodes[name].members, np.log(net.probabilities(name))) for name in tabulated]
    # A table of zeros adds nothing, and has its column's codes checked.
    zeros = {name: ((name,), np.zeros(size)) for name, size in sizes.items()}
    tables = _summed([*tables, *(zeros[name] for name in untabulated)], sizes)
    tables += list(zeros.values())[:1] * (-len(tables) % _TOGETHER)  # to fill the last pass
    width = max((len(axes) for axes, _ in tables), default=0)
    scopes = [axes[:1] * (width - len(axes)) + axes for axes, _ in tables]
    with jax.ensure_compile_time_eval():  # the result is cached, so no trace may own it
        limits = jnp.asarray([[sizes[name] for name in scope] for scope in scopes], jnp.uint32)
    logs = Packed.of(dict(enumerate(table for _, table in tables)))
    of_lines = jax.jit(functools.partial(_of_lines, net)) if len(sizes) < len(net.nodes) else None
    return _Scorer(scopes, limits, logs, untabulated, of_lines)


def _of_lines(net: Network, states: Columns) -> jax.Array:
    total = jnp.zeros(())
    for name, node in net.nodes.items():
        if not node.has_states:
            density = conditional(net, name, states, {}).log_prob(states[name])
            total += jnp.where(jnp.isnan(states[name]), jnp.nan, density)
    return total


def _summed(tables: Iterable[Factor], sizes: Mapping[str, int]) -> list[Factor]:
    """Fewer tables that have the same sum. Each joins the one that it adds fewest columns to."""
    sums: list[Factor] = []
    holders: dict[str, set[int]] = {name: set() for name in sizes}
    for axes, table in tables:
        options = []
        for i in {*range(len(sums))[-1:]}.union(*(holders[name] for name in axes)):
            scope = tuple(dict.fromkeys(sums[i][0] + axes))
            cells = math.prod(sizes[name] for name in scope)
            if scope == sums[i][0] or (cells <= _MOST_CELLS and len(scope) <= _MOST_AXES):
                options.append((len(scope) - len(sums[i][0]), cells, i, scope))
        if options:
            *_, i, scope = min(options)
            its_axes, total = sums[i]
            total = broadcastable(total, its_axes, scope) + broadcastable(table, axes, scope)
            sums[i] = scope, total
        else:
            i = len(sums)
            sums.append((axes, table))
        for name in axes:
            holders[name].add(i)
    return sums
