import re

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.reporting.network.findings import edge_strengths, legible
from ihh_er.reporting.network.panels import plot
from ihh_er.tables.dataset import read_dataset
from ihh_er.tables.readers.sources import open_tables
from tests import oracles
from tests.reporting.pages import Page

LACKING = "Condition -> Antibiotics, Hospitalized; Day-of-Week -> Condition"


def dataset_of(net, frame):
    return read_dataset(open_tables(frame, net.spec, net.nodes), net.columns, net.spec)


def plot_of(net, name, frame):
    return plot(net, name, dataset_of(net, frame))


def test_a_missing_edge_comes_first_with_its_worth(er_frame, tmp_path):
    fits = [ihh.fit(er_frame, graph, prior=0) for graph in (None, LACKING)]
    worth = np.subtract(*(ihh.log_prob(net, er_frame).sum() for net in fits))
    expected = f"Net gain Hospitalized → Antibiotics (or the reverse) {worth:,.1f}"
    assert expected in Page(fits[1], er_frame, tmp_path).text
    assert "No missing link was found" in Page(fits[0], er_frame, tmp_path).text


def test_the_page_stands_alone_and_says_whom_it_is_for(er_net, er_frame, tmp_path):
    page = Page(er_net, er_frame, tmp_path)
    assert page.text.startswith("This page is made from the real data. It is only for those")
    assert "Not private" in page.text
    assert er_net.graph.factorization() in page.text
    assert not re.search(r'src=|url\(|href="[^#]|\bnan\b', page.source)
    private = Page(ihh.release(er_frame, 1.0), er_frame, tmp_path)
    assert re.search("Private: epsilon = 1 .* not this page", private.text)


