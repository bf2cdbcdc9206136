"""What else a reader should know of an answer, in sentences."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, counted, listing, quoted
from ihh_er.families.slicer import Scope
from ihh_er.graph.graph import Graph
from ihh_er.inference.elimination.evidence import Evidence
from ihh_er.inference.elimination.problem import Problem
from ihh_er.inference.questions.observed import Observed
from ihh_er.inference.questions.question import Question
from ihh_er.network.network import Network, per_network

_LAST_DIGIT = 1e-3  # of a figure that is quoted to four digits
_NOTABLE = 0.01  # the share of an answer's weight on rows with no data that earns a note


def ruled_out(net: Network, question: Question) -> list[str]:
    """On the columns of `by` and the evidence that the graph d-separates from the targets."""
    if not net.uncertainty.has_intervals:
        return []
    names = [name for name in separated(net, question) if name not in question.adjust]
    if not names:
        return []
    has_others = len(question.conditions) > len(names)
    given = ", given the other columns of this question" if has_others else ""
    if net.uncertainty.allows_for_missing_edges:
        cause = "The search found no such link, and the interval allows for one that it missed."
    else:
        cause = "That is an assumption, and not a finding. Add an edge to test it."
    return [
        f"The graph makes {listing(question.targets)} independent of {listing(names)}{given}, "
        f"so the answer cannot depend on that. {cause}"
    ]


def separated(net: Network, question: Question) -> Scope:
    """The question's conditions that the graph d-separates from its targets, given the others."""
    evidence = question.evidence
    exact = [name for name in question.by if question.views[name].matrix is None]
    fixed = (*exact, *question.adjust, *evidence.rows())
    loose = (*question.by, *evidence.columns)
    loose = tuple(dict.fromkeys(name for name in loose if name not in (*fixed, *question.targets)))
    return _separated(net, question.targets, fixed, loose, evidence.cut)


@per_network
def _separated(
    net: Network, targets: Scope, fixed: Scope, loose: Scope, cut: frozenset[str]
) -> Scope:
    """A column that is only known to be in a range blocks no path, but it does open a collider."""
    graph, markers = net.full_graph, {f"\0{name}": (name,) for name in loose}
    if cut or markers:  # a marker is a child that is seen, and stands for the range
        parents = {name: () if name in cut else node.parents for name, node in net.nodes.items()}
        graph = Graph(parents | markers)
    seen = {*fixed, *markers}
    return tuple(n for n in fixed + loose if graph.independent(targets, n, seen - {n, f"\0{n}"}))


def on_sampling(question: Question, drawn: int, error: float, thin_groups: int) -> list[str]:
    sentences = [
        f"This answer comes from {drawn:,} weighted samples, as it is too large to work out "
        f"exactly. Its sampling error is at most {error:.2g} (one standard error)"
        + ("." if question.tail is None else ", which the interval includes.")
    ]
    if thin_groups:
        sentences.append(
            f"Left out: {counted(thin_groups, 'group')} that too few of the samples bear on."
        )
    return sentences


def on_blanks(net: Network, question: Question, recorded: Array, blank_groups: int) -> list[str]:
    """How often the targets are blank in the groups that have an answer. Raises if none has."""
    names = " or ".join(quoted(n) for n in question.targets if net.columns[n].has_blank_state)
    if not len(recorded):
        evidence = question.evidence.describe(net) or "any evidence"
        raise InputError(
            f"{names} is blank in all rows with {evidence}, "
            "so there is no answer. Ask about rows that record it."
        )
    blank, sentences = 1 - recorded, []
    if blank.max() >= 0.0005:  # which would be shown as 0.1%
        shares = " to ".join(dict.fromkeys(f"{x:z.1%}" for x in (blank.min(), blank.max())))
        sentences.append(
            f"{names} is blank in {shares} of these rows. The answer is among the others."
        )
    if blank_groups:
        sentences.append(
            f"Left out: {counted(blank_groups, 'group')} in which {names} is always blank."
        )
    return sentences


