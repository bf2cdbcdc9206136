"""Answers about the rare and the extreme, against the rows and the rule that made them."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density

import ihh_er as ihh
from ihh_er.regression.exceptions import Runs
from ihh_er.regression.screen import _sums_in_runs
from tests import oracles


def visits(seed, n):
    """A generator, and a frame with an age that nothing depends on."""
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame({"Age": rng.integers(18, 90, n)})


def yes_no(rng, chance):
    return np.where(rng.random(len(chance)) < chance, "Yes", "No")


def modelled(how, frame, graph):
    return ihh.learn(frame) if how == "learn" else ihh.fit(frame, graph)


def holds(answer, truth):
    return answer["lower"] <= truth <= answer["upper"]


def arrests(seed, n=20_000):
    rng, frame = visits(seed, n)
    frame["Dx"] = rng.choice([f"Dx {i}" for i in range(249)], n)
    frame.loc[:49, "Dx"] = "Arrest"
    return frame.assign(Died=yes_no(rng, np.where(frame["Dx"] == "Arrest", 0.9, 0.02)))


@pytest.mark.parametrize("how", ["fit", "learn"])
@pytest.mark.parametrize("columns", [["Age", "Dx", "Died"], ["Dx", "Died"]])
def test_a_rare_diagnosis_has_its_own_mortality(how, columns):
    frame = arrests(0)[columns]
    net = modelled(how, frame, {"Died": columns[:-1]})
    answer = ihh.query(net, "Died", {"Dx": "Arrest"}).loc["Yes"]
    assert answer["probability"] == pytest.approx((frame["Died"][:50] == "Yes").mean(), abs=0.03)
    assert holds(answer, 0.9)
    assert answer["upper"] - answer["lower"] < 0.25
    assert holds(ihh.query(net, "Died", {"Dx": "Dx 7"}).loc["Yes"], 0.02)


def test_a_label_too_rare_for_a_feature_is_shrunk_and_as_unsure_as_its_like():
    rng, frame = visits(0, 30_000)
    rates = 1 / (1 + np.exp(rng.normal(1.5, 0.5, 600)))
    code = rng.integers(600, size=len(frame))
    frame = frame.assign(Dx=[f"Dx {i}" for i in code], Died=yes_no(rng, rates[code]))
    answer = ihh.query(ihh.fit(frame, "Dx, Age -> Died"), "Died", by="Dx").xs("Yes", level=1)
    rarest = frame["Dx"].value_counts().index[250:]
    answer, truth = answer.loc[rarest], rates[rarest.str[3:].astype(int)]
    assert 0.9 <= ((answer["lower"] <= truth) & (truth <= answer["upper"])).mean() <= 0.99
    assert np.corrcoef(answer["probability"], truth)[0, 1] > 0.7


@pytest.mark.parametrize("how", ["fit", "learn"])
def test_a_rare_diagnosis_of_women_is_not_drawn_for_men(how):
    rng, frame = visits(0, 20_000)
    frame["Sex"], frame["Dx"] = (
        rng.choice(x, 20_000) for x in (["F", "M"], [f"Dx {i}" for i in range(99)])
    )
    frame.loc[:119, ["Sex", "Dx"]] = "F", "Ectopic"
    net = modelled(how, frame, "Sex, Age -> Dx")
    assert ihh.query(net, "Sex", {"Dx": "Ectopic"}, level=None)["probability"]["M"] < 0.03


def test_codes_with_one_prefix_share_an_effect():
    rng, n = np.random.default_rng(0), 40_000
    sex, codes = rng.choice(["F", "M"], n), np.arange(200, 900)
    frame, is_obstetric = pd.DataFrame({"Sex": sex}), (codes >= 630) & (codes < 680)
    for name in ("Dx1", "Dx2"):
        shares = rng.lognormal(0, 1, 700) * np.where(is_obstetric, 0.07, 1)
        of_women, of_men = (
            rng.choice(codes, n, p=x / x.sum()) for x in (shares, shares * ~is_obstetric)
        )
        drawn = np.where(sex == "F", of_women, of_men)
        frame[name] = [f"{code}.0" if code < 850 else f"V{code}" for code in drawn]
    rows = oracles.synthetic(ihh.learn(frame), 100_000)
    for name in ("Dx1", "Dx2"):
        is_inside = rows[name].astype(str).str.match("6[3-7]")
        assert is_inside.sum() > 100
        assert (rows["Sex"][is_inside] == "M").mean() < 0.1


def potassium(seed, n=10_000):
    rng, frame = visits(seed, n)
    frame["K"] = rng.normal(4.2, 0.6, n).round(1)
    return frame.assign(Admitted=yes_no(rng, np.where(frame["K"] >= 5.7, 0.95, 0.2)))


@pytest.mark.parametrize("how", ["fit", "learn"])
def test_a_threshold_in_the_tail_is_a_step(how):
    hits = []
    for seed in range(6):
        frame = potassium(seed)
        net = modelled(how, frame, "K, Age -> Admitted")
        high, below = (
            ihh.query(net, "Admitted", {"K": x}).loc["Yes"] for x in (">=5.7", "[5.4, 5.7)")
        )
        observed = (frame["Admitted"][frame["K"] >= 5.7] == "Yes").mean()
        assert high["probability"] == pytest.approx(observed, abs=0.03)
        hits += [holds(high, 0.95), holds(below, 0.2)]
    assert sum(hits) >= 10


def test_an_interaction_in_a_small_group_is_within_its_interval():
    hits = 0
    for seed in range(20):
        rng, frame = visits(seed, 10_000)
        frame["Renal"], frame["Drug"] = (yes_no(rng, np.full(10_000, x)) for x in (0.02, 0.3))
        has_both = (frame["Renal"] == "Yes") & (frame["Drug"] == "Yes")
        frame["Bleed"] = yes_no(rng, np.where(has_both, 0.3, 0.08))
        net = ihh.fit(frame, "Age, Renal, Drug -> Bleed")
        answer = ihh.compare(net, "Bleed", by="Drug", given={"Renal": "Yes"})
        hits += holds(answer.loc["Yes", "Yes", "ratio"], 3.75)
    assert hits >= 15


@pytest.mark.parametrize("cause", ["label", "number"])
@pytest.mark.parametrize("has_age", [True, False])
def test_an_effect_that_changes_sign_between_groups_is_learned(cause, has_age):
    rng, frame = visits(0, 6_000)
    group, dose = rng.choice(["A", "B"], 6_000), rng.integers(100, size=6_000)
    chance = 0.5 + np.where(group == "A", 0.15, -0.15) * np.where(dose >= 50, 1, -1)
    high = ">=50" if cause == "number" else "Yes"
    dose = dose if cause == "number" else np.where(dose >= 50, "Yes", "No")
    frame = frame.assign(Group=group, Dose=dose, Better=yes_no(rng, chance))
    net = ihh.learn(frame if has_age else frame.drop(columns="Age"))
    answer = ihh.query(net, "Better", {"Dose": high}, by="Group").xs("Yes", level=1)
    np.testing.assert_allclose(answer["probability"], [0.65, 0.35], atol=0.04)


def follow_ups(n=4_000):
    rng = np.random.default_rng(0)
    stay, died = np.ceil(rng.lognormal(2.4, 0.8, n)), rng.random(n) < 0.236
    followed = np.where(died, stay, stay + np.ceil(rng.lognormal(4.5, 1.5, n)))
    return pd.DataFrame({"Stay": stay, "Followup": followed, "Died": np.where(died, "Yes", "No")})


@pytest.mark.parametrize("how", ["fit", "learn"])
def test_two_numbers_that_are_equal_for_the_dead_keep_the_mortality(how):
    frame = follow_ups()
    net = modelled(how, frame, "Stay -> Followup; Stay, Followup -> Died")
    answer = ihh.query(net, "Died", level=None)["probability"]["Yes"]
    assert answer == pytest.approx((frame["Died"] == "Yes").mean(), abs=0.007)
    rows = oracles.synthetic(net)
    assert (rows["Followup"] < 0.8 * rows["Stay"]).mean() < 0.002


@pytest.mark.parametrize(("how", "n"), [("fit", 3_000), ("learn", 3_000), ("learn", 900)])
def test_one_column_of_results_keeps_each_tests_own_scale(how, n):
    rng = np.random.default_rng(0)
    scales = {
        "pH": (7.4, 0.04, 2),
        "Sodium": (139, 4, 0),
        "Potassium": (4.2, 0.5, 1),
        "WBC": (9, 3, 1) if n > 1_000 else (14, 1.5, 1),  # among the pHs, or beyond them
        "Glucose": (120, 30, 0),
    }
    test = rng.choice(list(scales), n)
    result = [round(rng.normal(*scales[x][:2]), scales[x][2]) for x in test]
    frame = pd.DataFrame({"Test": test, "Result": result})
    answer = ihh.query(modelled(how, frame, "Test -> Result"), "Result", by="Test", level=None)
    ratios = answer["value"].xs("sd", level=1) / frame.groupby("Test")["Result"].std()
    assert ratios.between(0.5, 2).all()


def test_noise_gets_no_exception_and_no_edge():
    exceptions = edges = 0
    for seed in range(10):
        rng, frame = visits(seed, 3_000)
        frame["Dx"], frame["Wait"] = (
            rng.choice([f"Dx {i}" for i in range(40)], 3_000),
            rng.lognormal(3, 1, 3_000).round(),
        )
        frame["Rare"] = yes_no(rng, np.full(3_000, 0.01))
        net = ihh.fit(frame, "Age, Dx -> Wait, Rare")
        exceptions += sum(len(net.families[x].model.exceptions) for x in ("Wait", "Rare"))
        edges += len(ihh.learn(frame).graph.edges)
    assert exceptions <= 2
    assert edges <= 1


def test_exceptions_and_comparisons_are_in_the_numpyro_model_and_in_the_file(tmp_path):
    frame = follow_ups()
    net = ihh.fit(frame, "Stay -> Followup; Stay, Followup -> Died")
    assert net.families["Followup"].model.design.exceptions
    assert net.families["Died"].model.design.comparisons
    ihh.save(net, tmp_path / "m.json")
    assert ihh.load(tmp_path / "m.json") == net

    rows, model = ihh.encode(net, frame[:200]), ihh.numpyro_model(net)
    fitted = net.families["Followup"].model.coefficients._asdict()
    for params in (None, {f"Followup.{name}": value for name, value in fitted.items()}):
        total = jax.jit(lambda x: log_density(model, (rows,), {"params": x}, {})[0])(params)
        assert total == pytest.approx(ihh.log_prob(net, frame[:200]).sum(), rel=1e-4)


@pytest.mark.parametrize("states", [1, 2, 3, 8, 13, 256])
def test_the_screens_sums_by_halving_are_those_of_each_run(states):
    table = np.random.default_rng(states).random((3, states))
    expected = [table[:, a:b].sum(1) for a, b in zip(*Runs.of(states), strict=True)]
    assert np.allclose(_sums_in_runs(table), np.transpose(expected), rtol=1e-5)
