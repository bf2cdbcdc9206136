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
    """An answer, with all that its interval may be made from."""

    net: Network
    question: Question
    problem: Problem
    answer: Answer
    sampled: Sampled | None
    notes: list[str]

    @property
    def cells(self) -> Array:
        return self.answer.cells

    @property
    def is_answered(self) -> Array:
        """For each group."""
        return ~np.isnan(self.cells[:, 0])

    def without(self, groups: Array) -> "Estimate":
        cells = np.where(groups[:, None], np.nan, self.cells)
        return self._replace(answer=self.answer._replace(cells=cells))

    def noting(self, more: list[str]) -> "Estimate":
        return self._replace(notes=self.notes + more)

    def share_of_rows(self) -> Array:
        """Of all rows, the share that are in each group, fit the evidence and have the target."""
        net, evidence, share = self.net, self.question.evidence, self.answer.share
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
    result = Estimate(net, question, problem, answer, sampled, notes.ruled_out(net, question))
    share = answer.share if problem.weighs_all_evidence else 0.0
    is_blank = is_never_recorded(net, question.targets, answer.recorded, share)
    result = result.without(is_blank) if has_blanks else result
    result = _where_sampled_enough(result, sampled) if sampled else result
    if has_blanks:
        recorded = answer.recorded[result.is_answered]
        result = result.noting(notes.on_blanks(net, question, recorded, int(is_blank.sum())))
    return result.noting(question.evidence.beyond(net))


def _where_sampled_enough(result: Estimate, sampled: Sampled) -> Estimate:
    is_thin = (sampled.effective < FEWEST_EFFECTIVE) & result.is_answered
    result = result.without(is_thin)
    if not result.is_answered.any() and (is_thin.any() or not sampled.effective.any()):
        raise too_few_samples(sampled.effective.max(), len(sampled.groups))
    error = np.max(sampled.error, where=result.is_answered, initial=0)
    remarks = notes.on_sampling(result.question, len(sampled.groups), error, int(is_thin.sum()))
    return result.noting(remarks)
