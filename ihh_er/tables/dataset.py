"""The rows that a model is fitted to or checked against, with their weights and units.

They are read once: into a `Dataset`, or, if counts are all that is needed, into `Tallies`.
"""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.special import ndtri, stdtrit

from ihh_er.base.arrays import Array, Rows, concatenate, first, is_blank, length, take
from ihh_er.base.cases import Cases
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_COUNTED_ROWS, MAX_TABLE_CELLS
from ihh_er.base.pair_counts import PairCounts
from ihh_er.schema.binning import ranges_of
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.cell_reader import NewLabels
from ihh_er.tables.cells.chunks import Chunk, no_rows, read_chunks
from ihh_er.tables.cells.identifiers import folded_keys, people_of, spelled
from ihh_er.tables.readers.table import Table

_CONSTANT = 1e-9  # a variance that is only rounding, for scores of a size near 1
# Of tables that are counted as one: so few cells stay in the first cache, and so many take others.
_SHARED_CELLS, _MOST_AXES, _OPEN = 4_096, 12, 16
# The first 20,000 identifiers are all checked for repeats, and the n-th after that with the chance
# √(400 / n). If 2% of the rows repeat an earlier one, 8 pairs or more are expected at any size.
_ALL_CHECKED, _PAIRS_CHECKED = 20_000, 400

Scope = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    """All of the rows, in memory.

    Attributes:
        spec: With the `unit` that was found, if it named none.
        values: Codes and numbers.
        weights: Each row's count, or its survey weight scaled to a mean of 1. Rows of no weight
            are left out.
        units: The number of each row's unit, if any unit has two rows.
        positions: Of the rows among those that were read.
        found_units: The unit's name, if it was found and not stated.
    """

    tables: Sequence[Table]
    columns: Mapping[str, Column]
    spec: Spec
    values: Rows
    weights: Array | None
    units: Array | None
    positions: Array
    found_units: list[str]

    @property
    def source(self) -> str:
        return self.tables[0].name

    @cached_property
    def cases(self) -> Cases:
        """In states."""
        states = {name: x.to_states(self.values[name]) for name, x in self.columns.items()}
        return Cases(states, self.weights)

    @property
    def rows(self) -> int:
        return self._count(np.ones(length(self.values), bool))

    @cached_property
    def blanks(self) -> dict[str, int]:
        """The blank cells of each column that has any."""
        counts = {name: self._count(is_blank(self.values[name])) for name in self.columns}
        return {name: count for name, count in counts.items() if count}

    @property
    def empty_columns(self) -> list[str]:
        return [name for name, blanks in self.blanks.items() if blanks == self.rows]

    def _count(self, mask: Array) -> int:
        counts = self.weights if self.spec.count else None
        return int(mask.sum() if counts is None else counts @ mask)

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        return replace(self, columns=columns, values={name: self.values[name] for name in columns})

    def with_ranges(self) -> Self:
        """With each number cut into states."""
        columns = dict(self.columns)
        for name in (name for name, column in self.columns.items() if column.kind == "number"):
            ranges = ranges_of(self.values[name], self.spec.column(name), self.weights, name)
            columns[name] = replace(columns[name], ranges=ranges)
        return self.with_columns(columns)

    def with_blank_states(self, names: Collection[str]) -> Self:
        changed = {name: replace(self.columns[name], has_blank_state=True) for name in names}
        return self.with_columns({**self.columns, **changed})

    @property
    def is_simple(self) -> bool:
        """Whether the rows are independent and equally weighted, as in a simple random sample."""
        return self.units is None and not self.spec.weight

    def design_effect(self, scores: Array, which: Array) -> float:
        """How many times the variance of a sum of scores is that from independent rows (Kish 1965).

        It is the linearized, cluster-robust variance over the usual one, raised by as much as
        Student's t widens an interval, since it is itself estimated from the units. The rows'
        weight over it is their effective number, which is between 1 and their actual number.

        Args:
            scores: Shape (rows, q), for the rows at the positions `which`. The q are pooled.
        """
        weights = self.cases.each[which]
        if self.is_simple or not len(weights):
            return 1.0
        total, scores = weights.sum(), scores - np.average(scores, 0, weights)
        units = np.arange(len(weights)) if self.units is None else self.units[which]
        by_unit = sparse.csr_array((weights, (units, np.arange(len(weights)))))
        sizes = by_unit.sum(1)
        effective_units = total**2 / (sizes @ sizes)
        if effective_units < 1.5:  # nearer one than two, and one says nothing of how units differ
            return float(total)
        independent = weights @ (scores**2).sum(1)
        if independent > _CONSTANT * total:
            ratio = np.sum((by_unit @ scores) ** 2) / independent
        else:  # nothing shows that a unit's rows can differ, so each unit counts once
            ratio = total / effective_units
        dof = effective_units - 1
        allowance = effective_units / dof * (stdtrit(dof, 0.975) / ndtri(0.975)) ** 2
        least = weights.mean() if self.spec.weight else 1
        return float(min(max(ratio, least) * allowance, total))

    def unweighted(self, most: int) -> Array:
        """The positions of at most so many rows that stand for all with equal weight, shuffled.

        Survey rows are thinned to their effective number, so that few of them come twice.
        """
        rng, weights = np.random.default_rng(0), self.cases.each
        size = weights.sum() ** 2 / (weights @ weights) if self.spec.weight else weights.sum()
        size, order = min(round(size), most), rng.permutation(len(weights))
        points = (np.arange(size) + 0.5) / size * weights.sum()
        picked = order[np.searchsorted(weights[order].cumsum()[:-1], points)]
        return rng.permutation(picked)


