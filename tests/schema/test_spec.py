import json

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er import InputError
from ihh_er.schema.spec import read_spec

FRAME = pd.DataFrame({"A": [0, 1], "b": ["1", "2"]})


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"lables": [1]}, '"lables" is not a key. Did you mean "labels"'),
        ({"kind": "gaussian"}, "`kind` takes"),
        ({"labels": "ab"}, "`labels` takes a list"),
        ({"labels": ["a", " "]}, "cannot be blank"),
        ({"bins": [5, 1]}, "rising order"),
        ({"bins": [0, 1, 2], "labels": ["low"]}, "each of the 2 bins"),
        ({"bins": [0, 1, 2], "labels": [1, 2]}, "cannot be a number"),
        ({"bins": [0, 1], "groups": {"a": [1]}}, "cannot go together"),
        ({"kind": "normal", "labels": [1]}, "has no labels"),
        ({"groups": {"a": [1], "b": [1]}}, "in two groups"),
        ({"groups": {"1": [1, 2], "2": [3]}}, "member of another"),
        ({"labels": ["a"], "aliases": {"b": ["B"]}}, "not among its `labels`"),
    ],
)
def test_a_fault_in_a_column_names_the_column(rules, message):
    with pytest.raises(InputError, match=f'column "Age": .*{message}'):
        ihh.fit(FRAME, spec={"columns": {"Age": rules}})


def test_a_fault_in_a_file_names_the_file(write):
    with pytest.raises(InputError, match=r's\.toml: "grpah" is not a key. Did you mean "graph"'):
        ihh.fit(FRAME, spec=write('grpah = "A"', "s.toml"))
    with pytest.raises(InputError, match=r"s\.toml: .*line 2"):
        ihh.fit(FRAME, spec=write('graph = "A"\nmissing = ??\n', "s.toml"))


def test_a_spec_survives_a_model_file(write, tmp_path):
    text = """
    graph = "A -> B"
    tiers = ["A", ["B", "C"]]
    require = "A -> B"
    forbid = ["C -> A", "A -> C"]
    max_parents = 1
    [columns.A]
    bins = [-inf, 0.5, inf]
    [columns.B]
    from = "b"
    groups = { No = [1, "x"], Yes = [2] }
    """
    net = ihh.fit(FRAME, spec=write(text, "s.toml"))
    ihh.save(net, tmp_path / "model.json")
    spec = ihh.load(tmp_path / "model.json").spec
    assert spec == net.spec
    assert spec.forbid == (("C", "A"), ("A", "C"))
    assert spec.column("a").declared_labels == ("[-inf, 0.5)", "[0.5, inf)")


def test_a_table_adds_to_the_spec_of_its_export_and_overrides_it():
    visits = {"key": "Visit", "missing": [-9], "decimal": ",", "columns": {"age": {"step": 5}}}
    columns = {"Age": {"step": 1}, "Sex": {"fixed": True}}
    spec = read_spec({"missing": ["?"], "columns": columns, "tables": {"Visits": visits}})
    own_spec, other_spec = spec.of_table("visits"), spec.of_table("labs")
    assert (own_spec.key, own_spec.missing, own_spec.decimal) == ("Visit", ("?", -9), ",")
    assert (own_spec.column("Age").step, own_spec.column("Sex").fixed) == (5, True)
    assert (other_spec.key, other_spec.missing, other_spec.column("Age").step) == (None, ("?",), 1)
    assert read_spec(spec.as_dict()) == spec


def test_a_table_cannot_set_who_the_people_are():
    with pytest.raises(ValueError, match='table "labs": `unit` is for the whole export'):
        read_spec({"tables": {"labs": {"unit": "Patient"}}})


def test_a_numpy_integer_is_kept_as_a_plain_one():
    stated = read_spec({"max_parents": np.int64(2)}).as_dict()
    assert json.loads(json.dumps(stated))["max_parents"] == 2


def test_a_censored_number_that_no_float_holds_is_refused():
    with pytest.raises(InputError, match="`censored` takes"):
        read_spec({"columns": {"Age": {"censored": {"> 89": 10**400}}}})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("sheet", np.array(["a", "b"])),
        ("decimal", pd.Index([".", ","])),
        ("sheet", None),
        ("max_rows", 0),
        ("max_rows", True),
        ("budget", np.inf),
        ("missing", [np.nan]),
        ("ignore", {"a", "b"}),
        ("unit", []),
        ("require", [["a", "b", "c"]]),
    ],
)
def test_a_value_of_the_wrong_type_names_its_key(key, value):
    with pytest.raises(InputError, match=f"`{key}` takes"):
        read_spec({key: value})


def test_any_sequence_is_a_list_and_its_numbers_keep_their_type():
    columns = {"a": {"bins": np.arange(3), "missing": pd.Series([-1.5]), "labels": iter("xy")}}
    stated = json.dumps(read_spec({"columns": columns}).as_dict()["columns"]["a"])
    assert stated == '{"labels": ["x", "y"], "bins": [0, 1, 2], "missing": [-1.5]}'
