import json
import threading

import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.privacy import opening

FRAME = pd.DataFrame({"a": ["x", "y"] * 50})
SPEC = 'unit = "row"\ngraph = "a"\n{}\n[columns]\na = {{ labels = ["x", "y"] }}\n'


@pytest.fixture
def spec(tmp_path):
    (path := tmp_path / "release.toml").write_text(SPEC.format("budget = 0.3"))
    return path


def spent(spec):
    return [entry["epsilon"] for entry in json.loads(spec.with_suffix(".ledger.json").read_text())]


def test_each_release_is_recorded_and_its_summary_gives_the_total(spec, tmp_path):
    spec.write_text(SPEC.format(""))
    ihh.release(FRAME, 0.5, spec)
    ihh.save(ihh.release(FRAME, 2, str(spec)), tmp_path / "m.json")
    assert spent(spec) == [0.5, 2]
    assert "in 2 releases: epsilon = 2.5" in str(ihh.load(tmp_path / "m.json"))


def test_a_release_past_the_budget_is_refused_before_the_data_is_opened(spec, tmp_path):
    for _ in range(3):
        ihh.release(FRAME, 0.1, spec)
    (link := tmp_path / "other.toml").symlink_to(spec)
    for path in (spec, link):
        with pytest.raises(ihh.InputError, match=r"would bring epsilon to 0\.301.*3 releases"):
            ihh.release(tmp_path / "absent.csv", 0.001, path)
    assert spent(spec) == [0.1] * 3


def test_a_file_that_cannot_be_read_costs_nothing(spec):
    with pytest.raises(ihh.InputError, match="has no column"):
        ihh.release(FRAME.rename(columns={"a": "b"}), 0.3, spec)
    assert ihh.release(FRAME, 0.3, spec).privacy.spent.releases == 1


def test_a_release_is_recorded_before_its_first_query(spec, monkeypatch):
    monkeypatch.setattr(opening.Accountant, "measure", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ihh.release(FRAME, 0.2, spec)
    assert spent(spec) == [0.2]


def test_two_releases_at_once_cannot_both_slip_under_the_budget(spec, monkeypatch):
    """The second starts when the first has passed the check and is about to read its rows."""
    refusals, curator = [], opening.Curator

    def second():
        with pytest.raises(ihh.InputError, match="budget") as refusal:
            ihh.release(FRAME, 0.2, spec)
        refusals.append(refusal)

    def reading(*arguments):
        monkeypatch.setattr(opening, "Curator", curator)
        thread.start()
        thread.join(0.5)
        return curator(*arguments)

    thread = threading.Thread(target=second)
    monkeypatch.setattr(opening, "Curator", reading)
    ihh.release(FRAME, 0.2, spec)
    thread.join()
    assert (spent(spec), len(refusals)) == ([0.2], 1)


@pytest.mark.parametrize(
    "text", ["", "[{", '[{"time": "2025-01-01T00:00:00Z", "epsilon": -1, "delta": 0}]']
)
def test_a_damaged_ledger_stops_a_release_and_is_left_as_it_is(spec, text):
    (ledger := spec.with_suffix(".ledger.json")).write_text(text)
    with pytest.raises(ihh.InputError, match="cannot read the ledger"):
        ihh.release(FRAME, 0.1, spec)
    assert ledger.read_text() == text


def test_no_output_replaces_the_ledger(spec, run):
    FRAME.to_csv(data := spec.with_name("rows.csv"), index=False)
    ihh.release(data, 0.1, spec)
    ledger = spec.with_suffix(".ledger.json")
    refusal = run("release", data, "--spec", spec, "--epsilon", 0.1, "-o", ledger, status=2)
    assert "would be lost" in refusal.err
    assert spent(spec) == [0.1]


def test_a_budget_needs_a_spec_that_is_a_file():
    spec = {"unit": "row", "graph": "a", "budget": 1, "columns": {"a": {"labels": ["x", "y"]}}}
    with pytest.raises(ihh.InputError, match="Save it as TOML"):
        ihh.release(FRAME, 0.1, spec)
