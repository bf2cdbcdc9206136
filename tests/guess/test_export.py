"""The whole guess: as a dict, as a file, for the usual layouts, and with what is declared."""

import tomllib
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.schema.spec import read_spec
from ihh_er.schema.spec_text import as_toml

THREE_LEVELS = {"patients": None, "visits": "patients", "labs": "visits"}


def saved(tables, folder="export"):
    Path(folder).mkdir()
    for name, rows in tables.items():
        rows.to_csv(f"{folder}/{name}.csv", index=False)
    return folder


def test_inspect_shows_the_tree_and_writes_a_spec_that_gives_the_same_bytes(run):
    saved(ihh.example_tables(300))
    shown = run("inspect", "export", "-o", "spec.toml").out
    assert shown.startswith('Rows with the same "MRN" count as one person.\npatients: ')
    assert "refers to patients.MRN" in shown
    assert read_spec("spec.toml") == read_spec(ihh.guess_spec("export"))
    assert 'unit = "patients.MRN"  # its heading names a person' in Path("spec.toml").read_text()
    run("synthesize", "export", "-o", "plain")
    run("synthesize", "export", "--spec", "spec.toml", "-o", "stated")
    for path in Path("export").iterdir():
        assert Path("stated", path.name).read_bytes() == Path("plain", path.name).read_bytes()


def test_inspect_never_replaces_a_spec_that_was_corrected(run, hospital):
    run("inspect", saved(hospital.tables()), "-o", "spec.toml")
    Path("spec.toml").write_text(text := Path("spec.toml").read_text() + "# checked\n")
    run("inspect", "export", "-o", "spec.toml", status=2)
    assert Path("spec.toml").read_text() == text


def test_a_column_that_cannot_be_read_is_a_line_to_mend(run, hospital):
    saved({"visits": hospital.visits.assign(seen=np.resize(["01/02/2024", "03/04/2024"], 450))})
    run("inspect", "export", "-o", "spec.toml", status=2)
    line = next(x for x in Path("spec.toml").read_text().splitlines() if x.startswith("seen"))
    assert line.startswith('seen = { kind = "time" }  # ')
    assert 'dates = "day-first"' in line


def test_any_heading_survives_the_file():
    names = ['a "b" # c', "x.y", "line\nbreak", "\x7f", "ß=1", "[z]"]
    frame = pd.DataFrame(dict.fromkeys(names, ("u", "v") * 10))
    spec = read_spec(ihh.guess_spec({"t.1": frame, "t 2": frame}))
    assert read_spec(tomllib.loads(as_toml(spec))) == spec
    assert list(spec.tables["t.1"].columns) == names


def test_what_is_stated_is_kept(hospital):
    stated = {"min_people": 7, "tables": {"visits": {"order": "pulse", "missing": [-9]}}}
    spec = ihh.guess_spec(hospital.tables(), stated | {"columns": {"sex": {"kind": "text"}}})
    assert (spec["min_people"], spec["guessed"]) == (7, True)
    assert spec["tables"]["visits"].items() >= stated["tables"]["visits"].items()
    assert spec["tables"]["patients"]["columns"]["sex"] == {"kind": "text"}


def test_the_guess_for_one_file_serves_learn_too():
    rows = ihh.example_export(500)
    plain, stated = ihh.learn(rows), ihh.learn(rows, spec=ihh.guess_spec(rows))
    assert (stated.columns, stated.graph) == (plain.columns, plain.graph)


@pytest.mark.parametrize("release", [ihh.release, ihh.release_export])
def test_a_release_refuses_a_guessed_spec(release, hospital):
    with pytest.raises(ihh.InputError, match=r"`guessed`.*came from the rows"):
        release(hospital.visits, 1.0, ihh.guess_spec(hospital.visits))


def test_a_link_can_be_declared_or_denied(hospital, laid_out):
    patients = hospital.patients.assign(patient_id=np.arange(1, 151))
    tables = {"patients": patients, "notes": pd.DataFrame({"of": np.resize([3, 5, 8], 200)})}
    assert laid_out(tables).parents["notes"] is None
    spec = {"tables": {"notes": {"columns": {"of": {"references": "patients.patient_id"}}}}}
    export = laid_out(tables, spec)
    assert export.parents["notes"] == "patients"
    assert (
        len(
            export.frames()["notes"].merge(
                export.frames()["patients"], left_on="of", right_on="patient_id"
            )
        )
        == 200
    )
    denied = {"tables": {"labs": {"columns": {"visit_id": {"references": "none"}}}}}
    assert laid_out(hospital.tables(), denied).parents["labs"] == "visit_id"  # as people apart


