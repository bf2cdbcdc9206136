"""What the report's plots are made of."""

import re
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.node import Node

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
TAIL = 0.025  # on each side of every interval on the page


class Line(NamedTuple):
    """A share or a mean, in the data and in the model. NaN stands for what there is none of."""

    label: str
    rows: int | None
    data: float
    model: float
    lower: float
    upper: float
    quantiles: tuple[Array, Array] | None = None  # of the data and of the model


class Panel(NamedTuple):
    title: str
    rows: int
    lines: list[Line]


class Plot(NamedTuple):
    node: Node
    panels: list[Panel]
    axis: tuple[float, ...]  # its ends and, for a log scale, the least value that it tells from 0
    omitted: int  # the parent combinations that are not shown
    note: str = ""
    labels_omitted: bool = False


def commonest(counts: Array, most: int) -> Array:
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def quantiles(values: Array, weights: Array) -> Array:
    return np.quantile(values, QUANTILES, weights=weights, method="inverted_cdf")


def title(setting: dict[str, object]) -> str:
    """A label such as 2 or Yes means nothing without its column's name."""

    def in_words(name: str, label: object) -> str:
        has_a_word = re.search(r"[^\W\d]{4}", str(label)) and label not in (True, False)
        return str(label) if has_a_word else f"{name} {label}"

    return ", ".join(in_words(name, label) for name, label in setting.items()) or "All rows"


def value_axis(lines: list[Line]) -> tuple[float, ...]:
    values = [x for line in lines for q in line.quantiles or () for x in (*q, line.model)] or [0]
    return min(values), max(values) if max(values) > min(values) else min(values) + 1


def share_axis(panels: list[Panel]) -> tuple[float, ...]:
    lines = (line for panel in panels for line in panel.lines)
    top = np.nanmax([0, *(x for line in lines for x in (line.data, line.model, line.upper))])
    return 0, max(np.ceil(top * 10) / 10, 0.1)
