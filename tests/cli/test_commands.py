import io
import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from ihh_er.cli import commands
from tests import oracles

DEMO = oracles.ROOT / "data" / "er_visits.csv"


@pytest.fixture
def model(run):
    run("fit", DEMO, "-o", "model.json")
    return "model.json"


def test_the_demo_file_is_the_samplers_own_at_the_stated_seed(run):
    drawn = run("sample", "-n", 10_000, "--seed", 0, "--id", "Patient ID").out
    assert drawn.splitlines() == DEMO.read_text().splitlines()


def test_fit_prints_the_rows_and_tables_and_saves_the_model(run):
    printed = run("fit", DEMO, DEMO, "--prior", 0, "-o", "m.json").out
    assert "Read 20,000 rows" in printed
    assert "p(Antibiotics | Condition, Hospitalized)" in printed
    assert ihh.load("m.json") == ihh.fit([DEMO, DEMO], prior=0)


def test_sample_writes_distinct_blocks_under_the_evidence(run, monkeypatch):
    monkeypatch.setattr(commands, "_BLOCK_CELLS", 400)
    run("sample", "-n", 250, "--given", "day of week=Sat,Sun", "--id", "i", "-o", "rows.parquet")
    rows = pd.read_parquet("rows.parquet")
    assert rows["i"].tolist() == list(range(250))
    assert set(rows["Day-of-Week"]) == {"Saturday", "Sunday"}
    assert rows["Condition"][:100].tolist() != rows["Condition"][100:200].tolist()
    assert run("sample", "-n", 0).out == "Day-of-Week,Condition,Hospitalized,Antibiotics\n"


def test_score_prints_the_total_and_writes_each_row(run, model):
    printed = run("score", model, DEMO, "-o", "scores.csv").out
    expected, written = ihh.log_prob(ihh.load(model), DEMO), pd.read_csv("scores.csv")
    assert f"10,000 rows: total log-probability {expected.sum():.4f}" in printed
    assert run("score", model, DEMO).out == printed
    np.testing.assert_allclose(written.pop("log_prob"), expected)
    pd.testing.assert_frame_equal(written, pd.read_csv(DEMO))


def test_predict_writes_a_column_per_label_and_tells_what_was_absent(run, model, write):
    printed = run("predict", model, "hospitalized", write("Condition,Bay\nHigh Fever,1\n\n,2\n"))
    found = pd.read_csv(io.StringIO(printed.out))["P(Hospitalized=Yes)"]
    answers = [
        ihh.query(ihh.load(model), "Hospitalized", g) for g in ({"Condition": "High Fever"}, {})
    ]
    np.testing.assert_allclose(found, [answer["probability"]["Yes"] for answer in answers])
    assert 'lacks "Day-of-Week", "Antibiotics"' in printed.err
    assert "Skipped 1 empty row" in printed.err


def test_query_prints_the_same_answer_as_a_table_and_as_json(run, model):
    question = ["query", model, "Antibiotics", "--do", "Hospitalized=Y", "--by", "Condition"]
    expected = ihh.query(ihh.load(model), "Antibiotics", do={"Hospitalized": "Yes"}, by="Condition")
    printed, parsed = run(*question).out, json.loads(run(*question, "--json").out)
    assert parsed["answer"][3] == {
        "labels": {"Condition": "Allergic Reaction", "Antibiotics": "Yes"},
        **expected.iloc[3],
    }
    assert f"{expected.iloc[3, 1]:.6f}" in printed
    assert 'No data reached the row (Condition = "Entangled Antennas"' in parsed["notes"][0]
    assert parsed["notes"][0] in printed


def test_a_label_may_hold_commas_and_equals_signs(run):
    ihh.save(
        ihh.fit(pd.DataFrame({"x": [">=7, high", "low"], "y": [1, 2]}), "x -> y", prior=0), "m.xml"
    )
    answer = json.loads(run("query", "m.xml", "y", "--given", "x=>=7, high", "--json").out)
    assert answer["answer"][0] == {
        "labels": {"y": 1},
        "probability": 1,
        "lower": None,
        "upper": None,
    }
    assert "no interval" in run("query", "m.xml", "y").out


