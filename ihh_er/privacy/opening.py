"""How every release starts: with the ledger, the rows, the labels, and the bound on a person."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

from ihh_er.base.errors import InputError
from ihh_er.network.provenance import Accuracy, Measurement, Privacy, Spent
from ihh_er.privacy.accountant import Accountant, Budget
from ihh_er.privacy.curator import Curator
from ihh_er.privacy.declared import Declared, protected_unit
from ihh_er.privacy.ledger import spending
from ihh_er.privacy.visits import Visits, count_people, for_a_network, for_a_stand_in
from ihh_er.schema.spec import Spec, SpecLike
from ihh_er.tables.readers.sources import Data

DEFAULT_DELTA = 1e-9  # far below 1 over the patients of any hospital
_LEAST_DELTA, _MOST_DELTA = 1e-100, 1e-3  # the most would allow one person in 1,000 to be exposed
_LEAST_LABELS_DELTA = 1e-12  # OpenDP cannot certify a threshold for a delta under 2.2e-16
_LEAST_EPSILON, _MOST_LEARNING_EPSILON = 1e-6, 1_000  # the accountant's search for rho covers these
# Shares of the budget, set by hand. At epsilon 1, a label then needs about 100 people.
_LABELS, _ALL_LABELS, _VISITS = 0.1, 0.3, 0.05


class Opening(NamedTuple):
    """What the first queries found. `columns` have all of their labels."""

    curator: Curator
    columns: dict[str, Declared]
    visits: Visits
    unit: str
    spent: Spent | None

    def privacy(self, accuracy: Accuracy | None, tables: tuple[Measurement, ...] = ()) -> Privacy:
        """The record of the release, once its last query is made."""
        budget, charges = self.curator.accountant.budget, self.curator.accountant.charges
        noise = "Gaussian" if budget.is_gaussian else "Laplace"
        return Privacy(
            epsilon=budget.epsilon,
            unit=self.unit,
            max_rows=self.visits.bound.most,
            mechanism=f"discrete {noise} noise from OpenDP",
            scale=charges[-1].scale if tables else 0.0,
            measurements=tables,
            delta=budget.delta,
            charges=tuple(charges),
            accuracy=accuracy,
            whole_rows=self.visits.bound.whole,
            design_effect=self.visits.design_effect,
            spent=self.spent,
        )


def open_release(
    data: Data,
    declared: Mapping[str, Declared],
    spec: Spec,
    given_as: SpecLike,
    budget: Budget,
    shares: Sequence[float],
    is_stand_in: bool = False,
) -> Opening:
    """Leaves a query for each of `shares`, which divide the rest of the budget.

    Args:
        given_as: The spec as the caller gave it. If that is a file, the ledger is beside it.
        is_stand_in: Then people are counted by their rows even if the spec sets the bound.
    """
    unit, max_rows = protected_unit(spec)
    unlisted = [name for name, column in declared.items() if column.is_open]
    first = [min(_LABELS, _ALL_LABELS / len(unlisted)) for _ in unlisted]
    counts_people = unit != "row" and (is_stand_in or not max_rows)
    first += [_VISITS] * counts_people
    accountant = Accountant(budget, [*first, *((1 - sum(first)) * share for share in shares)])
    with spending(given_as, budget.epsilon, budget.delta, spec.budget) as spent:
        curator = Curator(data, declared, spec, accountant)
    columns = dict(declared)
    for name in unlisted:
        columns[name] = columns[name].with_labels(curator.common_labels(name, spec.min_people))
    visits = Visits.stated(max_rows or 1)
    if counts_people and is_stand_in:
        visits = for_a_stand_in(count_people(curator), max_rows)
    elif counts_people:
        visits = for_a_network(count_people(curator), accountant, len(columns))
    return Opening(curator, columns, visits, unit, spent)


def checked_budget(
    epsilon: object, delta: object, is_gaussian: bool, declared: Mapping[str, Declared]
) -> Budget:
    """Delta is 0 if the noise is Laplace and the spec lists every label."""
    if isinstance(epsilon, bool) or not (
        isinstance(epsilon, Real) and _LEAST_EPSILON <= float(epsilon) < math.inf
    ):
        raise InputError(f"`epsilon` is a number of 1e-6 or more, such as 1.0, not {epsilon!r}.")
    thresholds = sum(column.is_open for column in declared.values())
    if not (is_gaussian or thresholds):
        if delta:
            raise InputError(
                "A release of a given graph and labels has pure differential privacy, with a delta "
                "of 0. Leave `delta` out, or add `learn`."
            )
        return Budget(float(epsilon), 0.0, is_gaussian)
    if float(epsilon) > _MOST_LEARNING_EPSILON:
        raise InputError(
            f"`epsilon` is {_MOST_LEARNING_EPSILON:,} at most, for a release that learns its graph "
            "or labels. Lower it or, for a model with no guarantee, use `learn` or `synthesize`."
        )
    delta = DEFAULT_DELTA if delta is None else delta
    least = _LEAST_LABELS_DELTA if thresholds else _LEAST_DELTA
    if not (isinstance(delta, float) and least <= delta <= _MOST_DELTA):
        raise InputError(
            f"`delta` is from {least} to {_MOST_DELTA} for this release, not {delta!r}. Keep it "
            f"far below 1 over the number of people, as the default of {DEFAULT_DELTA} is."
        )
    return Budget(float(epsilon), float(delta), is_gaussian, thresholds)
