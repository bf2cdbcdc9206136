"""Every family, and the one function that chooses among them."""

from ihh_er.base.cases import Cases
from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.families.continuous import Conjugate, DrawnLinear
from ihh_er.families.determined import Determined
from ihh_er.families.discrete import DrawnTable, GivenTable
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.node import Node
from ihh_er.families.normal import Normal
from ihh_er.families.protocol import Counted, Family, Settings
from ihh_er.families.regression import DrawnRegression, Regression
from ihh_er.families.table import ProbabilityTable, can_be_table, is_well_filled, tightness

# Those that a spec may name as a column's `conditional`.
CONDITIONALS: list[type[Family]] = [ProbabilityTable, Regression]
CONJUGATE: dict[str, type[Conjugate]] = {"normal": Normal, "lognormal": Lognormal}


def family_named(tag: str) -> type[Family]:
    """As a model file names it."""
    families: list[type[Family]] = [*CONDITIONALS, *CONJUGATE.values(), Determined]
    families += GivenTable, DrawnTable, DrawnRegression, DrawnLinear
    return {family.tag: family for family in families}[tag]


def counted_family(node: Node) -> type[Counted]:
    """The family whose statistics are sufficient for the node: a table, if it has states."""
    return ProbabilityTable if node.has_states else CONJUGATE[node.kind]


def stated_family(node: Node, settings: Settings) -> type[Family] | None:
    """The node's family, if that does not depend on the rows."""
    named, stated = {x.tag: x for x in CONDITIONALS}, settings.stated.get(node.name)
    if stated and stated not in named:
        raise InputError(
            f"The spec, column {quoted(node.name)}: {quoted(stated)} is not a `conditional`. "
            f"{suggestion(stated, named)}"
        )
    if not node.has_states or not node.parents:
        return counted_family(node)
    if stated:
        return named[stated]
    return ProbabilityTable if settings.prefers_tables and node.has_only_labels else None


def choose_family(node: Node, cases: Cases, settings: Settings) -> type[Family]:
    """A table where the rows fill one, and otherwise a regression. `cases` have all its members."""
    if stated := stated_family(node, settings):
        return stated
    if Determined.describes(node, cases):
        return Determined
    if not can_be_table(node):
        return Regression
    is_thin = settings.regressions_pay and not is_well_filled(node.counts(cases))
    return Regression if is_thin and not tightness(node, cases) else ProbabilityTable
