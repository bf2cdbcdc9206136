import itertools
import string

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

RNG = np.random.default_rng(0)
WORDS = ["".join(letters) for letters in itertools.product("bdklmt", "aeiou", repeat=3)]
ICD10 = [f"{c}{i:02}.{j}" for i in range(100) for j in range(10) for c in string.ascii_uppercase]


def evenly(values, n=2_000):
    return RNG.choice(list(values), n)


def by_rank(values, n):
    """The value of rank k has a share proportional to 1 / k."""
    shares = 1 / np.arange(1, len(values) + 1)
    return RNG.choice(values, n, p=shares / shares.sum())


def long_numbers(n):
    return RNG.integers(10**5, 10**8, n)


CODES = {
    "diag": [*evenly(range(100, 1_000), 597), "V57", "V58", "E909"],
    "diag_2": [*(f"{x:.2f}" for x in RNG.uniform(100, 999, 150).repeat(3)), "V57.89"],
    "icd": by_rank(ICD10[:3_000], 20_000),
    "dx": evenly(ICD10[:3_000], 9_000),
    "clinic_name": evenly(f"clinic {i}" for i in range(30)),
    "Drug Name": by_rank(WORDS[:1_500], 20_000),
    "site_id": evenly(range(1, 26)),
    "discharge_disposition_id": by_rank([f"c{i}" for i in range(26)], 2_000),
    "snomed": evenly(long_numbers(40)),
    "zip": evenly(RNG.integers(10_000, 15_000, 60)),
    "Phone": evenly(["Yes", "No"]),
    "Subject": evenly(range(20)),
}
MEASUREMENTS = {
    "Body Mass Index": evenly(range(15, 50)),
    "fluid": RNG.normal(900, 100, 2_000).round(),
    "platelets": RNG.normal(250, 60, 2_000).round() * 1_000,
    "charges": RNG.lognormal(11, 1, 5_000).round(),
    "income": [round(x, RNG.choice([0, -2, -3])) for x in RNG.lognormal(11, 0.5, 2_000)],
    "number_of_visits": evenly(range(40)),
}
PERSONAL = {
    "RANDID": long_numbers(200).repeat(3),
    "pnr": long_numbers(900).repeat(RNG.choice([1, 1, 1, 2, 6], 900)),
    "pseudonym": long_numbers(300).repeat(30),
    "patient_nbr": np.arange(100).repeat(30),
    "stay_id": np.arange(300).repeat(2),
    "who": np.repeat([f"P{i:03}" for i in range(300)], 3),
    "seen by": np.repeat(WORDS[:300], 3),
    "FirstName": by_rank(WORDS[:200], 5_000),
    "patient_name": evenly(WORDS[:8]),
    "MRN": evenly(range(50)),
    "Home address": evenly(WORDS[:40]),
    "reach": evenly(f"{word}@example.org" for word in WORDS[:15]),
    "call": np.repeat([f"(202) 555-01{i:02}" for i in range(40)], 3),
}
NOTES = {
    "complaint": by_rank([f"{word} pain" for word in WORDS], 2_000),
    "remark": ["none"] * 5_000 + [f"was sent home with {word}" for word in WORDS[:100]],
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "categorical") for name in CODES),
        *((name, "continuous") for name in MEASUREMENTS),
        *((name, "identifier") for name in PERSONAL),
        *((name, "free text") for name in NOTES),
    ],
)
def test_codes_and_measurements_are_modelled_and_personal_values_are_not(write, name, kind):
    frame = pd.DataFrame({name: (CODES | MEASUREMENTS | PERSONAL | NOTES)[name]})
    for data in (frame, write(frame.to_csv(index=False))):
        assert ihh.inspect(data).loc[name, "kind"] == kind


def test_a_column_may_have_tens_of_thousands_of_codes(write):
    path = write("icd\n" + "\n".join(ICD10 * 8))
    assert ihh.fit(path, "icd").counts("icd").iloc[0].to_dict() == dict.fromkeys(ICD10, 8)