def test_learn_prints_a_graph_that_fit_accepts_and_each_edges_support(run, write):
    spec = write('tiers = ["Hospitalized", "Antibiotics"]', "s.toml")
    *rest, graph = run("learn", DEMO, "--spec", spec).out.splitlines()
    assert rest[0] == "Found 4 edges among 4 columns, in 10,000 rows."
    assert ihh.Graph(graph) == ihh.er.network().graph
    run("fit", DEMO, "--graph", graph)
    assert "Left out: Patient ID (identifier)." in rest
    line = next(line for line in rest if line.startswith("Day-of-Week -> Condition"))
    fits = [
        ihh.fit(DEMO, graph, spec={"roots": "independent"}, prior=0)
        for graph in ("Day-of-Week -> Condition", "Day-of-Week; Condition")
    ]
    support = np.subtract(*(ihh.log_prob(net, DEMO).sum() for net in fits)) - 12 * np.log(10_000)
    assert line.endswith(f" {support:.1f}")
    assert any(x.startswith("Hospitalized -> Antibiotics") and x.endswith("+") for x in rest)
    assert rest[-4] == "The data does not say which way an edge with no mark points."
    assert rest[-3].startswith("+ The spec")


def test_a_small_sample_of_a_learned_model_loads_no_jax_and_follows_the_model(tmp_path):
    net = ihh.learn(ihh.example_export(1_000))
    ihh.save(net, tmp_path / "model.json")
    script = (
        "import sys; from ihh_er.cli.main import main\n"
        "for seed, out in ('1a', '1b', '2c'):\n"
        "    main(['sample', 'model.json', '-n', '20000', '--seed', seed, '-o', out + '.csv'])\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    first, again, other = ((tmp_path / f"{name}.csv").read_bytes() for name in "abc")
    assert first == again != other
    drawn = ihh.encode(net, tmp_path / "a.csv")
    for name, expected in ihh.sample(jax.random.key(0), net, 20_000).items():
        pair = (np.nan_to_num(np.asarray(x, np.float32), nan=-1) for x in (drawn[name], expected))
        assert stats.ks_2samp(*pair).pvalue > 1e-4, name


def test_inspect_prints_a_line_per_column(run):
    lines = run("inspect", DEMO).out.splitlines()
    assert lines[1].split()[:3] == ["Patient", "ID", "identifier"]
    assert lines[4].endswith('"No", "Yes"')


def test_release_writes_a_private_model_and_has_no_default_epsilon(run):
    assert run("release", DEMO, "--epsilon", 1, "-o", "p.json").out.startswith("Private: ")
    assert ihh.load("p.json").privacy.epsilon == 1
    with pytest.raises(SystemExit, match="2"):
        run("release", DEMO, "-o", "p.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv"], "absent.csv does not exist"),
        (["fit", DEMO, "--graph", "A -> B -> A"], "cycle"),
        (["fit", DEMO, "--spec", "absent.toml"], "cannot read the spec"),
        (["score", "absent.json", DEMO], "cannot read it"),
        (["score", DEMO, "model.json"], "ends in .json"),
        (["sample", "model.json", "-n", 1, "-o", "model.json"], "also an input"),
        (["sample", "-n", 1, "-o", "rows.xlsx"], "written to .csv"),
        (["sample", "-n", -1], "0 or more"),
        (["query", "model.json", "Condition", "--given", "Monday"], "COL=VALUE"),
        (["query", "model.json", "Condition", "--given", "Hospitalized=Maybe"], "2 labels"),
        (["release", DEMO, "--epsilon", 1, "-o", "p.xmlbif"], "only .json"),
    ],
)
def test_bad_input_prints_a_few_lines_and_exits_with_2(run, model, arguments, message):
    printed = run(*arguments, status=2)
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
