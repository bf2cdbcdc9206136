"""People return, their events keep their order and their memory, and their tables join."""

import gc
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from scipy import stats

import ihh_er as ihh
from ihh_er.export.plates.history import previous
from ihh_er.export.plates.steps import Source
from ihh_er.export.plates.turns import Context

HOUR = pd.Timedelta(hours=1)


def in_turn(visits):
    visits = visits.sort_values(["MRN", "Arrival"])
    return visits.assign(Next=visits.groupby("MRN")["Arrival"].shift(-1))


def test_the_dead_do_not_return_and_no_visits_overlap(hospital):
    visits = in_turn(hospital[2]["visits"])
    assert (visits["Disposition"] == "Died").sum() > 50
    assert visits["Next"][visits["Disposition"] == "Died"].isna().all()
    assert not (visits["Next"] <= visits["Departure"]).any()


@pytest.mark.parametrize("hours", [72, 30 * 24])
def test_people_return_as_soon_as_real_ones_do(hospital, hours):
    visits = (in_turn(tables["visits"]) for tables in hospital[::2])
    real, synthetic = (x["Next"] - x["Departure"] < hours * HOUR for x in visits)
    assert real.sum() > 30
    assert abs(stats.ttest_ind(real, synthetic).statistic) < 3


@pytest.mark.parametrize(
    ("table", "parent", "key"),
    [
        ("visits", "patients", "MRN"),
        *((x, "visits", "Visit ID") for x in ("vitals", "medications")),
    ],
)
def test_each_parent_has_as_many_rows_as_real_ones_have(hospital, table, parent, key):
    real, synthetic = (
        x[table][key].value_counts().reindex(x[parent][key], fill_value=0) for x in hospital[::2]
    )
    assert synthetic.sum() == len(hospital[2][table])
    assert stats.ks_2samp(real, synthetic).pvalue > 0.01
    assert synthetic.max() <= real.max()


def test_the_principal_diagnosis_is_the_one_that_goes_with_the_complaint(hospital):
    principal = hospital[2]["diagnoses"].query("Rank == 1").merge(hospital[2]["visits"])
    assert (principal["Code"].str[0] == principal["Complaint"].str[0]).mean() > 0.9


def test_what_happens_in_a_visit_is_timed_within_it_and_in_order(hospital):
    tables = hospital[2]
    visits = tables["visits"].merge(tables["triage"], validate="1:1")
    assert len(visits) == len(tables["visits"])
    drugs, vitals = (tables[name].merge(visits) for name in ("medications", "vitals"))
    assert visits["Triaged"].between(visits["Arrival"], visits["Departure"]).all()
    assert drugs["Given"].between(drugs["Triaged"], drugs["Departure"]).all()
    assert vitals["Measured"].between(vitals["Arrival"], vitals["Departure"]).all()


def test_the_factorization_reads_as_conditionals_inside_plates(hospital):
    lines = hospital[1].factorization().splitlines()
    depths = {line.strip(): len(line) - len(line.lstrip()) for line in lines}
    plates = [depths[f"for each row of {name}:"] for name in ("patients", "visits", "triage")]
    assert plates == [0, 4, 8]
    assert depths["Age = f(Arrival, Birth date)"] == 8
    assert any(line.startswith("p(Temperature | Complaint") for line in depths)


def event_log(rng, people):
    """Each patient registers, has tests that stay near their own level, and is discharged."""
    rows = []
    for patient in range(people):
        time = pd.Timestamp("2024-01-01") + int(rng.integers(500_000)) * HOUR / 60
        levels = {"CRP": rng.normal(120, 35), "Sodium": rng.normal(138, 5)}
        rows.append((patient, time, "Registration", np.nan))
        for test in rng.choice(list(levels), 2 + rng.poisson(4)):
            time += int(rng.integers(10, 600)) * HOUR / 60
            rows.append((patient, time, test, round(levels[test] * rng.normal(1, 0.01), 1)))
        rows.append((patient, time + HOUR, "Discharge", np.nan))
    return pd.DataFrame(rows, columns=["Patient ID", "Time", "Event", "Result"])


def test_an_event_log_keeps_its_order_and_each_result_follows_the_last_of_its_test(drawn):
    _, rows = drawn(event_log(np.random.default_rng(0), 400))
    events = rows.groupby("Patient ID")["Event"]
    assert set(events.first()) == {"Registration"}
    assert set(events.last()) == {"Discharge"}
    assert (rows["Event"] == "Registration").sum() == 400
    assert (rows["Result"].notna() == rows["Event"].isin(["CRP", "Sodium"])).all()
    crp = rows[rows["Event"] == "CRP"]
    assert crp["Result"].corr(crp.groupby("Patient ID")["Result"].shift()) > 0.98
    assert crp["Result"].std() == pytest.approx(35, rel=0.2)


