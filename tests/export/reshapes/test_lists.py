"""A problem list that is written out again at each review, with labels that are paths."""

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.guess.shapes import are_paths

PROBLEMS = np.array([f"{a}|{a}{b}|type {c}" for a in "uvwxyz" for b in "abcde" for c in range(10)])


def problem_lists(people, copied=0.7):
    rng, rows = np.random.default_rng(0), []
    shares = rng.permutation(1 / np.arange(3, len(PROBLEMS) + 3))
    for person in range(people):
        problems = set()
        for day in np.sort(rng.choice(300, rng.integers(1, 6), replace=False)):
            if not problems or rng.random() > copied:
                problems = {x for x in sorted(problems) if rng.random() < 0.6}
                problems |= {*rng.choice(PROBLEMS, rng.integers(2, 5), p=shares / shares.sum())}
            date = pd.Timestamp("2024-01-01") + pd.Timedelta(days=day)
            rows += [(7_000_000 + 13 * person, f"{date:%F}", x) for x in sorted(problems)]
    return pd.DataFrame(rows, columns=["patient_id", "reviewed", "problem"])


def share_copied(rows):
    lists = rows.groupby(["patient_id", "reviewed"])["problem"].agg(lambda x: tuple(sorted(x)))
    before = lists.groupby("patient_id").shift()
    return (lists == before)[before.notna()].mean()


@pytest.fixture(scope="module")
def both():
    real = problem_lists(500)
    return real, ihh.synthesize(jax.random.key(0), ihh.learn_export(real), 2_000)["rows"]


def test_a_list_is_copied_whole_as_often_as_the_real_ones_are(both):
    assert share_copied(both[1]) == pytest.approx(share_copied(both[0]), abs=0.05)


def test_a_rare_path_ends_at_a_group_that_enough_people_share(both):
    real, rows = both
    shown = set(rows["problem"])
    groups = shown - set(PROBLEMS)
    assert len(groups) > 10
    assert all(group.endswith("|") for group in groups)
    for label in shown:
        assert real["patient_id"][real["problem"].str.startswith(label)].nunique() >= 5


def test_lists_of_answers_are_no_paths():
    answers = [f"{a}|{b}" for a in "abcdefghijkl" for b in "abcdefghijkl" if a < b]
    assert not are_paths(answers)
    assert are_paths([path.replace("|", " > ") for path in PROBLEMS])


def test_lists_vary_in_length_as_much_though_no_two_labels_are_clearly_linked():
    def kept(seed):
        rng, people = np.random.default_rng(seed), 1_000 + np.arange(150)
        has = rng.logistic(size=(len(people), 24)) < rng.normal(-0.5, 1, (len(people), 1))
        person, drug = np.nonzero(has)
        tables = {
            "patients": pd.DataFrame({"Patient ID": people, "Sex": rng.choice(["F", "M"], 150)}),
            "drugs": pd.DataFrame(
                {"Patient ID": people[person], "Drug": [f"{chr(97 + x)}ol" for x in drug]}
            ),
        }
        out = ihh.synthesize(jax.random.key(0), ihh.learn_export(tables), 2_000)
        counts = out["patients"]["Patient ID"].map(out["drugs"]["Patient ID"].value_counts())
        return counts.fillna(0).std() / has.sum(1).std()

    assert np.mean([kept(seed) for seed in range(3)]) == pytest.approx(1, abs=0.065)
