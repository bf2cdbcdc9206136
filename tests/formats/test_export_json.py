"""An export's model as a file: what a release saved opens for good, and what is damaged does not.

tests/saved/export-vN has models that the release of that format saved, its list of fields, and what
that release drew from each model. All of their rows were generated. Never make them again.
"""

import dataclasses
import gzip
import json

import jax
import msgspec
import numpy as np
import pytest

import ihh_er as ihh
from ihh_er.formats.export_json import VERSION
from tests.formats import export_pins as pins
from tests.oracles import ROOT

KEY, SAVED = jax.random.key(0), ROOT / "tests/saved"
MODELS = sorted(f"{path.parent.name}/{path.name}" for path in SAVED.glob("export-v*/*.json.gz"))


def pinned_fields(version):
    return (SAVED / f"export-v{version}/fields.txt").read_text().splitlines()


def expected_of(model):
    path = SAVED / model
    return json.loads((path.parent / "expected.json").read_text())[path.name.split(".")[0]]


def test_the_fields_are_those_that_are_pinned_for_this_version():
    assert pins.declared_fields() == pinned_fields(VERSION)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_released_field_keeps_its_name_type_and_default_and_a_new_one_is_optional(version):
    then, now = set(pinned_fields(version)), set(pins.declared_fields())
    assert then <= now
    old_classes = {line.split(".")[0] for line in then}
    assert all(" = " in line for line in now - then if line.split(".")[0] in old_classes)


def fields_that_are_set(value):
    """As `Class.field`, for each class that has the field, where it is not empty or its default."""
    if isinstance(value, msgspec.Struct) or dataclasses.is_dataclass(value):
        for name, default in pins.defaults(type(value)).items():
            part = getattr(value, name)
            if isinstance(part, np.ndarray) or part not in (default, None, (), {}):
                yield f"{type(value).__name__}.{pins.saved_names(type(value))[name]}"
            yield from fields_that_are_set(part)
    elif isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from fields_that_are_set(part)


def test_the_saved_models_set_every_field():
    used = {field for model in MODELS for field in fields_that_are_set(ihh.load(SAVED / model))}
    used |= {"Time" + field for field in used if field.startswith("Step.")}  # which it inherits
    declared = {line.split(":")[0] for line in pinned_fields(VERSION) if ":" in line}
    assert {field for field in declared if "[" not in field} - used == set()


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("model", MODELS)
def test_a_released_model_opens_whole(model, tmp_path):
    loaded = ihh.load(SAVED / model)
    ihh.save(loaded, tmp_path / "again.json")
    old = json.loads(gzip.decompress((SAVED / model).read_bytes()))
    assert is_within(old["export"], json.loads((tmp_path / "again.json").read_text())["export"])
    assert [rule.words for rule in loaded.rules()] == expected_of(model)["rules"]


@pytest.mark.parametrize("model", MODELS)
def test_a_released_model_draws_the_distribution_that_it_did(model):
    expected, people = expected_of(model), 2_000
    frames = ihh.synthesize(KEY, ihh.load(SAVED / model), people)
    assert list(frames) == list(expected["tables"])
    for frame, table in zip(frames.values(), expected["tables"].values(), strict=True):
        assert list(map(str, frame)) == table["columns"]
        assert "".join(dtype.kind for dtype in frame.dtypes) == table["kinds"]
        if len(frame) != table["rows"]:  # as a lookup table has
            each = table["rows"] / expected["people"]
            assert len(frame) / people == pytest.approx(each, rel=0.1)
        names = [name for name in frame if name not in expected["made up"]]
        # Four standard errors of a share among 2,000 people.
        assert pins.shares(frame[names], table["cuts"]) == pytest.approx(table["shares"], abs=0.045)


@pytest.mark.parametrize("model", MODELS)
def test_a_released_model_writes_the_files_that_it_did(model, run, tmp_path):
    expected, out = expected_of(model)["files"], tmp_path / "out"
    out.mkdir()
    run("sample", SAVED / model, "-n", 30, "-o", out / "book.xlsx" if "book" in model else out)
    assert {path.name: pins.form_of(path) for path in out.glob("[!.]*")} == expected


def test_a_model_of_version_1_keeps_its_sums_and_its_median():
    model = ihh.load(SAVED / "export-v1.json.gz")
    visits = ihh.synthesize(KEY, model, 2_000)["visits"]
    real = ihh.example_tables(300)["visits"]
    assert visits.dtypes.equals(real.dtypes)
    assert visits.eval("Stay == Wait + Care").all()
    assert visits["Stay"].median() == pytest.approx(real["Stay"].median(), rel=0.1)
    assert "Care = Stay - Wait" in str(model.rules())


def test_a_file_of_version_1_whose_suffix_is_not_one_of_data_becomes_text(run, tmp_path):
    (tmp_path / "out").mkdir()
    run("sample", SAVED / "export-v1-odd-name.json.gz", "-o", "out")
    assert (tmp_path / "out/visits.final.txt").read_text().startswith("Age,Sex\n")


ROWS = ["export", "plates", "models", "rows", "rows"]


@pytest.fixture(scope="module")
def saved_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.json"
    ihh.save(ihh.learn_export(ihh.example_export(200)), path)
    return path.read_text()


@pytest.mark.parametrize(
    ("keys", "change", "message"),
    [
        ([*ROWS, "scales"], dict.popitem, "damaged"),
        ([*ROWS, "conditionals", "Age", "scale", "ranges", "low", "values"], list.pop, "damaged"),
        (["export"], lambda x: x.pop("layout"), "damaged"),
        (
            [*ROWS, "scales", "Age", "ranges", "state", "values"],
            lambda x: x.append(1e30),
            "damaged",
        ),
        ([], lambda x: x.update(version=99), "Upgrade ihh_er"),
        (ROWS[:-1], lambda x: x.update(size=0), "size is from 1 to"),
        (ROWS[:-1], lambda x: x.update(size=10**9), "size is from 1 to"),
        ([], lambda x: x.update(note=1), '"note" is no key'),
        ([*ROWS, "steps", 0], lambda x: x.update(has_gaps=True), r"has_gaps.*steps\[0\]"),
        ([*ROWS, "conditionals", "Age", "scale", "ranges"], lambda x: x.update(top=1), "top"),
        ([*ROWS, "scales", "Age", "ranges", "low"], lambda x: x.update(unit=1), "unit"),
    ],
)
def test_a_damaged_or_edited_model_is_refused_when_it_is_opened(
    saved_text, write, keys, change, message
):
    part = saved = json.loads(saved_text)
    for key in keys:
        part = part[key]
    change(part)
    with pytest.raises(ihh.InputError, match=message):
        ihh.load(write(json.dumps(saved), "model.json"))
