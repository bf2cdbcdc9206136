"""The normal and lognormal columns of enumerated gaps, by the sweep operator.

With x = (values, 1), the squared standardized residuals of some families sum to xᵀ K x. Sweeping K
on the blank values leaves a quadratic form in the known ones, and the blanks' regression on those.
K depends only on which cells are blank and on the parents' labels. Fillings that agree in both form
a system, and each system is swept once in a pass. Elimination gives the same, but inverts a matrix
for each filling of each row, and was over 50 times slower on the benchmark's mixed network.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array, distinct
from ihh_er.families.continuous import Expected, Linear, as_continuous
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Family
from ihh_er.families.registry import CONJUGATE
from ihh_er.fitting.filling.gaps import Gaps
from ihh_er.inference.elimination.linear_gaussian import clusters


def is_too_sharp(line: Linear, values: Array) -> bool:
    """Whether a column's parents so nearly fix it that xᵀ K x would lose half of its digits."""
    known = values[~np.isnan(values)] if line.zero is None else np.log(values[values > 0])
    return bool(len(known) and line.sd.min() < 1e-4 * known.std())


class Block(NamedTuple):
    """Continuous families that are linked by their regressors, parents first."""

    nodes: list[Node]
    variables: list[str]  # their columns and regressors
    gaps: Array  # those that hold a blank of theirs


def blocks(nodes: Mapping[str, Node], gaps: Gaps) -> Iterator[Block]:
    continuous = [nodes[name] for name in gaps.touching if not nodes[name].has_states]
    for cluster in clusters(continuous, (), {}):
        names = (name for node in cluster.nodes for name in (*node.regressors, node.name))
        touched = np.concatenate([gaps.touching[node.name] for node in cluster.nodes])
        yield Block(list(cluster.nodes), list(dict.fromkeys(names)), np.unique(touched))


class Swept(NamedTuple):
    log_likelihood: Array  # (fillings,), up to a constant for each gap
    origin: Array  # (variables, systems): the point from which x is measured
    form: Array  # (variables + 1, variables + 1, systems): K, swept on the blank variables


class GaussianGaps:
    """One block in all of its gaps' fillings.

    Each system's values are measured from those of one of its fillings, so that no offset costs
    precision. A lognormal is on its log scale, where a zero is blank.
    """

    def __init__(self, block: Block, gaps: Gaps) -> None:
        self._nodes = block.nodes
        self._places = {
            node.name: [block.variables.index(name) for name in (*node.regressors, node.name)]
            for node in block.nodes
        }
        members = {name for node in block.nodes for name in node.members}
        fillings, rows = gaps.fillings(block.gaps, members)
        sizes = gaps.sizes[block.gaps].astype(np.intp)
        values, keys = np.zeros((len(block.variables), len(fillings))), []
        for node in block.nodes:
            is_in = np.isin(block.gaps, gaps.touching[node.name]).repeat(sizes)
            y = rows[node.name]
            if node.kind == "lognormal":
                y = np.log(np.where(y > 0, y, np.nan))
            columns = *node.covariates(rows), y
            for at, column in zip(self._places[node.name], columns, strict=True):
                np.copyto(values[at], column, where=is_in)
            keys.append(np.where(is_in, node.group(rows), -1))
        is_blank = np.isnan(values)
        system = distinct({str(i): key for i, key in enumerate([*keys, *is_blank])})[1]
        example = np.unique(system, return_index=True)[1]
        self._groups = [key[example] for key in keys]  # -1 where the family has no part
        self._is_blank, self._origin = is_blank[:, example], values[:, example]

        x = np.vstack([np.nan_to_num(values - self._origin[:, system]), np.ones(len(system))])
        self._pairs = np.triu_indices(len(x))
        parts = []
        for pair, (i, j) in enumerate(zip(*self._pairs, strict=True)):
            used = np.flatnonzero(product := x[i] * x[j])
            parts.append((product[used], fillings[used], pair * len(example) + system[used]))
        products, *places = map(np.concatenate, zip(*parts, strict=True))
        shape = int(gaps.sizes.sum()), len(parts) * len(example)
        self._products = sparse.csr_array((products, places), shape)

    def solve(self, families: Mapping[str, Family]) -> Swept:
        origin = np.nan_to_num(self._origin)
        size, systems = len(origin) + 1, origin.shape[1]
        form, constant = np.zeros((size, size, systems)), np.zeros(systems)
        for node, group in zip(self._nodes, self._groups, strict=True):
            *parents, child = places = self._places[node.name]
            line, is_in = as_continuous(families[node.name]).linear.at(group), group >= 0
            location = line.location(list(origin[parents]))
            origin[child] = np.where(self._is_blank[child], location, origin[child])
            terms = np.vstack([-line.slopes.T, np.ones(systems), origin[child] - location])
            terms *= is_in / line.sd
            form[np.ix_([*places, -1], [*places, -1])] += terms[:, None] * terms
            constant += is_in * np.log(2 * math.pi * line.sd**2)
            if line.zero is not None:
                chance = np.where(self._is_blank[child], line.zero, 1 - line.zero)
                constant -= 2 * is_in * np.log(np.maximum(chance, 1e-300))
        for k, is_blank in enumerate(self._is_blank):
            constant += np.log(_sweep(form, k, is_blank) / (2 * math.pi)) * is_blank
        i, j = self._pairs
        coefficients = form[i, j] * np.where(i == j, 1, 2)[:, None]
        coefficients[-1] += constant
        return Swept(self._products @ coefficients.ravel() / -2, origin, form)

    def expected(self, swept: Swept, mass: Array) -> dict[str, Counted]:
        """The families' statistics, from the expected rows in each filling."""
        is_blank, (i, j) = self._is_blank, self._pairs
        sums = (mass @ self._products).reshape(len(i), -1)
        rows, second = sums[-1], np.empty_like(swept.form)
        second[i, j] = second[j, i] = sums / np.where(rows > 0, rows, 1)
        mean, diagonal = second[-1], np.arange(len(is_blank))
        spread = second[:-1, :-1] - mean[:-1, None] * mean[:-1]
        spread[diagonal, diagonal] += 1e-14 * second[diagonal, diagonal]  # more than its rounding
        # Each variable's expectation is linear in x, whose blank entries are 0.
        lines = -swept.form[:-1] * is_blank[:, None]
        lines[diagonal, diagonal] = ~is_blank
        values = swept.origin + np.einsum("ias,as->is", lines, mean)
        half = np.einsum("ias,abs->ibs", lines[:, :-1], spread)
        covariance = np.einsum("ibs,jbs->ijs", half, lines[:, :-1])
        covariance -= swept.form[:-1, :-1] * (is_blank[:, None] & is_blank)
        families: dict[str, Counted] = {}
        for node, group in zip(self._nodes, self._groups, strict=True):
            places, used = self._places[node.name], np.flatnonzero(group >= 0)
            expected = Expected(
                group[used],
                list(values[places][:, used]),
                rows[used],
                covariance[places][:, places][..., used].T,
                is_blank[places[-1], used],
            )
            families[node.name] = CONJUGATE[node.kind].expected(node, expected)
        return families


def _sweep(form: Array, k: int, is_chosen: Array) -> Array:
    """Sweeps the chosen systems on variable `k`, in place. Returns the pivots, and 1 for others."""
    column = form[k].copy()
    pivot = np.where(is_chosen, column[k], 1)
    scaled = column * (is_chosen / pivot)
    form -= column[:, None] * scaled
    form[k] = form[:, k] = np.where(is_chosen, scaled, column)
    form[k, k] = np.where(is_chosen, -1 / pivot, column[k])
    return pivot