def test_a_compound_key_can_be_declared(hospital, laid_out):
    visits = hospital.visits.assign(k=hospital.visits.groupby("patient_id").cumcount())
    labs = hospital.labs.merge(visits[["visit_id", "patient_id", "k"]]).rename(columns={"k": "j"})
    tables = hospital.tables(
        visits=visits.drop(columns="visit_id"), labs=labs.drop(columns="visit_id")
    )
    assert laid_out(tables).parents["labs"] == "patients"
    columns = {"patient_id": {"references": "visits.patient_id"}, "j": {"references": "visits.k"}}
    spec = {"tables": {"visits": {"key": ["patient_id", "k"]}, "labs": {"columns": columns}}}
    export = laid_out(tables, spec)
    assert export.parents == THREE_LEVELS
    drawn = export.frames()
    joined = drawn["labs"].rename(columns={"j": "k"}).merge(drawn["visits"])
    assert sorted(joined["pulse"]) == sorted(labs.merge(visits)["pulse"])


def test_the_line_that_an_error_gives_mends_the_tree(hospital, laid_out):
    last = hospital.visits.groupby("patient_id")["visit_id"].max().to_numpy()
    tables = hospital.tables(patients=hospital.patients.assign(last_visit_id=last))
    with pytest.raises(ihh.InputError, match=r'"patients.last_visit_id"') as error:
        laid_out(tables)
    assert (
        laid_out(tables, tomllib.loads(str(error.value).split("\n", 1)[1])).parents == THREE_LEVELS
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"columns": {"visit_id": {"references": "visits.visit"}}}, 'mean "visits.visit_id"'),
        ({"key": ["visit_id", "result", "other"]}, '"other" is not a column of "labs"'),
        ({"unique": [["visit_id"]]}, '"visit_id" repeats in "labs"'),
        ({"order": "visit_id"}, '`order` names "visit_id"'),
        ({"columns": {"result": {"range": [0, 1]}}}, "outside the spec's `range`"),
        ({"columns": {"result": {"labels": [1, 2]}}}, "not among the spec's `labels`"),
        ({"columns": {"result": {"day": "result"}}}, '`day` "result"'),
    ],
)
def test_a_wrong_declaration_is_refused(table, message, hospital, laid_out):
    with pytest.raises(ihh.InputError, match=message):
        laid_out(hospital.tables(), {"tables": {"labs": table}})


def test_a_unit_that_the_parents_contradict_is_refused(hospital, laid_out):
    with pytest.raises(ihh.InputError, match="not at the top of the tree"):
        laid_out(hospital.tables(), ihh.guess_spec(hospital.tables()) | {"unit": "visit_id"})


def test_the_tree_is_found_where_no_name_says_anything(run, laid_out):
    tables = ihh.example_tables(1_500)
    names = {name: f"t{i}" for i, name in enumerate(sorted(tables, key=lambda x: x[::-1]))}
    blind = {
        names[x]: y.set_axis([f"c{i}" for i in range(y.shape[1])], axis=1)
        for x, y in tables.items()
    }
    parents = laid_out(saved(tables)).parents
    renamed = {names[child]: names.get(parent) for child, parent in parents.items()}
    assert laid_out(saved(blind, "blind")).parents == renamed


def omop(hospital):
    """Its keys all count from 1, and its concepts lie in the range of the results' keys."""
    rng, concepts = hospital.rng, [85, 87, 92, 300, 301, 302, 640]
    person = pd.DataFrame(
        {"person_id": np.arange(1, 151), "gender_concept_id": rng.choice([85, 87], 150)}
    )
    visits = pd.DataFrame(
        {
            "visit_occurrence_id": np.arange(1, 451),
            "person_id": hospital.who + 1,
            "visit_concept_id": 92,
            "visit_start_date": hospital.visits["arrival"].dt.date,
            "provider_id": rng.integers(1, 9, 450),
        }
    )
    visits["preceding_visit_occurrence_id"] = (
        visits.groupby("person_id")["visit_occurrence_id"].shift().astype("Int64")
    )
    results = pd.DataFrame(
        {
            "measurement_id": np.arange(1, 901),
            "person_id": hospital.who[hospital.which] + 1,
            "measurement_concept_id": rng.choice([300, 301, 302], 900),
            "value_as_number": hospital.labs["result"],
            "visit_occurrence_id": hospital.which + 1,
            "visit_detail_id": hospital.which + 1_000_001,
        }
    )
    return {
        "PERSON": person,
        "VISIT_OCCURRENCE": visits,
        "MEASUREMENT": results,
        "DEATH": person[["person_id"]][::10].assign(death_type_concept_id=640),
        "PROVIDER": pd.DataFrame(
            {"provider_id": np.arange(1, 9), "provider_name": hospital.names(8)}
        ),
        "CONCEPT": pd.DataFrame(
            {"concept_id": [*concepts, 999], "concept_name": hospital.names(8, 3)}
        ),
    }