def read_dataset(
    tables: Sequence[Table],
    columns: Mapping[str, Column],
    spec: Spec,
    new_labels: NewLabels = "refuse",
) -> Dataset:
    """All the rows. A `unit` in a guessed spec is kept only if it repeats."""
    unit, parts, identifiers = _unit_columns(tables, spec), [], []
    for chunk in _checked_chunks(tables, columns, spec, unit, new_labels):
        parts.append(chunk.rows)
        identifiers += [_identifiers(chunk)] if unit else []
    values = concatenate(parts)
    units = _numbered(pa.concat_arrays(identifiers), spec.column(unit[0]).missing) if unit else None
    positions, weights = np.arange(length(values)), None
    if weighting := spec.count or spec.weight:
        positions = np.flatnonzero(values[weighting])
        values, units = take(values, positions), None if units is None else units[positions]
        weights = values.pop(weighting)
        _check_total(weights.sum(dtype=float), tables[0], spec)
        if spec.weight:  # a mean of 1, so that a prior weighs what it would without them
            weights = weights / weights.mean()
    if units is not None and np.bincount(units, weights if spec.count else None).max() < 2:
        units = None
    found_units = [" and ".join(unit)] if spec.guessed and units is not None else []
    spec = replace(spec, guessed=False) if found_units else as_stated(spec)
    return Dataset(tables, columns, spec, values, weights, units, positions, found_units)


def as_stated(spec: Spec) -> Spec:
    """The spec without a unit that was only guessed."""
    return replace(spec, unit=None, guessed=False) if spec.guessed else spec


class Tallies:
    """A table of counts over each of some sets of categorical columns, in flat memory."""

    def __init__(self, columns: Mapping[str, Column], scopes: Collection[Scope]) -> None:
        sizes = {name: column.states for name, column in columns.items()}
        self._holders = _holders(scopes, sizes)
        self._counts = {
            holder: np.zeros([sizes[name] for name in holder], np.int64)
            for holder in self._holders.values()
        }
        self.rows = 0

    def add(self, cases: Cases) -> None:
        self.rows += int(cases.total)
        for scope, counts in self._counts.items():
            counts += cases.counts(scope, counts.shape)

    def complete(self, names: Sequence[str]) -> Cases:
        """For one of the sets, or a part of one."""
        scope = self._holders.get(tuple(names))
        scope = scope or next(scope for scope in self._counts if set(names).issubset(scope))
        counts = self._counts[scope].sum(tuple(i for i, x in enumerate(scope) if x not in names))
        in_order = [name for name in scope if name in names]
        return Cases.of_table(names, counts.transpose([in_order.index(name) for name in names]))


