"""Columns and keys that look like something else. Each is judged by what the stand-in holds."""

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def stand_in(data, spec=None, n=None):
    return ihh.synthesize(jax.random.key(0), ihh.learn_export(data, spec), n)


def kinds(frame):
    return {name: rules.get("kind") for name, rules in ihh.guess_spec(frame)["columns"].items()}


def days(rng, size, start="2020-01-01", span=1_000):
    return pd.Timestamp(start) + pd.to_timedelta(rng.integers(span, size=size), "D")


@pytest.mark.parametrize("heading", ["Candidate ID", "Validated MRN", "Mandate no", "Runtime key"])
def test_ten_digit_keys_are_no_dates_whatever_their_heading_holds(heading, rng, laid_out):
    keys = rng.choice(10**9, 300, replace=False) + 10**9
    who = rng.integers(300, size=1_500)
    rows = pd.DataFrame({heading: keys[who], "sex": np.array(["F", "M"])[who % 2]})
    export = laid_out(rows)
    assert ihh.inspect(rows).loc[heading, "kind"] == "identifier"
    assert export.spec.unit == heading
    assert not export.frames()["rows"][heading].isin(keys).any()


def test_record_numbers_that_rise_with_their_dates_are_made_up(rng, laid_out):
    record = np.arange(100).repeat(rng.geometric(0.15, 100))
    rows = pd.DataFrame(
        {
            "Accession": [f"rec{1_000 + x}" for x in record],
            "Date": days(rng, 100).sort_values()[record],
            "AC": rng.integers(10, size=len(record)),
        }
    )
    assert not laid_out(rows).frames()["rows"]["Accession"].isin(rows["Accession"]).any()


@pytest.mark.parametrize("heading", ["Patient ID", "id", "Pupil no", "V3"])
def test_fit_and_learn_have_the_person_that_a_stand_in_has(heading, rng):
    who = np.arange(120).repeat(12)
    rows = pd.DataFrame(
        {
            "Doctor ID": rng.integers(500, 530, len(who)),
            heading: (rng.choice(90_000, 120, replace=False) + 10_000)[who],
            "sex": np.array(["F", "M"])[who % 2],
            "smokes": rng.choice(["No", "Yes"], 120)[who],
        }
    )
    fitted = ihh.fit(rows, "sex -> smokes")
    assert ihh.guess_spec(rows)["unit"] == fitted.spec.unit == ihh.learn(rows).spec.unit == heading
    lower, upper = ihh.query(fitted, "smokes").loc["Yes", ["lower", "upper"]]
    assert upper - lower == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 120), rel=0.2)