def on_observed(
    net: Network, question: Question, answer: pd.DataFrame, observed: Observed
) -> list[str]:
    """`answer` has a row for each of the observed figures, and the columns that show them."""
    if question.evidence.cut:
        return ["Rows cannot say what `do` would bring about, so nothing is observed."]
    sentences = []
    gaps = _gaps(question, answer, observed)
    if (gaps > 1).any():
        worst = answer.iloc[[np.nanargmax(gaps)]]
        labels = worst.index.to_frame(index=False).to_dict("records")[0]
        place = ", ".join(f"{name} = {quoted(label)}" for name, label in labels.items())
        sentences.append(
            f"The rows disagree with the model by more than chance, in "
            f"{counted(int((gaps > 1).sum()), 'figure')}. The clearest is at {place}: the model "
            f"says {worst.iloc[0, 0]:.4g}, and the rows say {worst['observed'].item():.4g}."
        )
    if net.privacy:
        sentences.append(
            "Do not share this answer: `observed` and `rows` come from the real rows, and the "
            "model's privacy guarantee does not cover them."
        )
    return sentences


@np.errstate(all="ignore")
def _gaps(question: Question, answer: pd.DataFrame, observed: Observed) -> Array:
    """How far apart the model and the rows are, as a multiple of what chance allows.

    The two errors are added as if independent, which is cautious if the model was fitted to these
    rows. A gap must also show in the figures as they are quoted.
    """
    model, lower, upper, figures = answer.iloc[:, :4].to_numpy().T
    is_over = model > figures
    of_rows = np.where(is_over, observed.above.ravel(), observed.below.ravel())
    of_model = np.zeros(len(model))
    if question.tail is not None:
        widening = ndtri(observed.tail) / ndtri(question.tail)
        of_model = np.where(is_over, model - lower, upper - model) * widening
    allowed = np.maximum(np.hypot(of_rows, of_model), _LAST_DIGIT * np.abs(figures))
    return np.asarray(np.abs(model - figures) / allowed)


def on_unreached_rows(net: Network, question: Question, problem: Problem) -> list[str]:
    """On each table with rows that no data reached, and that carry real weight in the answer."""
    by, fixed = question.by + question.adjust, dict(question.evidence.values)
    requisite, sentences = problem.requisite(question.targets, by), []
    for name in filter(requisite.__contains__, net.nodes):
        node, is_unreached = net.nodes[name], net.families[name].unreached()
        agreeing = tuple(int(fixed[p]) if p in fixed else slice(None) for p in node.groups)
        if is_unreached is None or not is_unreached[agreeing].any():
            continue
        free = tuple(parent for parent in node.groups if parent not in fixed)
        weights = _weights(net, question.evidence, free, by) * is_unreached[agreeing]
        if weights.reshape(len(weights), -1).sum(1).max() >= _NOTABLE:
            heaviest = np.unravel_index(weights.argmax(), weights.shape)[1:]
            states = fixed | dict(zip(free, map(int, heaviest), strict=True))
            sentences.append(_no_data(net, name, states, int(np.count_nonzero(weights.max(0))) - 1))
    return sentences


def _no_data(net: Network, name: str, states: dict[str, float], others: int) -> str:
    row = ", ".join(
        f"{parent} = {quoted(net.columns[parent].state_names[int(states[parent])])}"
        for parent in net.nodes[name].groups
    )
    complete = " without blanks" if net.reading and net.reading.iterations else ""
    return (
        f"No data{complete} reached the row ({row}) of the table of {quoted(name)}"
        f"{f', nor {others:,} more like it' if others else ''}, and this answer rests on it."
    )


def _weights(net: Network, evidence: Evidence, parents: Scope, by: Scope) -> Array:
    """p(parents | group, evidence), with shape (groups, *parents)."""
    problem = evidence.problem(net, by + parents)
    shape = [net.nodes[parent].size for parent in parents]
    if not (problem.fits and problem.is_exact()):
        return np.ones((1, *shape))  # cannot tell, so say so
    outcome = evidence.solve(net, by + parents)[1]
    within = tuple(axis for axis, name in enumerate(problem.keep) if name not in by)
    joint = np.nan_to_num(outcome.ring.conditional(outcome.joint, within))[..., 0]
    order = [*(name for name in by if name not in parents), *parents]
    return joint.transpose(*map(problem.keep.index, order)).reshape(-1, *shape)
