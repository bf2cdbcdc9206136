"""The search for a graph: tables by BIC, and then regressions by forward selection.

The search over orderings gives the categorical columns their parents as tables. All columns are
then put in order, and each may take more parents from those before it, as a regression.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import take
from ihh_er.base.cases import Cases
from ihh_er.base.threads import for_each_column, one_blas_thread
from ihh_er.families.determined import Determined, image_in
from ihh_er.families.node import Node
from ihh_er.families.protocol import DEFAULT_PRIOR, Family, Settings
from ihh_er.families.registry import choose_family
from ihh_er.families.regression import Regression
from ihh_er.families.table import ProbabilityTable, tightness
from ihh_er.graph.graph import Edge, Graph
from ihh_er.regression.bayes_factors import VERY_STRONG
from ihh_er.regression.fit import ENOUGH_ROWS, Task
from ihh_er.regression.regress import finished
from ihh_er.regression.score_test import ScoreTest
from ihh_er.regression.screen import Prediction, Screen
from ihh_er.regression.selection import Candidates, next_parents, overlooked_parents, select_parents
from ihh_er.schema.column import Column
from ihh_er.search import orderings
from ihh_er.search.bic import FamilyScores, is_counted_edge, mask_of, members
from ihh_er.search.constraints import Constraints
from ihh_er.search.edge_gains import EdgeScorer
from ihh_er.search.links import by_centrality, edge_threshold, link_strengths

# Restarts and patience. The first is what it takes to beat bnlearn's tabu on the benchmark's
# networks. On the wide ones among them, where a shake touches few of the columns, the second does
# as well. The third is enough where regressions go on to choose their own parents.
_THOROUGH, _WIDE, _QUICK = (6, 60), (2, 100), (2, 10)
_MANY_COLUMNS = 50
_SUBSAMPLE = 2_000  # rows: enough to rule out most pairs as determined, or to see a large effect
_WORTH_REGRESSIONS = 0.01  # of the log-likelihood; for less, plain tables are easier to read
_LARGE_EFFECT = 0.3**2 / 2  # nats a row, from a correlation that Cohen (1988) calls medium
_MANY_LABELS = 32  # past which some are rare, so that no share of the log-likelihood weighs them


class Structure(NamedTuple):
    """A graph, and what the search learned on the way to it.

    Attributes:
        regressions: Those that it has already fitted to all of the rows.
        log_factors: For each edge into one of them, its log Bayes factor.
        regressions_pay: False if tables serve every column about as well.
    """

    graph: Graph
    regressions: dict[str, Family]
    log_factors: dict[Edge, float]
    regressions_pay: bool = True


@one_blas_thread()
def find_structure(
    columns: Mapping[str, Column], cases: Cases, constraints: Constraints, settings: Settings
) -> Structure:
    """`cases` hold states, and none is unknown but in a normal or lognormal column."""
    has_numbers = any(column.ranges for column in columns.values())
    constraints, determined = _with_determined(columns, cases, constraints)
    scores = FamilyScores(columns, cases, settings.design_effects)
    effort = _QUICK if has_numbers else _WIDE if len(columns) > _MANY_COLUMNS else _THOROUGH
    of_tables = _among_tables(constraints, list(columns.values()), determined)
    graph = constraints.graph(orderings.search(scores, of_tables, *effort))
    if not settings.features:
        return Structure(graph, {}, {})
    return _RegressionSearch(columns, cases, graph, constraints, settings, determined).structure()


class _RegressionSearch:
    """Starts from the graph of tables. Of many rows, a part chooses the parents."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        cases: Cases,
        graph: Graph,
        constraints: Constraints,
        settings: Settings,
        determined: set[str],
    ) -> None:
        self._columns, self._cases, self._settings = columns, cases, settings
        self._subsample, self._determined = cases.at_most(ENOUGH_ROWS), determined
        self._is_rich = any(x.ranges or x.states > _MANY_LABELS for x in columns.values())
        self._graph, self._required = graph, constraints.graph(constraints.required)
        links = link_strengths(settings.features, self._subsample)
        preferred = *by_centrality(list(settings.features), links), *graph.nodes
        order = [x for x in constraints.with_order(graph, preferred).nodes if columns[x].has_states]
        threshold = edge_threshold(links, self._subsample.total)
        self._allowed = {
            name: Candidates(
                self._required.parents(name),
                [other for other in order[:i] if not constraints.bars(other, name)],
                constraints.max_parents,
                threshold,
            )
            for i, name in enumerate(order)
        }
        self._nodes = {name: Node.of(name, graph.parents(name), columns) for name in order}
        self._tables = {
            n: ProbabilityTable.tally(x, cases, DEFAULT_PRIOR) for n, x in self._nodes.items()
        }
        self._of_tables = sum(table.log_likelihood() for table in self._tables.values())
        self._test = ScoreTest(settings.features, self._subsample)
        screened = cases if self._is_rich else cases.at_most(_SUBSAMPLE)
        self._screen = Screen(settings.features, screened)

    def structure(self) -> Structure:
        # Where regressions are sure to pay, a column without parents goes straight to their search.
        screened = [name for name, x in self._nodes.items() if x.parents or not self._is_rich]
        gains = for_each_column("Screening", self._gain_of_one_more, screened)
        pay = self._is_rich or self._is_worth(sum(gains.values()), self._subsample)
        searched = [
            x for x in self._nodes if self._needs_regression(x, gains.get(x, math.inf), pay)
        ]
        results = for_each_column("Choosing parents", self._regress, searched, len(self._cases))
        parents = {name: self._start(name) for name in self._columns}
        parents |= {name: tuple(factors) for name, (factors, _) in results.items()}
        return Structure(
            Graph(parents),
            {name: family for name, (_, family) in results.items() if family},
            {(p, name): x for name, (factors, _) in results.items() for p, x in factors.items()},
            pay,
        )

    def _start(self, name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._graph.parents(name), *self._required.parents(name))))

    def _task(self, name: str) -> Task:
        effect = self._settings.design_effects.get(name, 1)
        return Task(name, self._settings.features, self._subsample, effect)

    def _family(self, name: str, regressions_pay: bool = True) -> type[Family]:
        """What the column would be with only the parents of its table."""
        node = self._nodes[name]
        cases = Cases.of_table(node.members, self._tables[name].counts)
        return choose_family(node, cases, self._settings._replace(regressions_pay=regressions_pay))

    def _is_open(self, name: str) -> bool:
        """Whether it may become a regression."""
        stated = self._settings.stated.get(name, Regression.tag)
        return stated == Regression.tag and name not in self._determined

    def _gain_of_one_more(self, name: str) -> float:
        """The log Bayes factor of the best parent that its table lacks, if that is enough."""
        if not self._is_open(name) or self._family(name) is Determined:
            return 0
        node = self._nodes[name]
        residuals = self._tables[name].residuals(node, self._task(name))
        best = next_parents(self._test, residuals, node.parents, self._allowed[name], 1)
        return sum(best.values())

    def _is_worth(self, gain: float, seen_in: Cases) -> bool:
        return gain * self._cases.total / seen_in.total >= -_WORTH_REGRESSIONS * self._of_tables

    def _needs_regression(self, name: str, gain: float, pay: bool) -> bool:
        has_more = (pay and gain > 0) or self._start(name) != self._graph.parents(name)
        if not self._is_open(name) or has_more:
            return self._is_open(name)
        family = self._family(name, pay)
        return family is Regression or (family is not Determined and self._overlooks_much(name))

    def _overlooks_much(self, name: str) -> bool:
        """Whether its table lacks a parent that no score test sees, and that is worth having."""
        node, table = self._nodes[name], self._tables[name]
        task = replace(self._task(name), cases=self._screen.cases)
        by_group = table.table.reshape(-1, node.size) @ Prediction.functions(task.child)
        means = by_group[np.broadcast_to(node.group(task.cases.rows), len(task.cases))]
        allowed, prediction = self._allowed[name], Prediction.of(task, means)
        if self._is_rich:
            return bool(overlooked_parents(self._screen, prediction, node.parents, allowed))
        absent = [x for x in allowed.candidates if x not in node.parents]
        has_room = absent and len(node.parents) < allowed.most
        gain = self._screen.best_pair(prediction, node.parents, absent)[1] if has_room else 0
        is_large = gain > _LARGE_EFFECT * task.cases.total  # however many other columns there are
        return gain > VERY_STRONG and (is_large or self._is_worth(gain, task.cases))

    def _regress(self, name: str) -> tuple[dict[str, float], Family | None]:
        """Its parents with their log Bayes factors, and its regression on them if it has any."""
        task, start, allowed = self._task(name), self._start(name), self._allowed[name]
        fit, log_factors = select_parents(task, start, allowed, self._test, self._screen)
        if not fit.parents:
            return {}, None
        model = finished(fit, self._cases, self._settings.is_compact)
        node = Node.of(name, fit.parents, self._columns)
        return log_factors, Regression.of(node, model, self._cases)


