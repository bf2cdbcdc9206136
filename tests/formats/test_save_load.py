import functools
import itertools
import json
import re

import numpy as np
import pandas as pd
import pyagrum
import pytest
from pgmpy import readwrite

import ihh_er as ihh
from ihh_er.formats import model_json
from tests import oracles

SAVED = oracles.ROOT / "tests" / "saved"


@functools.cache
def many_labels():
    """Two columns of 120 labels, each of which goes with a few of the other's; 1% is blank."""
    rng = np.random.default_rng(0)
    a = rng.integers(120, size=3_000)
    frame = oracles.blanked(
        pd.DataFrame({"A": a, "B": (a + rng.geometric(0.3, 3_000)) % 120}), 0.01
    )
    columns = {name: {"labels": range(120)} for name in frame}
    return ihh.fit(frame, "A -> B", spec={"columns": columns}, prior=1)


def networks():
    yield ihh.er.network()
    yield ihh.fit(oracles.visits(0, 100))
    yield ihh.release(oracles.visits(0, 100), 1.0)
    yield oracles.fit_normal(oracles.blanked(oracles.mixed_frame(0, 200), 0.1))
    yield ihh.fit(oracles.blanked(oracles.mixed_frame(0, 200), 0.1), "g -> h, x")
    yield ihh.learn(oracles.blanked(oracles.mixed_frame(0, 400), 0.1))
    yield many_labels()
    yield ihh.fit(
        pd.DataFrame({"one": "only", "alone": [1, 2], "y": 0}), "one -> y; alone", prior=0
    )


def test_saving_and_loading_changes_nothing(tmp_path):
    for net in networks():
        ihh.save(net, tmp_path / "a.json")
        loaded = ihh.load(tmp_path / "a.json")
        ihh.save(loaded, tmp_path / "b.json")
        assert (loaded, str(loaded)) == (net, str(net))
        assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


def test_an_old_release_is_still_unsure_of_the_labels_that_it_measured_as_one():
    net = ihh.load(SAVED / "v3-private-learned.json")
    widths = ihh.query(net, "Admitted", by="Acuity").eval("upper - lower").to_numpy()
    assert net.privacy.accuracy.resolved == {"Acuity": (0, 1, 2, 3, 4)}
    assert widths[-1] > 0.5 > 3 * widths[:-2].max()


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        *itertools.product(range(1, model_json.VERSION + 1), ["fitted", "private", "given"]),
        (3, "private-learned"),
    ],
)
def test_a_file_of_every_format_version_opens_whole(version, kind, tmp_path):
    """Beside each saved file are the scores and the answers that its own release gave."""
    path = SAVED / f"v{version}-{kind}.json"
    net, rows = ihh.load(path), path.with_suffix(".csv")
    np.testing.assert_allclose(ihh.log_prob(net, rows), pd.read_csv(rows)["log_prob"])
    revised = json.loads((SAVED / "private-intervals.json").read_bytes()).get(path.stem)
    for i, asked in enumerate(json.loads((SAVED / f"v{version}-answers.json").read_bytes())[kind]):
        answer = ihh.query(net, asked["target"], asked["given"]).fillna(-1).to_numpy()
        expected = np.array(asked["answer"])
        np.testing.assert_allclose(answer[:, 0], expected[:, 0])
        if revised:  # the noise in a release's intervals is now worked out more closely
            assert (np.diff(revised[i]) <= 1.07 * np.diff(expected[:, 1:]) + 1e-5).all()
            expected[:, 1:] = revised[i]
        # The bounds come from draws, whose stream may change.
        assert (np.abs(answer - expected) <= 0.06 * np.diff(expected[:, 1:]) + 1e-5).all()
    if version == model_json.VERSION:
        assert json.loads(oracles.saved_text(net)) == json.loads(path.read_bytes())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not a whole ihh_er model"),
        (lambda text: "[]", "not a whole ihh_er model"),
        (lambda text: text.replace('"version": 5', '"version": 6'), "Upgrade"),
        (lambda text: text.replace('"counts": [', '"counts": [1, '), "shape"),
        (lambda text: text.replace('"counts": [', '"counts": [-', 1), "out of range"),
        (lambda text: text.replace('"seen"', '"other"'), "'seen' is missing"),
        (lambda text: text.replace('"parents": []', '"parents": ["Condition"]'), "cycle"),
        (lambda text: text.replace('"parents": []', '"parents": ["Ghost"]'), "damaged"),
    ],
)
def test_a_damaged_file_is_refused(write, er_net, damage, message):
    with pytest.raises(ihh.InputError, match=f"m.json: .*{message}"):
        ihh.load(write(damage(oracles.saved_text(er_net)), "m.json"))


