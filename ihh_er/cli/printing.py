"""Results as the command line shows them."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from ihh_er.base.errors import counted, listing, printable, quoted
from ihh_er.fitting.learn import Learned
from ihh_er.network.network import Network, privacy_statement, remarks
from ihh_er.schema.spec import Spec, listed
from ihh_er.search.edge_gains import Support

_MARKS = {None: "", "data": "*", "constraints": "+"}  # by what gave an edge its direction
_SUPPORT = "Support is the evidence for an edge, as a log Bayes factor: over 3 is strong."


def _aligned(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> str:
    """Rows in aligned columns. `right` has the positions of those that hold numbers."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            (cell.rjust if i in right else cell.ljust)(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def inspection(columns: pd.DataFrame) -> str:
    rows = [("column", "kind", "blanks", "labels and notes")]
    for name, (kind, blanks, labels, note) in columns.iterrows():
        details = "; ".join(filter(None, [listing(labels, 8), note]))
        rows.append((name, kind, f"{blanks:,}", details))
    return _aligned(rows, right=[2])


def kinds(spec: Spec) -> str:
    """Each column's kind in a whole spec, with what it refers to and any doubt."""
    rows = [("column", "kind", "links and doubts")]
    for stem, table in (spec.tables or {"": spec}).items():
        for name, rules in () if table.skip else table.columns.items():
            notes = [*(f"refers to {x}" for x in listed(rules.references)), *rules.reasons.values()]
            kind, details = rules.kind or "empty", "; ".join(dict.fromkeys(filter(None, notes)))
            rows.append((f"{stem}.{name}" if stem else name, kind, details))
    return _aligned(rows)


def answer(frame: pd.DataFrame, level: float | None) -> str:
    shown = frame if level else frame.drop(columns=["lower", "upper"])
    is_tiny = frame.iloc[:, 0].abs().max() <= 0.001  # six decimals would leave few digits
    layouts = [",.0f" if name == "rows" else ".6g" if is_tiny else ".6f" for name in shown]
    rows = [
        [*labels, *map(_figure, numbers, layouts)]
        for labels, numbers in zip(_labels(frame), shown.to_numpy(), strict=True)
    ]
    headings = [*frame.index.names, *shown.columns]
    table = _aligned([headings, *rows], right=range(frame.index.nlevels, len(headings)))
    meaning = "This network has no counts, so there is no interval."
    if level:
        meaning = f"lower and upper bound a {100 * level:g}% credible interval."
    if "against" in frame.attrs:
        meaning = printable(
            f"Each group is set against {quoted(frame.attrs['against'])}. {meaning}"
        )
    return "\n".join([table, "", meaning, *map(printable, frame.attrs["notes"])])


def _figure(number: float, layout: str) -> str:
    return "-" if math.isnan(number) else format(number, layout)


def answer_json(frame: pd.DataFrame, level: float | None) -> str:
    rows = [
        {"labels": dict(zip(frame.index.names, labels, strict=True))}
        | {key: value if math.isfinite(value) else None for key, value in numbers.items()}
        for labels, numbers in zip(_labels(frame), frame.to_dict("records"), strict=True)
    ]
    result = {"answer": rows, "level": level, **frame.attrs}
    return json.dumps(result, indent=2, ensure_ascii=False, default=lambda label: label.item())


def _labels(frame: pd.DataFrame) -> list[tuple[object, ...]]:
    return [key if isinstance(key, tuple) else (key,) for key in frame.index.tolist()]


def learned(result: Learned) -> str:
    """What was read, the edges, and last the graph as `fit` takes it."""
    net, edges = result
    columns, rows = counted(len(net.columns), "column"), counted(net.rows, "row")
    opening = f"Found {counted(len(edges), 'edge')} among {columns}, in {rows}."
    paragraphs = [[opening, *map(printable, remarks(net))]]
    if edges:
        cells = [
            (f"{edge.parent} -> {edge.child}", f"{edge.score:,.1f}", _MARKS[edge.oriented_by])
            for edge in edges
        ]
        paragraphs.append([_aligned([("edge", "support", ""), *cells], right=[1])])
        paragraphs.append([_SUPPORT, *_on_directions(edges)])
    paragraphs.append(
        ["To fit this graph to other rows, give this line to `fit --graph`:", str(net.graph)]
    )
    return "\n\n".join(map("\n".join, paragraphs))


def _on_directions(edges: Sequence[Support]) -> Iterator[str]:
    causes = {edge.oriented_by for edge in edges}
    if None in causes:
        unmarked = "an edge with no mark" if len(causes) > 1 else "any of these edges"
        yield f"The data does not say which way {unmarked} points."
    if "data" in causes:
        yield f"{_MARKS['data']} The data favours this direction."
    if "constraints" in causes:
        yield f"{_MARKS['constraints']} The spec or the columns' kinds allow only this direction."


def released(net: Network) -> str:
    """The guarantee, and what the file is good for. A learned graph's tables are too many."""
    lines = [*privacy_statement(net), f"Graph: {net.graph}"]
    return "\n".join(map(printable, lines))