def test_fit_counts_the_people_of_each_site_apart(rng):
    who = np.arange(150).repeat(6)
    rows = pd.DataFrame(
        {
            "site": np.array(["North", "South", "West"])[who // 50],
            "patient_id": 1 + who % 50,
            "sex": rng.choice(["F", "M"], 150)[who],
            "smokes": rng.choice(["No", "Yes"], 150)[who],
        }
    )
    net = ihh.fit(rows, "smokes")
    assert net.spec.unit == ("site", "patient_id")
    assert net.design_effects["smokes"] == pytest.approx(6, rel=0.1)


def test_five_patients_with_three_digits_are_people(rng):
    rows = pd.DataFrame({"Patient ID": rng.choice([101, 245, 377, 410, 598], 200), "x": 1.5})
    assert ihh.inspect(rows).loc["Patient ID", "kind"] == "identifier"


def test_two_codes_in_the_range_of_a_counter_are_no_link(hospital, laid_out):
    patients = hospital.patients.assign(gender_code_id=np.resize([85, 832], 150))
    labs = hospital.labs.assign(lab_id=np.arange(1, 901))
    export = laid_out(hospital.tables(patients=patients, labs=labs))
    assert export.parents == {"patients": None, "visits": "patients", "labs": "visits"}
    assert set(export.frames()["patients"]["gender_code_id"]) == {85, 832}


def test_codes_that_differ_in_a_leading_zero_keep_their_titles(hospital, laid_out):
    codes = ["0389", "389", *(f"{x}" for x in range(4_010, 4_400, 10))]
    titles = ["Septicaemia", "Hearing loss", *hospital.names(39, 3)]
    dictionary = pd.DataFrame({"code": codes, "title": titles})
    visits = hospital.visits.assign(code=hospital.rng.choice(codes[:6], 450))
    tables = laid_out({"visits": visits, "codes": dictionary}).frames()
    real, drawn = visits.merge(dictionary), tables["visits"].merge(tables["codes"])
    assert drawn["title"].value_counts().equals(real["title"].value_counts())


def test_units_that_differ_in_case_stay_two_and_other_labels_merge(rng, laid_out):
    rows = pd.DataFrame(
        {"unit": rng.choice(["mU", "MU", "mg"], 300), "ok": rng.choice(["Yes", "YES", "No"], 300)}
    )
    drawn = laid_out(rows).frames()["rows"]
    assert (drawn["unit"].equals(rows["unit"]), drawn["ok"].nunique()) == (True, 2)


@pytest.mark.parametrize(
    ("heading", "pattern"),
    [
        ("dod_ssn", "%Y-%m-%d %H:%M:%S"),
        ("week", "%G-W%V"),
        ("V1", "%y%m%d"),
        ("V1", "%d%m%Y"),
        ("period", "%Y-%m"),
    ],
)
def test_dates_are_told_by_their_values(heading, pattern, rng):
    texts = days(rng, 400, "1990-01-01", 3_000).strftime(pattern)
    rows = pd.DataFrame({heading: texts, "level": rng.normal(size=400).round(2)})
    model = ihh.learn_export(rows)
    drawn = ihh.synthesize(jax.random.key(0), model)["rows"][heading].astype(str)
    drawn, pattern = (drawn + "-1", f"{pattern}-%u") if "W" in pattern else (drawn, pattern)
    assert pd.to_datetime(drawn, format=pattern).dt.year.between(1989, 1998).all()
    assert ihh.inspect(rows).loc[heading, "kind"] == "date"
    assert str(model).startswith("Each row counts as one person.")


def test_six_digits_that_are_not_all_dates_are_a_key(rng):
    assert kinds(pd.DataFrame({"V1": np.arange(100_101, 100_401)})) == {"V1": "identifier"}


@pytest.mark.parametrize("heading", ["Admissions Ward", "Patients seen clinic", "Visits site"])
def test_counts_under_a_word_for_a_place_are_numbers(heading, rng):
    rows = pd.DataFrame({heading: rng.lognormal(5, 0.8, 200).astype(int)})
    assert kinds(rows) == {heading: "number"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("amounts", "rows"), [(150, 400), (300, 900), (120, 3_000)])
@pytest.mark.parametrize("scale", [7, 9])
def test_amounts_whose_values_repeat_are_numbers(amounts, rows, scale, seed):
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(3, amounts + 3)
    which = rng.choice(amounts, rows, p=shares / shares.sum())
    frame = pd.DataFrame({x: rng.lognormal(scale, 1, amounts).astype(int)[which] for x in "ABC"})
    assert set(kinds(frame).values()) == {"number"}


def test_towns_in_another_script_are_labels(rng, laid_out):
    towns = np.array([f"{x}{y}區" for x in "北東南西中新大安文內" for y in "平園山港湖林城華和興"])
    shares = 1 / np.arange(2, 102)
    town = rng.choice(100, 340, p=shares / shares.sum())
    rows = pd.DataFrame(
        {
            "發病日": days(rng, 340),
            "性別": rng.choice(["男", "女"], 340),
            "居住鄉鎮": towns[town],
            "鄉鎮代碼": 6_300_100 + 100 * rng.permutation(100)[town],
        }
    )
    export = laid_out(rows)
    assert export.parents == {"rows": None}
    assert towns[0] in set(export.frames()["rows"]["居住鄉鎮"])


def test_files_with_one_header_are_one_table_only_if_their_values_are_alike(
    hospital, laid_out, tmp_path
):
    rng = hospital.rng

    def coded(letter, visits):
        codes = [f"{letter}{x:02}.1" for x in rng.zipf(1.5, 600) % 80]
        return pd.DataFrame({"visit_id": rng.choice(visits, 600), "code": codes})

    ids = hospital.visits["visit_id"]
    tables = {"visits": hospital.visits, "procedures": coded("P", ids)}
    tables |= {"diagnoses_1": coded("D", ids[:200]), "diagnoses_2": coded("D", ids[200:])}
    for name, rows in tables.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    sizes = {"patient_id": 150, "visits": 450, "diagnoses_1": 1_200, "procedures": 600}
    assert laid_out(tmp_path).sizes == sizes
    apart = {"tables": {"diagnoses_1": {"parts": ["diagnoses_1"]}}}
    assert laid_out(tmp_path, apart).sizes["diagnoses_2"] == 600


@pytest.mark.parametrize("sites", [3, 10])
def test_a_site_and_a_number_may_be_the_key_of_people(sites, rng):
    patients = pd.DataFrame(
        {
            "patient_id": 1 + np.arange(300) % (300 // sites),
            "sex": rng.choice(["F", "M"], 300),
            "age": rng.integers(18, 90, 300),
            "site": [f"Site {'ABCDEFGHIJ'[x]}" for x in np.arange(300) // (300 // sites)],
        }
    )
    visits = patients.sample(600, replace=True, random_state=0).sort_index()
    visits = visits.assign(sbp=(100 + 0.6 * visits["age"] + rng.normal(0, 5, 600)).round())
    drawn = stand_in({"patients": patients, "visits": visits[["site", "patient_id", "sbp"]]})
    joined = drawn["visits"].merge(drawn["patients"], validate="many_to_one")
    assert (len(drawn["patients"]), len(joined)) == (300, len(drawn["visits"]))
    assert joined["age"].corr(joined["sbp"]) == pytest.approx(0.93, abs=0.05)


def test_a_site_a_number_and_a_visit_may_be_a_key(hospital, laid_out):
    patients = hospital.patients.assign(site=np.resize(["North", "South", "West"], 150))
    patients["subject"] = 1 + np.arange(150) // 3
    visits = hospital.visits.merge(patients[["patient_id", "site", "subject"]])
    visits["visit_no"] = visits.groupby("patient_id").cumcount() + 1
    labs = hospital.labs.merge(visits[["visit_id", "site", "subject", "visit_no"]])
    tables = {"patients": patients, "visits": visits, "labs": labs}
    export = laid_out({x: tables[x].filter(regex="^(?!.*_id)") for x in tables})
    assert export.parents == {"patients": None, "visits": "patients", "labs": "visits"}
    drawn = export.frames()
    joined = drawn["labs"].merge(drawn["visits"]).merge(drawn["patients"])
    real = labs.merge(visits).merge(patients)
    assert sorted(zip(joined["result"], joined["dob"], strict=True)) == sorted(
        zip(real["result"], real["dob"], strict=True)
    )


def test_each_mother_is_a_woman_among_the_patients(rng):
    patients = pd.DataFrame(
        {
            "patient_id": 10_001 + np.arange(400),
            "sex": rng.choice(["F", "M"], 400),
            "age": np.append(rng.integers(18, 45, 300), [0] * 100),
        }
    )
    women = patients.query("sex == 'F' and age > 0")["patient_id"]
    patients["mother_id"] = pd.array([None] * 300 + [*rng.choice(women, 100)], "Int64")
    drawn = stand_in(patients.sample(frac=1, random_state=0))["rows"]
    mothers = drawn.set_index("patient_id").loc[drawn["mother_id"].dropna()]
    assert len(mothers) == pytest.approx(100, abs=30)
    assert (set(mothers["sex"]), mothers["age"].min() >= 18) == ({"F"}, True)


def test_visits_with_no_patient_keep_their_share(hospital):
    visits = hospital.visits.astype({"patient_id": "Int64"})
    visits.loc[hospital.rng.random(450) < 0.22, "patient_id"] = None
    drawn = stand_in({"patients": hospital.patients, "visits": visits}, n=2_500)
    named = drawn["visits"]["patient_id"]
    assert named.isna().mean() == pytest.approx(visits["patient_id"].isna().mean(), abs=0.04)
    assert named.dropna().isin(drawn["patients"]["patient_id"]).all()


@pytest.mark.parametrize("has_arrival", [True, False])
def test_a_counter_orders_the_visits_and_not_an_unrelated_earlier_date(has_arrival, hospital):
    visits = hospital.visits.drop(columns="visit_id").assign(
        referred=days(hospital.rng, 450, "2015-01-01"),
        visit_no=hospital.visits.groupby("patient_id").cumcount() + 1,
    )
    drawn = stand_in(visits if has_arrival else visits.drop(columns="arrival"))["rows"]
    assert not drawn.duplicated(["patient_id", "visit_no"]).any()
    if has_arrival:
        by_number = drawn.sort_values("visit_no").groupby("patient_id")["arrival"]
        assert by_number.is_monotonic_increasing.all()


@pytest.mark.parametrize("has_number", [True, False])
def test_a_key_that_is_made_of_other_columns_agrees_with_them(has_number, hospital, laid_out):
    patients = hospital.patients.assign(centre=np.resize(["701", "702", "710"], 150))
    patients["number"] = hospital.rng.choice(np.arange(1_000, 1_500), 150, replace=False).astype(
        str
    )
    keys = "S1-" + patients["centre"] + "-" + patients["number"]
    patients = patients.assign(patient_id=keys).drop(columns=[] if has_number else "number")
    visits = hospital.visits.assign(patient_id=keys.to_numpy()[hospital.who])
    drawn = laid_out({"patients": patients, "visits": visits}).frames()
    people = drawn["patients"]
    parts = people["patient_id"].str.split("-", expand=True)
    assert parts[1].equals(people["centre"].rename(1))
    assert not has_number or parts[2].equals(people["number"].rename(2))
    assert not people["patient_id"].isin(keys).any()
    assert len(drawn["visits"].merge(people, validate="many_to_one")) == 450


@pytest.mark.parametrize("size", [99, 103, 1_003, 1_200])
def test_no_number_of_a_counter_is_used_again(size, laid_out):
    rows = pd.DataFrame({"patient_id": np.arange(1, size + 1), "sex": np.resize(["F", "M"], size)})
    drawn = laid_out(rows).frames()["rows"]["patient_id"]
    assert drawn.is_unique
    assert drawn.min() > size


def test_providers_have_their_own_keys_and_work_at_the_site_of_the_visit(hospital):
    rng = hospital.rng

    def keys(size):
        return np.array([f"{x:016x}" for x in rng.integers(2**60, 2**63, size)])

    sites = pd.DataFrame({"Id": keys(8), "NAME": [f"{x} Clinic" for x in hospital.names(8, 1)]})
    providers = pd.DataFrame({"Id": keys(60), "ORGANIZATION": rng.choice(sites["Id"], 60)})
    shares = 1 / np.arange(2, 62)
    seen = providers.iloc[rng.choice(60, 450, p=shares / shares.sum())].to_numpy()
    visits = hospital.visits.assign(PROVIDER=seen[:, 0], ORGANIZATION=seen[:, 1])
    tables = hospital.tables(visits=visits, providers=providers, organizations=sites)
    drawn = stand_in(tables)
    assert (
        not drawn["providers"]["Id"].isin([*drawn["organizations"]["Id"], *providers["Id"]]).any()
    )
    works_at = drawn["providers"].set_index("Id")["ORGANIZATION"]
    assert (drawn["visits"]["PROVIDER"].map(works_at) == drawn["visits"]["ORGANIZATION"]).all()


def test_sheets_of_notes_and_totals_are_left_out(hospital, laid_out, tmp_path, caplog):
    visits = hospital.flat[:120]
    sheets = {
        "Visits": visits,
        "Notes": pd.DataFrame({"Note": [f"Line {i} of what we saw in March" for i in range(400)]}),
        "Codebook": pd.DataFrame({"Column": visits.columns, "Meaning": hospital.names(6, 3)}),
        "Summary": pd.DataFrame({"Figure": ["Visits", "Mean pulse"], "Value": [120, 80.5]}),
    }
    for name, rows in sheets.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    assert list(laid_out(tmp_path).frames()) == ["Visits"]
    assert "Summary.csv is left out" in caplog.text
    assert "Summary" in laid_out(tmp_path, {"tables": {"Summary": {"skip": False}}}).frames()


def numbered(rows):
    return rows.sample(frac=1, random_state=0).assign(id=np.arange(len(rows)) + 1)


@pytest.mark.parametrize(("owner", "size"), [("visit_id", 900), ("visit_id", 1_000), ("mrn", 900)])
def test_tables_that_each_number_their_rows_are_not_linked_by_that(owner, size, rng):
    keys = {"mrn": rng.choice(10**7, 200, replace=False), "visit_id": np.arange(400) * 7 + 10**6}
    tables = {
        "patients": pd.DataFrame({"mrn": keys["mrn"], "sex": rng.choice(["F", "M"], 200)}),
        "visits": pd.DataFrame({"visit_id": keys["visit_id"], "mrn": keys["mrn"].repeat(2)}),
        "notes": numbered(pd.DataFrame({"visit_id": rng.choice(keys["visit_id"], 1_000)})),
        "bills": numbered(pd.DataFrame({owner: rng.choice(keys[owner], size)})),
    }
    spec = ihh.guess_spec(tables)["tables"]
    assert spec["notes"]["parent"] == "visits"
    assert spec["bills"]["parent"] == {"visit_id": "visits", "mrn": "patients"}[owner]


def test_tables_whose_counters_agree_in_the_person_are_linked(rng):
    mrn = rng.choice(10**7, 200, replace=False)
    visits = numbered(pd.DataFrame({"mrn": mrn.repeat(3), "day": days(rng, 600)}))
    triage = visits[["id", "mrn"]].sample(500, random_state=0).assign(pain=np.arange(500) % 5)
    tables = {"patients": pd.DataFrame({"mrn": mrn}), "visits": visits, "triage": triage}
    assert ihh.guess_spec(tables)["tables"]["triage"]["parent"] == "visits"


def test_long_numbers_that_a_dictionary_names_are_codes_and_stay_real(rng):
    codes = rng.choice(30_000, 1_500, replace=False) + 400_000
    shares = 1 / np.arange(5, 1_505)
    spells = pd.DataFrame({"spell_no": range(1, 7_001), "mrn": np.arange(7_000) // 2 + 10**6})
    rows = {"spell_no": rng.choice(spells["spell_no"], 20_000)}
    rows["term_id"] = rng.choice(codes, 20_000, p=shares / shares.sum())
    terms = pd.DataFrame({"term_id": codes, "term_name": [f"Disorder of part {x}" for x in codes]})
    drawn = stand_in({"spells": spells, "problems": pd.DataFrame(rows), "terms": terms})
    assert drawn["problems"]["term_id"].isin(codes[:10]).mean() == pytest.approx(0.2, abs=0.02)