@pytest.mark.parametrize(
    ("name", "key", "change", "message"),
    [
        ("x", "scatter", np.negative, "negative variance"),
        ("h", "counts", lambda counts: 2 * counts, "its completions count other rows"),
    ],
)
def test_statistics_that_no_rows_could_give_are_refused(write, name, key, change, message):
    saved = json.loads(
        oracles.saved_text(oracles.fit_normal(oracles.blanked(oracles.mixed_frame(0, 99), 0.1)))
    )
    parameters = next(column for column in saved["columns"] if column["name"] == name)["parameters"]
    parameters[key] = change(np.array(parameters[key])).tolist()
    with pytest.raises(ihh.InputError, match=f'm.json: The conditional of "{name}".*{message}'):
        ihh.load(write(json.dumps(saved), "m.json"))


@pytest.mark.parametrize("key", ["weights", "intercepts", "shape", "smooth", "low", "state"])
def test_a_damaged_regression_or_number_is_refused(write, key):
    text = re.sub(rf'("{key}": \[+)[^,\]]+, ', r"\1", oracles.saved_text(oracles.ward_network()))
    with pytest.raises(ihh.InputError, match=r"m\.json: .*(damaged|not valid)"):
        ihh.load(write(text, "m.json"))


def test_the_completions_of_a_sparse_table_take_under_a_byte_a_cell():
    net = many_labels()
    completions = json.loads(oracles.saved_text(net))["columns"][1]["completions"]
    assert len(json.dumps(completions)) < len(net.completions) * net.nodes["B"].cells


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [120, 119]},
        {"shape": [120, 121]},
        {"shape": [-1, 120]},
        {"type": "object"},
        {"packed": "AAAA"},
        {"packed": "not base64"},
        {"packed": None},
    ],
)
def test_a_damaged_packed_array_is_refused(write, change):
    saved = json.loads(oracles.saved_text(many_labels()))
    saved["columns"][1]["parameters"]["counts"] |= change
    with pytest.raises(ihh.InputError, match=r"m\.json: it is damaged"):
        ihh.load(write(json.dumps(saved), "m.json"))


def assert_same_tables(net, other):
    assert other.graph == net.graph
    for name in net.nodes:
        theirs = other.table(name)
        if theirs.index.nlevels > 1:
            theirs = theirs.reorder_levels(net.graph.parents(name)).loc[net.table(name).index]
        pd.testing.assert_frame_equal(theirs, net.table(name), atol=1e-6)