def export(seed, people):
    """Events within the visits of patients who return, and what each column is."""
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(rng.geometric(0.5, people))
    visit = np.arange(len(person)).repeat(1 + rng.poisson(4, len(person)))
    visits, rows = len(person), len(visit)

    def of_person(values):
        return np.asarray(values)[person][visit]

    def drawn(values, size):
        shares = 1 / np.arange(1, len(values) + 1)
        return rng.choice(len(values), size, p=shares / shares.sum())

    born = pd.Timestamp("1930") + pd.to_timedelta(rng.integers(25_000, size=people), "D")
    arrived = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(10**6, size=visits), "min")
    names = [f"{a} {b}".title() for a, b in rng.choice(WORDS, (people, 2))]
    diagnoses = rng.choice(ICD10, 150, replace=False)
    diagnosis = drawn(diagnoses, rows)
    columns = {
        "identifier": [
            of_person(rng.choice(9 * 10**4, people, replace=False) + 10**4),
            of_person(np.arange(people) + 1),
            of_person(names),
            of_person([f"{word[:2].upper()}-{i:04}" for i, word in enumerate(WORDS[:people])]),
            (rng.choice(10**7, visits, replace=False) + 3 * 10**7)[visit],
            np.arange(rows),
        ],
        "date": [of_person(born.strftime("%d.%m.%Y"))],
        "timestamp": [arrived[visit] + pd.to_timedelta(rng.integers(600, size=rows), "min")],
        "categorical": [
            of_person(rng.choice(["F", "M"], people)),
            diagnoses[diagnosis],
            np.array([f"acute {word} of the left {word[::-1]}" for word in WORDS[:150]])[diagnosis],
            np.array(WORDS[:80])[drawn(range(80), rows)],
            rng.choice(rng.choice(np.arange(100, 1_000), 30, replace=False), rows),
            rng.integers(1, 6, visits)[visit],
        ],
        "continuous": [
            of_person(rng.integers(18, 90, people)),
            of_person((rng.normal(67, 6, people).round() * 2.54).round(1)),
            rng.normal(130, 20, rows).round(),
            rng.normal(250_000, 60_000, rows).round(),
            rng.lognormal(8, 1, visits).round()[visit],
        ],
    }
    frame = pd.DataFrame(dict(enumerate(itertools.chain(*columns.values()))))
    return frame, [kind for kind in columns for _ in columns[kind]]


@pytest.mark.parametrize("people", [60, 400, 9_000])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_values_tell_the_kinds_where_the_headings_say_nothing(write, people, is_shuffled):
    frame, kinds = export(0, people)
    frame = frame.sample(frac=1, random_state=0) if is_shuffled else frame
    path = write(frame.add_prefix("V").to_csv(index=False))
    assert ihh.inspect(path)["kind"].tolist() == kinds


def kinds_of(**columns):
    return ihh.inspect(pd.DataFrame(columns))["kind"].to_dict()


@pytest.mark.parametrize("spec", [None, {"unit": "subject_id"}])
@pytest.mark.parametrize("heading", ["stay_id", "Aufenthalt"])
def test_a_key_that_repeats_is_left_out_of_the_model(spec, heading):
    rng = np.random.default_rng(0)
    stay = rng.choice(180, 2_700, p=rng.dirichlet(np.ones(180)))
    frame = pd.DataFrame(
        {
            "subject_id": rng.integers(10**7, 10**7 + 40_000, 50)[stay % 50],
            heading: rng.integers(3 * 10**7, 4 * 10**7, 180)[stay],
            "name": by_rank(WORDS[:400], 2_700),
        }
    )
    assert list(ihh.learn(frame, spec=spec).columns) == ["name"]
    with pytest.raises(ihh.InputError, match="identifier"):
        ihh.fit(frame, heading, spec=spec)


@pytest.mark.parametrize("heading", ["PID", "V1"])
def test_numbers_that_are_dealt_out_are_identifiers_and_large_amounts_are_not(heading):
    rng = np.random.default_rng(0)
    kinds = kinds_of(
        **{heading: rng.permutation(1_000 + rng.integers(1, 200, 300).cumsum())},
        V2=rng.lognormal(14, 0.5, 300).round(),
        V3=rng.normal(270_000, 60_000, 300).round(),
        total_charges=rng.integers(10**6, 10**7, 300),
    )
    assert list(kinds.values()) == ["identifier", *3 * ["continuous"]]


@pytest.mark.parametrize("heading", ["PatientId", "V1"])
def test_a_few_fractions_do_not_make_identifiers_measurements(heading):
    rng = np.random.default_rng(0)
    patients = np.round(10 ** rng.uniform(9, 15, 3_000))
    patients[:5] = rng.uniform(4e4, 9e4, 5)
    assert kinds_of(**{heading: rng.choice(patients, 5_000)}) == {heading: "identifier"}


@pytest.mark.parametrize("header", ["town,home_lon,home_lat,sex", "V1,V2,V3,V4"])
def test_a_town_is_kept_and_the_coordinates_of_homes_are_not(header):
    rng = np.random.default_rng(0)
    columns = (
        [f"Town{i}" for i in rng.integers(130, size=300)],
        rng.uniform(10, 11, 300).round(5),
        rng.uniform(50, 51, 300).round(5),
        rng.choice(["F", "M"], 300),
    )
    kinds = kinds_of(**dict(zip(header.split(","), columns, strict=True)))
    assert list(kinds.values()) == ["categorical", "identifier", "identifier", "categorical"]


