"""The ER model's four tables: the book's values, and the way to and from a `Network`."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from ihh_er.base.arrays import Array, read_only
from ihh_er.base.errors import InputError
from ihh_er.formats.interchange import given_table
from ihh_er.network.network import Network, check_network
from ihh_er.network.skeleton import nodes_of
from ihh_er.schema.er_spec import ER_COLUMNS, ER_GRAPH, ER_SPEC


class Parameters(NamedTuple):
    """The four tables. Parents' codes index the first axes, and the last axis sums to 1."""

    day: ArrayLike  # (7,)
    condition: ArrayLike  # (7, 5)
    hospitalized: ArrayLike  # (5, 2)
    antibiotics: ArrayLike  # (5, 2, 2)


def _no_yes(p_yes: list[Any]) -> Array:
    """Yes/no is a Categorical too: Bernoulli clamps, and scores the impossible above -inf."""
    return read_only(np.stack([1 - np.array(p_yes), np.array(p_yes)], axis=-1))


# By condition: Entangled Antennas, Allergic Reaction, Intoxication, High Fever, Broken Limb.
_WEEKDAY = [0.1, 0.4, 0.1, 0.3, 0.1]
_WEEKEND = [1 / 15, 4 / 15, 0.4, 0.2, 1 / 15]

BUILT_IN = Parameters(
    day=read_only(np.array([0.20, 0.15, 0.14, 0.14, 0.14, 0.11, 0.12])),
    condition=read_only(np.array([_WEEKDAY] * 5 + [_WEEKEND] * 2)),
    hospitalized=_no_yes([0, 0.5, 0.1, 0.7, 0.1]),
    antibiotics=_no_yes([[0, 0], [0, 0.8], [0, 0], [0, 0], [0, 0]]),
)


def network(params: Parameters = BUILT_IN) -> Network:
    """The ER model with these tables as a `Network`, for `sample`, `query` and the other verbs."""
    return _built_in_network() if params is BUILT_IN else _network(params)


def _network(params: Parameters) -> Network:
    tables = dict(zip(ER_COLUMNS, checked_parameters(params), strict=True))
    nodes = nodes_of(ER_GRAPH, ER_COLUMNS)
    families = {name: given_table(node, tables[name]) for name, node in nodes.items()}
    return Network(ER_GRAPH, ER_COLUMNS, families, spec=ER_SPEC)


@functools.cache
def _built_in_network() -> Network:
    return _network(BUILT_IN)


def parameters(net: Network) -> Parameters:
    """The tables of a network that was fitted to an ER file, to pass as `params`."""
    check_network(net)
    if net.graph.edges != ER_GRAPH.edges or dict(net.columns) != ER_COLUMNS:
        raise InputError(
            "This network does not have the ER model's graph and labels. `fit(data)` gives one "
            "that does, and `numpyro_model(net)` is the model function of any network."
        )
    return Parameters(*map(net.probabilities, ER_COLUMNS))


def checked_parameters(params: object) -> Any:
    """The tables as arrays of the right shapes. Unless they are traced, each row sums to 1."""
    if not isinstance(params, Parameters):
        raise InputError(
            f"`params` is an `er.Parameters`, not a {type(params).__name__}. "
            "`er.parameters(net)` takes one from a fitted network."
        )
    tables = []
    for name, given, usual in zip(Parameters._fields, params, BUILT_IN, strict=True):
        table = given if isinstance(given, jax.core.Tracer) else np.array(given, float)
        if table.shape != np.shape(usual):
            raise InputError(
                f"`params.{name}` has the shape {table.shape}, and needs {np.shape(usual)}: an "
                "axis for each parent, and then one for the labels."
            )
        if isinstance(table, np.ndarray) and not _holds_distributions(table):
            raise InputError(
                f"`params.{name}` must hold probabilities that sum to 1 along its last axis."
            )
        tables.append(table)
    return Parameters(*tables)


def _holds_distributions(table: Array) -> bool:
    """To within what float32 loses, since fitted tables come from JAX."""
    return bool(table.min() >= 0 and np.abs(table.sum(-1) - 1).max() < 1e-5)