def _holders(scopes: Collection[Scope], sizes: Mapping[str, int]) -> dict[Scope, Scope]:
    """For each set of columns, a wider one that it shares, since a count costs more than a column.

    Each joins the one that it adds the fewest columns to, among the latest.
    """

    def is_small(scope: Scope) -> bool:
        return len(scope) <= _MOST_AXES and math.prod(sizes[x] for x in scope) <= _SHARED_CELLS

    holders, positions = list[Scope](), {}
    for scope in scopes:
        latest = range(len(holders))[-_OPEN:]
        unions = {i: tuple(dict.fromkeys(holders[i] + scope)) for i in latest}
        added = {i: len(union) - len(holders[i]) for i, union in unions.items() if is_small(union)}
        i = min(added, key=added.__getitem__, default=len(holders))
        holders[i : i + 1], positions[scope] = [unions.get(i, scope)], i
    return {scope: holders[i] for scope, i in positions.items()}


def read_tallies(
    tables: Sequence[Table],
    columns: Mapping[str, Column],
    spec: Spec,
    scopes: Collection[Scope],
    pairs: PairCounts | None = None,
) -> Tallies | None:
    """None as soon as it turns out that the rows themselves are needed. Adds to `pairs` too."""
    cells = sum(math.prod(columns[name].states for name in scope) for scope in scopes)
    has_labels = all(column.is_categorical for column in columns.values())
    if not has_labels or cells > MAX_TABLE_CELLS or spec.weight or as_stated(spec).unit_columns:
        return None
    unit, tallies = _unit_columns(tables, spec), Tallies(columns, scopes)
    repeats = _RepeatCheck()
    for chunk in _checked_chunks(tables, columns, spec, unit):
        counts = chunk.rows.pop(spec.count) if spec.count else None
        cases = Cases(chunk.rows) if counts is None else Cases(chunk.rows, counts).take(counts > 0)
        if any(is_blank(values).any() for values in cases.rows.values()):
            return None
        if unit:
            repeats.add(chunk)
        if not tallies.rows and repeats.found():  # most files show it at once, which saves a pass
            return None
        tallies.add(cases)
        if pairs:
            pairs.add(cases)
    _check_total(tallies.rows, tables[0], spec)
    return None if repeats.found() else tallies


class _RepeatCheck:
    """Whether a stream's identifiers repeat, from a random sample of all of its rows."""

    def __init__(self) -> None:
        self._rows, self._sample, self._rng = 0, list[pa.Array](), np.random.default_rng(0)

    def add(self, chunk: Chunk) -> None:
        self._rows += chunk.size
        share = 1 if self._rows <= _ALL_CHECKED else math.sqrt(_PAIRS_CHECKED / self._rows)
        positions = self._rng.choice(chunk.size, math.ceil(share * chunk.size), replace=False)
        self._sample.append(_identifiers(chunk, positions))

    def found(self) -> bool:
        if not self._sample:
            return False
        return bool((np.bincount(_numbered(pa.concat_arrays(self._sample))) > 1).any())


def _unit_columns(tables: Sequence[Table], spec: Spec) -> tuple[str, ...]:
    absent = [x for x in spec.unit_columns if any(table.position(x) is None for table in tables)]
    if absent:
        logging.getLogger("ihh_er").warning(
            "The data has no column %s, so its rows are taken to be independent.", quoted(absent[0])
        )
    return () if absent else spec.unit_columns


