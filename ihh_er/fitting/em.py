"""Expectation-maximization over rows with blanks, which are taken to be missing at random."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_FILLED_CELLS
from ihh_er.base.progress import progress
from ihh_er.families.categorical import DEFAULT_PRIOR
from ihh_er.families.statistics import Fitted
from ihh_er.fitting.e_step import Incomplete
from ihh_er.inference.slicing import Estimate

MAX_ITERATIONS = 1_000
_TOLERANCE = 1e-6  # on the root mean square change in the rows' log-probabilities

Families = Mapping[str, Fitted]


def fill_blanks(rows: Incomplete, counted: Families) -> tuple[dict[str, Fitted], int, bool]:
    """The families at EM's fixed point, the iterations it took, and whether it converged.

    `counted` has the statistics of all rows in which each family has no blank.
    """
    cells = {name: rows.net.nodes[name].cells for name in rows.names}
    if sum(cells.values()) > MAX_FILLED_CELLS:
        largest = max(cells, key=cells.__getitem__)
        raise InputError(
            f"The tables that have blanks to fill hold {sum(cells.values()):,} cells, and the "
            f"limit is {MAX_FILLED_CELLS:,}. Remove edges into {quoted(largest)}."
        )
    # A prior at the start, so that no way to complete a row is ruled out from the outset.
    families = {name: family.with_prior(DEFAULT_PRIOR) for name, family in counted.items()}
    scores = np.full(len(rows.weights), np.inf)
    with progress("Filling blanks", unit=" iterations") as bar:
        for iteration in range(1, MAX_ITERATIONS + 1):
            estimate, before = Estimate(dataclasses.replace(rows.net, families=families)), scores
            families, scores = rows.added_to(counted, estimate)
            if np.average((scores - before) ** 2, weights=rows.weights) < _TOLERANCE**2:
                return families, iteration, True
            bar.update()
    return families, MAX_ITERATIONS, False
