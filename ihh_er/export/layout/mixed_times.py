"""Columns of times with several spellings: which spellings are kept, and what a partial date is."""

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.files import Cells, File
from ihh_er.export.layout.groups import STRAY
from ihh_er.export.layout.tree import Tree


def without_rare_styles(file: File, tree: Tree, min_people: int) -> File:
    """The file whose times have only the spellings that enough people do, or else the commonest."""

    def with_common(cells: Cells) -> Cells:
        if cells.style_as is None or file.name not in tree.parents:
            return cells.with_styles([0])
        codes = np.where(np.isnan(cells.values), -1, cells.style_as)[tree.rows[file.name]]
        gate = tree.gate(file.name, min_people)
        counts = gate.holders(codes, len(cells.spelling.time_styles))
        is_kept = gate.admits(counts) | (counts == counts.max())
        return cells.with_styles(np.flatnonzero(is_kept).tolist())

    return file._replace(columns=list(map(with_common, file.columns)))


def with_whole_dates(file: File, tree: Tree) -> File:
    """The file in which each partial date among whole ones is some day of its month or year.

    Were it the first, the model would draw too many whole dates on that day. All of a person's
    partial dates lie equally far through their periods, so that those which agree still do. Each
    keeps any order that its column has with another in the rows where both dates are whole.
    """
    if file.name not in tree.parents or all(x.style_as is None for x in file.columns):
        return file
    people, fractions = tree.gate(file.name, 1).people, np.zeros(file.size)
    fractions[tree.rows[file.name]] = np.random.default_rng(0).random(people.max() + 1)[people]
    columns = list(file.columns)
    spans = {i: _span(x) for i, x in enumerate(columns) if x.field and x.field.kind == "time"}
    for i, (start, end) in spans.items():
        if not (is_partial := start < end).any():
            continue
        days = start + np.floor(fractions * (end - start + 1))
        for other_start, other_end in (span for j, span in spans.items() if j != i):
            gaps = (start - other_start)[(start == end) & (other_start == other_end)]
            if len(gaps) and np.mean(gaps < 0) <= STRAY:
                days = np.fmax(days, other_start)
            if len(gaps) and np.mean(gaps > 0) <= STRAY:
                days = np.fmin(days, other_end)
        values = np.where(is_partial, DAY * days.clip(start, end), columns[i].values)
        columns[i] = columns[i]._replace(values=values)
    return file._replace(columns=columns)


def _span(cells: Cells) -> tuple[Array, Array]:
    """The first and the last day since 1970 that each cell may stand for. A blank has NaN."""
    start = cells.values // DAY
    if cells.style_as is None:
        return start, start
    months = np.array([style.months for style in cells.spelling.time_styles])[cells.style_as]
    after = (np.nan_to_num(start).astype("M8[D]").astype("M8[M]") + months).astype("M8[D]")
    return start, np.maximum(start, after.astype(int) - 1)
