"""Each reshape that is found, followed by its inverse, gives back the rows."""

import numpy as np
import pytest

from ihh_er.export.contents import Field, Plate, PlateRows
from ihh_er.export.gate import Gate
from ihh_er.export.plates.rows import places
from ihh_er.export.reshapes.chain import Reshapes, find_reshapes
from ihh_er.export.reshapes.sets import grouped
from ihh_er.guess.export import guessed
from tests.export.reshapes import practice

EXPORTS = {
    "practice": (
        lambda seed: practice.practice(250, seed),
        {"Aggregate", "LabelSet", "Level", "LinkSplit", "ResultPanel", "Unique"},
    ),
    "claims": (lambda seed: practice.claims(400, seed), {"Slots", "LabelSet", "Unique"}),
    "census": (lambda seed: practice.census(200, seed), {"Series"}),
    "rates": (practice.rates, {"Series"}),
}


def stories(plates, contents):
    """For each plate, its rows with their ancestors' values, sorted by those."""
    rows = {}
    for plate in plates:
        values, parent = contents[plate.name]
        assert (np.diff(parent) >= 0).all()
        above = rows[plate.parent][parent] if plate.parent else parent[:, None]
        rows[plate.name] = np.column_stack([above, *(values[name] for name in plate.fields)])
    return {name: x[np.lexsort(x.T)] for name, x in rows.items()}


def assert_each_is_undone(plates, contents, reshapes):
    for step in reshapes.steps:
        one = Reshapes((step,))
        shaped = one.forward(plates, contents)
        np.testing.assert_equal(
            stories(plates, one.inverse(plates, shaped)), stories(plates, contents)
        )
        plates, contents = one.plates(plates), shaped


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", EXPORTS)
def test_each_reshape_is_undone_by_its_inverse(name, seed):
    make, expected = EXPORTS[name]
    layout, (contents,) = guessed(make(seed), {"min_people": 1}, None).laid_out()
    reshapes = find_reshapes(layout.plates, [contents], 1)
    assert {type(step).__name__ for step in reshapes.steps} == expected
    assert_each_is_undone(layout.plates, contents, reshapes)


@pytest.mark.parametrize("seed", range(5))
def test_a_split_takes_the_rows_below_with_it_and_a_panel_may_repeat_a_test(seed):
    rng, number = np.random.default_rng(seed), Field("x", "number")
    link, test = Field("visit", "number", refers="visits"), Field("test", "label", tuple("abc"))
    plates = (
        Plate("people", None, {}),
        Plate("orders", "people", {"visit": link, "at": number}, "at"),
        Plate("results", "orders", {"test": test, "value": number}),
        Plate("visits", "people", {"day": number}, "day"),
    )
    visits = rng.integers(1, 4, 60)
    person = np.arange(60).repeat(rng.poisson(3, 60))
    visit = np.where(rng.random(len(person)) < 0.3, np.nan, rng.integers(visits[person]))
    order = np.arange(len(person)).repeat(rng.poisson(3, len(person)))
    results = {"test": (places(order)[0] + order) % 3.0, "value": rng.random(len(order))}
    contents = {
        "people": PlateRows({}, np.arange(60)),
        "orders": PlateRows(
            {"visit": visit, "at": places(person)[0] + rng.random(len(person))}, person
        ),
        "results": PlateRows(results, order),
        "visits": PlateRows(
            {"day": np.sort(rng.random(visits.sum()))}, np.arange(60).repeat(visits)
        ),
    }
    reshapes = find_reshapes(plates, [contents], 5)
    assert [type(x).__name__ for x in reshapes.steps] == ["LinkSplit", "ResultPanel", "ResultPanel"]
    assert {x.name: x.parent for x in reshapes.plates(plates)}["orders"] == "visits"
    assert_each_is_undone(plates, contents, reshapes)


def test_ten_thousand_codes_make_few_groups_that_each_pass_the_gate():
    rng = np.random.default_rng(0)
    texts = [f"{code:05d}" for code in rng.permutation(100_000)[:10_000]]
    weights = 1 / np.arange(1, len(texts) + 1)
    codes = rng.choice(len(texts), 100_000, p=weights / weights.sum())
    gate = Gate(np.arange(len(codes)) // 10, 5)
    groups, titles = grouped(texts, codes, gate, np.zeros((0, len(codes)), bool))
    assert len(titles) == len(set(titles)) <= 41
    assert gate.passes_each(groups[codes], len(titles)).all()
    assert np.bincount(groups)[groups[:10]].tolist() == [1] * 10


def test_small_chapters_get_groups_of_their_own_while_there_are_groups_to_spare():
    rows = {"A": 2_000, "B": 40, "C": 40, "D": 5}
    texts = [f"{chapter}{chr(200 + i)}" for chapter, size in rows.items() for i in range(size)]
    codes = np.arange(len(texts))
    _, titles = grouped(texts, codes, Gate(codes, 5), np.zeros((0, len(codes)), bool))
    assert titles == (*(f'has another "{x}…"' for x in "ABC"), "has another")


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_tests_of_an_occasion_come_back_in_their_order_or_in_none(is_shuffled):
    rng = np.random.default_rng(0)
    lists = [[[2, 0, 3, 1], [3, 1]][i] for i in rng.integers(2, size=300)]
    tests = np.concatenate([rng.permutation(x) if is_shuffled else x for x in lists]) * 1.0
    fields = {"test": Field("test", "label", tuple("abcd")), "value": Field("value", "number")}
    plates = Plate("people", None, {}), Plate("results", "people", fields)
    values = {"test": tests, "value": rng.random(len(tests))}
    parent = np.arange(300).repeat(list(map(len, lists)))
    contents = {"people": PlateRows({}, np.arange(300)), "results": PlateRows(values, parent)}
    reshapes = find_reshapes(plates, [contents], 5)
    again = reshapes.inverse(plates, reshapes.forward(plates, contents))["results"].values["test"]
    in_order = [np.mean(x == np.concatenate(lists)) for x in (tests, again)]
    assert in_order[1] == pytest.approx(in_order[0], abs=0.06 * is_shuffled)
