"""Expectation-maximization over rows with blanks, which are taken to be missing at random."""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.progress import progress
from ihh_er.families.categorical import DEFAULT_PRIOR, Categorical
from ihh_er.families.protocol import Counted, Family
from ihh_er.fitting.e_step import Incomplete
from ihh_er.inference.parameters import Parameters

MAX_ITERATIONS = 1_000
_TOLERANCE = 1e-6  # on the root mean square change in the rows' log-probabilities
_LOOSE_TOLERANCE = 1e-4  # with regressions, whose M-step is itself iterative

Refit = Callable[[Array], Family]  # a regression, from the counts that the blanks add to its own


def fill_blanks(
    rows: Incomplete, refits: Mapping[str, Refit]
) -> tuple[dict[str, Family], int, bool]:
    """The families at EM's fixed point, the iterations it took, and whether it converged.

    The network of `rows` has the statistics of the rows in which each family has no blank.
    """
    counted = {name: own for name, own in rows.net.families.items() if isinstance(own, Counted)}
    # A prior at the start, so that no way to complete a row is ruled out from the outset.
    families = {
        **rows.net.families,
        **{n: own.with_prior(DEFAULT_PRIOR) for n, own in counted.items()},
    }
    scores, tolerance = (
        np.full(len(rows.weights), np.inf),
        _LOOSE_TOLERANCE if refits else _TOLERANCE,
    )
    with progress("Filling blanks", unit=" iterations") as bar:
        for iteration in range(1, MAX_ITERATIONS + 1):
            before = scores
            expected, scores = rows.expected(Parameters(families))
            families |= counted
            for name, added in expected.items():
                if name in refits:
                    families[name] = refits[name](cast(Categorical, added).counts)
                elif name in counted:
                    families[name] = counted[name] + added
            if np.average((scores - before) ** 2, weights=rows.weights) < tolerance**2:
                return families, iteration, True
            bar.update()
    return families, MAX_ITERATIONS, False
