"""`release`: a network with a differential-privacy guarantee. docs/privacy.md states it."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ihh_er.base.arrays import Array, is_blank, take
from ihh_er.base.errors import InputError, counted, quoted
from ihh_er.base.limits import MAX_RELEASE_CELLS
from ihh_er.base.text import matching_names
from ihh_er.families.categorical import DEFAULT_PRIOR, Categorical, count
from ihh_er.network.network import Network
from ihh_er.network.provenance import Measurement, Privacy, source_of
from ihh_er.network.skeleton import Skeleton, bins_hint
from ihh_er.privacy.reconcile import reconcile, share_out_blanks
from ihh_er.privacy.units import rows_to_keep, tell_operator
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import spec_with_graph, with_er_spellings
from ihh_er.schema.spec import Spec, SpecLike
from ihh_er.tables.chunks import read_chunks
from ihh_er.tables.column_kinds import check_spec_names
from ihh_er.tables.sources import Data, open_tables
from ihh_er.tables.table import Table

MECHANISM = "discrete Laplace noise from OpenDP"

Family = tuple[str, ...]


def release(
    data: Data, epsilon: float, spec: SpecLike = None, *, encoding: str | None = None
) -> Network:
    """A network that is epsilon-differentially private for adding or removing one unit.

    The graph, the labels and the unit come from the spec, by default the ER model's, and never
    from the data. There is no seed, and each call on the same people spends `epsilon` again.
    What was cut or could not be read goes to the "ihh_er" log, and not into the network.
    """
    if (
        isinstance(epsilon, bool)
        or not isinstance(epsilon, int | float)
        or not 1e-6 <= epsilon < math.inf
    ):
        raise InputError(f"`epsilon` is a number of 1e-6 or more, such as 1.0, not {epsilon!r}.")
    rules, graph = spec_with_graph(spec)
    rules = rules.but(encoding=encoding)
    shape = Skeleton(graph, {name: _declared(name, rules) for name in graph.nodes})
    unit, max_rows = _unit(rules)
    families = maximal_families(shape)
    # A row falls in one cell of each table, so this bounds the L1 change that one unit makes.
    add_noise, scale = laplace_mechanism(max_rows * len(families), float(epsilon))

    needed = graph.nodes if unit == "row" else (*graph.nodes, unit)
    tables = open_tables(data, rules, needed, isolated=True)
    check_spec_names(tables, graph.nodes, rules)
    exact = exact_counts(tables, shape.columns, families, rules)
    noisy = np.array(add_noise(np.concatenate(exact, axis=None).tolist()))
    parts = np.split(noisy, np.cumsum([table.size for table in exact])[:-1])

    measured, shares = [], []
    for family, part, table in zip(families, parts, exact, strict=True):
        labelled, share = share_out_blanks(part.reshape(table.shape), scale)
        measured.append(Measurement(family, labelled + share))
        shares.append(share)
    privacy = Privacy(float(epsilon), unit, max_rows, MECHANISM, scale, tuple(measured))
    consistent, released = reconcile(measured), {}
    for name, node in shape.nodes.items():
        i = source_of(node.members, privacy.measurements)
        counts = np.ascontiguousarray(measured[i].margin(node.members, consistent[i]))
        seen = np.maximum(counts.sum(-1) - measured[i].margin(node.groups, shares[i]), 0)
        released[name] = Categorical(counts, np.asarray(seen), DEFAULT_PRIOR)
    shared = _for_the_recipient(rules, graph.nodes)
    return Network(graph, shape.columns, released, DEFAULT_PRIOR, shared, privacy=privacy)


def _for_the_recipient(spec: Spec, names: Sequence[str]) -> Spec:
    """The part of the spec that reads rows into the released columns. The rest stays behind."""
    keys = [key for name in names for key in matching_names(name, spec.columns)]
    return Spec(
        graph=spec.graph,
        encoding=spec.encoding,
        missing=spec.missing,
        decimal=spec.decimal,
        dates=spec.dates,
        columns={key: spec.columns[key] for key in keys},
    )


def _declared(name: str, spec: Spec) -> Column:
    rules = spec.column(name)
    if rules.declared_labels is None:
        raise InputError(
            f"Column {quoted(name)} has no labels in the spec, and a release cannot take them "
            f"from the data. Add\n    [columns.{quoted(name)}]\n"
            f'    labels = ["first", "second"]\nor, for numbers,\n{bins_hint(name)}'
        )
    return with_er_spellings(rules.column(name, "categorical", rules.declared_labels), spec)


def _unit(spec: Spec) -> tuple[str, int]:
    if spec.count:
        raise InputError(
            "A release protects a person's rows, so it takes no `count`. Pass the rows."
        )
    if not spec.unit:
        raise InputError(
            'The spec must say whom the release protects. Add unit = "Patient ID", with the '
            'column that names a person, or unit = "row" if no one has more than one row.'
        )
    if spec.unit == "row" and (spec.max_rows or 1) > 1:
        raise InputError('`max_rows` needs a column as the `unit`, not "row". Change one of them.')
    return spec.unit, spec.max_rows or 1


def maximal_families(shape: Skeleton) -> list[Family]:
    """The families that no other contains. The others are their margins, and cost nothing."""
    every = [node.members for node in shape.nodes.values()]
    families = [own for own in every if not any(set(own) < set(other) for other in every)]
    cells = sum(math.prod(len(shape.columns[name].labels) + 1 for name in own) for own in families)
    if cells > MAX_RELEASE_CELLS:
        raise InputError(
            f"The release would measure {cells:,} cells, and the limit is {MAX_RELEASE_CELLS:,}. "
            "Noise would drown so many: use fewer edges or fewer labels."
        )
    return families


def laplace_mechanism(sensitivity: int, epsilon: float) -> tuple[Callable[[list[int]], Any], float]:
    """OpenDP's measurement on a vector of counts, and the scale at which it certifies `epsilon`."""
    try:
        from opendp import domains, measurements, metrics
    except ImportError:
        raise InputError(
            'A release needs OpenDP. In the project\'s folder, run: pip install ".[privacy]"'
        ) from None
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l1_distance(T="i64")
    scale = sensitivity / epsilon
    with _contributed_features():
        while (noise := measurements.make_laplace(*space, scale=scale)).map(sensitivity) > epsilon:
            scale *= 1 + 1e-15  # OpenDP rounds the loss upward
    return noise, scale


