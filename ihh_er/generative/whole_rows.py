"""The compiled score of whole rows. It is NaN for one with a blank to sum out or a bad code."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.arrays import BLANK, Array
from ihh_er.families.slicer import Scope
from ihh_er.generative.host import on_host
from ihh_er.generative.kernels import Packed, kernel, lookup
from ihh_er.generative.numpyro_model import conditional
from ihh_er.network.network import Network, per_network
from ihh_er.tables.encode import common_shape

Columns = dict[str, Any]
Factor = tuple[Scope, Array]

# These change only the time, and were set by hand.
_TOGETHER = 2  # tables in one pass over the rows; a CPU streams only so many columns at once
_WORTH_MOVING = 10_000  # rows, from which a column is put on the device once for all its uses
_MOST_CELLS, _MOST_AXES = 4_096, 10  # of a sum of tables, so that it stays in the first cache


def is_quick(net: Network) -> bool:
    """Whether the kernels beat NumPy. They would not on a number, or on a large regression."""
    has_numbers = any(column.ranges for column in net.columns.values())
    return not (has_numbers or _scorer(net).untabulated)


@per_network
def traced_scores(net: Network) -> Callable[[Columns], jax.Array]:
    @jax.jit
    def score(rows: Columns) -> jax.Array:
        states, within = dict(rows), jnp.zeros(())
        for name, column in net.columns.items():
            if column.ranges:
                states[name] = column.to_states(rows[name].astype(float), jnp)
                within += column.log_density(rows[name].astype(float), jnp)
        return of_states(net, states) + within

    return score


class _Scorer(NamedTuple):
    scopes: list[Scope]  # of the tables, each padded at its start to the most axes
    limits: jax.Array  # (tables, axes): the numbers of states of those columns
    logs: Packed
    untabulated: list[str]  # the other columns with states, which NumPy scores
    of_lines: Callable[[Columns], jax.Array] | None  # the score of the columns without states


def of_states(net: Network, rows: Columns) -> jax.Array:
    """Numbers are given as their states, and labels as their codes."""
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
        is_in_range = functools.reduce(
            jnp.logical_and, (x.view(jnp.uint32) < size for x, size in pairs)
        )
        total += jnp.where(
            is_in_range, lookup(logs.cells, logs.position(first + i, states)), jnp.nan
        )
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
            sums[i] = scope, _spread(sums[i], scope) + _spread((axes, table), scope)
        else:
            i = len(sums)
            sums.append((axes, table))
        for name in axes:
            holders[name].add(i)
    return sums


def _spread(factor: Factor, scope: Scope) -> Array:
    """Its table, arranged to broadcast against one over `scope`."""
    axes, table = factor
    ordered = table.transpose([axes.index(name) for name in scope if name in axes])
    return ordered[tuple(slice(None) if name in axes else None for name in scope)]
