"""A release that chooses its own bins and graph: margins first, then links, then regressions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.progress import progress
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.protocol import Family
from ihh_er.graph.graph import Graph
from ihh_er.network.provenance import Accuracy
from ihh_er.privacy.contrasts import contrasts_of
from ihh_er.privacy.curator import Curator
from ihh_er.privacy.declared import Declared
from ihh_er.privacy.links import LinkRounds
from ihh_er.privacy.margins import MARGIN_SHARES, Margin, accuracy_of, measure_margins
from ihh_er.privacy.regressions import fit_columns
from ihh_er.privacy.zeros import Zeros, by_state, sides_of
from ihh_er.schema.column import Column
from ihh_er.search.constraints import Constraints

# All of these are tuned.
_MARGINS, _LINK_SHARES = 0.4, (0.22, 0.38)  # of the budget
_STATES = 50  # of a number
_DRAFT_ROWS, _FINAL_ROWS = 3_000, 10_000  # synthetic ones, over which the regressions are fitted


def learning_shares(columns: int) -> tuple[float, ...]:
    """The share of the budget that each query gets."""
    if columns == 1:
        return MARGIN_SHARES
    return (*(_MARGINS * share for share in MARGIN_SHARES), *_LINK_SHARES)


class ReleasedParts(NamedTuple):
    """The graph and the families are of the linked columns, and the rest is of all."""

    graph: Graph
    columns: dict[str, Column]
    families: dict[str, Family]
    margins: dict[str, Margin]
    accuracy: Accuracy


def learn_privately(
    curator: Curator,
    declared: Mapping[str, Declared],
    constraints: Constraints,
    design_effect: float,
    zeros: Zeros | None = None,
) -> ReleasedParts:
    """Links the columns that `constraints` names. Of any other, it measures the margin alone."""
    rng = np.random.default_rng(0)  # for synthetic rows, and no part of the guarantee
    with one_blas_thread(), progress("Releasing", len(_LINK_SHARES) + 2, " steps") as bar:
        rows, margins = measure_margins(curator, declared)
        columns, cuts, contrasts = {}, dict[str, Array](), {}
        for name, margin in margins.items():
            columns[name], cuts[name] = margin.states(_STATES)
        zeros = by_state(zeros or {}, columns, cuts)
        for name in constraints.names:
            counts, least = margins[name].counts(columns[name]), margins[name].least_visible
            contrasts[name] = contrasts_of(columns[name], counts, least, [*sides_of(name, zeros)])
        links = LinkRounds(contrasts, cuts, rows, curator.max_rows, design_effect, zeros)
        # Synthetic states from the model so far plan each round, and show what clipping did to it.
        n = links.trial_rows
        drawn = {name: rng.choice(len(c.shares), n, p=c.shares) for name, c in contrasts.items()}
        bar.update()
        while curator.accountant.remaining and len(contrasts) > 1:
            links.measure(curator, drawn)
            draft = fit_columns(links, links.correlations(drawn), constraints, _DRAFT_ROWS, rng)
            drawn = draft.states(n, rng)
            bar.update()
        known = links.correlations(drawn)
        fits = fit_columns(links, known, constraints, _FINAL_ROWS, rng)
    graph, families = fits.finished(constraints)
    labelled = [name for name, column in columns.items() if column.is_categorical]
    accuracy = accuracy_of(rows, {name: margins[name] for name in contrasts}, columns)
    accuracy = links.appraised(known, accuracy, labelled)
    return ReleasedParts(graph, columns, families, margins, accuracy)