@pytest.mark.parametrize("lacks", [None, "CONCEPT", "PROVIDER"])
@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_omop_takes_its_keys_and_vocabulary_from_the_standard(spell, lacks, hospital, laid_out):
    real = {x: rows.rename(columns=spell) for x, rows in omop(hospital).items() if x != lacks}
    export = laid_out(real)
    assert export.parents == {
        "PERSON": None,
        "DEATH": "PERSON",
        "VISIT_OCCURRENCE": "PERSON",
        "MEASUREMENT": "VISIT_OCCURRENCE",
    }
    drawn = export.frames()
    assert lacks == "CONCEPT" or drawn["CONCEPT"].equals(real["CONCEPT"])
    assert drawn["PERSON"].iloc[:, 1].equals(real["PERSON"].iloc[:, 1])
    assert len(drawn["MEASUREMENT"].merge(drawn["VISIT_OCCURRENCE"])) == 900
    assert not any(name in export.json for name in omop(hospital)["PROVIDER"]["provider_name"])


def test_sdtm_takes_its_keys_and_the_trials_design_from_the_standard(hospital, laid_out):
    dm = hospital.patients.set_axis(["USUBJID", "SEX", "BRTHDTC"], axis=1)
    ae = pd.DataFrame(
        {"USUBJID": 1_000 + hospital.who, "AEDECOD": np.resize(["RASH", "COUGH"], 450)}
    )
    ae["AESEQ"] = ae.groupby("USUBJID").cumcount() + 1
    ta = pd.DataFrame({"ARMCD": ["A", "B"], "ARM": ["Placebo", "Drug"]})
    tables = {
        x: rows.assign(STUDYID="S1", DOMAIN=x.upper())
        for x, rows in {"dm": dm, "ae": ae, "ta": ta}.items()
    }
    export = laid_out(tables)
    assert export.parents == {"dm": None, "ae": "dm"}
    assert export.spec.tables["ae"].key == ("USUBJID", "AESEQ")
    assert export.frames()["ta"].equals(tables["ta"])


def test_the_layout_of_synthea_follows_from_the_general_rules(hospital, laid_out):
    rng = hospital.rng

    def ids(size):
        return np.array([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(size)])

    people, visits, payers, claims = ids(150), ids(450), ids(4), ids(900)
    of_visit = {
        "PATIENT": people[hospital.who[hospital.which]],
        "ENCOUNTER": visits[hospital.which],
    }
    tables = {
        "patients": pd.DataFrame(
            {
                "Id": people,
                "BIRTHDATE": hospital.patients["dob"],
                "GENDER": hospital.patients["sex"],
            }
        ),
        "encounters": pd.DataFrame(
            {
                "Id": visits,
                "START": hospital.visits["arrival"],
                "PATIENT": people[hospital.who],
                "PAYER": rng.choice(payers, 450),
            }
        ),
        "conditions": pd.DataFrame(
            of_visit | {"CODE": rng.choice([44054006, 195662009, 10509002], 900)}
        ),
        "claims": pd.DataFrame(
            {"Id": claims, "PATIENTID": of_visit["PATIENT"], "APPOINTMENTID": of_visit["ENCOUNTER"]}
        ),
        "claims_transactions": pd.DataFrame(
            {
                "CLAIMID": claims.repeat(2),
                "PATIENTID": of_visit["PATIENT"].repeat(2),
                "APPOINTMENTID": of_visit["ENCOUNTER"].repeat(2),
            }
        ),
        "payers": pd.DataFrame({"Id": payers, "NAME": ["Medicare", "Medicaid", "Aetna", "None"]}),
    }
    assert laid_out(tables).parents == {
        "patients": None,
        "encounters": "patients",
        "conditions": "encounters",
        "claims": "encounters",
        "claims_transactions": "claims",
    }


def test_a_dictionary_may_have_a_code_in_two_versions(hospital, laid_out):
    codes = [f"V{x}" for x in range(100, 200)]
    dictionary = pd.DataFrame({"icd_code": [*codes, "V100"], "icd_version": [9] * 100 + [10]})
    dictionary["long_title"] = np.char.add(hospital.names(101), " of the lung")
    diagnoses = hospital.labs[["visit_id"]].assign(
        icd_code=np.resize(codes[:9], 900), icd_version=9
    )
    export = laid_out(hospital.tables(diagnoses_icd=diagnoses, d_icd_diagnoses=dictionary))
    assert export.parents == THREE_LEVELS | {"diagnoses_icd": "visits"}
    drawn = export.frames()
    titles = drawn["diagnoses_icd"].merge(drawn["d_icd_diagnoses"])["long_title"]
    assert sorted(titles) == sorted(diagnoses.merge(dictionary)["long_title"])


@pytest.mark.parametrize(("key", "kind"), [("Day", "time"), ("Number", "identifier")])
def test_a_declared_key_is_an_identifier_unless_it_is_a_date(key, kind):
    days = pd.date_range("2024", periods=200).strftime("%Y-%m-%d")
    rows = pd.DataFrame({"Day": days, "Number": np.arange(200) ** 2, "Beds": np.arange(200) % 9})
    assert ihh.guess_spec(rows, {"key": key})["columns"][key]["kind"] == kind