def test_a_person_goes_back_to_their_own_labels_and_a_common_one_keeps_its_share(drawn):
    rng = np.random.default_rng(0)
    own = np.where(rng.random((500, 3)) < 0.5, 0, rng.integers(1, 40, (500, 3)))
    patient = np.arange(500).repeat(rng.integers(2, 14, 500))
    drug = own[patient, rng.integers(3, size=len(patient))]
    real = pd.DataFrame({"Patient ID": patient, "Drug": [f"drug {x}" for x in drug]})
    _, rows = drawn(real, n=2_000)
    distinct = [x.groupby("Patient ID")["Drug"].nunique().mean() for x in (real, rows)]
    assert distinct[1] == pytest.approx(distinct[0], rel=0.06)
    shares = [(x["Drug"] == "drug 0").mean() for x in (real, rows)]
    assert shares[1] == pytest.approx(shares[0], abs=0.04)


def test_a_dose_goes_by_its_drug_while_a_prescriber_goes_by_the_person(drawn):
    rng, person = np.random.default_rng(0), np.arange(150).repeat(30)
    drug, is_usual = rng.integers(60, size=len(person)), rng.random((2, len(person))) < 0.75
    dose, team = np.where(is_usual, [drug, person], rng.integers(30, size=is_usual.shape)) % 30
    rows = pd.DataFrame({"Patient ID": 1_000 + person, "Drug": [f"drug {x}" for x in drug]})
    rows = rows.assign(Dose=[f"strength {x}" for x in dose], Team=[f"team {x}" for x in team])
    _, out = drawn(rows)
    drug, dose = (out[name].str.split().str[1].astype(int) for name in ("Drug", "Dose"))
    assert (dose == drug % 30).mean() == pytest.approx(0.76, abs=0.06)
    teams = (x.groupby("Patient ID")["Team"].nunique().mean() for x in (out, rows))
    assert next(teams) == pytest.approx(next(teams), rel=0.15)


def test_a_label_that_stands_for_many_keeps_its_share_in_long_lists(drawn):
    rng = np.random.default_rng(0)
    patient = np.arange(150).repeat(rng.integers(10, 40, 150))
    drug = np.where(rng.random(len(patient)) < 0.6, 0, rng.integers(1, 40, len(patient)))
    _, rows = drawn(pd.DataFrame({"Patient ID": patient, "Drug": [f"drug {x}" for x in drug]}))
    assert (rows["Drug"] == "drug 0").mean() == pytest.approx(0.6, abs=0.04)


def test_a_rule_that_long_sequences_often_break_does_not_shorten_them():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"Patient ID": np.arange(400).repeat(rng.choice([1, 8], 400))})
    visits = visits.assign(
        **{"Visit ID": 9_000 + visits.index, "Acuity": rng.integers(1, 11, len(visits))}
    )
    triage = visits[["Visit ID"]].assign(Pain=rng.integers(10, size=len(visits)))
    spec = {"never": ["Acuity == 1 and Pain >= 0"]}  # which no triage can mend
    model = ihh.learn_export({"visits": visits, "triage": triage}, spec)
    rows = ihh.synthesize(jax.random.key(0), model, 2_000)["visits"]
    assert (rows["Acuity"] > 1).all()
    assert len(rows) / 2_000 == pytest.approx(len(visits) / 400, rel=0.04)


def test_long_stays_keep_their_size_though_many_of_their_rows_come_to_a_dead_end():
    rng = np.random.default_rng(0)
    stays = pd.DataFrame({"Patient ID": np.arange(200), "Stay ID": 9_000 + np.arange(200)})
    doses = pd.DataFrame({"Stay ID": stays["Stay ID"].repeat(rng.choice([2, 40], 200))})
    doses["Drug"] = rng.choice(list("ABC"), len(doses), p=[0.5, 0.25, 0.25])
    doses["Dose"] = rng.integers(1, 9, len(doses))
    spec = {"never": ["Drug == 'A' and Dose >= 0"]}  # which no dose can mend
    tables = {"patients": stays[["Patient ID"]], "stays": stays, "doses": doses}
    rows = ihh.synthesize(jax.random.key(0), ihh.learn_export(tables, spec))["doses"]
    assert "A" not in set(rows["Drug"])
    assert len(rows) == pytest.approx(len(doses), rel=0.06)


def test_a_chain_of_moves_holds_though_a_few_people_have_more_rows_than_are_shown(drawn):
    rng = np.random.default_rng(0)
    patient = np.arange(200).repeat(np.append(rng.integers(1, 5, 197), [9, 14, 20]))
    moves = pd.DataFrame(
        {"Patient ID": patient, "ward": rng.choice(["A", "B", "C", "D"], len(patient))}
    )
    moves["stop"] = pd.Series(rng.integers(1, 90, len(patient))).groupby(patient).cumsum()
    before = moves.groupby("Patient ID").shift()
    real = moves.assign(
        start=before["stop"].fillna(0).astype(int), came_from=before["ward"].fillna("ED")
    )
    _, rows = drawn(real, n=1_000)
    before = rows.groupby("Patient ID").shift()
    assert rows["start"].equals(before["stop"].fillna(0).astype(int))
    assert rows["came_from"].equals(before["ward"].fillna("ED"))
    assert rows["Patient ID"].value_counts().max() == 4


