"""`report`: one self-contained page on how well a network fits the real rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from ihh_er.base.arrays import Rows, is_blank, length
from ihh_er.base.atomic import PathLike, is_same_file, is_stream, write_text
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_LEARNED_COLUMNS
from ihh_er.base.progress import progress
from ihh_er.base.threads import for_each_column, one_blas_thread
from ihh_er.inference.predict import score_rows
from ihh_er.network.network import Network, check_network
from ihh_er.network.summary import privacy_statement
from ihh_er.reporting.fidelity import Distance, comparable, distances, synthetic_rows
from ihh_er.reporting.findings import edge_strengths, findings, legible
from ihh_er.reporting.missing_links import missing_links
from ihh_er.reporting.outliers import least_likely
from ihh_er.reporting.panels import plot
from ihh_er.reporting.realism import detection, nearness
from ihh_er.tables.cells.chunks import read_rows
from ihh_er.tables.counted import as_counted
from ihh_er.tables.readers.sources import open_tables
from ihh_er.tables.readers.table import Table

_LISTED = 10  # missing edges, pairs and rows


def report(net: Network, data: pd.DataFrame | PathLike, path: PathLike) -> None:
    """Writes an HTML page: the strongest links, verdicts on the fit, the graph and the detail.

    The page is made from the real rows and shows some of them, even when `net` is private.
    """
    check_network(net)
    if len(net.nodes) > MAX_LEARNED_COLUMNS:
        raise InputError(
            f"A report covers {MAX_LEARNED_COLUMNS} columns at most, not {len(net.nodes):,}."
        )
    table, *others = as_counted(open_tables(data, net.spec, net.nodes), net.spec)
    if others:
        raise InputError("A report points to the lines of one file. Pass one file or frame.")
    if not isinstance(data, pd.DataFrame) and is_same_file(table.name, path):
        raise InputError(f"{path} is the data, and would be lost. Write the report elsewhere.")
    if Path(path).suffix.lower() not in (".html", ".htm") and not is_stream(path):
        raise InputError(f"{path}: a report is a web page. End the name in .html.")
    rows = read_rows([table], net.columns, net.spec)
    for name in [name for name, values in rows.items() if is_blank(values).all()]:
        raise InputError(f"{table.name}, column {quoted(name)} has no values to compare with.")
    with one_blas_thread():
        parts = _parts(net, table, rows)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("ihh_er.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": _percent, "number": _number, "along": _along}
    page = pages.get_template("report.html").render(
        net=net,
        source=Path(table.name).name,
        rows=length(rows),
        row_word=table.row_word,
        privacy=privacy_statement(net).replace("`release`", "A release"),
        listed=_LISTED,
        **parts,
    )
    write_text(path, page)


def _parts(net: Network, table: Table, rows: Rows) -> dict[str, object]:
    """What the page works out from the rows, by its name in the template."""
    states, drawn, strengths = (
        net.states(rows),
        synthetic_rows(net, rows),
        edge_strengths(net, rows),
    )
    # A plot shows one conditional, whose interval is its own posterior however the graph was found.
    as_given = replace(net, reading=net.reading and replace(net.reading, is_learned=False))
    plots = for_each_column("Plotting", lambda n: plot(as_given, n, rows, states), list(net.nodes))
    steps: list[Callable[[], dict[str, object]]] = [
        lambda: _fidelity(net, rows, drawn),
        lambda: _unlikely(net, table, rows),
        lambda: {"gaps": missing_links(net, states)},
        lambda: {"detection": detection(net, rows, drawn)},
        lambda: {"nearness": nearness(net, rows, drawn)},
        lambda: {"findings": findings(net, rows, strengths)},
    ]
    parts = {"plots": list(plots.values()), "drawn_graph": legible(net.graph, strengths)}
    with progress("Checking", len(steps), " checks") as bar:
        for step in steps:
            parts |= step()
            bar.update()
    return parts


def _fidelity(net: Network, rows: Rows, drawn: Rows) -> dict[str, object]:
    (by_column, by_pair), compared = distances(net, rows, drawn), comparable(net, rows)
    return {
        "by_column": by_column,
        "uncompared": [name for name in net.columns if name not in compared],
        "by_pair": sorted(by_pair, key=lambda pair: pair.real - pair.synthetic),
        "column_average": _average(by_column),
        "pair_average": _average(by_pair),
    }


def _unlikely(net: Network, table: Table, rows: Rows) -> dict[str, object]:
    scores = score_rows(net, rows)
    return {
        "unlikely": least_likely(net, table, rows, scores, _LISTED),
        "typical": float(np.quantile(scores, 0.5, method="nearest")),
        "impossible": int(np.isinf(scores).sum()),
    }


def _average(found: list[Distance]) -> Distance | None:
    return Distance(("Average",), *np.mean([d[1:] for d in found], axis=0)) if found else None


def _percent(share: float) -> str:
    return "\N{EN DASH}" if math.isnan(share) else f"{share:.1%}"


def _number(value: float, axis: tuple[float, ...]) -> str:
    """With as many decimals as tell values on this axis apart."""
    decimals = max(2 - math.floor(math.log10(min([axis[1] - axis[0], *axis[2:]]))), 0)
    decimals *= not (axis[2:] and value >= 100)
    return f"{value:z,.{decimals}f}" if abs(value) < 1e15 else "unbounded"


def _along(value: float, axis: tuple[float, ...]) -> float:
    """A position from 0 to 100 on (low, high), or on (low, high, unit), which is a log scale."""
    points = np.array([value, *axis[:2]])
    x, low, high = np.arcsinh(points / axis[2]) if axis[2:] else points
    return round(float(np.clip((x - low) / (high - low), 0, 1)) * 100, 2)
