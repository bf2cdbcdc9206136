"""`sample`: ancestral sampling from a network, or from its conditional given evidence."""

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_SAMPLED_CELLS
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.continuous import Linear
from ihh_er.families.node import combination
from ihh_er.generative.arguments import check_key, row_count
from ihh_er.generative.host import needs_numpy, on_host, usual_arithmetic
from ihh_er.generative.kernels import Packed, Stream, thresholds
from ihh_er.inference.elimination.backward_sampling import (
    DrawStep,
    posterior_chain,
    remaining_conditionals,
)
from ihh_er.inference.elimination.evidence import Evidence, Values, read_evidence
from ihh_er.inference.weighting.rejection import RejectionSampler
from ihh_er.network.intervention import under_intervention
from ihh_er.network.network import Network, check_network, per_network
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import EVERYTHING, Span

# Cells of conditionals, past which evidence is met by rejection. It was set by hand.
_MOST_FOR_CHAIN = 3_000_000


class _Program(NamedTuple):
    rejection: RejectionSampler | None  # for the ancestors of the evidence, if `chain` lacks them
    chain: Sequence[DrawStep]
    tables: Packed  # those in the chain, by their place in it
    most: int  # states in any of those


@usual_arithmetic()
def sample(
    key: jax.Array, net: Network, n: int, given: Values = None, do: Values = None
) -> dict[str, jax.Array]:
    """`n` independent rows from the network, or from its conditional.

    A label of probability 0 is never drawn. This works under `jit` and `vmap` over `key`.

    Args:
        given: What is seen: for each column a label, a list of labels, a number, a range such as
            ">=65", or None for a blank. If it bears on large regressions, rows are drawn by
            rejection, which refuses evidence that is too rare.
        do: What is set by intervention: a label or a number for each column.

    Returns:
        An array of shape (n,) for each column: int32 codes with -1 for a blank, or floats with
        NaN. If float32 would blur a column of numbers, all of those are NumPy float64 arrays.
        The dict is an `OrderedDict`, so the columns keep their order under `jit` and `vmap`.
    """
    check_key(key)
    check_network(net)
    n = row_count(n, least=0)
    if n * len(net.nodes) > MAX_SAMPLED_CELLS:
        raise InputError(
            f"{n:,} rows are more than one call holds, which is {MAX_SAMPLED_CELLS:,} cells. "
            "Draw blocks with split keys, or use `ihh-er sample`, which writes them as it goes."
        )
    evidence = read_evidence(net, given, do)
    columns, net = net.columns, under_intervention(net, evidence.cut)
    program = _program(net, evidence)
    # A stream for each step of the chain, one for rejection, and two for the values of each column.
    stream = Stream(key, len(program.chain) + 1 + 2 * len(net.columns), n, program.tables)
    xp = np if needs_numpy(net, stream.is_traced) else jnp
    states = _states(net, program, evidence, stream, xp)
    rows = OrderedDict[str, jax.Array]()
    exact, spans = dict(evidence.numbers), dict(evidence.spans)
    for i, (name, column) in enumerate(columns.items()):
        if name in exact:
            rows[name] = xp.full(n, exact[name])
        elif column.ranges:
            uniform = (stream.uniform(len(program.chain) + 1 + 2 * i + j) for j in (0, 1))
            within = functools.partial(_values, column, spans.get(name, EVERYTHING))
            rows[name] = xp.asarray(on_host(within, _float(xp), states[name], *uniform))
        else:
            rows[name] = column.from_states(states[name], xp=jnp)
    return rows


def _states(
    net: Network, program: _Program, evidence: Evidence, stream: Stream, xp: Any
) -> dict[str, Any]:
    """Of every column: those that are fixed, those drawn by rejection, and then the chain."""
    n = stream.n
    states: dict[str, Any] = {
        name: jnp.full(n, value, jnp.int32) if net.nodes[name].has_states else xp.full(n, value)
        for name, value in evidence.values
    }
    if program.rejection:
        states |= _by_rejection(net, program.rejection, stream.seed(len(program.chain)), n, xp)
    for i, step in enumerate(program.chain):
        states[step.name] = _drawn(net, program, i, states, stream, xp)
    return states


def _drawn(
    net: Network, program: _Program, i: int, states: Mapping[str, Any], stream: Stream, xp: Any
) -> Any:
    """The states, or for a column without any the values, from one step of the chain."""
    _, groups, regressors, parameters = program.chain[i]
    parents = [states[name] for name in groups]
    if isinstance(parameters, np.ndarray):
        return stream.by_search(i, parents, parameters.shape[-1], program.most)
    if isinstance(parameters, Linear):
        group = combination(parents, [net.nodes[name].size for name in groups])
        x = [net.columns[name].covariate(states[name], xp) for name in regressors]
        return parameters.at(group, xp).value(x, *stream.noise(i), xp)

    @one_blas_thread()
    def picked(uniform: Array, *parents: Array) -> Array:
        return parameters.pick(parents, uniform)

    return jax.device_put(on_host(picked, np.int32, stream.uniform(i), *parents))


def _values(column: Column, span: Span, states: Array, *uniform: Array) -> Array:
    """A value in each state of a number, and within a span. Most states have only one."""
    assert column.ranges
    ranges, first_state = column.ranges.clipped(span)  # a state on its edge is partly outside it
    column, states = dataclasses.replace(column, ranges=ranges), states - first_state
    low, high = (np.append(ends, np.nan) for ends in ranges.bounds)
    values, wide = low.take(states), np.flatnonzero((low < high).take(states))
    values[wide] = column.from_states(states[wide].astype(np.intp), [x[wide] for x in uniform])
    return values


def _float(xp: Any) -> Any:
    return np.float64 if xp is np else jax.dtypes.canonicalize_dtype(float)


@per_network
def _program(net: Network, evidence: Evidence) -> _Program:
    is_exact = evidence.problem(net).is_exact(_MOST_FOR_CHAIN)
    rejection = None if is_exact else RejectionSampler(net, evidence)
    chain = [] if rejection else posterior_chain(net, evidence)
    drawn = rejection.names if rejection else [step.name for step in chain]
    chain += remaining_conditionals(net, {*evidence.rows(), *drawn})
    parameters = enumerate(step.parameters for step in chain)
    tables = {i: thresholds(table) for i, table in parameters if isinstance(table, np.ndarray)}
    most = max((table.shape[-1] + 1 for table in tables.values()), default=0)
    return _Program(rejection, chain, Packed.of(tables), most)


def _by_rejection(
    net: Network, sampler: RejectionSampler, seed: jax.Array, n: int, xp: Any
) -> dict[str, Any]:
    sampler.check_size(n)
    has_states = {name: net.nodes[name].has_states for name in sampler.names}
    dtypes = {name: np.int32 if has_states[name] else _float(xp) for name in sampler.names}

    def accepted(seed: Any) -> dict[str, Any]:
        return {name: values.astype(dtypes[name]) for name, values in sampler.draw(seed, n).items()}

    if isinstance(seed, jax.core.Tracer):
        shapes = {name: jax.ShapeDtypeStruct((n,), dtype) for name, dtype in dtypes.items()}
        return jax.pure_callback(accepted, shapes, seed, vmap_method="sequential")
    return {
        name: (jnp if has_states[name] else xp).asarray(x) for name, x in accepted(seed).items()
    }
