import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.export.layout import contents_of, samples_and_keys


@pytest.fixture
def folder(hospital, tmp_path):
    """With each sort of field: constant, hidden, made up, and blank in several ways."""
    rng = hospital.rng
    visits = hospital.flat.assign(
        dx=[f"Cause {x}" for x in rng.zipf(1.8, 450) % 40],
        doctor_id=rng.integers(7_000, 7_030, 450),
        hadm_id=pd.Series(rng.choice(10**8, 450), dtype="Int64").where(rng.random(450) < 0.4),
        pulse=hospital.flat["pulse"]
        .astype(str)
        .mask(rng.random(450) < 0.1, "??")
        .mask(rng.random(450) < 0.1),
    )
    (tmp_path / "real").mkdir()
    for name, rows in {"visits": visits, "labs": hospital.labs}.items():
        options = {
            "sep": ";",
            "decimal": ",",
            "date_format": "%d.%m.%Y %H:%M",
            "encoding": "utf-16",
        }
        rows.to_csv(tmp_path / "real" / f"{name}.csv", index=False, **options)
    return tmp_path / "real"


def test_real_and_written_files_give_the_contents_that_were_laid_out(folder, laid_out, tmp_path):
    export = laid_out(folder, {"encoding": "utf-16"})
    assert {"hadm_id (recorded)", "pulse (blank as)", "doctor_id"} < set(export.fields["visits"])
    np.testing.assert_equal(contents_of(export.layout, folder), export.contents)
    for data in (export.write(tmp_path / "out"), export.frames()):
        np.testing.assert_equal(contents_of(export.layout, data), export.contents)


def test_a_few_rows_are_read_as_the_whole_file_was(laid_out, write):
    days = [f"{day}/03/2024;1.{day}0;{'AB'[day % 2]}" for day in range(10, 31)]
    export = laid_out(write("\n".join(["day;cost;ward", *days, "09/03/2024;0,5;Z"])))
    few = write("ward;day;cost\nb;01/02/2024;1.200\nnew;02/02/2024;1.300\n", "few.csv")
    values = contents_of(export.layout, few)["visits"].values
    assert values["day"][0] == pd.Timestamp("2024-02-01").timestamp()
    assert values["cost"].tolist() == [1_200, 1_300]
    assert export.layout.fields["ward"].labels[int(values["ward"][1])] == "Other (rare)"


def test_a_missing_file_or_column_is_named(hospital, laid_out):
    layout = laid_out(hospital.tables()).layout
    with pytest.raises(ihh.InputError, match="labs"):
        contents_of(layout, {"patients": hospital.patients, "visits": hospital.visits})
    with pytest.raises(ihh.InputError, match="result"):
        contents_of(layout, hospital.tables(labs=hospital.labs[["visit_id"]]))


def test_the_diagram_nests_the_plates_and_keeps_text_as_text(hospital, laid_out):
    labs = hospital.labs.rename(columns={"result": "<b>&\x01"})
    tables = {"patients": hospital.patients, "visits": hospital.visits, "<labs>": labs}
    picture = ET.fromstring(laid_out(tables).layout.svg())
    texts = {"".join(group.itertext()) for group in picture.iterfind(".//{*}g")}
    inner = r"<labs>: 900, 2.0 each on average<b>&\x01"
    assert {inner, f"visits: 450, 3.0 each on averagearrivalpulse{inner}"} < texts


@pytest.mark.parametrize("is_flat", [False, True])
def test_each_person_comes_with_their_real_key(hospital, laid_out, is_flat):
    data = hospital.flat if is_flat else hospital.tables(patients=hospital.patients[::-1])
    layout = laid_out(data).layout
    (contents,), keys = samples_and_keys(layout, data)
    births = pd.to_datetime(contents[layout.people].values["dob"], unit="s")
    assert keys.name == "patient_id"
    assert (births == hospital.patients.set_index("patient_id")["dob"][keys]).all()


def test_an_identifier_that_too_few_people_have_is_read_again_as_blank(laid_out):
    rows = pd.DataFrame({"age": np.arange(300) % 70, "certificate": [None] * 297 + ["A", "B", "C"]})
    export = laid_out(rows, {"columns": {"certificate": {"kind": "identifier"}}})
    np.testing.assert_equal(contents_of(export.layout, rows), export.contents)


def test_two_codes_of_a_dictionary_that_differ_in_a_zero_are_read_again_apart(laid_out):
    codes = [f"K{i:02}" for i in range(1, 30)] + ["K1", "K2"]
    tables = {
        "codes": pd.DataFrame({"Code": codes, "Title": [f"Finding of sort {x}" for x in codes]}),
        "findings": pd.DataFrame(
            {"Patient ID": 1_000 + np.arange(930) // 3, "Code": np.resize(codes, 930)}
        ),
    }
    export = laid_out(tables)
    assert {"K01", "K1"} < set(export.layout.fields["Code"].labels)
    np.testing.assert_equal(contents_of(export.layout, tables), export.contents)
