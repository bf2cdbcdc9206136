"""The `given` and `do` of a question, from labels and values to states."""

import bisect
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import BLANK, Array, Rows
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.text import number_key
from ihh_er.inference.elimination.pattern import Patterns
from ihh_er.inference.elimination.problem import Outcome, ParameterSet, Problem, problem_for
from ihh_er.network.network import Network
from ihh_er.schema.column import BLANK_NAME, Column
from ihh_er.schema.ranges import Ranges, Span

Values = Mapping[str, Any] | None

_COMPARISON = re.compile(r"^([<>]=?)(.+)$")
_AS_INTERVAL = {">": "({};inf)", ">=": "[{};inf)", "<": "(-inf;{})", "<=": "(-inf;{}]"}
# The first is for ends that may have a decimal comma.
_INTERVALS = (
    re.compile(r"([\[(])(.+?)(?:;|, )(.+)([\])])"),
    re.compile(r"([\[(])([^,]+),([^,]+)([\])])"),
)


class Evidence(NamedTuple):
    """Hashable, so that what is derived from it can be cached."""

    values: tuple[tuple[str, float], ...] = ()  # each fixed column's state, or else its value
    among: tuple[tuple[str, tuple[int, ...]], ...] = ()  # the states that a column is among
    cut: frozenset[str] = frozenset()  # the fixed columns that `do` set
    numbers: tuple[tuple[str, float], ...] = ()  # the values behind the states of numbers
    spans: tuple[tuple[str, Span], ...] = ()  # the ranges behind `among`

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name, _ in (*self.values, *self.among))

    def joined(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.values + other.values,
            self.among + other.among,
            self.cut | other.cut,
            self.numbers + other.numbers,
            self.spans + other.spans,
        )

    def rows(self) -> Rows:
        return {name: np.array([value]) for name, value in self.values}

    def allowed(self, net: Network) -> dict[str, Array]:
        """For each column in `among`, the share of each state that the evidence allows."""
        masks = {
            name: 1.0 * (np.bincount(states, minlength=net.nodes[name].size) > 0)
            for name, states in self.among
        }
        for name, span in self.spans:
            shares = numeric(net.columns[name]).shares(span)
            masks[name][: len(shares)] = shares
        return masks

    def allowed_in(self, net: Network, name: str) -> Array:
        """The same for any one column with states, be it fixed, among some states or free."""
        states, fixed = np.arange(net.columns[name].states), dict(self.values)
        if name in fixed:
            return np.asarray(1.0 * (states == fixed[name]))
        return self.allowed(net).get(name, np.ones(len(states)))

    def problem(self, net: Network, asked: Iterable[str] = ()) -> Problem:
        pattern = Patterns(net.nodes, self.rows()).of(slice(None), frozenset(asked))
        partial = pattern.partial.union(dict(self.among)) - self.cut
        observed = pattern.observed | self.cut
        return problem_for(net, pattern._replace(observed=observed, partial=partial, cut=self.cut))

    def solve(self, net: Network, asked: Iterable[str] = ()) -> tuple[Problem, Outcome]:
        """The contraction under the network's own tables. Raises if the evidence is impossible."""
        problem = self.problem(net, asked)
        outcome = problem.solve(self.rows(), ParameterSet(net.families), self.allowed(net))
        if not outcome.log_evidence()[0] > -math.inf:
            raise InputError(
                f"The evidence {self.describe(net)} has probability 0 under the model, so nothing "
                "follows from it. Change it, or fit with a prior above 0."
            )
        return problem, outcome

    def describe(self, net: Network) -> str:
        parts = {name: f"{name} = {self._in_words(net.columns[name])}" for name in self.columns}
        return ", ".join(
            f"do({text})" if name in self.cut else text for name, text in parts.items()
        )

    def _in_words(self, column: Column) -> str:
        name, numbers, spans = column.name, dict(self.numbers), dict(self.spans)
        if name in spans:
            return f"{spans[name].low:.15g} to {spans[name].high:.15g}"
        if name in numbers:
            return f"{numbers[name]:.15g}"
        states = dict(self.among).get(name) or (dict(self.values)[name],)
        names = column.state_names
        return " or ".join(quoted(names[int(state)] if names else state) for state in states)

    def beyond(self, net: Network) -> list[str]:
        """A sentence for each number that lies outside the range of the data."""
        sentences = []
        for name, value in self.numbers:
            ranges = numeric(net.columns[name])
            if not ranges.low[0] <= value <= ranges.high[-1]:
                sentences.append(
                    f"{name} = {value:.15g} is outside the data's range, {ranges.low[0]:.15g} to "
                    f"{ranges.high[-1]:.15g}. The answer is that of the nearest values."
                )
        return sentences


