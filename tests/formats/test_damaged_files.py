"""Whatever a model file holds, `load` refuses it or gives a network that works."""

import contextlib
import gzip
import json
import tracemalloc

import jax
import numpy as np
import pytest

import ihh_er as ihh
from ihh_er.base import limits
from ihh_er.formats import model_json, packing
from tests import oracles

SAVED = oracles.ROOT / "tests" / "saved"
FILES = sorted(path.stem for path in SAVED.glob("v*.csv"))
REMOVED = object()
WRONG_VALUES = [REMOVED, None, "x", [], {}, True, -1, 0, 0.5, 1e-320, 1e30, 1e308, 10**30]


def places(value, path=()):
    """The path of every value in a document, but only of the first number in a list."""
    if isinstance(value, list):
        value = dict(enumerate(value if path[-1] == "columns" else value[:1]))
    for key, part in value.items() if isinstance(value, dict) else ():
        yield (*path, key)
        yield from places(part, (*path, key))


def mutated(text, path, value):
    document = holder = json.loads(text)
    for key in path[:-1]:
        holder = holder[key]
    if value is REMOVED:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return json.dumps(document)


def assert_works(net, rows, name):
    """A question may be refused, as when a label was renamed. Nothing may crash or give NaN."""
    assert str(net)
    with contextlib.suppress(ihh.InputError):
        assert not np.isnan(ihh.log_prob(net, rows)).any()
    with contextlib.suppress(ihh.InputError):
        assert ihh.query(net, name).iloc[:, 0].notna().all()


def mutants_that_load(write, stem, share):
    text, rng = (SAVED / f"{stem}.json").read_text(), np.random.default_rng(0)
    original = ihh.load(SAVED / f"{stem}.json")
    for path in places(json.loads(text)):
        for value in WRONG_VALUES:
            if rng.random() >= share:
                continue
            try:
                net = ihh.load(write(mutated(text, path, value), "m.json"))
            except ihh.InputError:
                continue
            if net != original:
                is_in_column = path[0] == "columns" and len(path) > 1
                yield path, value, net, net.graph.nodes[path[1] if is_in_column else -1]


@pytest.mark.parametrize("stem", FILES)
def test_a_file_with_one_wrong_value_is_refused_or_works(write, stem):
    for path, value, net, name in mutants_that_load(write, stem, 0.02):
        print(path, value)  # shown if it fails
        assert_works(net, SAVED / f"{stem}.csv", name)


@pytest.mark.study
@pytest.mark.parametrize("stem", [stem for stem in FILES if stem.startswith("v3")])
def test_a_file_with_one_wrong_value_is_refused_or_can_also_be_sampled(write, stem):
    for path, value, net, name in mutants_that_load(write, stem, 0.1):
        print(path, value)
        assert_works(net, SAVED / f"{stem}.csv", name)
        if path[0] == "columns":
            rows = ihh.decode(net, ihh.sample(jax.random.key(0), net, 20))
            assert net.columns[name].has_blank_state or rows[name].notna().all()


def test_a_regression_with_the_largest_weights_that_load_can_be_sampled(write):
    document = json.loads(model_json.dumps(oracles.ward_network()))
    parameters = document["columns"][-1]["parameters"]
    signs = np.sign(parameters["weights"])
    parameters["weights"] = (1e9 * signs).tolist()
    net = ihh.load(write(json.dumps(document), "m.json"))
    rows = ihh.decode(net, ihh.sample(jax.random.key(0), net, 50))
    assert np.isfinite(ihh.log_prob(net, rows)).all()
    parameters["weights"] = (1e308 * signs).tolist()
    with pytest.raises(ihh.InputError, match='"weights" holds a number out of range'):
        ihh.load(write(json.dumps(document), "m.json"))


@pytest.mark.parametrize(
    ("stem", "path", "value", "place"),
    [
        ("v3-fitted", ("reading", "left_out"), "x", r"\$\.reading\.left_out"),
        ("v3-fitted", ("reading", "design_effects"), [], r"\$\.design_effects"),
        ("v2-fitted", ("reading", "design_effects"), {"h": 0}, r"\$\.design_effects"),
        ("v1-fitted", ("reading", "rows"), -1, r"\$\.reading\.rows"),
        ("v3-private", ("privacy", "epsilon"), "1", r"\$\.privacy\.epsilon"),
        ("v3-private", ("privacy",), None, '"private" and "privacy" disagree'),
        ("v3-private-learned", ("privacy", "accuracy", "coarse"), ["?"], "names other columns"),
        ("v5-fitted", ("pair_tables", 0, "columns", 0), "?", "names other columns"),
        ("v5-fitted", ("pair_tables", 0, "parts", 0, 0), 500, '"parts"'),
        ("v5-fitted", ("pair_tables", 0, "counts", 0, 0), -1, "out of range"),
    ],
)
def test_the_refusal_says_where_the_wrong_value_is(write, stem, path, value, place):
    text = mutated((SAVED / f"{stem}.json").read_text(), path, value)
    with pytest.raises(ihh.InputError, match=rf"m\.json: it is damaged .*{place}"):
        ihh.load(write(text, "m.json"))


def test_a_file_that_an_editor_gave_a_byte_order_mark_opens(write, er_net):
    assert ihh.load(write("\ufeff" + model_json.dumps(er_net), "m.json")) == er_net


@pytest.mark.parametrize("name", ["m.json.gz", "m.bif.gz", "m.xmlbif.gz"])
def test_a_small_file_that_expands_past_the_limit_is_refused(write, name):
    seven_gigabytes = gzip.compress(b" " * 10**7) * 700
    with pytest.raises(ihh.InputError, match=r"over the limit of [\d,]+ bytes"):
        ihh.load(write(seven_gigabytes, name))


def test_packed_arrays_past_the_limit_are_refused_before_any_is_unpacked(write, er_net):
    document, zeros = json.loads(model_json.dumps(er_net)), packing.packed(np.zeros(10**6))
    arrays = {f"unknown {i}": zeros for i in range(limits.MAX_PACKED_NUMBERS // 10**6 + 1)}
    document["columns"][0]["parameters"] |= arrays
    path = write(json.dumps(document), "m.json")
    tracemalloc.start()
    try:
        with pytest.raises(ihh.InputError, match="limit for a model file is 40,000,000"):
            ihh.load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 10**6


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch, er_net):
    monkeypatch.setattr(model_json, "MAX_BYTES", 1_000)
    with pytest.raises(ihh.InputError, match="over the limit of 1,000 bytes"):
        ihh.save(er_net, tmp_path / "m.json")
    assert not list(tmp_path.iterdir())


def test_a_link_that_leads_to_itself_is_refused(tmp_path, er_net):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "m.json").symlink_to("m.json")
    for path in (tmp_path / "m.json", tmp_path / "loop" / "m.json"):
        with pytest.raises(ihh.InputError, match="cannot write it: Too many levels"):
            ihh.save(er_net, path)
        with pytest.raises(ihh.InputError, match="cannot read it: Too many levels"):
            ihh.load(path)
