"""What neither the layout nor the files that it writes may hold."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.export.layout import contents_of


def everything(export, tmp_path):
    (tmp_path / "out").mkdir(exist_ok=True)
    files = export.write(tmp_path / "out").iterdir()
    return export.json + export.layout.svg() + "".join(path.read_text() for path in files)


def test_protection_counts_people_through_the_links(hospital, laid_out, tmp_path):
    patient = hospital.who[hospital.which]
    frequent = np.argsort(-np.bincount(patient))
    labs = hospital.labs.assign(test="Sodium", result=hospital.labs["result"].astype(str))
    labs.loc[np.isin(patient, frequent[:4]), "test"] = "Prion"
    labs.loc[np.isin(patient, frequent[4:9]), "test"] = "Troponin"
    labs.loc[patient == frequent[0], "result"] = "ask Quill"
    labs.loc[patient == frequent[1], "result"] = "> 7771"
    labs.loc[np.isin(patient, frequent[9:15]), "result"] = "haemolysed"
    assert labs.query("result == 'ask Quill'")["visit_id"].nunique() >= 5
    export = laid_out(hospital.tables(labs=labs))
    assert [x for x in ("Prion", "Quill", "> 7771") if x in everything(export, tmp_path)] == []
    drawn = export.frames()["labs"]
    assert set(drawn["test"]) == {"Sodium", "Troponin", "Other (rare)"}
    assert {"haemolysed", "?"} < set(drawn["result"])
    assert 'In labs, "test": a few rare values hidden.' in export.layout.remarks()
    assert "Prion" in laid_out(hospital.tables(labs=labs), {"min_people": 1}).json


def test_names_contacts_notes_and_titles_become_placeholders(hospital, laid_out, tmp_path):
    rng, who = hospital.rng, hospital.who
    personal = {
        "Name": hospital.names(150)[who],
        "FIRST": hospital.names(25, 1)[who % 25],
        "email": np.char.add(hospital.names(150, 1), "@post.org")[who],
        "phone": np.array([f"(202) 555-{x:04}" for x in rng.permutation(9_999)[:150]])[who],
        "Attending": np.char.add("Dr ", hospital.names(6, 1))[rng.integers(6, size=450)],
        "note": hospital.names(450, 6),
    }
    jobs = rng.choice(["Nurse practitioner", "Resident", "Physician"], 450)
    text = hospital.flat.assign(**personal, Provider=jobs).to_csv(index=False)
    (tmp_path / "real.csv").write_text("Patients of Dr Quill\n\n" + text)
    export = laid_out(tmp_path / "real.csv")
    shown = everything(export, tmp_path)
    assert [x for x in {"Quill"}.union(*personal.values()) if x in shown] == []
    drawn = export.frames()["real"]
    assert drawn[list(personal)].stack().str.lower().str.startswith("placeholder").all()
    assert drawn[["Name", "Attending"]].nunique().tolist() == [150, 6]
    assert drawn["Provider"].tolist() == jobs.tolist()


@pytest.mark.parametrize(
    ("heading", "common", "rare"),
    [
        ("disposition", [1, 2, 7], 4),
        ("drg", [871, 291, 65], 470),
        ("drg", [871, 872], 873),
        ("zip", ["02134", "02139"], "02135"),
        ("flag", [True], False),
    ],
)
def test_a_rare_code_is_hidden_and_its_column_keeps_its_type(heading, common, rare, laid_out):
    real = pd.DataFrame({heading: [*common * 40, rare, rare]})
    drawn = laid_out(real).frames()["rows"]
    assert drawn.dtypes.equals(real.dtypes)
    assert set(common) <= set(drawn[heading]) - {rare} == set(drawn[heading])


def test_a_hidden_label_leaves_a_categorical(laid_out):
    real = pd.DataFrame(
        {"dx": pd.Categorical(["Flu", "Gout"] * 9 + ["Kuru"], ["Kuru", "Gout", "Flu"])}
    )
    export = laid_out(real)
    assert "Kuru" not in export.json
    assert export.frames()["rows"]["dx"].cat.categories.tolist() == ["Gout", "Flu", "Other (rare)"]


def test_a_list_of_patients_with_only_names_is_no_lookup_table(hospital, laid_out):
    refs, names = np.array([f"R{x}" for x in range(1_000, 1_150)]), hospital.names(150)
    visits = hospital.visits.drop(columns="patient_id").assign(ref=refs[hospital.who])
    export = laid_out({"patients": pd.DataFrame({"ref": refs, "name": names}), "visits": visits})
    assert export.parents["visits"] == "patients"
    assert not any(name in export.json for name in names)


def test_a_stand_in_joins_and_neither_it_nor_its_model_holds_a_real_value(hospital, run):
    numbers = hospital.rng.choice(10**9, 150, replace=False) + 10**9
    patients = hospital.patients.assign(patient_id=numbers, name=hospital.names(150))
    complaints = np.where(hospital.who < 4, "Kuru", np.resize(["Cough", "Fall"], 450))
    visits = hospital.visits.assign(patient_id=numbers[hospital.who], complaint=complaints)
    Path("real").mkdir()
    for name, rows in hospital.tables(patients=patients, visits=visits).items():
        rows.to_csv(f"real/{name}.csv", index=False)
    printed = run("synthesize", "real", "-o", "out", "--model", "model.json").out
    drawn = {path.stem: pd.read_csv(path) for path in Path("out").iterdir()}
    rows = (
        drawn["labs"]
        .merge(drawn["visits"], validate="m:1")
        .merge(drawn["patients"], validate="m:1")
    )
    assert len(rows) == len(drawn["labs"]) > 700
    shown = printed + "".join(x.read_text() for x in [Path("model.json"), *Path("out").iterdir()])
    assert "Cough" in Path("model.json").read_text()
    assert [x for x in ["Kuru", *patients["name"], *map(str, numbers)] if x in shown] == []
    assert "<svg" in ihh.load("model.json")._repr_html_()


def coded(size, spell, rng):
    """Codes in 400 groups of 25, under four letters, with Zipf's shares."""
    every = np.array(
        [spell(f"{x}{i:02}.{j:02}") for x in "CEIJ" for i in range(100) for j in range(25)]
    )
    shares = rng.permutation(1 / np.arange(1, len(every) + 1))
    return every, rng.choice(every, size, p=shares / shares.sum())