def _checked_chunks(
    tables: Sequence[Table],
    columns: Mapping[str, Column],
    spec: Spec,
    unit: Sequence[str],
    new_labels: NewLabels = "refuse",
) -> Iterator[Chunk]:
    """The one pass over the rows. A chunk has any weights as a column, and the unit's cells."""
    if spec.count and spec.weight:
        raise InputError("The spec has both `count` and `weight`. Keep one.")
    weighting = spec.count or spec.weight
    if weighting in columns:
        raise InputError(f"{quoted(weighting)} weights the rows. Leave it out of the graph.")
    wanted = {**columns, weighting: Column(weighting, "number")} if weighting else columns
    chunk = None
    for chunk in read_chunks(tables, wanted, spec, new_labels=new_labels, cells_of=unit):
        if weighting:
            chunk.rows[weighting] = _checked_weights(chunk, weighting, bool(spec.count))
        for name, column in columns.items():
            _check_limits(chunk, column, spec.column(name).range)
        yield chunk
    if chunk is None:
        raise no_rows(tables[0].name)


def _checked_weights(chunk: Chunk, name: str, are_counts: bool) -> Array:
    weights = chunk.rows[name]
    row = first(~(weights >= 0) | (are_counts & ((weights % 1 != 0) | (weights >= 2**53))))
    if row is not None:
        shown = "a blank" if np.isnan(weights[row]) else f"{weights[row]:g}"
        rule = "a count is a whole number" if are_counts else "a weight is a number"
        raise InputError(
            f"{chunk.place(row)}, column {quoted(name)}: {rule}, 0 or more, not {shown}. Mend it, "
            "or remove the row."
        )
    return weights.astype(np.int64) if are_counts else weights


def _check_limits(chunk: Chunk, column: Column, limits: Sequence[float] | None) -> None:
    values, name = chunk.rows[column.name], quoted(column.name)
    if column.kind == "lognormal" and (row := first(values < 0)) is not None:
        raise InputError(
            f"{chunk.place(row)}, column {name}: {values[row]:.15g} is negative, and the column is "
            "lognormal. List it in the spec's `missing`, or fit the column without a `kind`."
        )
    if limits and (row := first((values < limits[0]) | (values > limits[1]))) is not None:
        raise InputError(
            f"{chunk.place(row)}, column {name}: {values[row]:.15g} is outside the spec's `range`, "
            f"{limits[0]} to {limits[1]}. Widen it, or list the value in `missing`."
        )


def _check_total(total: float, table: Table, spec: Spec) -> None:
    if not total:
        raise no_rows(table.name)
    if spec.count and total > MAX_COUNTED_ROWS:
        raise InputError(
            f"{table.name}, column {quoted(spec.count)} counts {total:,.0f} rows, and the limit is "
            f"{MAX_COUNTED_ROWS:,}. Fit a part of the table."
        )


def _identifiers(chunk: Chunk, positions: Array | None = None) -> pa.Array:
    """The cells of the unit's columns, joined. If any of those is blank, so is the whole."""
    cells = [x if positions is None else x.take(positions) for x in chunk.cells]
    whole, *others = (spelled(chunk.table.as_typed(x)) for x in cells)
    for other in others:
        joined = pc.binary_join_element_wise(whole, other, pa.scalar("|", whole.type))
        whole = pc.if_else(pc.or_(pc.equal(whole, ""), pc.equal(other, "")), "", joined)
    return whole


def _numbered(identifiers: pa.Array, missing: Sequence[object] = ()) -> Array:
    """A number for each row's unit. A row that names none is a unit by itself."""
    encoded = people_of(identifiers).dictionary_encode()
    nobody = folded_keys(pa.array(["", *map(str, missing)])).to_pylist()
    units = encoded.indices.to_numpy().astype(np.int64)
    is_unnamed = np.isin(units, [encoded.dictionary.index(name).as_py() for name in nobody])
    return np.where(is_unnamed, len(encoded.dictionary) + is_unnamed.cumsum() - 1, units)
