"""Each test plants a secret, and searches the model's file, its summary and a large stand-in."""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from faker import Faker

import ihh_er as ihh
from ihh_er.export.layout import contents_of, real_strings, samples_and_keys, with_keys

N = 400


class Sent(NamedTuple):
    model: ihh.Export
    tables: dict[str, pd.DataFrame]
    text: str

    def shows(self, *secrets):
        return [secret for secret in secrets if str(secret) in self.text]


def sent(data, spec=None, n=3_000):
    """All that would leave the hospital."""
    ihh.save(ihh.learn_export(data, spec), "model.json")
    model = ihh.load("model.json")
    tables = ihh.synthesize(jax.random.key(0), model, n)
    saved = json.dumps(json.loads(Path("model.json").read_text()), ensure_ascii=False)
    return Sent(model, tables, saved + str(model) + "".join(x.to_csv() for x in tables.values()))


def names(count, locale="en_GB"):
    faker = Faker(locale)
    faker.seed_instance(0)
    return np.array([f"{faker.first_name()} {faker.unique.last_name()}" for _ in range(count)])


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def visits():
    return pd.DataFrame(
        {"patient_id": 10_000 + np.arange(N) // 2, "sex": ["F", "F", "M", "M"] * 100}
    )


@pytest.fixture
def codes():
    words = ["Asthma", "Gout", "Down syndrome", "Pierre Robin syndrome", "Sprain", "Burn"]
    return pd.DataFrame(
        {
            "code": [f"A{i}0.{i}" for i in range(6)],
            "title": words,
            "chapter": ["Chest", "Limbs"] * 3,
            "tariff": [120.5, 80.25, 310.0, 45.75, 99.0, 61.5],
        }
    )


@pytest.mark.parametrize("heading", ["note", "Hinweis", "description"])
@pytest.mark.parametrize("others", [None, "None so far"])
def test_a_lookups_note_is_not_copied_and_what_describes_its_codes_is(
    heading, others, visits, codes, rng
):
    notes = [others] * 5 + ["Only used for Anna Smith in bed 4"]
    visits["code"] = rng.choice(codes["code"], N)
    out = sent({"visits": visits, "codes": codes.assign(**{heading: notes})})
    assert out.shows("Anna", "Smith") == []
    pd.testing.assert_frame_equal(out.tables["codes"][list(codes)], codes)


@pytest.mark.parametrize(("file", "key"), [("staff", "staff_id"), ("rota", "Kuerzel")])
def test_the_details_of_staff_are_not_copied(file, key, visits, rng):
    staff = pd.DataFrame(
        {
            key: [f"S{x}" for x in range(101, 113)],
            "name": names(12),
            "ethnicity": ["Maori", *["Irish"] * 11],
            "standing": [*["Working"] * 11, "Suspended"],
            "salary": 51_111 + 1_000 * np.arange(12),
        }
    )
    visits[key] = rng.choice(staff[key], N)
    out = sent({"visits": visits, file: staff})
    assert out.shows("Maori", "Suspended", *staff["name"], *staff["salary"], *staff[key]) == []
    assert len(out.tables["visits"].merge(out.tables[file])) == len(out.tables["visits"])
    assert (f"{file}.csv", "name") not in real_strings(out.model.layout)


def test_totals_over_patients_are_not_copied_whatever_their_heading(visits, rng):
    payers = pd.DataFrame(
        {"payer_id": 501 + np.arange(10), "name": [f"Plan {x}" for x in "ABCDEFGHIJ"]}
    )
    visits["payer_id"] = rng.permutation(np.repeat(payers["payer_id"], 13 + 6 * np.arange(10)))
    totals = {
        "amount_covered": rng.integers(10**7, 10**8, 10),
        "max_age_in_seconds": rng.integers(10**7, 10**8, 10),
        "QALYs": rng.integers(10**7, 10**8, 10),
        "cost": visits.groupby("payer_id").size().to_numpy() * 1_234_567,
    }
    out = sent({"visits": visits, "payers": payers.assign(**totals)})
    assert out.shows(*np.concatenate(list(totals.values()))) == []
    assert out.tables["payers"]["name"].tolist() == payers["name"].tolist()
    assert out.tables["payers"].dtypes.equals(payers.assign(**totals).dtypes)


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_public_table_is_copied_whole_and_is_not_people(is_linked, visits, codes, rng):
    codes = codes.assign(note=["See the guide by Anna Smith", *[None] * 5], cases=np.arange(6) * 7)
    if is_linked:
        visits["code"] = rng.choice(codes["code"][:3], N)
    out = sent({"visits": visits, "codes": codes}, {"tables": {"codes": {"public": True}}})
    pd.testing.assert_frame_equal(out.tables["codes"], codes)
    assert [plate.name for plate in out.model.layout.plates] == ["patient_id", "visits"]


def test_only_a_table_with_no_people_can_be_public(visits):
    tables = {"visits": visits, "patients": visits.drop_duplicates()}
    with pytest.raises(ihh.InputError, match='"patients" is `public`, but its "patient_id"'):
        ihh.learn_export(tables, {"tables": {"patients": {"public": True}}})
    with pytest.raises(ihh.InputError, match=r"`public` is for one table"):
        ihh.learn_export(tables, {"public": True})


@pytest.mark.parametrize("key", ["Code", "Kennung", "test subject code"])
def test_a_parent_table_whose_key_has_an_unusual_heading_is_modelled(key, rng):
    cohort = pd.DataFrame(
        {
            key: [f"K{x}" for x in rng.permutation(900)[:188] + 100],
            "alias": [f"Quill {x}" for x in rng.permutation(188)],
            "smoker": rng.choice(["Never", "Daily"], 188),
            "illness": ["Kuru", *rng.choice(["Gout", "Asthma"], 187)],
        }
    )
    readings = pd.DataFrame({key: cohort[key].repeat(8), "pulse": rng.integers(50, 120, 8 * 188)})
    out = sent({"cohort": cohort, "readings": readings}, n=1_000)
    assert out.shows("Kuru") == []
    assert len(out.tables["cohort"]) == 1_000


@pytest.mark.parametrize("has_key", [True, False])
@pytest.mark.parametrize(
    ("heading", "spell", "locale"),
    [
        ("Midwife", "Dr {} {}", "en_GB"),
        ("Radiologist", "{1}, {0}", "en_US"),
        ("Registrar", "{1}", "en_GB"),
        ("Arzt", "Dr. med. {} {}", "de_DE"),
        ("Vu par", "{} {}", "fr_FR"),
    ],
)
def test_the_names_of_staff_are_made_up_under_any_heading(
    heading, spell, locale, has_key, visits, rng
):
    staff = [spell.format(*name.split(" ", 1)) for name in names(7, locale)]
    visits[heading] = rng.choice(staff, N)
    out = sent(visits if has_key else visits.drop(columns="patient_id"))
    assert out.shows(*staff) == []
    assert out.tables["rows"][heading].nunique() == 7
    assert heading not in str(out.model).splitlines()[0]


def test_a_titled_name_among_other_labels_is_hidden(visits, rng):
    visits["referrer"] = rng.choice(["Self", "Police", "School", "Dr Anna Smith"], N)
    out = sent(visits)
    assert out.shows("Smith", "Police") == ["Police"]


def test_what_is_named_after_people_stays(visits, rng, laid_out):
    columns = {
        "from": ["Lincoln", "Florence", "Austin", "Victoria", "Madison", "Charlotte"],
        "to": ["San Diego", "Santa Maria", "Port Elizabeth", "Milton Keynes"],
        "given": ["Yasmin", "Allegra", "Camila", "Aspirin"],
        "found": ["Parkinson disease", "Down syndrome", "Bell Palsy", "Hodgkin Lymphoma"],
        "moved": ["Rose Ward", "Victoria Ward", "Albert Ward", "Nightingale Ward"],
        "seen": ["St Mary", "St Thomas", "Dr Gray's Hospital", "Royal Free"],
        "hospital": ["John Radcliffe", "Henry Ford", "James Cook"],
        "scan": ["MR Head", "DR Hand", "DR Foot", "CT Head"],
    }
    rows = visits.assign(**{heading: rng.choice(x, N) for heading, x in columns.items()})
    assert laid_out(rows).frames()["rows"][list(columns)].equals(rows[list(columns)])


def test_what_few_people_have_is_not_counted(visits, rng):
    visits["visit_id"] = 70_000 + np.arange(N)
    visits["dx"] = ["Kuru", "Kuru", *rng.choice(["Gout", "Flu"], N - 2)]
    deaths = pd.DataFrame({"patient_id": [10_003, 10_007, 10_150], "place": "Home"})
    labs = pd.DataFrame({"visit_id": [*visits["visit_id"], *[99] * 13], "low": "No"})
    model = sent({"visits": visits, "deaths": deaths, "labs": labs}).model
    assert "deaths: few;" in str(model)
    assert '"dx": a few rare values hidden.' in str(model)
    assert 'Left out a few rows of "labs"' in str(model)
    saved = json.dumps(json.loads(Path("model.json").read_text()))
    assert '"orphans": 13' not in saved
    assert not any(0 < change.rows < 5 for change in model.layout.changes)


@pytest.mark.parametrize("name", ["Anna Smith", "quill 4471902"])
@pytest.mark.parametrize("columns", [["patient_id", "sex"], ["patient_id", "dose"]])
def test_a_sheet_of_one_person_loses_its_name(name, columns, visits, run):
    hers = visits[:2].assign(dose=[1, 2])[columns]
    with pd.ExcelWriter("real.xlsx") as book:
        hers.to_excel(book, sheet_name=name, index=False)
        visits.to_excel(book, sheet_name="visits", index=False)
    out = sent("real.xlsx")
    assert out.shows(*name.split()) == []
    run("sample", "model.json", "-o", "out.xlsx")
    assert set(pd.read_excel("out.xlsx", None, engine="openpyxl")) <= {"visits", "table"}
    assert len(contents_of(out.model.layout, "real.xlsx")["patient_id"].parent) == N // 2


def test_a_file_and_a_sheet_that_name_a_person_lose_their_names(visits):
    visits.to_excel("Patients of Dr Quill.xlsx", sheet_name="For Anna Smith", index=False)
    assert sent("Patients of Dr Quill.xlsx").shows("Quill", "Smith") == []


def test_a_list_of_value_labels_that_was_made_from_rows_loses_its_rare_ones(rng):
    """As Stata's `encode` leaves it, once some rows have been dropped."""
    labels = dict(enumerate(["Asthma", "Burn", "Fall", "Gout", "Kuru", "Yaws"], 1))
    rows = pd.DataFrame({"dx": [5, *rng.integers(1, 4, N - 1)], "ward": rng.integers(1, 3, N)})
    wards = {1: "West", 2: "East", 3: "Room of Anna Smith"}
    pyreadstat.write_dta(rows, "real.dta", variable_value_labels={"dx": labels, "ward": wards})
    assert sent("real.dta").shows("Kuru", "Smith", "Burn", "East") == ["Burn", "East"]


def test_a_label_on_one_persons_number_or_on_an_ignored_column_is_dropped(rng):
    rows = pd.DataFrame({"age": [107, *rng.integers(20, 90, N - 1)], "bed": np.arange(N) % 90})
    labels = {"age": {107: "107 or older, the mayor"}, "bed": {0: "the bishop"}}
    pyreadstat.write_sav(rows, "real.sav", variable_value_labels=labels)
    assert sent("real.sav", {"ignore": ["bed"]}).shows("mayor", "bishop") == []


def strangers(rng, size=1_000):
    return pd.DataFrame(
        {
            "MRN": [f"{x:08}" for x in rng.choice(10**8, size, replace=False)],
            "Birth date": pd.Timestamp("1935")
            + pd.to_timedelta(rng.integers(25_000, size=size), "D"),
            "Postcode": rng.choice([f"AB{x} 2CD" for x in range(25)], size),
            "Diagnosis": rng.choice(["Gout", "Asthma", "Flu"], size),
            "Pulse": rng.integers(50, 120, size),
        }
    )


@pytest.fixture
def one_returns(rng):
    rows = strangers(rng)
    rows.loc[0, ["Postcode", "Diagnosis"]] = "ZZ9 9QQ", "Kuru"
    rows = rows.loc[rng.permutation([0] * 7 + list(rows.index))].reset_index(drop=True)
    return rows.assign(Pulse=rng.integers(50, 120, len(rows)))


def test_an_ignored_key_still_protects_and_is_blank(one_returns):
    out = sent(one_returns, {"ignore": ["MRN"]})
    assert out.shows("Kuru", "ZZ9", *one_returns["MRN"]) == []
    assert out.tables["rows"]["MRN"].isna().all()
    assert str(out.model).startswith('Rows with the same "MRN" count as one person.\n')
    assert set(samples_and_keys(out.model.layout, one_returns)[1]) == set(one_returns["MRN"])


def test_an_ignored_key_still_links_files(hospital, laid_out):
    export = laid_out(hospital.tables(), {"ignore": ["patient_id"]})
    assert export.parents["visits"] == "patients"
    assert export.frames()["visits"]["patient_id"].isna().all()
    export.layout, blanked = with_keys(export.layout), export.layout
    for data in (hospital.tables(), export.frames()):
        np.testing.assert_equal(contents_of(blanked, data), export.contents)


@pytest.mark.parametrize("ignored", [[], ["Birth date"]])
def test_rows_with_one_birth_date_and_postcode_are_one_person(ignored, one_returns):
    rows = one_returns.drop(columns="MRN")
    out = sent(rows, {"ignore": ignored})
    assert out.shows("Kuru", "ZZ9") == []
    first = 'Rows with the same "Birth date" and "Postcode" count as one person.\n'
    assert str(out.model).startswith(first)
    assert len(out.tables["rows"]) == 3_000
    firsts = rows.drop_duplicates(["Birth date", "Postcode"]).index
    assert samples_and_keys(out.model.layout, rows)[1].tolist() == firsts.tolist()


def test_n_counts_the_rows_of_a_file_with_no_key(rng):
    people = strangers(rng, 150).drop(columns="MRN")
    rows = people.loc[rng.integers(150, size=500)].assign(Pulse=rng.integers(50, 120, 500))
    model = ihh.learn_export(rows)
    for seed, n in enumerate([1, 2, 77, 500, 501, 2_000]):
        drawn = ihh.synthesize(jax.random.key(seed), model, n)["rows"]
        assert len(drawn) == n
    assert len(drawn.drop_duplicates(["Birth date", "Postcode"])) == pytest.approx(580, rel=0.15)


@pytest.mark.parametrize("size", [300, 5_000, 40_000])
def test_strangers_who_share_a_birth_date_stay_strangers(size, rng, laid_out):
    rows = strangers(rng, size).drop(columns="MRN").assign(Sex=rng.choice(["F", "M"], size))
    assert laid_out(rows).layout.person() == "Each row counts as one person."
    assert laid_out(rows.drop(columns="Postcode")).parents == {"rows": None}


def test_a_spec_with_a_budget_is_refused(visits):
    with pytest.raises(ihh.InputError, match=r"`budget`.*`release_export`"):
        ihh.learn_export(visits, {"budget": 2})
