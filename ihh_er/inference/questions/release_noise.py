"""How far the noise of a release's histograms and correlations may have moved an answer.

Its constants are rough, and are not derived. They were set by hand so that intervals cover on the
releases of docs/performance.md, and err on the wide side.
"""

import itertools

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.slicer import Scope
from ihh_er.inference.questions.estimate import Estimate
from ihh_er.inference.questions.question import Question
from ihh_er.inference.questions.spread import SEED, Spread, of_parameters, of_rows
from ihh_er.network.provenance import Accuracy, Privacy

_SEVERAL_BINS = 1.5  # a range of a number is a sum of two or so noisy bins, so it is noisier
_UNRESOLVED_ROWS = 4  # rare labels are measured as one group: we count that as four rows of each
_STRAY = 0.4  # how far the probability of a row from another group typically is from this group's
_LEAST_LEFT = 0.05  # of a number's rows, after noise has taken some from each end
_LARGEST_SD = 10  # of a probability, where its interval is already all of 0 to 1

_PAIRS_ONLY = (
    "This release measured columns two at a time. The answer and its interval assume that the "
    "effect of one column does not depend on another."
)


def spread_of(estimate: Estimate, privacy: Privacy, accuracy: Accuracy) -> tuple[Spread, list[str]]:
    """The error of the links, with that of the histograms on top."""
    question, share = estimate.question, np.maximum(estimate.share_of_rows(), 1e-12)
    columns = len(question.conditions) + len(question.targets)
    if accuracy.correlation_sd is None:
        of_links = of_parameters(estimate)
    else:
        variance = _link_variance(question, accuracy, accuracy.correlation_sd, privacy, share)
        of_links = of_rows(estimate, 1 / variance)
    sd = _histogram_sd(estimate, accuracy, share)[:, None, None]
    is_unresolved = _is_unresolved(accuracy, question, question.targets) & (columns > 1)

    def draw() -> Array:
        rng, draws = np.random.default_rng(SEED + 1), of_links.draw()
        if not question.view.labels:
            return _with_stray_ends(draws, sd, rng)
        # An unresolved label may be absent from a group, or several times as common there.
        draws = draws * np.exp(is_unresolved[:, None] * rng.standard_normal(draws.shape))
        return draws + sd * rng.standard_normal(draws.shape)  # only the answer is clipped

    return Spread(draw), [_PAIRS_ONLY] if privacy.is_learned and columns > 2 else []


def _with_stray_ends(draws: Array, sd: Array, rng: np.random.Generator) -> Array:
    """A number gains or loses rows at each end, which moves every quantile and both tails."""
    low, high = sd * rng.standard_normal((2, len(draws), 1, draws.shape[-1]))
    below = (draws[:, :-1].cumsum(1) + low) / np.maximum(1 + low + high, _LEAST_LEFT)
    return np.diff(np.maximum.accumulate(below.clip(0, 1), 1), axis=1, prepend=0, append=1)


def _histogram_sd(estimate: Estimate, accuracy: Accuracy, share: Array) -> Array:
    """Of the error in a probability, for groups that have these shares of the rows.

    An error in the target's margin spreads over the groups. One in a condition's margin puts rows
    of other groups into this one, which matters only if the group is as small as the noise.
    """

    def count_sd(name: str) -> float:
        bins = _SEVERAL_BINS if estimate.net.columns[name].ranges else 1
        return accuracy.count_sd.get(name, 0) * bins

    def largest(names: Scope) -> float:
        return max(map(count_sd, names), default=0) / accuracy.rows

    of_targets = largest(estimate.question.targets) / np.sqrt(share)
    of_conditions = _STRAY * largest(estimate.question.conditions) * (1 - share) / share
    return np.minimum(np.hypot(of_targets, of_conditions), _LARGEST_SD)


def _link_variance(
    question: Question, accuracy: Accuracy, correlation_sd: Array, privacy: Privacy, share: Array
) -> Array:
    """For each group, 1 over the rows that would be as sure as the real ones and the correlations.

    An error s in the correlation of two events moves P(one | other) = p by
    s * sqrt(p (1 - p) (1 - share) / share), as sampling share / (s² (1 - share)) rows would.
    """
    position = {name: i for i, name in enumerate(accuracy.count_sd)}
    across, within = (
        sum(float(correlation_sd[position[a], position[b]]) ** 2 for a, b in pairs)
        for pairs in (
            itertools.product(question.targets, question.conditions),
            itertools.combinations(question.targets, 2),
        )
    )
    # One unit's rows may all be alike, so `max_rows` of them are counted as one.
    variance = (privacy.max_rows / accuracy.rows + across * (1 - share) + within) / share
    return variance + _is_about_unresolved(accuracy, question) / _UNRESOLVED_ROWS


def _is_unresolved(accuracy: Accuracy, question: Question, names: Scope) -> Array:
    """For each combination of these columns' cells, whether a label lacks links of its own."""
    lacks = np.zeros((), bool)
    for name in names:
        view = question.views[name]
        cells = np.arange(view.size if name in question.targets else len(view.labels))
        is_plain = name in accuracy.resolved and view.matrix is None and not view.ranges
        lacks = lacks[..., None] | ~np.isin(cells, accuracy.resolved[name] if is_plain else cells)
    return lacks.ravel()


def _is_about_unresolved(accuracy: Accuracy, question: Question) -> Array:
    """For each group, whether it or the evidence picks out only such labels."""
    evidence = question.evidence
    seen = {**{name: (state,) for name, state in evidence.values}, **dict(evidence.among)}
    return _is_unresolved(accuracy, question, question.by) | any(
        set(seen[name]).isdisjoint(accuracy.resolved[name])
        for name in seen.keys() & accuracy.resolved
    )
