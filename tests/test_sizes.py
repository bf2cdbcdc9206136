"""Each verb on both sides of the sizes at which it takes a sample, a block or a sketch."""

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests import oracles, planted
from tests.privacy.recorder import record

KEY = jax.random.key(0)
LONG = pytest.mark.study
SIZES = [
    (3_000, "shuffled"),
    (48_000, "sorted"),
    pytest.param(48_000, "periodic", marks=LONG),
    pytest.param(160_000, "shuffled", marks=LONG),
    pytest.param(160_000, "sorted", marks=LONG),
    pytest.param(160_000, "periodic", marks=LONG),
]
CODE_BOOK = {
    "day": {"range": [0, 364], "step": 1},
    "age": {"range": [0, 99], "step": 1},
    "ward": {"labels": [*"ABCDEFGH", "burns"]},
    **{name: {"labels": ["no", "yes"]} for name in ("flu", "died", "graft")},
}


@pytest.mark.parametrize(("n", "order"), SIZES)
def test_learn_keeps_every_link(n, order):
    real = planted.visits(n, order)
    assert planted.lost_links(oracles.synthetic(ihh.learn(real), 100_000), real) == []


@pytest.mark.parametrize(("n", "order"), SIZES)
def test_fit_keeps_every_link(n, order):
    real = planted.visits(n, order)
    assert planted.lost_links(oracles.synthetic(ihh.fit(real, planted.GRAPH), 100_000), real) == []


@pytest.mark.parametrize("n", [8_000, 160_000])
def test_a_rare_labels_effect_on_a_number_is_found_in_the_last_rows(n):
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"ward": rng.choice([f"ward {i}" for i in range(50)], n)})
    real.loc[n - 40 :, "ward"] = "burns"
    real["stay"] = rng.normal(5 + 1.5 * real["ward"].eq("burns")).round(1)
    net = ihh.learn(real, tiers=["ward", "stay"])
    rows = oracles.synthetic(net, 2_000, given={"ward": "burns"})
    assert rows["stay"].mean() == pytest.approx(real["stay"][-40:].mean(), abs=0.6)