def test_a_long_code_is_kept_with_its_description_and_a_patient_number_goes_with_the_name():
    numbers = (5_500_000 + np.random.default_rng(0).choice(10**4, 110, replace=False)).repeat(12)
    areas = np.repeat([f"Area A{i}" for i in range(110)], 12)
    names = np.repeat([f"{word} {word[::-1]}".title() for word in WORDS[:110]], 12)
    assert set(kinds_of(co_mun=numbers, area=areas).values()) == {"categorical"}
    assert set(kinds_of(V1=numbers, V2=names).values()) == {"identifier"}


def test_a_long_number_with_many_rows_is_kept_only_where_people_are_seen_to_share_it():
    rng = np.random.default_rng(0)
    numbers = rng.integers(3 * 10**7, 4 * 10**7, 60)[rng.integers(60, size=3_000)]
    assert kinds_of(V1=numbers, pulse=rng.normal(80, 12, 3_000))["V1"] == "identifier"
    assert kinds_of(V1=numbers, sex=rng.choice(["F", "M"], 3_000))["V1"] == "categorical"


def test_the_titles_of_codes_are_kept_even_where_most_occur_once():
    ranks = by_rank(range(2_000), 550)
    frame = pd.DataFrame(
        {
            "icd_code": [ICD10[rank * 7].replace(".", "") for rank in ranks],
            "icd_title": [f"FRACTURE OF THE {WORDS[rank]}" for rank in ranks],
        }
    )
    assert ihh.inspect(frame)["kind"].tolist() == ["categorical", "categorical"]
    assert len(ihh.fit(frame, "icd_title").labels("icd_title")) == len(set(ranks))
    assert ihh.inspect(frame[["icd_title"]])["kind"].item() == "free text"


def test_each_numeric_code_keeps_its_own_rate():
    rng = np.random.default_rng(0)
    codes, code = rng.choice(np.arange(100, 1_000), 40, replace=False), rng.integers(40, size=4_000)
    admitted = rng.random(4_000) < rng.choice([0.1, 0.9], 40)[code]
    frame = pd.DataFrame({"V1": codes[code], "admit": np.where(admitted, "Y", "N")})
    rates = ihh.fit(frame, "V1 -> admit").table("admit")["Y"]
    observed = frame["admit"].eq("Y").groupby(frame["V1"]).mean()
    np.testing.assert_allclose(rates, observed, atol=0.05)


@pytest.mark.parametrize(
    ("heading", "kind"),
    [
        *((heading, "categorical") for heading in ("hospitalid", "wardid", "HOSPCODE", "PLZ")),
        *(
            (heading, "identifier")
            for heading in ("patientunitstayid", "Fallnummer", "ID_Paciente")
        ),
        *((heading, "continuous") for heading in ("days_in_hospital", "fluid", "Chlorid", "V1")),
        *((heading, "continuous") for heading in ("cd4", "covid", "age_dx", "km to clinic")),
    ],
)
def test_the_heading_decides_where_the_values_could_be_anything(heading, kind):
    values = np.random.default_rng(0).integers(56, 240, 2_500)
    assert kinds_of(**{heading: values}) == {heading: kind}


def test_a_small_study_keeps_none_of_its_patients():
    patient = np.arange(12).repeat(40)
    ages = np.random.default_rng(0).uniform(20, 80, 12).round(1)
    kinds = kinds_of(patient_id=patient, V2=long_numbers(12)[patient], V3=ages[patient])
    assert list(kinds.values()) == ["identifier", "identifier", "continuous"]


def test_a_number_is_no_key_for_fixing_its_own_groups():
    age = np.random.default_rng(0).integers(18, 90, 3_000)
    kinds = kinds_of(V1=age, V2=2024 - age, V3=np.where(age < 65, "adult", "elderly"))
    assert list(kinds.values()) == ["continuous", "continuous", "categorical"]


def test_a_town_is_kept_beside_the_coordinates_of_its_centre():
    rng = np.random.default_rng(0)
    town = rng.integers(40, size=1_000)
    kinds = kinds_of(
        V1=np.array(WORDS)[town],
        lat=rng.uniform(50, 51, 40).round(5)[town],
        sex=rng.choice(["F", "M"], 1_000),
    )
    assert list(kinds.values()) == ["categorical", "identifier", "categorical"]


def test_update_takes_a_few_rows_of_known_codes_but_not_new_names():
    net = ihh.fit(pd.DataFrame({"drug": np.repeat(WORDS[:100], 20)}), "drug")
    assert len(ihh.update(net, pd.DataFrame({"drug": WORDS[70:101]})).labels("drug")) == 101
    with pytest.raises(ihh.InputError, match="identifier"):
        ihh.update(net, pd.DataFrame({"drug": WORDS[200:230]}))
