"""A network in words and tables, for a terminal or a notebook."""

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from ihh_er.base.errors import counted, printable, quoted

if TYPE_CHECKING:
    from ihh_er.network.network import Network

_MOST_ROWS, _MOST_COLUMNS = 40, 12


def privacy_statement(net: "Network") -> str:
    """One sentence on whether the network is private."""
    if not net.privacy:
        if net.prior is None:
            return "Not private: these tables were given, and carry no guarantee."
        return "Not private: this model holds exact counts. `release` makes one to share."
    unit = "row"
    if net.privacy.unit != "row":
        unit = (
            f"{quoted(net.privacy.unit)} (at most {counted(net.privacy.max_rows, 'row')} of each)"
        )
    return (
        f"Private: epsilon = {net.privacy.epsilon:g} for adding or removing one {unit}, "
        f"by {net.privacy.mechanism}."
    )


def reading_statement(net: "Network") -> list[str]:
    """Sentences on the rows read, their blanks and how EM ended."""
    reading = net.reading
    if not reading:
        return []
    skipped = f", and skipped {counted(reading.empty_rows, 'empty row')}" * (reading.empty_rows > 0)
    lines = [f"Read {counted(reading.rows, 'row')}{skipped}. The prior is {net.prior:g}."]
    if reading.blanks:
        blanks = ", ".join(f"{name} {number:,}" for name, number in reading.blanks.items())
        lines.append(f"Blank cells: {blanks}. No row was dropped for them.")
        rounds = counted(reading.iterations, "iteration")
        if not reading.converged:
            lines.append(
                f"EM did NOT converge in {rounds}: the blanks leave some tables unsettled."
            )
        else:
            lines.append(f"EM converged in {rounds}.")
    return lines


def _sections(net: "Network") -> Iterator[tuple[str, pd.DataFrame]]:
    for name, node in net.nodes.items():
        given = f" | {', '.join(net.graph.parents(name))}" if node.parents else ""
        table = net.table(name).rename_axis(columns=None)
        if net.prior is not None:
            rows = net.counts(name).sum(axis=1).round().astype(int)
            table.insert(table.shape[1], "(rows)", rows, allow_duplicates=True)
        yield f"p({name}{given}), {node.kind}", table


def _layout(table: pd.DataFrame) -> dict[str, object]:
    return {
        "index": table.index.names != [None],
        "float_format": "{:.4f}".format,
        "max_rows": _MOST_ROWS,
        "max_cols": _MOST_COLUMNS,
    }


def as_text(net: "Network") -> str:
    head = [*reading_statement(net), privacy_statement(net), f"Graph: {net.graph}"]
    tables = [f"{title}\n{table.to_string(**_layout(table))}" for title, table in _sections(net)]
    return "\n".join(map(printable, "\n\n".join(["\n".join(head), *tables]).split("\n")))


def as_html(net: "Network") -> str:
    lines = [*reading_statement(net), privacy_statement(net)]
    parts = [f"<p>{'<br>'.join(map(html.escape, lines))}</p>", net.graph._repr_svg_()]
    for title, table in _sections(net):
        parts.append(f"<p><b>{html.escape(title)}</b></p>{table.to_html(**_layout(table))}")
    # The classes stop a notebook from typesetting a label such as $x$.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
