"""`query`: the exact answer to a question, with how sure it is."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_ANSWER_ROWS, MAX_INTERVAL_ROWS
from ihh_er.graph.graph import Names, as_names
from ihh_er.inference.elimination import Scope
from ihh_er.inference.evidence import Values, read_evidence
from ihh_er.inference.intervals import interval
from ihh_er.inference.problem import too_large
from ihh_er.inference.unseen_rows import unreached_rows
from ihh_er.network.network import Network, check_network, per_network


def query(
    net: Network,
    target: str | Iterable[str],
    given: Values = None,
    do: Values = None,
    by: str | Iterable[str] | None = None,
    level: float | None = 0.95,
) -> pd.DataFrame:
    """The distribution of one or more columns, exact for the network's tables.

    Args:
        target: A column, or several categorical ones for their joint distribution.
        given: What is seen: a label, a list of labels or a number for each column.
        do: What is set by intervention: a label or a number for each column.
        by: Categorical columns. The answer is given within each possible group of them.
        level: The probability that the interval holds. None skips the interval.

    Returns:
        A frame indexed by (*by, *targets), with the columns `probability`, `lower` and `upper`.
        For a continuous target, the rows are `mean` and `sd` and the first column is `value`.
        The bounds are NaN for a network without counts. `attrs["notes"]` names any table rows
        that the answer rests on and that no data reached.
    """
    check_network(net)
    targets, groups = _names(net, target), _names(net, by)
    if level is not None and not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"`level` is a probability such as 0.95, not {level!r}.")
    has_interval = level is not None and net.prior is not None
    index, headings = _axes(net, targets, groups, has_interval)
    evidence = read_evidence(net, given, do, targets + groups)
    problem, outcome = evidence.solve(net, targets + groups)
    answer = problem.distribution(outcome, targets, groups)[..., 0]

    table = np.full((answer.size, 3), np.nan)
    table[:, 0] = answer.ravel()
    if level is not None and has_interval:
        lower, upper = interval(net, problem, evidence, targets, groups, level)
        # At an edge, such as 0 of 50, the estimate can fall just outside the equal tails.
        table[:, 1], table[:, 2] = (
            np.minimum(lower, answer).ravel(),
            np.maximum(upper, answer).ravel(),
        )
    frame = pd.DataFrame(table, index.view(), headings.view(), copy=False)
    if groups:
        frame = frame[~np.isnan(table[:, 0])]
    notes = unreached_rows(net, problem, evidence, targets, groups) if has_interval else []
    frame.attrs["notes"] = notes
    return frame


def _names(net: Network, names: Names) -> Scope:
    return tuple(map(net.graph.find, as_names(names)))


@per_network
def _axes(net: Network, targets: Scope, by: Scope, has_interval: bool) -> tuple[pd.Index, pd.Index]:
    """The answer's index and columns, for a question that is checked to have them."""
    asked = by + targets
    if not targets or len(set(asked)) < len(asked):
        raise InputError(f"Name at least one target, and no column twice: [{listing(asked)}].")
    continuous = [name for name in asked if not net.nodes[name].size]
    if continuous and (tuple(continuous) != targets or len(targets) > 1):
        raise InputError(
            f"{quoted(continuous[-1])} is continuous, so it can only be a question's one target, "
            "or evidence. To group by it, cut it into `bins` in the spec."
        )
    rows = math.prod(net.nodes[name].size or 2 for name in asked)
    if rows > MAX_ANSWER_ROWS:
        raise too_large(rows, MAX_ANSWER_ROWS)
    if has_interval and rows > MAX_INTERVAL_ROWS:
        raise InputError(
            f"This answer has {rows:,} rows, and intervals are given for {MAX_INTERVAL_ROWS:,} at "
            "most. Ask about fewer columns, or pass level=None."
        )
    if not continuous:
        return net.index(asked), pd.Index(["probability", "lower", "upper"])
    index = pd.Index(["mean", "sd"], name=targets[0])
    if by:
        index = pd.MultiIndex.from_product([*(net.index((name,)) for name in by), index])
    return index, pd.Index(["value", "lower", "upper"])