@pytest.mark.parametrize("n", [2_000, pytest.param(120_000, marks=LONG)])
def test_a_regression_has_the_errors_of_all_its_rows_whether_fitted_or_updated(n):
    """Nearly every row has its own parents' states, so that a large fit works from sketches."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, n)).round(2)
    died = rng.random(n) < 1 / (1 + np.exp(2 - x[0] - x[1] / 2 + x[2] / 2))
    real = pd.DataFrame({"a": x[0], "b": x[1], "c": x[2], "died": np.where(died, "yes", "no")})
    graph, spec = "a, b, c -> died", {"roots": "independent"}
    half = ihh.fit(real[: n // 2], graph, spec=spec)
    later = real[n // 2 :].sort_values(["died", "a"])
    error = np.sqrt(died.mean() * (1 - died.mean()) / n)
    for net in (
        ihh.fit(real.sort_values(["died", "a"]), graph, spec=spec),
        ihh.update(half, later),
    ):
        share, lower, upper = ihh.query(net, "died").loc["yes"]
        assert share == pytest.approx(died.mean(), abs=3 * error)
        assert (upper - lower) / (2 * 1.96) == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize("n", [3_000, 140_000])
@pytest.mark.parametrize("as_file", [False, True], ids=["frame", "csv"])
def test_tables_scores_and_predictions_are_those_of_the_counts(n, as_file, write):
    real = planted.visits(n, "sorted")[["ward", "flu", "graft"]]
    data = write(real.to_csv(index=False)) if as_file else real
    graph = "ward -> flu; ward, flu -> graft"
    net = ihh.fit(data, graph, prior=0)
    alike = real.groupby(list(real))["ward"].transform("size")
    grafts = real["graft"].eq("yes").groupby([real["ward"], real["flu"]]).transform("mean")

    np.testing.assert_allclose(ihh.log_prob(net, data), np.log(alike / n), rtol=1e-6)
    np.testing.assert_allclose(ihh.log_prob(net, ihh.encode(net, real)), np.log(alike / n), 1e-5)
    np.testing.assert_allclose(ihh.predict(net, "graft", data)["yes"], grafts, atol=1e-9)
    earlier = real[real["ward"] != "burns"].sample(1_000, random_state=0)
    first = ihh.fit(earlier, graph, prior=0)
    expected = ihh.fit([earlier, real], graph, prior=0)
    assert ihh.update(first, data).families == expected.families


@pytest.mark.parametrize("n", [3_000, pytest.param(140_000, marks=LONG)])
def test_a_row_with_blanks_scores_the_same_in_any_number_of_rows(n):
    net, rows = ihh.fit(planted.visits(3_000), planted.GRAPH), planted.visits(n, "sorted")
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)
    some = np.linspace(0, n - 1, 12).astype(int)
    alone = [ihh.log_prob(net, rows.iloc[[i]]).item() for i in some]
    np.testing.assert_allclose(ihh.log_prob(net, rows)[some], alone, rtol=1e-5)
    alone = pd.concat([ihh.predict(net, "drug", rows.iloc[[i]]) for i in some])
    np.testing.assert_allclose(ihh.predict(net, "drug", rows).iloc[some], alone, atol=1e-5)


@pytest.mark.parametrize("people", [300, 25_000, pytest.param(400_000, marks=LONG)])
@pytest.mark.parametrize("verb", ["fit", "update"])
def test_patients_who_return_only_in_a_later_wave_count_once(people, verb):
    sick = np.random.default_rng(0).random(people) < 0.3
    wave = pd.DataFrame({"Patient ID": 10**6 + np.arange(people), "sick": sick})
    waves = [wave] * 4 if people < 1_000 else pd.concat([wave] * 4)
    start = ihh.fit(wave[["sick"]][:10], "sick")
    net = ihh.fit(waves, "sick") if verb == "fit" else ihh.update(start, waves)
    _, lower, upper = ihh.query(net, "sick").loc[True]
    assert upper - lower == pytest.approx(2 * 1.96 * sick.std() / np.sqrt(people), rel=0.1)


@pytest.mark.parametrize("n", [3_000, 70_000])
def test_inspect_judges_a_number_by_its_last_rows_too(n):
    rng = np.random.default_rng(0)
    amounts = 1 + rng.permutation(n) / 8
    ends = {
        "coded": [-9, -9],
        "signed": [-2.5, -1],
        "long tail": [60_000.5, 99_999],
        "censored": ["<0.5", 1.5],
        "blank": ["NA", ""],
    }
    rows = pd.DataFrame({name: [*amounts, *end] for name, end in ends.items()}).astype(str)
    found = ihh.inspect(rows)
    assert set(found["kind"]) == {"continuous"}
    assert found["note"].tolist() == [
        'missing codes? "-9.0" in 2 rows',
        "",
        "",
        'censored at "<0.5"',
        "",
    ]
    assert found["blanks"].tolist() == [0, 0, 0, 0, 2]


@LONG
@pytest.mark.parametrize("n", [20_000, 500_000])
@pytest.mark.parametrize("given", [[], ["--given", "graft=yes"]], ids=["all", "given"])
def test_the_command_draws_the_models_rows_in_every_block(n, given, run):
    real = planted.visits(20_000)
    ihh.save(ihh.fit(real, planted.GRAPH), "model.json")
    run("sample", "model.json", "-n", n, "--seed", 0, "--id", "row", "-o", "out.parquet", *given)
    rows = pd.read_parquet("out.parquet")
    assert np.array_equal(rows.pop("row"), np.arange(n))
    assert rows.duplicated().mean() < 0.25  # a block that came twice would make it over half
    real = real[real["graft"] == "yes"] if given else real
    assert planted.lost_links(rows[:10_000], real) == []
    assert planted.lost_links(rows[-10_000:], real) == []


@LONG
@pytest.mark.parametrize("n", [8_000, 70_000])
@pytest.mark.parametrize("verb", ["release", "release with learn", "release_export"])
def test_a_release_with_little_noise_keeps_the_links_of_a_sorted_file(n, verb, monkeypatch):
    record(monkeypatch, seed=0)
    real, spec = planted.visits(n, "sorted"), {"unit": "row", "columns": CODE_BOOK}
    if verb == "release_export":
        model = ihh.release_export(real[list(CODE_BOOK)], 20.0, spec, delta=1e-6)
        (rows,) = ihh.synthesize(KEY, model, 100_000).values()
    elif verb == "release":
        spec["graph"] = "day -> flu; age -> died; ward -> graft"
        rows = oracles.synthetic(ihh.release(real, 20.0, spec), 100_000)
    else:
        rows = oracles.synthetic(ihh.release(real, 20.0, spec, learn=True, delta=1e-6), 100_000)
    ours, theirs = (planted.groups(x.assign(eye="", drug="", pressure=0)) for x in (rows, real))
    for link, reach in {"season": 0.02, "U shape": 0.03, "rare label": 0.1}.items():
        assert ours[link].mean() == pytest.approx(theirs[link].mean(), abs=reach), link
