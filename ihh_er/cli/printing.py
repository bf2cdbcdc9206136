"""Results as the command line shows them."""

import json
from collections.abc import Iterable, Sequence

import pandas as pd

from ihh_er.base.errors import counted, listing, printable, quoted
from ihh_er.families.regression import Regression
from ihh_er.fitting.learn import Learned
from ihh_er.network.network import Network, privacy_statement, remarks


def _columns(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> str:
    """Rows in aligned columns. `right` has the positions of those that hold numbers."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            (cell.rjust if i in right else cell.ljust)(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def inspection(found: pd.DataFrame) -> str:
    rows = [("column", "kind", "blanks", "labels and notes")]
    for name, (kind, blanks, labels, note) in found.iterrows():
        details = "; ".join(filter(None, [listing(labels, 8), note]))
        rows.append((name, kind, f"{blanks:,}", details))
    return _columns(rows, right=[2])


def answer(frame: pd.DataFrame, level: float | None) -> str:
    headings = [*frame.index.names, *frame.columns[: 3 if level else 1]]
    layout = "{:.6f}" if frame.iloc[:, 0].abs().max() > 0.001 else "{:.6g}"
    rows = [
        [*labels, *map(layout.format, numbers[: 3 if level else 1])]
        for labels, numbers in zip(_labels(frame), frame.to_numpy(), strict=True)
    ]
    table = _columns([headings, *rows], right=range(frame.index.nlevels, len(headings)))
    meaning = "This network has no counts, so there is no interval."
    if level:
        meaning = f"lower and upper bound a {100 * level:g}% credible interval."
    if "against" in frame.attrs:
        meaning = printable(
            f"Each group is set against {quoted(frame.attrs['against'])}. {meaning}"
        )
    return "\n".join([table, "", meaning, *map(printable, frame.attrs["notes"])])


def answer_json(frame: pd.DataFrame, level: float | None) -> str:
    rows = [
        {"labels": dict(zip(frame.index.names, labels, strict=True))}
        | {key: value if abs(value) < float("inf") else None for key, value in numbers.items()}
        for labels, numbers in zip(_labels(frame), frame.to_dict("records"), strict=True)
    ]
    result = {"answer": rows, "level": level, **frame.attrs}
    return json.dumps(result, indent=2, ensure_ascii=False, default=lambda label: label.item())


def _labels(frame: pd.DataFrame) -> list[tuple[object, ...]]:
    return [key if isinstance(key, tuple) else (key,) for key in frame.index.tolist()]


def learned(result: Learned) -> str:
    net = result.network
    lines = [
        str(net.graph),
        "",
        f"Learned from {counted(net.rows, 'row')}. The line above is for `fit --graph`.",
    ]
    lines += map(printable, remarks(net))
    if not result.edges:
        return "\n".join([*lines, "The data supports no edge."])
    direction = {
        "data": "from the data",
        "constraints": "the data cannot orient it; set by constraints or kinds",
        None: "the data cannot orient it",
    }
    rows = [
        (f"{edge.parent} -> {edge.child}", f"{edge.score:,.1f}", direction[edge.oriented_by])
        for edge in result.edges
    ]
    table = _columns([("edge", "support", "direction"), *rows], right=[1])
    lines += ["", table, "", "Support is the BIC lost if the edge is removed."]
    regressions = [name for name, family in net.families.items() if isinstance(family, Regression)]
    if regressions:
        lines.append(
            printable(
                f"These columns are regressions, and the others tables: {', '.join(regressions)}."
            )
        )
        lines.append("For an edge into one, support is the log Bayes factor that BIC approximates.")
    return "\n".join(lines)


def released(net: Network) -> str:
    """The guarantee, and what the file is good for. A learned graph's tables are too many."""
    lines = [*privacy_statement(net), f"Graph: {net.graph}"]
    return "\n".join(map(printable, lines))