@pytest.mark.parametrize(
    ("seed", "suffix"), [(1, "bif"), (3, "bif"), (1, "bifxml"), (None, "bifxml")]
)
def test_pyagrum_and_pgmpy_read_what_we_write_and_we_theirs(tmp_path, seed, suffix):
    net = ihh.er.network() if seed is None else oracles.random_network(seed, sizes=(2, 3, 4))
    ours, theirs = str(tmp_path / f"ours.{suffix}"), str(tmp_path / f"theirs.{suffix}")
    ihh.save(net, ours)
    assert ihh.load(ours).families == net.families

    agrum = pyagrum.loadBN(ours)
    is_bif = suffix == "bif"
    model = (readwrite.BIFReader if is_bif else readwrite.XMLBIFReader)(ours).get_model()
    for name, node in net.nodes.items():
        labels = list(map(str, net.labels(name)))
        assert list(agrum.variable(name).labels()) == model.states[name] == labels
        for cell in np.ndindex(*node.shape, node.size):
            at = dict(zip(node.members, cell, strict=True))
            cpd = model.get_cpds(name)
            found = agrum.cpt(name)[at], cpd.values[tuple(at[v] for v in cpd.variables)]
            assert found == pytest.approx((net.probabilities(name)[cell],) * 2, abs=1e-7)

    pyagrum.saveBN(agrum, theirs)
    assert_same_tables(net, ihh.load(theirs))
    if seed is not None:  # pgmpy's writer puts underscores in labels with spaces
        (readwrite.BIFWriter if is_bif else readwrite.XMLBIFWriter)(model).write(theirs)
        assert_same_tables(net, ihh.load(theirs))


BIF = """
// a comment
network "two nodes" { property author = "none; really"; }
variable a { type discrete [2] { yes, no }; property position = (1, 2); }
variable b { type discrete[3] { <5, "5 to 12", 12+ }; }
probability ( a ) { table .2 .8; /* another */ }
probability ( b | a ) { %s }
"""


@pytest.mark.parametrize(
    "rows",
    [
        "(yes) .3333, .3333, .3333; (no) .5, .25, .25;",
        "(no) .5, .25, .25; (yes) .3333, .3333, .3333;",
        "default .3333, .3333, .3333; (no) .5, .25, .25;",
        "table .3333, .5, .3333, .25, .3333, .25;",
    ],
)
def test_bif_rows_are_placed_by_label_and_thirds_are_thirds(write, rows):
    net = ihh.load(write(BIF % rows, "m.bif"))
    assert net.labels("b") == ("<5", "5 to 12", "12+")
    np.testing.assert_allclose(net.table("b"), [[1 / 3] * 3, [0.5, 0.25, 0.25]], rtol=1e-12)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("(yes) 1, 0, 0; (no) .5, .6, 0;", r'"b", row \(no\) holds \[0.5, 0.6, 0.0\]'),
        ("(yes) 1, 0, 0; (no) 2, -1, 0;", r"row \(no\) holds"),
        ("(yes) 1, 0, 0;", r"row \(no\) is missing"),
        ("(yes) 1, 0, 0; (yes) 1, 0, 0;", "given twice"),
        ("(maybe) 1, 0, 0;", "one label of each parent"),
        ("(yes) 1, 0;", "2 numbers where it needs 3"),
        ("(yes) 1, x, 0;", "could not convert"),
        ("oops", "line 7: expected"),
        ("(yes) 1", "ends in the middle"),
    ],
)
def test_a_fault_in_a_bif_table_is_named(write, rows, message):
    with pytest.raises(ihh.InputError, match=f"m.bif: .*{message}"):
        ihh.load(write(BIF % rows, "m.bif"))


@pytest.mark.parametrize("content", ["", "<BIF>", "<html/>"])
def test_a_file_that_is_not_xmlbif_is_refused(write, content):
    with pytest.raises(ihh.InputError, match=r"m\.xmlbif"):
        ihh.load(write(content, "m.xmlbif"))


def test_a_format_that_cannot_carry_a_network_names_one_that_can(tmp_path):
    broken = ihh.fit(pd.DataFrame({"x": ["two\nlines"]}), "x")
    for net, name, message in [
        (ihh.er.network(), "m.bif", 'label "Entangled Antennas" of "Condition". Save as .xmlbif'),
        (ihh.fit(pd.DataFrame({"x": ["a"]}), "x"), "m.bif", "one label. Save as .xmlbif"),
        (broken, "m.xmlbif", "Save as .json"),
        (oracles.mixed_network(), "m.bif", 'continuous column "x". Save as .json'),
        (ihh.er.network(), "m.pkl", "ends in .json"),
    ]:
        with pytest.raises(ihh.InputError, match=message):
            ihh.save(net, tmp_path / name)
    assert not list(tmp_path.iterdir())
