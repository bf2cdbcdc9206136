"""A release that chooses its own bins and graph: margins first, then links, then regressions."""

from collections.abc import Mapping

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
from ihh_er.privacy.links import Links
from ihh_er.privacy.margins import MARGIN_SHARES, accuracy_of, measure_margins
from ihh_er.privacy.regressions import fit_columns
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


def learn_privately(
    curator: Curator, declared: Mapping[str, Declared], constraints: Constraints
) -> tuple[Graph, dict[str, Column], dict[str, Family], Accuracy]:
    rng = np.random.default_rng(0)  # for synthetic rows, and no part of the guarantee
    with (
        one_blas_thread(),
        progress("Releasing", len(_LINK_SHARES) + 2, " steps") as bar,
    ):
        rows, margins = measure_margins(curator, declared)
        columns, cuts, contrasts = {}, dict[str, Array](), {}
        for name, margin in margins.items():
            columns[name], cuts[name] = margin.states(_STATES, taper=1)
            counts = margin.counts(columns[name])
            contrasts[name] = contrasts_of(columns[name], counts, margin.least_visible)
        links = Links(contrasts, cuts, rows, curator.accountant.budget.max_rows)
        # Synthetic states from the model so far plan each round, and show what clipping did to it.
        n = links.trial_rows
        drawn = {name: rng.choice(len(c.shares), n, p=c.shares) for name, c in contrasts.items()}
        bar.update()
        while curator.accountant.remaining:
            links.measure(curator, drawn)
            draft = fit_columns(links, links.correlations(drawn), constraints, _DRAFT_ROWS, rng)
            drawn = draft.states(n, rng)
            bar.update()
        known = links.correlations(drawn)
        fits = fit_columns(links, known, constraints, _FINAL_ROWS, rng)
    graph, families = fits.finished(constraints)
    labelled = [name for name, column in columns.items() if column.is_categorical]
    return graph, columns, families, links.appraised(known, accuracy_of(rows, margins), labelled)
