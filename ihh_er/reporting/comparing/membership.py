"""The likelihood-ratio test of whether a model tells who was in its fit.

A person's score is how much likelier the target model finds them than a reference model does,
which was learned from other people. Members are in the target's fit, and outsiders in neither.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ihh_er.base.arrays import Array, Rows
from ihh_er.reporting.comparing.detector import Auc
from ihh_er.reporting.comparing.sides import FALSE_ALARM

# Of each field's log ratio, so that no one value that a model never draws decides the sum. It was
# chosen on the development data of docs/performance.md, where it makes the test stronger.
CLIP = 2.0
FALSE_POSITIVES, _OUTLYING = 0.01, 0.1  # shares of the outsiders, and of everyone
# What matters, set by hand: the test is right about a pair twice as often as it is wrong (three
# times among outliers), or it names members ten times as often as outsiders. A private release
# would need an epsilon of 0.7, 1.1 or 2.3 to allow those.
MOST_AUC, MOST_OUTLYING_AUC, MOST_LIFT = 2 / 3, 3 / 4, 10


class Attack(NamedTuple):
    """How well the scores tell some members from some outsiders.

    Attributes:
        named: The share of outsiders that are taken for members. It is FALSE_POSITIVES, or as
            near to that as so many outsiders can show.
        found: The share of members that are then found, and the ends of its 95% interval.
        finds_many: Whether that share is both beyond chance and large enough to matter.
    """

    auc: Auc
    named: float
    found: tuple[float, float, float]
    finds_many: bool
    most_auc: float

    @classmethod
    def of(cls, members: Array, outsiders: Array, most_auc: float) -> Self:
        """The interval is from the order statistics that bracket the outsiders' true quantile."""
        from scipy.stats import binom, hypergeom  # it takes half a second to import

        size = len(outsiders)
        rank = max(round(FALSE_POSITIVES * (size + 1)), 1)
        named = rank / (size + 1)  # the chance that one more outsider is above the rank-th highest
        low, high = binom.ppf([0.025, 0.975], size, named).astype(int)
        cuts = np.concatenate([[np.inf], np.sort(outsiders)[::-1], [-np.inf]])
        found, least, most = (float(np.mean(members > cuts[x])) for x in (rank, low, high + 1))
        auc = Auc.of(members, outsiders)._replace(tried=2)
        above = round(found * len(members)) + rank - 1  # how likely are so few outsiders in them?
        chance = hypergeom.cdf(rank - 1, len(members) + size, size, above)
        finds_many = bool(found > MOST_LIFT * named and chance < FALSE_ALARM / auc.tried)
        return cls(auc, named, (found, least, most), finds_many, most_auc)

    @property
    def auc_interval(self) -> tuple[float, float]:
        margin = ndtri(0.975) * self.auc.error
        return max(self.auc.value - margin, 0), min(self.auc.value + margin, 1)

    @property
    def is_high(self) -> bool:
        return self.auc.value > self.most_auc

    @property
    def is_bad(self) -> bool:
        return self.finds_many or (self.auc.is_above_chance and self.is_high)


class Membership(NamedTuple):
    """The outliers are the tenth of each side that the reference model finds least likely."""

    everyone: Attack
    outliers: Attack

    @property
    def is_bad(self) -> bool:
        return self.everyone.is_bad or self.outliers.is_bad


def membership(target: Rows, reference: Rows, is_member: Array, clip: float = CLIP) -> Membership:
    """From each model's `log_probs` of the same people, some members and the others outsiders."""
    scores, typical = np.zeros((2, len(is_member)))
    for name, log_probs in reference.items():
        scores += (target[name] - log_probs).clip(-clip, clip)
        typical += log_probs
    sides = [scores[x][np.argsort(typical[x], kind="stable")] for x in (is_member, ~is_member)]
    members, outsiders = (side[: int(np.ceil(_OUTLYING * len(side)))] for side in sides)
    everyone = Attack.of(sides[0], sides[1], MOST_AUC)
    return Membership(everyone, Attack.of(members, outsiders, MOST_OUTLYING_AUC))
