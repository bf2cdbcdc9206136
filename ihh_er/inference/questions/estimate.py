"""The answer to a question, before any interval: by elimination, or else by sampling."""

from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.inference.elimination.problem import Problem
from ihh_er.inference.questions import notes
from ihh_er.inference.questions.exact import exact_answer
from ihh_er.inference.questions.question import Answer, Question, is_never_recorded
from ihh_er.inference.questions.sampled import Sampled, sampled_answer
from ihh_er.inference.weighting.particles import FEWEST_EFFECTIVE, too_few_samples
from ihh_er.network.network import Network


class Estimate(NamedTuple):
    """An answer, with all that its interval may be made from.

    Attributes:
        cells, share: As in an `Answer`, with NaN in the cells of any group that is left out.
    """

    net: Network
    question: Question
    problem: Problem
    cells: Array
    share: Array
    sampled: Sampled | None
    notes: list[str]

    @property
    def is_answered(self) -> Array:
        """For each group."""
        return ~np.isnan(self.cells[:, 0])

    def share_of_rows(self) -> Array:
        """Of all rows, the share that are in each group, fit the evidence and have the target."""
        net, evidence, share = self.net, self.question.evidence, self.share
        if not self.problem.weighs_all_evidence:
            needed = net.full_graph.ancestors([*self.question.asked, *evidence.columns])
            as_seen = self.question._replace(evidence=evidence._replace(cut=frozenset()))
            active = tuple(name for name in net.nodes if name in needed)
            share = sampled_answer(net, as_seen, active).answer.share
        for name in evidence.rows():
            if not net.nodes[name].has_states:  # a density becomes the share within half an sd
                share = share * np.median(net.linear(name).sd)
        return np.minimum(np.nan_to_num(share), 1)


def estimate(net: Network, question: Question) -> Estimate:
    problem = question.evidence.problem(net, question.asked)
    has_blanks = any(net.columns[name].has_blank_state for name in question.targets)
    if problem.is_exact():
        outcome = question.evidence.solve(net, question.asked)[1]
        batch = exact_answer(question, problem, outcome, has_blanks or question.tail is not None)
        answer, sampled = Answer(*(part[..., 0] for part in batch)), None
    else:
        sampled = sampled_answer(net, question, problem.active)
        answer = sampled.answer
    share = answer.share if problem.weighs_all_evidence else 0.0
    is_blank = is_never_recorded(net, question.targets, answer.recorded, share)
    cells = np.where(is_blank[..., None], np.nan, answer.cells)
    is_answered, remarks = ~np.isnan(cells[:, 0]), notes.ruled_out(net, question)
    if sampled:
        is_thin = is_answered & (sampled.effective < FEWEST_EFFECTIVE)
        cells[is_thin], is_answered[is_thin] = np.nan, False
        if not is_answered.any() and (is_thin.any() or not sampled.effective.any()):
            raise too_few_samples(sampled.effective.max(), len(sampled.groups))
        error = np.max(sampled.error, where=is_answered, initial=0)
        remarks += notes.on_sampling(question, len(sampled.groups), error, int(is_thin.sum()))
    if has_blanks:
        remarks += notes.on_blanks(net, question, answer.recorded[is_answered], int(is_blank.sum()))
    remarks += question.evidence.beyond(net)
    return Estimate(net, question, problem, cells, answer.share, sampled, remarks)
