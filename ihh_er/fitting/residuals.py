"""What a conditional leaves unexplained in its column's features."""

from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, has_blank, length
from ihh_er.families.features import Features
from ihh_er.families.node import Node
from ihh_er.families.protocol import Discrete

_BLOCK = 1 << 20  # probabilities at once


class Residuals(NamedTuple):
    """A column's features less what its conditional expects."""

    values: Array  # (rows, p)
    covariance: Array  # (p, p), within one row
    usual_sd: Array  # (p,)

    @classmethod
    def of(cls, child: Features, states: Array, means: Array, margin: Array) -> "Residuals":
        """From the expected features of each row, and the expected rows in each state."""
        phi = child.as_child
        covariance = ((phi.T * margin) @ phi - means.T.astype(float) @ means) / len(means)
        values = np.where(states[:, None] == BLANK, 0, phi[states] - means)
        return cls(values, covariance, child.usual_sd[: phi.shape[1]])

    @classmethod
    def under(cls, family: Discrete, node: Node, child: Features, rows: Rows) -> "Residuals":
        """Under a fitted conditional. A row that lacks one of its cells has none."""
        is_known = ~has_blank(rows, node.members)
        means, margin = np.zeros((length(rows), child.as_child.shape[1])), np.zeros(node.size)
        known, step = np.flatnonzero(is_known), max(_BLOCK // node.size, 1)
        for part in (known[i : i + step] for i in range(0, len(known), step)):
            probabilities = family.probabilities([rows[name][part] for name in node.groups])
            means[part] = probabilities @ child.as_child
            margin += np.broadcast_to(probabilities, (len(part), node.size)).sum(0)
        return cls.of(child, np.where(is_known, rows[node.name], BLANK), means, margin)