def _among_tables(
    constraints: Constraints, columns: list[Column], determined: set[str]
) -> Constraints:
    """The constraints on the edges that tables and normal columns can have."""
    required, barred = [], []
    for i, child in enumerate(columns):
        is_free = child.name not in determined
        parents = members(constraints.required[i]) if is_free else []
        required.append(mask_of(x for x in parents if is_counted_edge(columns[x], child)))
        barred.append(constraints.barred[i] if is_free else -1)
    return replace(constraints, required=required, barred=barred)


def _with_determined(
    columns: Mapping[str, Column], cases: Cases, constraints: Constraints
) -> tuple[Constraints, set[str]]:
    """Requires an edge where one column fixes another, or nearly, and BIC would miss it.

    Its child is listed.
    """
    discrete = sorted((c for c in columns.values() if c.is_discrete), key=lambda c: -c.states)
    children = set()
    for i, child in enumerate(discrete):
        degrees = {parent.name: _determination(parent, child, cases) for parent in discrete[:i]}
        fixing = sorted(filter(degrees.get, degrees), key=lambda parent: -degrees[parent])
        allowed = (constraints.with_only_parent(parent, child.name) for parent in fixing)
        if narrower := next(filter(None, allowed), None):
            constraints = narrower
            children.add(child.name)
    return constraints, children