def test_the_page_says_whether_its_intervals_allow_for_a_unit(er_frame, tmp_path):
    frame = er_frame[:400].assign(Person=np.arange(400) // 4)
    for unit, words in (("row", "each row to be a different person"), ("Person", "repeated units")):
        assert words in Page(ihh.fit(frame, spec={"unit": unit}), frame, tmp_path).text


def test_the_page_names_the_roots_that_the_fit_linked(er_frame, tmp_path):
    text = Page(
        ihh.fit(er_frame, "Condition, Hospitalized -> Antibiotics"), er_frame, tmp_path
    ).text
    assert re.search("go together in the data: (Condition and Hosp|Hospitalized and Cond)", text)
    assert "on no others" not in text


def test_an_entry_error_is_listed_first_by_its_line(er_frame, write, tmp_path):
    frame = er_frame.copy()
    frame.iloc[40, 2:] = ["Broken Limb", "No", "Yes"]
    path = write("Title\n\n" + frame.to_csv(index=False))
    text = Page(ihh.er.network(), path, tmp_path).text
    assert "1 impossible row The least likely is line 44" in text
    assert "Antibiotics 44 impossible Antibiotics = Yes" in text
    assert re.search(r"and \d+ more", text)


def test_markup_and_maths_appear_as_typed(tmp_path):
    frame = pd.DataFrame(
        {"<b>": ["<script>", "$x$", "{{ 1 }}"] * 9, "a&b": ['"><img>', "y", "y"] * 9}
    )
    page = Page(ihh.fit(frame, "<b> -> a&b"), frame, tmp_path)
    assert {"<script>", "$x$", "{{ 1 }}", '"><img>', "<b>"} <= set(page.texts)
    assert not page.tags & {"script", "img"}


def test_a_plot_has_the_datas_shares_and_the_models_intervals(er_net, er_frame):
    rows = er_frame[:500]
    (panel,) = plot_of(er_net, "Hospitalized", rows).panels
    fever, answer = (
        rows[rows["Condition"] == "High Fever"],
        ihh.query(er_net, "Hospitalized", by="Condition"),
    )
    expected = len(fever), fever["Hospitalized"].eq("Yes").mean(), *answer.loc["High Fever", "Yes"]
    assert (panel.lines[3].label, panel.lines[3][1:6]) == ("High Fever", pytest.approx(expected))


def test_a_continuous_plot_agrees_with_data_from_the_same_model():
    net, frame = oracles.mixed_network(), oracles.mixed_frame(0, 4_000)
    for name in "xyw":
        for line in plot_of(net, name, frame).panels[0].lines:
            assert line.lower < line.model < line.upper
            assert line.data == pytest.approx(line.model, abs=line.upper - line.lower)
            np.testing.assert_allclose(*line.quantiles, rtol=0.15, atol=0.3)


def test_a_rate_that_is_six_points_too_low_fails_by_name(tmp_path):
    def cohort(rate):
        rng = np.random.default_rng(0)
        died = np.where(rng.random(3_000) < rate, "Yes", "No")
        return pd.DataFrame({"Ward": rng.choice(list("ABC"), 3_000), "Died": died})

    failures = Page(ihh.fit(cohort(0.2), "Ward; Died"), cohort(0.26), tmp_path).failures
    assert list(failures) == ["Some shares are off"]
    assert failures["Some shares are off"].startswith("Died, ")
    assert "Ward" not in failures["Some shares are off"]


def test_the_detector_names_the_columns_of_a_broken_sum(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(100, 15, (1_500, 4)), columns=["Age", "HDL", "LDL", "Pulse"])
    frame = frame.assign(Total=frame["HDL"] + frame["LDL"]).round()
    failures = Page(ihh.fit(frame, "Age; Pulse; HDL; LDL -> Total"), frame, tmp_path).failures
    clues = re.search("mostly by (.*?)\\.", failures["Synthetic rows can be told from real ones"])
    assert set(clues[1].split("; ")) == {"HDL", "LDL", "Total"}
    assert "HDL and Total: real 0.6" in failures["Some pairs of columns are off"]


def test_blanks_in_one_group_are_not_taken_for_a_bad_fit(er_net, tmp_path):
    frame = oracles.visits(1, 3_000).iloc[:, 1:]
    frame.loc[frame["Condition"].isin(["High Fever", "Allergic Reaction"]), "Hospitalized"] = None
    frame.loc[::30, "Antibiotics"] = None
    as_state, filled = (Page(net, frame, tmp_path) for net in (ihh.fit(frame), ihh.er.network()))
    assert as_state.failures == filled.failures == {}
    assert "Not compared" not in as_state.text
    assert "Not compared: Hospitalized." in filled.text


def test_the_page_of_a_private_model_holds_no_real_row_or_rare_value(tmp_path):
    frame = ihh.example_export(1_000)[["Site", "Age", "Pulse"]]
    frame.loc[[7, 8], ["Site", "Pulse"]] = ["Lighthouse", 287]
    columns = {
        "Site": {"labels": ["North", "South", "Lighthouse"]},
        "Age": {"range": [0, 100], "step": 1},
        "Pulse": {"range": [0, 300], "step": 1},
    }
    net = ihh.release(frame, 1.0, {"columns": columns, "unit": "row"}, learn=True, delta=1e-9)
    page = Page(net, frame, tmp_path)
    assert "It has no real row, and no value that under 5 people hold" in page.text
    assert "North" in page.text
    assert not re.search(r"Lighthouse|\b287\b|least likely", page.text)
    assert "Lighthouse" in Page(ihh.fit(frame, "Site; Age; Pulse"), frame, tmp_path).text


def test_a_regressions_plot_agrees_with_the_data_that_it_was_fitted_to():
    net, frame = oracles.ward_network(), oracles.ward_frame(0, 3_000)
    for name in ("pulse", "admitted", "wait"):
        lines = [line for panel in plot_of(net, name, frame).panels for line in panel.lines]
        assert len(lines) >= 4
        for line in lines:
            assert line.lower < line.model < line.upper
            assert line.data == pytest.approx(line.model, abs=1.5 * (line.upper - line.lower))
    by_site = plot_of(net, "wait", frame).panels[0].lines
    assert [x.data for x in by_site] == pytest.approx(
        frame.groupby("site")["wait"].mean().dropna().tolist()
    )


def test_the_page_opens_with_the_strongest_link_and_folds_the_detail_away(
    er_net, er_frame, tmp_path
):
    page = Page(er_net, er_frame, tmp_path)
    shares = er_frame["Antibiotics"].eq("Yes").groupby(er_frame["Condition"]).mean()
    sentence = f"Antibiotics is Yes in {shares.max():.1%} where Condition is Allergic Reaction"
    sentence += ", against 0.0%"
    assert page.text.index(sentence) < page.text.index("How well the model fits")
    assert page.source.count("<details>") >= len(er_net.columns)


def test_a_dense_graph_is_drawn_with_each_columns_strongest_parent():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        (rng.random((1_000, 10)) < np.r_[0.5, [0.1] * 9]).cumsum(1) % 2
    ).add_prefix("c")
    net = ihh.fit(frame, {name: list(frame.columns[:i]) for i, name in enumerate(frame)}, prior=1)
    drawn = legible(net.graph, edge_strengths(net, dataset_of(net, frame)))
    assert drawn == ihh.Graph(" -> ".join(frame))


