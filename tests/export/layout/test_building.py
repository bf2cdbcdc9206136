"""What is found with no spec. The real rows are written back, so each join can be checked."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.export.layout import contents_of

THREE_LEVELS = {"patients": None, "visits": "patients", "labs": "visits"}


def joined(tables):
    """Each lab result with its visit and patient, in a fixed order and without identifiers."""
    rows = tables["labs"].merge(tables["visits"]).merge(tables["patients"])
    rows = rows[["sex", "dob", "arrival", "pulse", "result"]]
    return rows.sort_values(["arrival", "result"], ignore_index=True)


def test_linked_files_join_as_the_real_ones_do_over_several_blocks(hospital, laid_out):
    export = laid_out(hospital.tables())
    assert export.parents == THREE_LEVELS
    pd.testing.assert_frame_equal(joined(export.frames()), joined(hospital.tables()))
    thrice = export.frames(blocks=3)
    assert len(joined(thrice)) == 3 * len(hospital.labs)
    assert thrice["visits"]["visit_id"].is_unique
    assert thrice["visits"]["arrival"].is_monotonic_increasing


def test_the_tree_of_the_example(laid_out):
    assert laid_out(ihh.example_tables(300)).layout.tree().splitlines()[1:3] == [
        "└─ visits: 300, 1.7 each on average; in visits.csv; key Visit ID; in order of Arrival",
        "   └─ triage: 300, one each; in triage.csv",
    ]


def test_counters_are_linked_by_their_headings(hospital, laid_out):
    patients = hospital.patients.rename(columns={"patient_id": "id"}).eval("id = id - 999")
    visits = hospital.visits.rename(columns={"visit_id": "id"})
    visits = visits.assign(id=visits["id"] - 49_999, patient_id=hospital.who + 1)
    labs = hospital.labs.assign(id=hospital.labs.index + 1, visit_id=hospital.which + 1)
    export = laid_out(hospital.tables(patients=patients, visits=visits, labs=labs))
    assert export.parents == THREE_LEVELS


@pytest.mark.parametrize("spell", ["{:08}".format, "{}.0".format])
def test_a_key_may_have_another_heading_and_spelling(spell, hospital, laid_out):
    numbers = hospital.patients["patient_id"].map(spell)
    patients = hospital.patients.drop(columns="patient_id").assign(MRN=numbers)
    assert laid_out(hospital.tables(patients=patients)).parents == THREE_LEVELS


@pytest.mark.parametrize("heading", ["patient_id", "ref", "Name", "email"])
def test_a_flat_file_with_a_repeating_key_has_people(heading, hospital, laid_out):
    keys = {
        "patient_id": np.arange(150),
        "ref": np.array([f"X{x}" for x in hospital.rng.choice(10**6, 150, replace=False)]),
        "Name": hospital.names(150),
        "email": np.char.add(hospital.names(150, 1), "@example.org"),
    }[heading]
    export = laid_out(
        hospital.flat.drop(columns="patient_id").assign(**{heading: keys[hospital.who]})
    )
    assert export.fields == {heading: ["sex", "dob"], "rows": ["arrival", "pulse"]}
    people = export.frames()["rows"].groupby(heading)
    assert (people["dob"].nunique() == 1).sum() == 150
    assert not set(people.groups) & set(keys)


def test_a_flat_file_may_have_three_levels(hospital, laid_out):
    export = laid_out(hospital.labs.merge(hospital.flat))
    assert export.fields == {
        "patient_id": ["sex", "dob"],
        "visit_id": ["arrival", "pulse"],
        "rows": ["result"],
    }


def test_a_small_study_has_people(hospital, laid_out):
    subjects = np.repeat(hospital.rng.choice(np.arange(300, 380), 18, replace=False), 10)
    rows = pd.DataFrame({"Subject": subjects, "Day": np.tile(np.arange(10), 18)})
    assert laid_out(rows).sizes == {"Subject": 18, "rows": 180}


def test_a_household_holds_its_people(hospital, laid_out):
    income = hospital.rng.lognormal(10, 1, 50).round().repeat(3)
    rows = hospital.patients.assign(household_id=np.arange(150) // 3 + 100, income=income)
    assert laid_out(rows).fields == {"household_id": ["income"], "rows": ["sex", "dob"]}


def test_namesakes_stay_two_patients(hospital, laid_out):
    names = hospital.names(140)[np.arange(150) % 140]
    export = laid_out(hospital.tables(patients=hospital.patients.assign(name=names)))
    assert export.parents == THREE_LEVELS
    assert laid_out(hospital.flat.assign(name=names[hospital.who])).sizes["patient_id"] == 150


def test_sites_codes_staff_and_measurements_are_not_people(hospital, laid_out):
    rng, size = hospital.rng, len(hospital.visits)
    rows = hospital.flat.drop(columns=["patient_id", "dob"]).assign(
        site_id=rng.integers(1, 30, size),
        hospital=rng.integers(100, 140, size),
        icd=[f"J{x:02}.{x % 7}" for x in rng.zipf(1.4, size) % 99],
        doctor_id=rng.integers(1_000, 1_030, size),
        platelets=rng.normal(250, 60, size).round() * 1_000,
        mother_id=pd.Series(rng.integers(10**5, 10**6, size), dtype="Int64").where(
            rng.random(size) < 0.3
        ),
    )
    export = laid_out(rows)
    assert export.parents == {"rows": None}
    kept = ["site_id", "hospital", "platelets"]
    assert (export.frames()["rows"][kept] == rows[kept]).to_numpy().mean() > 0.99


def test_a_measurement_in_the_range_of_a_key_is_no_link(hospital, laid_out):
    patients = hospital.patients.assign(patient_id=np.arange(1, 151))
    samples = pd.DataFrame({"glucose": hospital.rng.integers(1, 151, 900)})
    export = laid_out({"patients": patients, "samples": samples})
    assert set(export.parents.values()) == {None}
    spec = {"tables": {"samples": {"parent": "patients"}}}
    owners = samples.rename(columns={"glucose": "owner"})
    assert (
        laid_out({"patients": patients, "samples": owners}, spec).parents["samples"] == "patients"
    )


def test_a_rare_flag_is_not_constant_for_a_person_unless_the_spec_says(hospital, laid_out):
    rows = hospital.flat.assign(died=(hospital.flat.index % 100 == 0).astype(int))
    assert "died" in laid_out(rows).fields["rows"]
    assert "died" in laid_out(rows, {"columns": {"died": {"fixed": True}}}).fields["patient_id"]


def test_a_few_typing_errors_leave_a_column_constant(hospital, laid_out):
    rows = hospital.flat.copy()
    rows.loc[:2, "dob"] += pd.Timedelta(days=1)
    assert "dob" in laid_out(rows).fields["patient_id"]


def test_a_few_rows_that_are_there_twice_do_not_hide_a_parent(hospital, laid_out):
    export = laid_out(hospital.tables(visits=pd.concat([hospital.visits, hospital.visits[:3]])))
    assert export.fields[export.parents["labs"]] == ["arrival", "pulse"]


def test_one_to_one_and_optional_tables_keep_their_shape(hospital, laid_out):
    triage = hospital.visits[["visit_id"]].assign(pain=hospital.rng.integers(11, size=450))
    export = laid_out(hospital.tables(triage=triage, deaths=hospital.patients[["patient_id"]][::9]))
    assert export.parents == THREE_LEVELS | {"triage": "visits", "deaths": "patients"}
    assert export.layout.counts["triage"] == "450, one each"
    assert export.layout.counts["deaths"] == "17, at most one each"


def test_a_key_and_a_column_that_are_repeated_down_the_levels_agree(hospital, laid_out):
    labs = hospital.labs.merge(hospital.flat[["visit_id", "patient_id", "sex"]])
    export = laid_out(hospital.tables(labs=labs))
    assert export.fields["labs"] == ["result"]
    assert len(joined(export.frames())) == len(labs)


@pytest.mark.parametrize("occasion", ["visit_no", "arrival"])
def test_a_visit_may_be_known_by_two_columns(occasion, hospital, laid_out):
    visits = hospital.visits.assign(visit_no=hospital.visits.groupby("patient_id").cumcount() + 1)
    labs = hospital.labs.merge(visits[["visit_id", "patient_id", occasion]])
    tables = hospital.tables(
        visits=visits.drop(columns="visit_id"), labs=labs.drop(columns="visit_id")
    )
    export = laid_out(tables)
    assert export.parents == THREE_LEVELS
    assert f"key patient_id and {occasion}" in export.layout.tree()
    pd.testing.assert_frame_equal(joined(export.frames()), joined(tables))


def test_two_lists_that_are_each_numbered_are_not_linked(hospital, laid_out):
    labs = hospital.labs.assign(seq_num=hospital.labs.groupby("visit_id").cumcount() + 1)
    drugs = labs.query("seq_num < 3").rename(columns={"result": "dose"})
    assert laid_out(hospital.tables(labs=labs, drugs=drugs)).parents["drugs"] == "visits"


def test_a_column_may_name_the_previous_visit(hospital, laid_out):
    def previous(visits):
        return visits.groupby("patient_id")["visit_id"].shift().astype("Int64")

    export = laid_out(hospital.visits.assign(previous_visit_id=previous))
    visits = export.frames()["rows"]
    assert visits["previous_visit_id"].equals(previous(visits))


def test_a_lookup_table_is_not_people_and_still_joins(hospital, laid_out):
    codes = pd.DataFrame({"code": [f"A{i:02}.{i % 3}" for i in range(900)]})
    codes["title"] = np.char.add(hospital.names(900), " of the lung")
    visits = hospital.visits.assign(
        code=codes["code"].to_numpy()[hospital.rng.zipf(1.6, 450) % 900]
    )
    spec = {"tables": {"visits": {"columns": {"code": {"hierarchy": False}}}}}
    export = laid_out({"codes": codes, "visits": visits}, spec)
    assert export.parents == {"patient_id": None, "visits": "patient_id"}
    tables = export.frames()
    named = tables["visits"].merge(tables["codes"], validate="many_to_one")
    assert len(named) == len(visits)
    shown = named.query("code != 'Other (rare)'")
    assert len(shown.merge(codes)) == len(shown) > 300
    holders = visits.groupby("code")["patient_id"].nunique()
    assert set(shown["code"]) == set(holders.index[holders >= 5])
    assert len(tables["codes"]) == named["code"].nunique()


def test_a_list_of_staff_is_made_up_and_a_list_of_wards_is_not(hospital, laid_out):
    wards = pd.DataFrame({"id": [1, 2, 3], "name": ["North", "South", "East"]})
    wards["manager"] = hospital.names(3)
    doctors = pd.DataFrame({"doctor_id": np.arange(7_000, 7_012), "name": hospital.names(12)})
    doctors["ward_id"] = np.arange(12) % 3 + 1
    visits = hospital.visits.assign(doctor_id=hospital.rng.choice(doctors["doctor_id"], 450))
    export = laid_out(hospital.tables(visits=visits, doctors=doctors, wards=wards))
    assert export.parents == THREE_LEVELS
    tables = export.frames()
    assert tables["wards"][["id", "name"]].equals(wards[["id", "name"]])
    assert len(tables["visits"].merge(tables["doctors"])) == len(visits)
    assert not set(tables["doctors"]["doctor_id"]) & set(doctors["doctor_id"])
    assert not any(name in export.json for name in [*doctors["name"], *wards["manager"]])


def test_orphans_are_left_out_and_counted(hospital, laid_out):
    labs = pd.concat([hospital.labs, pd.DataFrame({"visit_id": [7, 8, None], "result": 0.5})])
    export = laid_out(hospital.tables(labs=labs))
    assert len(joined(export.frames())) == export.sizes["labs"] == len(hospital.labs)
    assert 'Left out a few rows of "labs" with no match in "visits".' in export.layout.remarks()
    labs = pd.concat([hospital.labs, pd.DataFrame({"visit_id": [4, 5, 6, 7, 7, None]})])
    remarks = laid_out(hospital.tables(labs=labs)).layout.remarks()
    assert 'Left out 6 rows of "labs" with no match in "visits".' in remarks


def test_a_file_with_no_rows_comes_back_with_its_header(hospital, laid_out, tmp_path):
    hospital.visits.to_csv(tmp_path / "visits.csv", index=False)
    (tmp_path / "notes.csv").write_text("visit_id;note\n")
    pd.DataFrame(columns=["visit_id", "scan"]).to_excel(tmp_path / "scans.xlsx", index=False)
    out = laid_out(tmp_path).write(tmp_path / "out")
    assert list(pd.read_excel(out / "scans.xlsx", engine="openpyxl")) == ["visit_id", "scan"]
    assert (out / "notes.csv").read_text() == "visit_id;note\n"


def test_files_with_one_header_are_one_table_and_come_back_apart(hospital, laid_out, tmp_path):
    for month, rows in hospital.flat.groupby(hospital.flat["arrival"].dt.quarter):
        rows.to_csv(tmp_path / f"q{month}.csv", index=False)
    export = laid_out(tmp_path)
    assert export.sizes == {"patient_id": 150, "q1": 450}
    assert "in q1.csv and 3 more" in export.layout.tree()
    out = export.write(tmp_path / "out")
    for name in ("q1.csv", "q4.csv"):
        real, drawn = (pd.read_csv(folder / name) for folder in (tmp_path, out))
        assert drawn[["arrival", "dob"]].equals(real[["arrival", "dob"]])
    assert len(pd.read_csv(export.write(tmp_path / "all.csv"))) == 450


@pytest.mark.parametrize("columns", [["patient_id", "pulse"], ["dob", "pulse"]])
def test_a_file_for_each_person_is_refused(columns, hospital, laid_out, tmp_path):
    for patient, rows in hospital.flat.query("patient_id < 1030").groupby("patient_id"):
        rows[columns].to_csv(tmp_path / f"p{patient}.csv", index=False)
    with pytest.raises(ihh.InputError, match=r"30 files .* one person each"):
        laid_out(tmp_path)


def test_a_cycle_is_refused_by_name_until_the_spec_breaks_it(hospital, laid_out):
    last = hospital.visits.groupby("patient_id")["visit_id"].max().to_numpy()
    tables = hospital.tables(patients=hospital.patients.assign(last_visit_id=last))
    with pytest.raises(ihh.InputError, match=r'"visits", "patients" .* cycle.*`parent`'):
        laid_out(tables)
    export = laid_out(tables, {"tables": {"visits": {"parent": "patients"}}})
    assert export.parents == THREE_LEVELS
    drawn = export.frames()
    own = drawn["patients"].rename(columns={"last_visit_id": "visit_id"}).merge(drawn["visits"])
    assert len(own) == 150


def test_two_parents_are_refused_until_the_spec_chooses(hospital, laid_out):
    orders = pd.DataFrame(
        {"order_id": 800_000 + np.arange(450), "patient_id": 1_000 + hospital.who}
    )
    tables = hospital.tables(
        orders=orders, labs=hospital.labs.assign(order_id=800_000 + hospital.which)
    )
    with pytest.raises(
        ihh.InputError, match=r'(?s)"labs.visit_id", "labs.order_id".*\[tables.labs\]\s+parent = '
    ):
        laid_out(tables)
    assert laid_out(tables, {"tables": {"labs": {"parent": "orders"}}}).parents["labs"] == "orders"


def test_a_link_that_fits_two_files_names_the_spec_key(hospital, laid_out):
    tables = {
        name: pd.DataFrame({"id": np.arange(1, 151), name[0]: 1}) for name in ("men", "women")
    }
    tables["labs"] = hospital.labs.drop(columns="visit_id").assign(
        subject_id=hospital.which % 150 + 1
    )
    tables["women"] = tables["women"].rename(columns={"id": "number"})
    with pytest.raises(
        ihh.InputError, match=r'(?s)"men.id", "women.number".*references = "men.id"'
    ):
        laid_out(tables)


def test_the_spec_can_say_that_rows_are_independent(hospital, laid_out):
    assert laid_out(hospital.flat, {"unit": "row"}).parents == {"rows": None}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"tables": {"visit": {"key": "visit_id"}}}, 'no file "visit". Did you mean "visits"'),
        ({"tables": {"labs": {"parent": "visit"}}}, 'Did you mean "visits"'),
        ({"tables": {"labs": {"parent": "patients"}}}, "none of its columns"),
        ({"tables": {"labs": {"key": "visit_id"}}}, "repeats"),
        ({"columns": {"arrival": {"after": "dbo"}}}, '`after` "dbo", which is not'),
        ({"unit": "patient"}, 'Did you mean "patient_id"'),
    ],
)
def test_a_wrong_spec_is_refused(spec, message, hospital, laid_out):
    with pytest.raises(ihh.InputError, match=message):
        laid_out(hospital.tables(), spec)


@pytest.mark.parametrize("scattered", [False, True])
def test_rows_that_are_out_of_order_are_shuffled_and_ties_keep_theirs(
    scattered, hospital, laid_out
):
    def changes(rows):
        return (rows.groupby("patient_id")["arrival"].diff() != pd.Timedelta(0)).mean()

    visits = hospital.visits.sample(frac=1, random_state=0).drop(columns="visit_id")
    rows = visits.loc[visits.index.repeat(3)]
    rows = rows.sample(frac=1, random_state=0) if scattered else rows
    drawn = laid_out(rows.assign(line=rows.groupby("arrival").cumcount().to_numpy())).frames()[
        "rows"
    ]
    assert set(drawn.groupby("arrival")["line"].agg(tuple)) == {(0, 1, 2)}
    assert drawn.groupby("patient_id")["arrival"].is_monotonic_increasing.mean() < 0.7
    assert changes(drawn) == pytest.approx(changes(rows), abs=0.05)


def test_a_flat_measurement_in_a_small_file_is_not_a_key(hospital, laid_out):
    rows = pd.DataFrame({"depth": hospital.rng.integers(800, 5_000, 140), "sex": ["F", "M"] * 70})
    assert laid_out(rows).fields == {"rows": ["depth", "sex"]}


def test_an_id_that_repeats_is_another_files(hospital, laid_out):
    patients = hospital.patients.rename(columns={"patient_id": "id"}).eval("id = id - 999")
    labs = hospital.labs.drop(columns="visit_id").assign(id=hospital.which % 90 + 1)
    assert laid_out({"cohort": patients, "labs": labs}).parents["labs"] == "cohort"


def test_an_identifier_is_one_in_every_file(hospital, laid_out):
    codes = np.array([f"{x}Q" for x in hospital.rng.permutation(900)[:150]])
    visits = hospital.flat.drop(columns="patient_id").assign(ref=codes[hospital.who])
    labs = hospital.labs.drop(columns="visit_id").assign(ref=codes[hospital.which % 8])
    assert laid_out({"visits": visits, "labs": labs}).fields["labs"] == ["result"]


def test_a_place_with_both_sexes_is_not_a_person(hospital, laid_out):
    trusts = pd.DataFrame({"trust_id": np.arange(101, 113), "size": np.arange(12) % 2})
    visits = hospital.flat.drop(columns=["patient_id", "dob"])
    visits["trust_id"] = 101 + hospital.who % 12
    assert laid_out({"trusts": trusts, "visits": visits}).parents == {"visits": None}


def test_a_file_that_leads_to_no_person_keeps_its_rows(hospital, laid_out):
    sites = pd.DataFrame({"site": ["North", "South"], "beds": [20, 30]})
    days = pd.DataFrame({"day": pd.date_range("2022-01-01", periods=365)})
    weather = sites[["site"]].merge(days, how="cross").assign(rain=np.arange(730) % 7)
    visits = hospital.visits.assign(
        site=np.resize(sites["site"], 450), day=hospital.visits["arrival"].dt.floor("D")
    )
    assert laid_out({"sites": sites, "weather": weather, "visits": visits}).sizes["weather"] == 730


def test_a_file_gives_a_file_and_a_folder_gives_a_folder(hospital, laid_out, tmp_path):
    hospital.visits.to_csv(tmp_path / "visits.csv", index=False)
    assert laid_out(tmp_path / "visits.csv").write(tmp_path / "one").is_file()
    assert (laid_out(tmp_path).write(tmp_path / "two") / "visits.csv").is_file()


def test_the_spec_can_say_that_a_file_has_no_parent(hospital, laid_out):
    export = laid_out(hospital.tables(), {"tables": {"labs": {"parent": "none"}}})
    assert export.parents == THREE_LEVELS | {"labs": None}


def test_a_short_code_is_a_person_only_if_a_measurement_goes_with_it(hospital, laid_out):
    codes, noise = hospital.rng.geometric(0.04, 2_000) % 60, hospital.rng.normal(size=2_060)
    rows = pd.DataFrame({"group": [f"G{x % 9}" for x in codes], "tag": [f"T{x}" for x in codes]})
    places = laid_out(rows.assign(level=noise[60:].round(2)))
    assert places.parents == {"rows": None}
    assert (places.frames()["rows"]["tag"] == rows["tag"]).mean() > 0.98
    assert laid_out(rows.assign(level=(noise[codes] + noise[60:]).round(2))).sizes["tag"] == 60


def test_a_timestamp_orders_the_visits_and_not_its_date(hospital, laid_out):
    rows = hospital.visits.assign(day=hospital.visits["arrival"].dt.floor("D"))
    assert laid_out(rows).layout.plates[1].sequence == "arrival"


@pytest.mark.parametrize("columns", [["sex", "pulse"], ["pulse"]])
def test_a_hospital_number_is_the_patients(columns, hospital, laid_out):
    numbers = np.array([f"{x:08}" for x in hospital.rng.choice(10**7, 150, replace=False)])
    export = laid_out(hospital.flat[columns].assign(**{"Hosp No": numbers[hospital.who]}))
    assert export.sizes == {"Hosp No": 150, "rows": 450}
    assert not any(number in export.json for number in numbers)


def test_a_hospital_number_that_many_share_is_the_hospitals(hospital, laid_out):
    numbers = 330_000 + 7 * hospital.rng.integers(25, size=450)
    export = laid_out(hospital.flat[["sex", "pulse"]].assign(**{"Hospital number": numbers}))
    assert export.fields == {"rows": ["sex", "pulse", "Hospital number"]}


def test_a_surname_with_a_number_is_no_household(hospital, laid_out):
    surnames = [f"Lee{number}" for number in hospital.rng.integers(400, size=150)]
    export = laid_out(hospital.tables(patients=hospital.patients.assign(LAST=surnames)))
    assert export.parents == THREE_LEVELS
    assert "Lee" not in export.json


def test_counted_days_and_large_amounts_are_not_keys(laid_out):
    rng = np.random.default_rng(0)
    days = 11_500 - rng.exponential(700, 2_000).astype(int)
    served = rng.lognormal(19, 2, 60).astype(int)[rng.integers(60, size=2_000)]
    export = laid_out(pd.DataFrame({"diag": days, "served": served}))
    assert export.fields == {"rows": ["diag", "served"]}


def test_a_counter_orders_the_rows_and_not_a_flag_of_the_last(hospital, laid_out):
    rows = hospital.patients.merge(pd.DataFrame({"last": [0, 0, 1], "k": [1, 2, 3]}), how="cross")
    assert laid_out(rows).layout.plates[1].sequence == "k"


def test_no_two_drawn_visits_have_one_patient_and_number(hospital, laid_out):
    visits = hospital.visits.assign(visit_no=hospital.visits.groupby("patient_id").cumcount() + 1)
    labs = hospital.labs.merge(visits[["visit_id", "patient_id", "visit_no"]])
    export = laid_out(
        hospital.tables(visits=visits.drop(columns="visit_id"), labs=labs.drop(columns="visit_id"))
    )
    numbers = export.contents["visits"].values["visit_no"]
    numbers[numbers == 3] = 2  # as a model may draw them
    tables = export.frames()
    assert not tables["visits"].duplicated(["patient_id", "visit_no"]).any()
    others = hospital.tables(visits=visits.query("visit_no != 3"))
    pd.testing.assert_frame_equal(joined(tables), joined(others))


def test_stays_with_no_time_of_their_own_are_in_the_order_of_their_moves(hospital, laid_out):
    moves = hospital.visits.merge(pd.DataFrame({"hours": [0, 1]}), how="cross")
    moves["arrival"] += pd.to_timedelta(moves.pop("hours"), "min")
    moves = moves.drop(columns="pulse").sample(frac=1, random_state=0)
    _, stays, rows = laid_out(moves).contents.values()
    starts = pd.Series(rows.values["arrival"]).groupby(rows.parent).min()
    assert starts.groupby(stays.parent).is_monotonic_increasing.all()


def test_the_sheets_of_a_workbook_are_an_export(hospital, laid_out, tmp_path):
    labs = {"labs": hospital.labs[:400], "more labs": hospital.labs[400:]}
    sheets = {**labs, "patients": hospital.patients, "visits": hospital.visits}
    with pd.ExcelWriter(tmp_path / "export.xlsx") as book:
        for name, rows in sheets.items():
            rows.to_excel(book, sheet_name=name, index=False)
    export = laid_out(tmp_path / "export.xlsx")
    assert export.parents == THREE_LEVELS
    written = pd.read_excel(export.write(tmp_path / "out.xlsx"), None, engine="openpyxl")
    assert [(x, len(written[x])) for x in written] == [(x, len(sheets[x])) for x in sheets]
    written["labs"] = pd.concat([written[name] for name in labs])
    pd.testing.assert_frame_equal(joined(written), joined(hospital.tables()), check_dtype=False)


def test_each_site_may_number_its_own_patients(hospital, laid_out):
    rows = hospital.flat[["sex", "dob", "pulse"]].assign(
        centre=hospital.who // 50, subject=1 + hospital.who % 50
    )
    export = laid_out(rows)
    assert export.sizes == {"subject": 150, "rows": 450}
    assert export.fields["subject"] == ["sex", "dob", "centre"]
    assert len(contents_of(export.layout, rows)["subject"].parent) == 150
    assert export.frames()["rows"].groupby(["centre", "subject"])["dob"].nunique().max() == 1


def test_a_patient_who_attends_two_sites_is_one_person(hospital, laid_out):
    rows = hospital.flat.assign(site=hospital.rng.choice(["North", "South"], 450))
    assert laid_out(rows).sizes == {"patient_id": 150, "rows": 450}


def test_a_number_that_repeats_only_at_a_heap_or_for_one_person_is_no_code(hospital, laid_out):
    rng = hospital.rng
    rows = hospital.patients.assign(futime=rng.integers(1_900, size=150))
    rows = rows.merge(pd.DataFrame({"endpoint": list("abcdefgh")}), how="cross")
    rows["start"] = rng.integers(14_000, size=len(rows)) * (rng.random(len(rows)) < 0.04)
    fields = laid_out(rows).layout.fields
    assert (fields["futime"].kind, fields["start"].kind) == ("number", "number")
