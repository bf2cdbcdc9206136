"""A network in words and tables, for a terminal or a notebook."""

import html
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from ihh_er.base.errors import counted, listing, printable, quoted
from ihh_er.families.discrete import Discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Family
from ihh_er.graph.graph import Edge, Graph
from ihh_er.network.provenance import Reading
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec

_MOST_ROWS, _MOST_COLUMNS = 60, 12  # of a table, as pandas shows by default


class Section(NamedTuple):
    title: str
    table: pd.DataFrame

    @classmethod
    def of(cls, node: Node, family: Family, table: pd.DataFrame) -> "Section":
        given = f" | {', '.join(node.parents)}" if node.parents else ""
        title = f"p({node.name}{given}), {node.kind}{family.form if given else ''}"
        table, counts = table.rename_axis(columns=None), family.row_counts(node)
        if counts is not None:
            rows = counts.sum(axis=1).round().astype(int)
            table.insert(table.shape[1], "(rows)", rows, allow_duplicates=True)
        if isinstance(family, Discrete) and not family.is_listed(node) and len(node.parents) > 1:
            title += (
                "\nEach row sets one parent, with the others at their median or commonest label."
            )
        return cls(title, table)

    @property
    def layout(self) -> dict[str, object]:
        return {
            "index": self.table.index.names != [None],
            "float_format": _figure,
            "max_rows": _MOST_ROWS,
            "max_cols": _MOST_COLUMNS,
        }


class Summary(NamedTuple):
    sentences: list[str]
    graph: Graph
    sections: list[Section]

    def as_text(self) -> str:
        head = "\n".join([*self.sentences, f"Graph: {self.graph}"])
        tables = [f"{x.title}\n{x.table.to_string(**x.layout)}" for x in self.sections]
        return "\n".join(map(printable, "\n\n".join([head, *tables]).split("\n")))

    def as_html(self) -> str:
        parts = [f"<p>{'<br>'.join(map(html.escape, self.sentences))}</p>", self.graph._repr_svg_()]
        for section in self.sections:
            table = section.table.to_html(**section.layout)
            parts.append(f"<p><b>{html.escape(section.title)}</b></p>{table}")
        # The classes stop a notebook from typesetting a label such as $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _figure(value: float) -> str:
    if abs(value) < 10:
        return f"{value:z.4f}"
    return f"{value:.2f}" if abs(value) < 1e9 else f"{value:.6g}"


def on_rows(reading: Reading, prior: float | None) -> str:
    skipped = f", and skipped {counted(reading.empty_rows, 'empty row')}" * bool(reading.empty_rows)
    return f"Read {counted(reading.rows, 'row')}{skipped}. The prior is {prior:g}."


def on_columns(reading: Reading) -> Iterator[str]:
    """Those that were left out, and those that were made."""
    if reading.left_out:
        yield f"Left out: {', '.join(f'{n} ({looks})' for n, looks in reading.left_out.items())}."
    if reading.from_times:
        yield f"Made from timestamps: {', '.join(reading.from_times)}."


def on_links(links: Sequence[Edge]) -> Iterator[str]:
    if links:
        pairs = "; ".join(f"{parent} and {child}" for parent, child in links)
        yield (
            f"The data links columns that have no parents, so the model does too: {pairs}. "
            '`do` does not act through a link. To leave links out, set roots = "independent".'
        )


def on_design(reading: Reading, spec: Spec, design_effects: Mapping[str, float]) -> Iterator[str]:
    """The unit and the survey weights, and what they do to intervals."""
    for name in map(quoted, reading.repeated):
        if design_effects:
            yield f'{name} repeats, so it is the unit. For independent rows, set unit = "row".'
        else:
            yield f"{name} repeats, and the intervals take every row to be independent."
    if design_effects:
        causes = [f"the weights in {quoted(spec.weight)}"] if spec.weight else []
        if spec.unit_columns:
            causes.append(f"the rows of one {listing(spec.unit_columns)} being alike")
        widening = max(design_effects.values()) ** 0.5
        yield (
            f"Intervals allow for {' and for '.join(causes)}, which widens them by up to "
            f"{widening:.1f} times."
        )


def on_blanks(reading: Reading, columns: Mapping[str, Column]) -> Iterator[str]:
    if reading.blanks:
        blanks = ", ".join(f"{name} {number:,}" for name, number in reading.blanks.items())
        yield f"Blank cells: {blanks}. No row was dropped for them."
    rounds = counted(reading.iterations, "iteration")
    if not reading.converged:
        yield f"EM did NOT converge in {rounds}: the blanks leave some tables unsettled."
    elif reading.iterations:
        yield f"EM converged in {rounds}."
    alike = defaultdict(list)
    for name, reason in reading.blank_reasons.items():
        alike["a state" if columns[name].has_blank_state else "filled", reason].append(name)
    for (fate, reason), names in alike.items():
        yield f"Blanks are {fate} in {', '.join(names)}, because {reason}."