def test_bad_verdicts_look_bad_and_good_ones_do_not(tmp_path):
    frame = oracles.ward_frame(0, 3_000)
    good = Page(oracles.ward_network(), frame, tmp_path)
    assert "Synthetic rows pass for real ones" in good.text
    assert 'class="card bad"' not in good.source
    spec = {"blanks": "state", "roots": "independent"}
    bad = Page(ihh.fit(frame, "; ".join(frame), spec=spec), frame, tmp_path)
    assert {"Synthetic rows can be told from real ones", "Some pairs of columns are off"} < {
        *bad.failures
    }


def test_a_model_that_copies_its_rows_is_said_to(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(6, size=(300, 6))).add_prefix("c")
    everything = {name: list(frame.columns[:i]) for i, name in enumerate(frame)}
    copier = Page(ihh.fit(frame, everything, prior=0), frame, tmp_path)
    assert "Synthetic rows copy real ones" in copier.failures
    assert "No sign of copied rows" in Page(ihh.fit(frame, everything), frame, tmp_path).text


def test_a_link_between_numbers_that_the_graph_lacks_is_found(tmp_path):
    frame = oracles.ward_frame(0, 3_000)
    assert "No missing link" in Page(oracles.ward_network(), frame, tmp_path).text
    lacking = ihh.fit(frame, oracles.WARD.replace("site, age -> pulse", "site -> pulse"))
    assert re.search("strongest is (age → pulse|pulse → age)", Page(lacking, frame, tmp_path).text)


@pytest.mark.parametrize("rows", [1, 3, 400])
def test_any_size_of_mixed_file_with_blanks_has_a_report(tmp_path, rows):
    frame = pd.concat(
        [oracles.mixed_frame(0, 1), oracles.blanked(oracles.mixed_frame(1, rows - 1), 0.2)]
    )
    page = Page(oracles.mixed_network(), frame, tmp_path)
    assert "(lognormal, on a log scale)" in page.text
    assert not re.search(r"\bnan\b", page.source)


def test_the_books_file_shows_the_edge_that_is_left_out(public, tmp_path):
    path = public / "IHH-ER.csv"
    text = Page(ihh.fit(path, LACKING), path, tmp_path).text
    assert "Net gain Hospitalized → Antibiotics (or the reverse) 1,561.6" in text
    assert "No missing link was found" in Page(ihh.fit(path), path, tmp_path).text


def test_ktas_is_learned_fitted_and_reported_in_spite_of_its_blanks(public, ktas_spec, tmp_path):
    path = public / "ktas.csv"
    ktas_spec.write_text(ktas_spec.read_text("utf-8").replace("graph =", "# ="), "utf-8")
    graph = ihh.learn_graph(path, spec=ktas_spec)
    assert not graph.independent("KTAS_RN", "KTAS_expert")
    text = Page(ihh.learn(path, spec=ktas_spec), path, tmp_path).text
    assert "1,267 rows" in text
    assert "Share with Admitted" in text
