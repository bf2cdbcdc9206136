"""The page on how well a network fits the real rows."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from ihh_er.base.arrays import Array, is_blank, take
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_LEARNED_COLUMNS
from ihh_er.base.threads import for_each_column
from ihh_er.generative.sample import sample
from ihh_er.inference.questions.predict import score_rows
from ihh_er.network.network import Network, privacy_statement
from ihh_er.reporting.comparing.associations import Terms, pairs
from ihh_er.reporting.comparing.detector import detection
from ihh_er.reporting.comparing.nearness import copies
from ihh_er.reporting.comparing.shares import shares
from ihh_er.reporting.comparing.sides import FEWEST_DRAWN, MOST_COMPARED, Check, Sides, Variable
from ihh_er.reporting.network.findings import as_floats, edge_strengths, findings, legible
from ihh_er.reporting.network.missing_links import missing_links
from ihh_er.reporting.network.outliers import least_likely
from ihh_er.reporting.network.panels import plot
from ihh_er.reporting.page import render, worked_out
from ihh_er.tables.dataset import Dataset, read_dataset
from ihh_er.tables.encode import checked_rows
from ihh_er.tables.readers.sources import Data, open_tables

_LISTED = 10  # missing edges and rows
_STRONG = 5  # a log Bayes factor: odds of 150 to 1, where Kass and Raftery (1995) say very strong
_FEW_BLANKS = 0.05  # the share of filled cells up to which a column is compared; set by hand


def network_page(net: Network, data: Data) -> str:
    """That of a private network leaves out every part that shows a real row or a small group."""
    dataset = _read(net, data)
    strengths, scores = edge_strengths(net, dataset), score_rows(net, dataset.values)
    steps = _comparisons(net, dataset) | {"missing_links": lambda: missing_links(net, dataset)}
    if not net.privacy:
        steps |= {
            "findings": lambda: findings(net, dataset, strengths),
            "plots": lambda: for_each_column(
                "Plotting", lambda x: plot(net, x, dataset), net.graph.nodes
            ),
            "unlikely": lambda: least_likely(net, dataset, scores, _LISTED),
        }
    return render(
        "network/page.html",
        net=net,
        dataset=dataset,
        source=Path(dataset.source).name,
        privacy=privacy_statement(net)[0].replace("`release`", "A release"),
        drawn_graph=legible(net.graph, strengths),
        typical=np.quantile(scores, 0.5, weights=dataset.cases.each, method="inverted_cdf"),
        impossible=int(np.isinf(scores).sum()),
        listed=_LISTED,
        strong=_STRONG,
        **worked_out(steps),
    )


def _read(net: Network, data: Data) -> Dataset:
    if len(net.nodes) > MAX_LEARNED_COLUMNS:
        raise InputError(
            f"A report covers {MAX_LEARNED_COLUMNS} columns at most, not {len(net.nodes):,}."
        )
    table, *others = open_tables(data, net.spec, net.nodes)
    if others:
        raise InputError("A report points to the lines of one file. Pass one file or frame.")
    dataset = read_dataset([table], net.columns, net.spec, new_labels="unknown")
    for name in dataset.empty_columns:
        raise InputError(f"{table.name}, column {quoted(name)} has no values to compare with.")
    return dataset


def _comparisons(net: Network, dataset: Dataset) -> dict[str, Callable[[], object]]:
    """The checks of synthetic rows, from the sampler that users get, against real ones.

    Where the model fills in a column's blanks, its synthetic values stand for all rows, and its
    real ones only for those that record it. With many such blanks, it is not compared.
    """
    positions = dataset.unweighted(MOST_COMPARED)
    real, size = take(dataset.values, positions), max(len(positions), FEWEST_DRAWN)
    drawn = checked_rows(net, sample(jax.random.key(0), net, size))
    is_filled = {name: is_blank(x.to_states(real[name])) for name, x in net.columns.items()}
    variables = [
        Variable(name, as_floats(np.append(real[name], drawn[name])), tuple(map(str, x.labels)))
        for name, x in net.columns.items()
        if is_filled[name].mean() <= _FEW_BLANKS
    ]
    names = [variable.name for variable in variables]
    rows_as_people = np.arange(len(positions)) if dataset.spec.count else positions
    real_people = rows_as_people if dataset.units is None else dataset.units[positions]
    people = np.append(real_people, np.arange(size))
    sides = Sides(variables, people, len(positions), dataset.spec.min_people)

    is_whole = ~np.any([np.zeros(len(positions), bool), *(is_filled[x] for x in names)], axis=0)
    whole = sides.take(np.flatnonzero(np.append(is_whole, np.ones(size, bool))))
    blanked = sides._replace(variables=[_blanked(x, is_filled[x.name]) for x in variables])
    return {
        "columns": lambda: Check(shares(variable, blanked) for variable in blanked.variables),
        "pairs": lambda: Check([pairs("", Terms(blanked), names)]),
        "detection": lambda: detection(blanked),
        "copies": lambda: copies(whole),
        "uncompared": lambda: [name for name in net.columns if name not in names],
    }


def _blanked(variable: Variable, is_filled: Array) -> Variable:
    """With synthetic cells blank in the pattern of the real ones that the model fills in."""
    real, drawn = np.split(variable.values, [len(is_filled)])
    blanked = np.where(np.resize(is_filled, len(drawn)), np.nan, drawn)
    return replace(variable, values=np.append(real, blanked))
