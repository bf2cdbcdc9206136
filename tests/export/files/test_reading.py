import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.schema.spec import read_spec
from tests.export.reading import read_files

N = 300


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)

    def words(count):
        return [
            " ".join("".join(rng.choice(list("aelmnor"), 6)) for _ in range(count))
            for _ in range(N)
        ]

    return pd.DataFrame(
        {
            "patient_id": [f"P{number:04}" for number in rng.integers(0, 200, N)],
            "name": [name.title() for name in words(2)],
            "note": words(5),
            "lat": rng.normal(50, 0.1, N).round(5),
            "acuity": rng.integers(1, 6, N),
            "drg": rng.choice([871, 291, 65], N),
            "sex": rng.choice(["M", "F"], N),
            "day": np.datetime_as_string(np.datetime64("2020-01-01") + rng.integers(0, 99, N)),
        }
    )


def kinds(copy):
    return [cells.field.kind if cells.field else cells.role for cells in copy.file.columns]


def test_each_column_gets_its_role(visits, copy_of):
    copy = copy_of(visits)
    assert kinds(copy) == ["identifier", "text", "text", "text", "number", "label", "label", "time"]
    assert [name for name, cells in copy.cells.items() if cells.is_code] == ["drg"]
    assert copy.cells["drg"].field.labels == ("65", "291", "871")


def test_the_spec_overrides_the_guess(visits, copy_of):
    stated = {"acuity": "categorical", "drg": "number", "sex": "text", "day": "identifier"}
    spec = {"ignore": ["note"], "columns": {name: {"kind": kind} for name, kind in stated.items()}}
    copy = copy_of(visits, spec)
    assert kinds(copy)[2:] == ["empty", "text", "label", "number", "text", "identifier"]
    assert copy.frame()["note"].isna().all()


def test_a_network_leaves_out_what_the_spec_calls_text_or_an_identifier(visits):
    spec = {"columns": {"sex": {"kind": "text"}, "drg": {"kind": "identifier"}}}
    stated = ihh.inspect(visits, spec=spec)["kind"][["sex", "drg"]]
    assert stated.tolist() == ["free text", "identifier"]
    assert not {"sex", "drg"} & set(ihh.learn(visits, spec=spec).nodes)
    with pytest.raises(ihh.InputError, match="free text"):
        ihh.fit(visits, "sex -> acuity", spec=spec)


def test_a_network_reads_times_by_their_format():
    frame = pd.DataFrame({"at": ["03h15", "14h05"] * 9})
    spec = {"columns": {"hour": {"hour_of": "at", "format": "%Hh%M"}}}
    assert set(ihh.encode(ihh.fit(frame, "hour", spec=spec), frame)["hour"].tolist()) == {3, 14}


def test_spellings_of_one_identifier_share_a_code(column_file, copy_of):
    cells = copy_of(column_file(["P07", "p7", "P07", "P8", "NULL", "P9"], "patient_id")).cells
    np.testing.assert_array_equal(cells["patient_id"].values, [0, 0, 0, 1, np.nan, 2])
    assert cells["patient_id"].texts.tolist() == ["P07", "P8", "P9"]


def test_a_folder_gives_its_tables_and_joins_their_parts(visits, tmp_path):
    visits[:100].to_csv(tmp_path / "visits_1.csv", index=False)
    later = visits[100:].assign(day=pd.to_datetime(visits["day"][100:]))[visits.columns[::-1]]
    later.to_csv(tmp_path / "visits_2.csv.gz", index=False, sep=";", date_format="%m/%d/%Y")
    visits[["patient_id", "sex"]].to_parquet(tmp_path / "patients.parquet")
    for name in ("README.txt", ".hidden.csv", "spec.toml", "~$lock.xlsx", "LICENSE.txt"):
        (tmp_path / name).write_text("not a table")
    patients, joined = read_files(tmp_path, read_spec(None))
    assert (patients.name, joined.name) == ("patients", "visits_1")
    seconds = visits["day"].to_numpy("datetime64[s]").astype(int)
    np.testing.assert_array_equal(joined.columns[-1].values, seconds)


def test_frames_in_a_dict_stay_apart_and_have_their_own_specs(visits):
    spec = read_spec({"tables": {"b": {"ignore": ["sex"]}}})
    files = read_files({"a": visits, "b": visits}, spec)
    assert [(file.name, file.columns[6].role) for file in files] == [("a", "field"), ("b", "empty")]


def test_bad_input_is_refused_by_name(visits, tmp_path):
    for data, spec, message in [
        (tmp_path, None, "holds no CSV"),
        ({}, None, "no data"),
        ({"a": [1]}, None, '"a" is not a frame'),
        (visits[:0], None, "no rows"),
        ([visits, visits[["sex"]]], None, "other columns"),
        (visits, {"ignore": ["nmae"]}, 'Did you mean "name"'),
    ]:
        with pytest.raises(ihh.InputError, match=message):
            read_files(data, read_spec(spec))


def test_too_many_columns_are_refused_before_the_rows_are_read(tmp_path):
    rows = [[f"c{i}" for i in range(1_001)], *([str(row)] * 1_001 for row in range(120))]
    rows.insert(-2, ["a row that does not fit"] * 2)
    path = tmp_path / "wide.csv"
    path.write_text("".join(",".join(row) + "\n" for row in rows))
    with pytest.raises(ihh.InputError, match=r"wide\.csv has 1,001 columns.* is 1,000"):
        ihh.learn_export(path)
