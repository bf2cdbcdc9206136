"""`release`: a network with a differential-privacy guarantee. docs/privacy.md states it."""

import dataclasses
import math
from collections.abc import Sequence
from numbers import Real

from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_LEARNED_COLUMNS, MAX_RELEASE_CELLS
from ihh_er.base.text import matching_names
from ihh_er.families.protocol import DEFAULT_PRIOR
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.provenance import Accuracy, Measurement, Privacy
from ihh_er.network.uncertainty import ReleaseNoise
from ihh_er.privacy.accountant import Accountant, Budget
from ihh_er.privacy.curator import Curator
from ihh_er.privacy.declared import declared_columns, protected_unit
from ihh_er.privacy.given_graph import release_tables, table_shares
from ihh_er.privacy.learned import learn_privately, learning_shares
from ihh_er.schema.er_spec import ER_GRAPH, spec_with_graph
from ihh_er.schema.spec import Spec, SpecLike, read_spec
from ihh_er.search.constraints import constraints_of
from ihh_er.tables.readers.sources import Data

DEFAULT_DELTA = 1e-9  # far below 1 over the patients of any hospital
_LEAST_DELTA, _MOST_DELTA = 1e-100, 1e-3  # the most would allow one person in 1,000 to be exposed
_LEAST_EPSILON, _MOST_LEARNING_EPSILON = 1e-6, 1_000  # the accountant's search for rho covers these


def release(
    data: Data,
    epsilon: float,
    spec: SpecLike = None,
    *,
    learn: bool = False,
    delta: float | None = None,
    encoding: str | None = None,
) -> Network:
    """A network that is differentially private for adding or removing one unit.

    The unit and each column's labels or range come from the spec, by default the ER model's, and
    never from the data. There is no seed, and each call on the same people spends `epsilon` again.
    What was cut or could not be read goes to the "ihh_er" log, and not into the network.

    Args:
        learn: Release the spec's columns under a graph that is chosen within the budget. The
            guarantee is then (epsilon, delta). Otherwise the graph is the spec's, and delta is 0.
        delta: With `learn`, far below 1 over the number of people. The default is 1e-9.
    """
    epsilon, delta = _checked_budget(epsilon, delta, learn)
    rules, names = _spec_to_learn(spec) if learn else _spec_of_graph(spec)
    rules = rules.but(encoding=encoding)
    declared, (unit, max_rows) = declared_columns(names, rules), protected_unit(rules)
    graph, constraints = rules.graph, constraints_of(rules if learn else Spec(), names)
    shares = table_shares(graph, declared) if graph else learning_shares(len(names))
    accountant = Accountant(Budget(epsilon, delta, max_rows), shares)

    curator = Curator(data, declared, rules, accountant)
    measured: tuple[Measurement, ...] = ()
    accuracy: Accuracy | None
    if graph:
        columns, families, measured, accuracy = release_tables(curator, declared, graph)
    else:
        graph, columns, families, accuracy = learn_privately(curator, declared, constraints)
    privacy = Privacy(
        epsilon=epsilon,
        unit=unit,
        max_rows=max_rows,
        mechanism=f"discrete {'Gaussian' if learn else 'Laplace'} noise from OpenDP",
        scale=accountant.charges[-1].scale if measured else 0.0,
        measurements=measured,
        delta=delta,
        charges=tuple(accountant.charges),
        accuracy=accuracy,
    )
    shared = _for_the_recipient(rules, graph)
    return Network(
        graph, columns, families, DEFAULT_PRIOR, shared, uncertainty=ReleaseNoise(privacy)
    )


def _checked_budget(epsilon: object, delta: object, learn: bool) -> tuple[float, float]:
    if isinstance(epsilon, bool) or not (
        isinstance(epsilon, Real) and _LEAST_EPSILON <= float(epsilon) < math.inf
    ):
        raise InputError(f"`epsilon` is a number of 1e-6 or more, such as 1.0, not {epsilon!r}.")
    if not learn:
        if delta:
            raise InputError(
                "A release of a given graph has pure differential privacy, with a delta of 0. "
                "Leave `delta` out, or add `learn`."
            )
        return float(epsilon), 0.0
    if float(epsilon) > _MOST_LEARNING_EPSILON:
        raise InputError(
            f"With `learn`, `epsilon` is {_MOST_LEARNING_EPSILON:,} at most. Lower it or, for a "
            "model with no guarantee, call `learn` in place of `release`."
        )
    delta = DEFAULT_DELTA if delta is None else delta
    if not (isinstance(delta, float) and _LEAST_DELTA <= delta <= _MOST_DELTA):
        raise InputError(
            f"With `learn`, `delta` is from {_LEAST_DELTA} to {_MOST_DELTA}, not {delta!r}. Keep "
            f"it far below 1 over the number of people, as the default of {DEFAULT_DELTA} is."
        )
    return float(epsilon), float(delta)


def _spec_of_graph(spec: SpecLike) -> tuple[Spec, Sequence[str]]:
    rules = read_spec(spec)
    if not rules.graph:
        known = [*ER_GRAPH.nodes, *rules.ignore]
        strangers = [name for name in rules.columns if not matching_names(name, known)]
        if len(strangers) == len(rules.columns) > 1:
            raise InputError(
                f"The spec describes {listing(strangers)}, and has no `graph`. Add one, or let the "
                "release choose it with learn=True (--learn)."
            )
    rules, graph = spec_with_graph(rules)
    return rules, graph.nodes


def _spec_to_learn(spec: SpecLike) -> tuple[Spec, Sequence[str]]:
    """The spec, with no graph, and the columns to release. They are the ER ones if it has none."""
    rules = read_spec(spec)
    if rules.graph:
        raise InputError(
            "With `learn`, the release chooses the graph. Remove `graph` from the spec, or rename "
            "it `require` to keep those edges."
        )
    if not rules.columns:
        rules = dataclasses.replace(spec_with_graph(rules)[0], graph=None)
    unreleased = [*rules.ignore, rules.unit or ""]
    names = [name for name in rules.columns if not matching_names(name, unreleased)]
    _check_learnable(rules, names)
    return rules, names


def _check_learnable(rules: Spec, names: Sequence[str]) -> None:
    if not 0 < len(names) <= MAX_LEARNED_COLUMNS:
        raise InputError(
            f"The spec has {len(names):,} columns to release, apart from the unit and `ignore`. "
            f"It needs from 1 to {MAX_LEARNED_COLUMNS}."
        )
    if filled := [name for name in names if rules.column(name).blanks == "fill"]:
        raise InputError(
            f'With `learn`, a release keeps blanks as a state. Remove blanks = "fill" from the '
            f"spec, which asks to fill those of {listing(filled)}."
        )
    labels = {name: len(rules.column(name).declared_labels or ()) for name in names}
    if sum(labels.values()) > MAX_RELEASE_CELLS:
        raise InputError(
            f"The spec has {sum(labels.values()):,} labels, and the limit is "
            f"{MAX_RELEASE_CELLS:,}. Merge those of {quoted(max(names, key=labels.__getitem__))} "
            "with `groups`."
        )


def _for_the_recipient(spec: Spec, graph: Graph) -> Spec:
    """The part of the spec that reads rows into the released columns. The rest stays behind."""
    keys = [key for name in graph.nodes for key in matching_names(name, spec.columns)]
    return Spec(
        graph=graph,
        encoding=spec.encoding,
        missing=spec.missing,
        decimal=spec.decimal,
        dates=spec.dates,
        columns={key: spec.columns[key] for key in keys},
    )
