"""`report`: one self-contained page on how well a network fits the real rows."""

import math
from collections.abc import Callable
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from ihh_er.base.arrays import Rows
from ihh_er.base.atomic import PathLike, is_same_file, is_stream, write_text
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_LEARNED_COLUMNS
from ihh_er.base.progress import progress
from ihh_er.base.threads import for_each_column, one_blas_thread
from ihh_er.inference.questions.predict import score_rows
from ihh_er.network.network import Network, check_network, privacy_statement
from ihh_er.reporting.fidelity import (
    Distance,
    comparable,
    detection,
    distances,
    nearness,
    synthetic_rows,
)
from ihh_er.reporting.findings import edge_strengths, findings, legible
from ihh_er.reporting.missing_links import missing_links
from ihh_er.reporting.outliers import least_likely
from ihh_er.reporting.panels import plot
from ihh_er.tables.dataset import Dataset, read_dataset
from ihh_er.tables.readers.sources import open_tables

_LISTED = 10  # missing edges, pairs and rows
_STRONG = 5  # a log Bayes factor: odds of 150 to 1, where Kass and Raftery (1995) say very strong
_MOST_COMPARED = 100_000  # real rows that are set beside synthetic ones, which bounds the time


def report(net: Network, data: pd.DataFrame | PathLike, path: PathLike) -> None:
    """Writes an HTML page: the strongest links, verdicts on the fit, the graph and the detail.

    The page is made from the real rows and shows some of them, even when `net` is private.
    """
    check_network(net)
    if len(net.nodes) > MAX_LEARNED_COLUMNS:
        raise InputError(
            f"A report covers {MAX_LEARNED_COLUMNS} columns at most, not {len(net.nodes):,}."
        )
    table, *others = open_tables(data, net.spec, net.nodes)
    if others:
        raise InputError("A report points to the lines of one file. Pass one file or frame.")
    if not isinstance(data, pd.DataFrame) and is_same_file(table.name, path):
        raise InputError(f"{path} is the data, and would be lost. Write the report elsewhere.")
    if Path(path).suffix.lower() not in (".html", ".htm") and not is_stream(path):
        raise InputError(f"{path}: a report is a web page. End the name in .html.")
    dataset = read_dataset([table], net.columns, net.spec, new_labels="unknown")
    for name in dataset.empty_columns:
        raise InputError(f"{table.name}, column {quoted(name)} has no values to compare with.")
    write_text(path, _page(net, dataset))


@one_blas_thread()
def _page(net: Network, dataset: Dataset) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ihh_er.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": _percent, "number": _number, "along": _along}
    return templates.get_template("report.html").render(
        net=net,
        source=Path(dataset.source).name,
        rows=dataset.rows,
        row_word=dataset.tables[0].row_word,
        privacy=privacy_statement(net)[0].replace("`release`", "A release"),
        is_simple=dataset.is_simple,
        listed=_LISTED,
        strong=_STRONG,
        **_parts(net, dataset),
    )


def _parts(net: Network, dataset: Dataset) -> dict[str, object]:
    """What the page works out from the rows, by its name in the template."""
    real, strengths = dataset.unweighted(_MOST_COMPARED), edge_strengths(net, dataset)
    drawn = synthetic_rows(net, real)
    plots = for_each_column("Plotting", lambda name: plot(net, name, dataset), list(net.nodes))
    steps: list[Callable[[], dict[str, object]]] = [
        lambda: _fidelity(net, real, drawn),
        lambda: _unlikely(net, dataset),
        lambda: {"missing_links": missing_links(net, dataset)},
        lambda: {"detection": detection(net, real, drawn)},
        lambda: {"nearness": nearness(net, real, drawn)},
        lambda: {"findings": findings(net, dataset, strengths)},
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


def _unlikely(net: Network, dataset: Dataset) -> dict[str, object]:
    scores = score_rows(net, dataset.values)
    median = np.quantile(scores, 0.5, weights=dataset.cases.each, method="inverted_cdf")
    return {
        "unlikely": least_likely(net, dataset, scores, _LISTED),
        "typical": float(median),
        "impossible": int(np.isinf(scores).sum()),
    }


def _average(items: list[Distance]) -> Distance | None:
    return Distance(("Average",), *np.mean([x[1:] for x in items], axis=0)) if items else None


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