@contextlib.contextmanager
def _contributed_features() -> Iterator[None]:
    """Turns on OpenDP's process-wide `contrib` flag, and leaves it as it was found."""
    from opendp import mod

    was_on = "contrib" in mod.GLOBAL_FEATURES
    mod.enable_features("contrib")
    try:
        yield
    finally:
        if not was_on:
            mod.disable_features("contrib")


def exact_counts(
    tables: Sequence[Table], columns: Mapping[str, Column], families: Sequence[Family], spec: Spec
) -> list[Array]:
    """A table for each family, before noise. Each axis ends in a slot for blanks.

    A value outside the declared labels is a blank, so every kept row counts once in each table.
    """
    if not all(table.isolated for table in tables):
        raise ValueError("The bound on a unit's counts holds only for isolated tables.")
    unit, max_rows = _unit(spec)
    keep = None if unit == "row" else rows_to_keep(tables, spec, unit, max_rows)
    totals = [
        np.zeros([len(columns[name].labels) + 1 for name in own], np.int64) for own in families
    ]
    blanks: Counter[str] = Counter()
    start = 0
    for chunk in read_chunks(tables, columns, spec, lenient=True):
        rows = chunk.rows if keep is None else take(chunk.rows, keep[start : start + chunk.size])
        start += chunk.size
        blanks.update({name: int(is_blank(codes).sum()) for name, codes in rows.items()})
        for own, total in zip(families, totals, strict=True):
            total += count(
                [rows[name] % (len(columns[name].labels) + 1) for name in own], total.shape
            )
    for name, number in (+blanks).items():
        tell_operator(f"{quoted(name)} is blank or outside its labels in {counted(number, 'row')}")
    return totals
