"""A conditional as an epidemiologist reads it: each parent at a few values, the others typical."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.families.discrete import Discrete, described
from ihh_er.families.node import Node
from ihh_er.families.protocol import Draws
from ihh_er.schema.column import BLANK_NAME, Column, Label, label_index

Drawer = Callable[[Sequence[Array], Draws], Array]  # as `Discrete.draw_probabilities`

_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])  # of a number's values that are shown
_MEDIAN = 2  # its position among them
_MOST_LABELS = 8  # of one parent, so that the table fits on a screen
_DRAWS = 2_000  # which put a bound within 2% of the interval's width


def effects_frame(node: Node, family: Discrete, draw: Drawer) -> pd.DataFrame:
    """A row for each of a few values of each parent, with every other parent at its reference.

    The reference is a number's median or the commonest label. A yes/no column gets odds ratios
    against it and a number differences in the mean, each with its 95% interval.
    """
    features = family.features(node)
    choices = [_shown_values(node.columns[name], features[name].counts) for name in node.groups]
    shown = [(i, *value) for i, (values, _) in enumerate(choices) for value in values]
    states = np.tile([reference for _, reference in choices], (1 + len(shown), 1))
    for row, (parent, _, state) in enumerate(shown, 1):
        states[row, parent] = state
    estimate, column = family.probabilities(list(states.T)), node.column
    values, headings = described(node, estimate[1:])
    frame = pd.DataFrame(values, columns=label_index(headings))
    if column.ranges or column.recorded_states == 2:
        drawn = _contrasts(column, draw(list(states.T), Draws.of(np.random.default_rng(0), _DRAWS)))
        frame["difference" if column.ranges else "odds ratio"] = _contrasts(column, estimate)
        frame["lower"], frame["upper"] = np.quantile(drawn, [0.025, 0.975], 1)
    if column.ranges:
        frame = frame.drop(columns=["min", "5%", "95%", "max"])
    frame.index = pd.MultiIndex.from_arrays(
        [[node.groups[parent] for parent, *_ in shown], label_index([x for _, x, _ in shown])],
        names=["parent", "value"],
    )
    return frame.rename_axis(columns=node.name)


def _shown_values(column: Column, counts: Array) -> tuple[list[tuple[Label, int]], int]:
    """The values to show with their states, and the reference state."""
    recorded = counts[: column.recorded_states]
    shown: list[tuple[Label, int]]
    if column.ranges:
        values = column.ranges.quantiles(recorded / recorded.sum(), _LEVELS)
        states = column.ranges.states(values)
        whole = [int(x) if x.is_integer() else x for x in values.tolist()]
        shown, reference = list(dict(zip(whole, states, strict=True)).items()), states[_MEDIAN]
    else:
        commonest = np.argsort(-recorded, kind="stable")[:_MOST_LABELS]
        shown, reference = [(column.labels[i], i) for i in sorted(commonest)], commonest[0]
    if column.has_blank_state:
        shown.append((BLANK_NAME, column.recorded_states))
    return shown, int(reference)


def _contrasts(column: Column, probabilities: Array) -> Array:
    """Of each row against the first, among the values that are recorded."""
    recorded = probabilities[..., : column.recorded_states]
    if column.ranges:
        means = recorded @ column.ranges.means / recorded.sum(-1)
        return means[1:] - means[0]
    log_odds = np.log(recorded[..., 1]) - np.log(recorded[..., 0])
    return np.exp(np.minimum(log_odds[1:] - log_odds[0], 700))  # float64 ends at exp(709)