def test_a_few_deaths_are_enough_for_the_dead_not_to_return(drawn):
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"Patient ID": np.arange(400).repeat(rng.integers(1, 3, 400))})
    real["Outcome"] = rng.choice(["Home", "Admitted"], len(real))
    real.loc[real.index[~real.duplicated("Patient ID", keep="last")][:8], "Outcome"] = "Died"
    _, rows = drawn(real, n=5_000)
    assert (rows["Outcome"] == "Died").sum() > 50
    assert "Died" not in set(rows["Outcome"][rows.duplicated("Patient ID", keep="last")])


def test_each_test_keeps_its_own_range_and_follows_the_persons_last_visit():
    rng, n = np.random.default_rng(0), 900
    patient = np.sort(rng.integers(300, size=n))
    arrival = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(500_000, size=n), "min")
    visits = pd.DataFrame(
        {"Visit ID": 7_000 + np.arange(n), "Patient ID": patient, "Arrival": arrival}
    )
    results = {
        "Height": (rng.normal(170, 9, 300)[patient] + rng.normal(0, 0.5, n)).round(1),
        "pH": rng.normal(7.4, 0.04, n).round(2),
        "Platelets": rng.lognormal(5.5, 0.3, n).round(),
    }
    labs = (
        visits[["Visit ID"]]
        .assign(**results)
        .melt("Visit ID", var_name="Test")
        .sort_values("Visit ID")
    )
    tables = ihh.synthesize(jax.random.key(0), ihh.learn_export({"visits": visits, "labs": labs}))
    rows = tables["labs"].merge(tables["visits"]).groupby("Test")
    for test, real in results.items():
        values = rows.get_group(test)["value"]
        assert values.between(np.sort(real)[4], np.sort(real)[-5]).all()
        assert stats.ks_2samp(values, real).statistic < 0.08
    assert (rows.get_group("Platelets")["value"] % 1 == 0).all()
    assert rows.get_group("Height").groupby("Patient ID")["value"].std().mean() < 1.5


def test_notes_are_written_after_their_visit_as_often_as_real_ones():
    rng = np.random.default_rng(0)
    visits = ihh.example_tables(1_200)["visits"][["Visit ID", "Arrival", "Departure"]]
    notes = visits.loc[visits.index.repeat(rng.integers(1, 4, len(visits)))]
    written = notes["Arrival"] + (notes["Departure"] - notes["Arrival"]) * rng.uniform(
        0, 1.12, len(notes)
    )
    real = {"visits": visits, "notes": notes[["Visit ID"]].assign(Written=written.dt.floor("min"))}
    synthetic = ihh.synthesize(jax.random.key(0), ihh.learn_export(real), 3_000)
    late = [
        x["notes"].merge(x["visits"]).eval("Written > Departure").mean() for x in (real, synthetic)
    ]
    assert late[0] > 0.08
    assert late[1] == pytest.approx(late[0], abs=0.025)


def test_no_one_is_lost_to_a_question_that_too_few_real_people_were_asked(drawn):
    rng, person = np.random.default_rng(0), np.arange(200).repeat(4)
    real = pd.DataFrame({"Patient ID": 1_000 + person, "Score": rng.integers(50, size=800)})
    model, _ = drawn(real)
    (name,) = (x for x, plate in model.plates.models.items() if plate.rows.steps)
    program = model.plates.models[name].rows
    step = replace(program.steps[0], sources=(Source("unasked", previous("Score")),))
    history, context = replace(program.history, carried=("Score",)), Context({}, person, person)
    rows = replace(program, history=history, steps=(step,)).draw(context, rng, np.zeros(800, bool))
    assert not rows.is_broken.any()
    assert np.isfinite(rows.values["Score"]).all()


def test_one_frequent_visitor_does_not_set_the_shares_of_a_small_export(drawn):
    rng = np.random.default_rng(0)
    patient = np.arange(100).repeat([40, *rng.integers(1, 3, 99)])
    is_urgent = (patient == 0) | (rng.random(len(patient)) < 0.2)
    real = pd.DataFrame({"Patient ID": 1_000 + patient, "Kind": np.where(is_urgent, "ED", "OP")})
    _, rows = drawn(real, n=2_000)
    assert (rows["Kind"] == "ED").mean() == pytest.approx(is_urgent[40:].mean(), abs=0.03)


def test_learning_leaves_no_rows_for_the_garbage_collector_to_find():
    real = {name: x for name, x in ihh.example_tables(2_000).items() if name == "visits"}
    ihh.learn_export(real)  # which imports all that it needs
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        ihh.learn_export(real)
        held, most = tracemalloc.get_traced_memory()
        gc.collect()
        assert held - tracemalloc.get_traced_memory()[0] < most / 20
    finally:
        tracemalloc.stop()
        gc.enable()