def _determination(parent: Column, child: Column, cases: Cases) -> float:
    """1 if the parent fixes the child, less if nearly, and 0 if not or if BIC is sure to see it."""
    penalty = parent.states * (child.states - 1) * math.log(cases.total) / 2
    if is_counted_edge(parent, child) and penalty < cases.total * math.log(child.states) / 4:
        return 0
    node = Node.of(child.name, [parent.name], {parent.name: parent, child.name: child})
    first_rows = take({x.name: cases.rows[x.name] for x in (parent, child)}, slice(_SUBSAMPLE))
    agree = image_in(node, Cases(first_rows)) is not None
    return 1 if agree and Determined.describes(node, cases) else tightness(node, cases)


def confirmed(structure: Structure, scorer: EdgeScorer, constraints: Constraints) -> Structure:
    """Where blanks are to be filled, weighs the edges into tables again on the rows without any.

    A blank in a column hides what it knows, so that the search links its neighbours directly.
    """
    graph, tried = structure.graph, set()
    settled = {*constraints.graph(constraints.required).edges, *structure.log_factors}
    while graph not in tried:  # edges are weighed on different rows, so this could go round
        tried.add(graph)
        present = [scorer.gain(*edge, graph) for edge in graph.edges if edge not in settled]
        changes = sorted((edge for edge in present if edge.score <= 0), key=lambda edge: edge.score)
        if not changes:
            missing = scorer.missing(graph, constraints.additions(graph))
            changes = [edge for edge in missing if edge.child not in structure.regressions]
        if changes:
            parent, child = changes[0][:2]
            toggled = set(graph.parents(child)) ^ {parent}
            parents = {name: graph.parents(name) for name in constraints.names}
            graph = Graph(parents | {child: tuple(x for x in constraints.names if x in toggled)})
    return structure._replace(graph=graph)