@pytest.mark.parametrize("spell", [str, lambda code: code.replace(".", "")])
def test_a_rare_code_becomes_its_longest_prefix_that_enough_people_share(spell, laid_out):
    every, codes = coded(6_000, spell, np.random.default_rng(0))
    visits = pd.DataFrame({"patient_id": 10_000 + np.arange(6_000) // 2, "code": codes})
    dictionary = pd.DataFrame({"code": every, "title": [f"Illness {x} of the lung" for x in every]})
    export = laid_out({"visits": visits, "codes": dictionary})
    drawn = export.frames()
    shown = drawn["visits"]["code"]
    is_left = shown == "Other (rare)"  # too few are left under its letter
    assert visits[is_left].groupby(visits["code"].str[0])["patient_id"].nunique().max() < 5
    assert all(map(str.startswith, codes[~is_left], shown[~is_left]))
    assert visits["patient_id"][~is_left].groupby(shown).nunique().min() >= 5
    holders = visits.groupby("code")["patient_id"].transform("nunique")
    assert shown.eq(codes).equals(holders >= 5)
    moved = visits.assign(shown=shown)[(holders < 5) & ~is_left]
    longer = [x[: len(y) + 1 + (x[len(y)] == ".")] for x, y in moved[["code", "shown"]].to_numpy()]
    assert moved["patient_id"].groupby(np.array(longer)).nunique().max() < 5
    assert sorted(drawn["codes"]["code"]) == sorted(set(shown))
    np.testing.assert_equal(contents_of(export.layout, {"visits": visits}), export.contents)


def test_a_prefix_is_described_by_what_all_of_its_codes_share(laid_out):
    every, codes = coded(6_000, str, np.random.default_rng(0))
    visits = pd.DataFrame({"patient_id": 10_000 + np.arange(6_000) // 2, "code": codes})
    dictionary = pd.DataFrame({"code": every, "chapter": [f"Chapter {x[0]}" for x in every]})
    dictionary["title"] = [f"Form{i} of illness {x[:2]} (kind{i})" for i, x in enumerate(every)]
    drawn = laid_out({"visits": visits, "codes": dictionary}).frames()["codes"]
    added = drawn[~drawn["code"].isin([*every, "Other (rare)"]) & (drawn["code"].str.len() > 1)]
    assert len(added) > 10
    assert added["chapter"].eq("Chapter " + added["code"].str[0]).all()
    assert added["title"].eq("Other (rare): of illness " + added["code"].str[:2]).all()


@pytest.mark.parametrize("spell", ["{}".format, "T{}".format])
def test_a_rare_number_of_a_list_is_not_shortened_to_another(spell, laid_out):
    numbers = np.random.default_rng(0).zipf(1.3, 2_000) % 900 + 1
    rows = pd.DataFrame({"DRG": list(map(spell, numbers))})
    drawn = laid_out(rows, {"columns": {"DRG": {"kind": "categorical"}}}).frames()["rows"]["DRG"]
    assert drawn[drawn.astype(str) != rows["DRG"]].nunique() == 1


@pytest.mark.parametrize("labels", [("N", "Y"), ("no", "yes")])
def test_the_rare_value_of_a_flag_is_written_as_the_common_one(labels):
    rows = pd.DataFrame({"died": [labels[1]] * 3 + [labels[0]] * 297, "age": np.arange(300) % 70})
    model = ihh.learn_export(rows)
    assert model.layout.fields["died"].labels == labels[:1]
    assert set(ihh.synthesize(jax.random.key(0), model, 3_000)["rows"]["died"]) == {labels[0]}
    assert '"died": a few rare values hidden' in str(model)
