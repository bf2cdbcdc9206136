"""What a private release is good for, in words. It reads noisy values only."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ihh_er.base.errors import counted, quoted
from ihh_er.network.provenance import Accuracy, Privacy
from ihh_er.schema.column import Column

# Margins of error, in a correlation or in a table's total variation. They only choose the words of
# the verdict, and were set by hand.
_ROUGH, _POOR = 0.05, 0.15
_LISTED = 8  # names in one sentence


def guarantee(privacy: Privacy) -> Iterator[str]:
    """What is promised and to whom, and what all releases from the spec have spent."""
    unit, most = quoted(privacy.unit), counted(privacy.max_rows, "row")
    whom = "row" if privacy.unit == "row" else f"{unit} with all of its rows"
    loss = _loss(privacy.epsilon, privacy.delta)
    yield f"Private: {loss} for adding or removing one {whom}, by {privacy.mechanism}."
    if privacy.whole_rows is not None and privacy.whole_rows < privacy.max_rows > 1:
        yield (
            f"Each {unit} with more than {counted(privacy.whole_rows, 'row')} counts as {most}, "
            "which is about their mean, so estimates are for all rows."
        )
    elif privacy.unit != "row":
        yield f"It measures at most {most} of each {unit}."
    if spent := privacy.spent:
        of_budget = f" Its budget is epsilon = {spent.budget:g}." if spent.budget else ""
        yield (
            f"Spent from this spec so far, in {counted(spent.releases, 'release')}: "
            f"{_loss(spent.epsilon, spent.delta)}.{of_budget}"
        )


def _loss(epsilon: float, delta: float) -> str:
    return f"epsilon = {epsilon:g}" + (f" and delta = {delta:g}" if delta else "")


def noise_statement(privacy: Privacy, columns: Mapping[str, Column]) -> list[str]:
    """The noise on a typical count, what it drowned, and a verdict."""
    rows, accuracy = max(privacy.rows, 1), privacy.accuracy
    if accuracy and privacy.is_learned:
        sd = float(np.median(list(accuracy.count_sd.values())))
        on_links = list(_drowned_links(columns, accuracy))
        error = max(accuracy.faintest / 2, 8 * sd / rows)  # or two sds in a quarter of the rows
    else:
        sd = privacy.scale * math.sqrt(2)  # of a Laplace distribution
        errors = _table_errors(privacy, rows)
        drowned = [names for names, error in errors.items() if error > _POOR]
        on_links = [f"Tables that are largely noise: {_few(drowned, '; ')}."] if drowned else []
        error = float(np.median(list(errors.values())))
    on_columns = _drowned_columns(columns, accuracy) if accuracy else ()
    return [_on_counts(rows, sd), *on_columns, *on_links, _verdict(privacy, len(columns), error)]


def _on_counts(rows: int, sd: float) -> str:
    shown = f"{sd:,.0f}" if sd >= 10 else f"{sd:.1f}"
    return (
        f"It was measured on about {counted(rows, 'row')}. The noise on a typical count is {shown} "
        f"(one sd), which moves a share of all rows by up to {_points(sd / rows)}, and a share "
        f"within a tenth of them by up to {_points(10 * sd / rows)}."
    )


def _points(sd: float) -> str:
    """A share's 95% margin of error, which is 1.96 sds, in percentage points."""
    return f"{float(f'{min(196 * sd, 100):.2g}'):g} points"


def _few(names: list[str], separator: str) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return separator.join(names[:_LISTED]) + more


def _drowned_columns(columns: Mapping[str, Column], accuracy: Accuracy) -> Iterator[str]:
    empty, drowned, partly_drowned = [], [], []
    for name, visible in accuracy.visible.items():
        column = columns[name]
        if not visible and column.has_blank_state:
            empty.append(name)
        elif visible < min(column.recorded_states, 2):
            drowned.append(name)
        elif visible < len(column.labels):
            partly_drowned.append(
                f"{name} ({len(column.labels) - visible:,} of {len(column.labels):,})"
            )
    if empty:
        yield f"Nearly always blank, unreadable or outside the spec's labels: {', '.join(empty)}."
    if accuracy.coarse:
        yield f"Not measured finely, and in need of a narrower range: {', '.join(accuracy.coarse)}."
    if drowned:
        yield f"Columns in which at most one value stands out of the noise: {', '.join(drowned)}."
    if partly_drowned:
        yield f"Labels too rare to stand out of the noise: {', '.join(partly_drowned)}."


def _drowned_links(columns: Mapping[str, Column], accuracy: Accuracy) -> Iterator[str]:
    if len(columns) == 1:
        return
    pairs, links = math.comb(len(columns), 2), [" with ".join(pair) for pair in accuracy.links]
    named = f": {_few(links, '; ')}" if links else ""
    yield f"Links that are clear of the noise, {len(links):,} of {counted(pairs, 'pair')}{named}."
    if len(links) < pairs:
        yield (
            "The other pairs may be linked too: a correlation under about "
            f"{accuracy.faintest:.2g} is drowned."
        )
    if accuracy.resolved:
        yield f"Rare labels have no links of their own in: {', '.join(accuracy.resolved)}."
    linked = {name for pair in accuracy.links for name in pair}
    alone = [name for name in columns if name not in linked]
    if links and alone:
        yield f"Columns with no clear link: {', '.join(alone)}."


def _table_errors(privacy: Privacy, rows: int) -> dict[str, float]:
    """The total variation that noise is expected to add to each table."""
    return {
        ", ".join(table.columns): table.counts.size * privacy.scale / (2 * rows)
        for table in privacy.measurements
    }


def _lost_columns(accuracy: Accuracy) -> set[str]:
    return {*accuracy.coarse, *(name for name, values in accuracy.visible.items() if not values)}


def _verdict(privacy: Privacy, columns: int, error: float) -> str:
    rows, is_learned = max(privacy.rows, 1), privacy.is_learned
    if privacy.accuracy and error <= _POOR and 2 * len(_lost_columns(privacy.accuracy)) >= columns:
        return "Good for little: half of its columns or more were lost. Check the spec."
    if error <= _ROUGH:
        reach = "links between pairs of columns" if is_learned else "the links in its graph"
        return f"Good for: shares, means and {reach}, except in small groups."
    if error <= _POOR:
        return "Good for: shares, means and strong links. Weak links and small groups are lost."
    return (
        f"Good for little but trying out code and rough shares: {counted(rows, 'row')} of "
        f"{counted(columns, 'column')} cannot give much at this epsilon. It takes more rows, fewer "
        f"columns{'' if is_learned else ' or edges'}, or a larger epsilon."
    )
