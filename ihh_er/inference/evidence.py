"""The `given` and `do` of a question, from labels to codes."""

import bisect
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.text import number_key
from ihh_er.inference.problem import Outcome, Problem, pattern_of, problem_for
from ihh_er.inference.slicing import Estimate
from ihh_er.network.network import Network

Values = Mapping[str, Any] | None


class Evidence(NamedTuple):
    """Hashable, so that what is derived from it can be cached."""

    values: tuple[tuple[str, float], ...] = ()  # a code or a number for each fixed column
    among: tuple[tuple[str, tuple[int, ...]], ...] = ()  # the codes that a column is among
    cut: frozenset[str] = frozenset()  # the fixed columns that `do` set

    def rows(self) -> Rows:
        return {name: np.array([value]) for name, value in self.values}

    def allowed(self, net: Network) -> dict[str, Array]:
        return {
            name: np.bincount(codes, minlength=net.nodes[name].size) > 0
            for name, codes in self.among
        }

    def problem(self, net: Network, asked: Iterable[str] = ()) -> Problem:
        pattern = pattern_of(net.nodes, self.rows(), frozenset(asked))
        partial = pattern.partial.union(dict(self.among)) - self.cut
        observed = pattern.observed | self.cut
        return problem_for(net, pattern._replace(observed=observed, partial=partial, cut=self.cut))

    def solve(self, net: Network, asked: Iterable[str] = ()) -> tuple[Problem, Outcome]:
        """The contraction under the network's own tables. Raises if the evidence is impossible."""
        problem = self.problem(net, asked)
        outcome = problem.solve(self.rows(), Estimate(net), self.allowed(net))
        if not outcome.log_evidence()[0] > -math.inf:
            raise InputError(
                f"The evidence {self.describe(net)} has probability 0 under the model, so nothing "
                "follows from it. Change it, or fit with a prior above 0."
            )
        return problem, outcome

    def describe(self, net: Network) -> str:
        parts = []
        for name, codes in [*((name, (value,)) for name, value in self.values), *self.among]:
            labels = net.columns[name].labels
            shown = " or ".join(quoted(labels[int(code)] if labels else code) for code in codes)
            parts.append(f"do({name} = {shown})" if name in self.cut else f"{name} = {shown}")
        return ", ".join(parts)


def read_evidence(net: Network, given: Values, do: Values, asked: Iterable[str] = ()) -> Evidence:
    """Evidence on a column that is also `asked` about stays a set, so that its axis is kept."""
    for argument in (given, do):
        if argument is not None and not hasattr(argument, "items"):
            raise InputError(
                f'`given` and `do` are dicts like {{"Day": "Monday"}}, not {argument!r}.'
            )
    values: dict[str, float] = {}
    among: dict[str, tuple[int, ...]] = {}
    cut = set()
    for is_set, argument in ((False, given), (True, do)):
        for key, value in () if argument is None else argument.items():
            name = net.graph.find(key)
            if name in values or name in among:
                raise InputError(f"{quoted(name)} is fixed twice in `given` and `do`. Keep one.")
            options = _options(name, value)
            found = sorted({_code_or_number(net, name, option) for option in options})
            is_categorical = net.nodes[name].size > 0
            if not found or (len(found) > 1 and (is_set or not is_categorical)):
                raise InputError(f"Give {quoted(name)} one value, not [{listing(options)}].")
            if name in asked and (is_set or not is_categorical):
                raise InputError(f"{quoted(name)} is both asked about and fixed. Keep one.")
            if len(found) > 1 or name in asked:
                among[name] = tuple(map(int, found))
            else:
                values[name] = found[0]
            if is_set:
                cut.add(name)
    return Evidence(tuple(values.items()), tuple(among.items()), frozenset(cut))


def _options(name: str, value: Any) -> list[Any]:
    try:
        value = np.asarray(value).tolist() if hasattr(value, "__array__") else value
    except TypeError:
        raise InputError(
            f"The value of {quoted(name)} is traced, and evidence must be known before `jit` or "
            "`vmap`. Map over keys alone."
        ) from None
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _code_or_number(net: Network, name: str, value: object) -> float:
    column = net.columns[name]
    code = column.lookup.find(value)
    if code is not None:
        return code
    number = float(number_key(value) or "nan")
    if not column.is_categorical:
        if not math.isfinite(number):
            raise InputError(
                f"Column {quoted(name)} is continuous: {quoted(value)} is not a number."
            )
        return number
    bins = net.spec.column(name).bins
    if bins and bins[0] <= number < bins[-1]:
        return bisect.bisect_right(bins, number) - 1
    return column.code(value)