def read_evidence(net: Network, given: Values, do: Values, asked: Iterable[str] = ()) -> Evidence:
    """Evidence on a column that is also `asked` about stays a set, so that its axis is kept."""
    evidence = Evidence()
    for is_set, argument in ((False, given), (True, do)):
        if argument is not None and not hasattr(argument, "items"):
            raise InputError(
                f'`given` and `do` are dicts like {{"Day": "Monday"}}, not {argument!r}.'
            )
        for key, value in () if argument is None else argument.items():
            column = net.columns[net.graph.find(key)]
            if column.name in evidence.columns:
                raise InputError(
                    f"{quoted(column.name)} is fixed twice in `given` and `do`. Keep one."
                )
            evidence = evidence.joined(_on_column(net, column, value, is_set, column.name in asked))
    return evidence


def _on_column(net: Network, column: Column, value: Any, is_set: bool, is_asked: bool) -> Evidence:
    name, options = column.name, _options(column.name, value)
    # Text such as ">=65" or "[90, 140)" stands for a range, unless it is a label.
    is_text = len(options) == 1 and isinstance(options[0], str)
    span = parse_span(options[0]) if is_text and column.lookup.find(options[0]) is None else None
    if span:
        states = _states_within(column, span, options[0], is_set)
        return Evidence(among=((name, states),), spans=((name, span),))
    codes = sorted({_code_or_number(net, column, option) for option in options})
    takes_several = column.is_categorical and not is_set
    if not codes or (len(codes) > 1 and not takes_several):
        raise InputError(f"Give {quoted(name)} one value, not [{listing(options)}].")
    if is_asked and not takes_several:
        raise InputError(f"{quoted(name)} is both asked about and fixed. Keep one.")
    states = tuple(column.to_states(np.array(codes)).tolist())
    if len(states) > 1 or is_asked:
        return Evidence(among=((name, states),))
    return Evidence(
        values=((name, states[0]),),
        cut=frozenset([name] if is_set else []),
        numbers=((name, codes[0]),) if column.ranges and not math.isnan(codes[0]) else (),
    )


def _states_within(column: Column, span: Span, text: str, is_set: bool) -> tuple[int, ...]:
    if is_set:
        raise InputError(f"`do` sets {quoted(column.name)} to one value, not to {quoted(text)}.")
    ranges = numeric(column)
    states = tuple(np.flatnonzero(ranges.shares(span)).tolist())
    if not states:
        raise InputError(
            f"No value of {quoted(column.name)} is in {quoted(text)}. They run from "
            f"{ranges.low[0]:.15g} to {ranges.high[-1]:.15g}."
        )
    return states


def _options(name: str, value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        raise InputError(
            f"The evidence on {quoted(name)} is a label or a list of labels, and cannot give them "
            f"weights. Ask with by={quoted(name)}, and weight the answers yourself."
        )
    try:
        value = np.asarray(value).tolist() if hasattr(value, "__array__") else value
    except TypeError:
        raise InputError(
            f"The value of {quoted(name)} is traced, and evidence must be known before `jit` or "
            "`vmap`. Map over keys alone."
        ) from None
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _code_or_number(net: Network, column: Column, value: object) -> float:
    name = column.name
    if value is None or value is pd.NA or value != value or value in ("", BLANK_NAME):
        if not column.has_blank_state:
            raise InputError(
                f"The model has no state for a blank {quoted(name)}. Leave it out of the evidence, "
                'or fit data that has such blanks with blanks = "state" in the spec.'
            )
        return BLANK if column.is_categorical else math.nan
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


def numeric(column: Column) -> Ranges:
    """The values of a number, or of a column whose labels are numbers."""
    if ranges := column.ranges or column.labels_as_ranges:
        return ranges
    remedy = "Name its labels instead." if column.labels else "Remove its `kind` from the spec."
    raise InputError(
        f"{quoted(column.name)} is {column.kind}, and ranges, bins and quantiles need a column of "
        f'kind "number", or labels that are rising numbers. {remedy}'
    )


def parse_span(text: str) -> Span | None:
    """The range that a comparison or an interval stands for.

    >>> parse_span(">= 65"), parse_span("[90, 140)"), parse_span("65")
    (Span(low=65.0, high=inf), Span(low=90.0, high=140.0), None)
    """
    text = text.strip().replace("≥", ">=").replace("≤", "<=")
    text = _COMPARISON.sub(lambda match: _AS_INTERVAL[match[1]].format(match[2]), text)
    interval = next(filter(None, (pattern.fullmatch(text) for pattern in _INTERVALS)), None)
    if not interval:
        return None
    opening, *ends, closing = interval.groups()
    low, high = (float(x if x.strip(" +-") == "inf" else number_key(x) or "nan") for x in ends)
    if math.isnan(low) or math.isnan(high):
        return None
    return Span(
        math.nextafter(low, math.inf) if opening == "(" else low,
        math.nextafter(high, math.inf) if closing == "]" else high,
    )
