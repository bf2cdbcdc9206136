"""The gate against brute force, on people who have many rows each."""

import itertools
from collections import Counter

import numpy as np
import pytest

from ihh_er.export.gate import Gate


def random_gate(seed):
    rng = np.random.default_rng(seed)
    people = rng.permutation(np.arange(40).repeat(rng.integers(1, 1 + 4 * (seed % 3) + 1, 40)))
    return rng, Gate(3 * people, int(rng.integers(2, 7)))


def people_in(gate, is_among):
    return len(set(gate.people[is_among]))


@pytest.mark.parametrize("seed", range(12))
def test_groups_pass_by_their_people_and_runs_never_pass_with_too_few(seed):
    rng, gate = random_gate(seed)
    groups = rng.geometric(0.3, len(gate.people)).clip(max=9) - 1
    passing = [people_in(gate, groups == x) >= gate.min_people for x in range(9)]
    assert gate.passes_each(groups, 9).tolist() == passing
    assert gate.common(groups / 2).tolist() == (np.flatnonzero(passing) / 2).tolist()
    runs = np.argwhere(gate.passes_runs(groups, 9))
    assert [0, 9] in runs.tolist()
    assert all(people_in(gate, (groups >= i) & (groups < j)) >= gate.min_people for i, j in runs)


@pytest.mark.parametrize("seed", range(12))
def test_a_link_needs_enough_people_in_each_cell_or_by_chance(seed):
    rng, gate = random_gate(seed)
    first, second = (rng.random((len(gate.people), 6)) < rng.random(6) for _ in range(2))
    second[:, 0] = first[:, 0]

    def passes(x, y):
        by_chance = max(people_in(gate, x) * y.mean(), people_in(gate, y) * x.mean())
        return max(people_in(gate, x & y), by_chance) >= gate.min_people - 1e-6

    def all_pass(x, y):
        return all(itertools.starmap(passes, itertools.product([x, ~x], [y, ~y])))

    expected = [[all_pass(x, y) for y in second.T] for x in first.T]
    assert gate.passes_pairs(first, second).tolist() == expected


@pytest.mark.parametrize("seed", range(12))
def test_limits_lie_just_inside_what_enough_people_reach(seed):
    rng, gate = random_gate(seed)
    values = rng.lognormal(8, 1, len(gate.people)).round(2)
    for sign, limit in zip((-1, 1), gate.limits(values, 0.01), strict=True):
        beyond = people_in(gate, sign * values > sign * limit)
        assert gate.min_people <= beyond <= 2 * gate.min_people
        assert limit not in values


def test_a_limit_that_many_people_share_stays():
    assert Gate(np.arange(30), 5).limits(np.arange(30.0).clip(7, 100), 1) == (7, 24)


@pytest.mark.parametrize("seed", range(6))
def test_the_most_rows_that_can_fail_are_those_of_the_longest_histories(seed):
    _, gate = random_gate(seed)
    longest = [rows for _, rows in Counter(gate.people.tolist()).most_common(gate.min_people - 1)]
    assert gate.most_failing == sum(longest)


def test_rows_that_are_alike_within_a_person_are_one_witness():
    rng, people = np.random.default_rng(0), np.arange(500).repeat(20)
    gate, of_people = Gate(people, 5), rng.normal(size=500)[people]
    assert gate.design_effect(of_people[None]) == pytest.approx(20)
    assert gate.design_effect(rng.normal(size=(1, len(people)))) < 1.2


@pytest.mark.parametrize("size", [5, 500])  # with a table of groups by people, and without
def test_holders_are_the_distinct_people_of_each_group(size):
    rng, gate = random_gate(1)
    groups = rng.integers(-1, size, len(gate.people))
    expected = [people_in(gate, groups == group) for group in range(size)]
    assert gate.holders(groups, size).tolist() == expected
