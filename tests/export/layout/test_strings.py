"""The list of the real texts that leave."""

import numpy as np
import pandas as pd
import pyreadstat

import ihh_er as ihh
from ihh_er.export.layout import real_strings


def test_labels_words_units_and_a_lookups_titles_are_listed_and_nothing_made_up(hospital, laid_out):
    rng = hospital.rng
    doses = np.char.add(rng.integers(1, 90, 450).astype(str), " mg")
    visits = hospital.visits.assign(
        visit_id=[f"VIS-{x}" for x in rng.permutation(90_000)[:450] + 10_000],
        code=["A00", *rng.choice(["J45", "I10"], 449)],
        doctor_id=rng.integers(7_000, 7_012, 450),
        dose=np.where(rng.random(450) < 0.05, "refused", doses),
        note=hospital.names(450, 6),
    )
    codes = pd.DataFrame({"code": ["A00", "I10", "J45"], "title": ["Cholera", "High BP", "Asthma"]})
    assert real_strings(laid_out({"visits": visits, "codes": codes}).layout) == {
        ("visits.csv", "visit_id"): ["VIS-"],
        ("visits.csv", "code"): ["I10", "J45"],
        ("visits.csv", "dose"): ["refused", "mg"],
        ("codes.csv", "code"): ["I10", "J45"],
        ("codes.csv", "title"): ["High BP", "Asthma"],
    }


def test_a_dictionarys_texts_are_listed(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"outcome": [1.0, 2.0] * 30}),
        tmp_path / "real.sav",
        column_labels=["Where to"],
        variable_value_labels={"outcome": {1: "Ward", 2: "Home", 3: "Died"}},
    )
    strings = real_strings(ihh.learn_export(tmp_path / "real.sav").layout)
    assert sorted(strings["real.sav", "outcome"]) == ["Died", "Home", "Ward", "Where to"]
