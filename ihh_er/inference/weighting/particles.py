"""Likelihood weighting, for the regressions that are too large for elimination.

Unknown columns are drawn from their conditionals, parents first, and each draw is weighted by the
probability of the known ones (Fung and Chang 1989; Shachter and Peot 1989).
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ihh_er.base.arrays import Array, Rows, is_blank, length
from ihh_er.base.errors import InputError
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.discrete import pick_states
from ihh_er.families.protocol import Rng
from ihh_er.network.network import Network

SEED = 20_270_101  # any number would do; it is fixed so that an answer repeats
BLOCK = 10_000  # draws in memory at once
FEWEST_EFFECTIVE = 100  # samples for an answer, which give a share a standard error under 0.05


class Particles(NamedTuple):
    """`m` weighted draws for each of several rows. Those of one row are consecutive."""

    rows: Rows
    log_weights: Array  # (rows, m)

    def log_evidence(self) -> Array:
        return logsumexp(self.log_weights, 1) - np.log(self.log_weights.shape[1])

    def weights(self) -> Array:
        """They sum to 1 for each row, and are NaN if none of its draws is possible."""
        with np.errstate(invalid="ignore"):
            return np.exp(self.log_weights - logsumexp(self.log_weights, 1, keepdims=True))


def effective_size(weights: Array) -> Array:
    """Kish's effective sample size over the last axis; 0 if there is no weight."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(weights.sum(-1) ** 2 / (weights**2).sum(-1))


def particles(
    net: Network,
    active: Iterable[str],
    known: Rows,
    m: int,
    rng: Rng,
    allowed: Mapping[str, Array] | None = None,
) -> Particles:
    """Draws of the `active` columns, which come parents first.

    Each column of `known` is known in all of its rows or in none. One in `allowed` is drawn among
    the states that its mask allows.
    """
    n = length(known) if known else 1
    known = {name: values for name, values in known.items() if not is_blank(values).all()}
    rows = {name: values.repeat(m) for name, values in known.items()}
    log_weights = np.zeros((n, m))
    for name in active:
        node, family = net.nodes[name], net.families[name]
        if known.keys() >= set(node.members):
            log_weights += family.log_prob(node, known)[:, None]
        elif name in known:
            log_weights += family.log_prob(node, rows).reshape(n, m)
        elif allowed and name in allowed:
            mass = net.discrete(name).probabilities(node.parent_states(rows))
            mass = np.broadcast_to(mass * allowed[name], (n * m, node.size))
            rows[name] = pick_states(mass, rng.random(n * m))
            with np.errstate(divide="ignore"):
                log_weights += np.log(mass.sum(-1)).reshape(n, m)
        else:
            rows[name] = family.sample(node, rows, n * m, rng)
    return Particles(rows, log_weights)


@one_blas_thread()
def drawn_rows(net: Network, n: int, rng: Rng) -> Rows:
    """`n` rows of codes and values, as `sample` gives them, but without JAX."""
    states = particles(net, net.nodes, {}, n, rng).rows
    return {
        name: x.from_states(states[name], rng.random((2, n))) for name, x in net.columns.items()
    }


def thinned(weights: Array, n: int, rng: Rng) -> tuple[Array, Array]:
    """The positions and weights of at most `n` draws that stand for all (systematic resampling)."""
    points = (np.arange(n) + rng.random()) / n * weights.sum()
    return np.unique(np.searchsorted(weights.cumsum()[:-1], points, "right"), return_counts=True)


def too_few_samples(effective: float, drawn: int) -> InputError:
    return InputError(
        f"This is too large to work out exactly, and of {drawn:,} samples only about "
        f"{effective:.0f} bear on it, because the evidence is so unlikely. Leave some of it out, "
        "or also give the parents of the columns that it is about."
    )
