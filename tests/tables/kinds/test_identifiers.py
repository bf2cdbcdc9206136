import itertools
import string

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

RNG = np.random.default_rng(0)
WORDS = ["".join(letters) for letters in itertools.product("bdklmt", "aeiou", repeat=3)]
ICD10 = [f"{c}{i:02}.{j}" for i in range(100) for j in range(10) for c in string.ascii_uppercase]


def evenly(values, n=2_000):
    return RNG.choice(list(values), n)


def by_rank(values, n):
    """The value of rank k has a share proportional to 1 / k."""
    shares = 1 / np.arange(1, len(values) + 1)
    return RNG.choice(values, n, p=shares / shares.sum())


def long_numbers(n):
    return RNG.integers(10**5, 10**8, n)


CODES = {
    "diag": [*evenly(range(100, 1_000), 597), "V57", "V58", "E909"],
    "diag_2": [*(f"{x:.2f}" for x in RNG.uniform(100, 999, 150).repeat(3)), "V57.89"],
    "icd": by_rank(ICD10[:3_000], 20_000),
    "dx": evenly(ICD10[:3_000], 9_000),
    "clinic_name": evenly(f"clinic {i}" for i in range(30)),
    "Drug Name": by_rank(WORDS[:1_500], 20_000),
    "site_id": evenly(range(1, 26)),
    "discharge_disposition_id": by_rank([f"c{i}" for i in range(26)], 2_000),
    "snomed": evenly(long_numbers(40)),
    "zip": evenly(RNG.integers(10_000, 15_000, 60)),
    "Phone": evenly(["Yes", "No"]),
    "Subject": evenly(range(20)),
}
MEASUREMENTS = {
    "Body Mass Index": evenly(range(15, 50)),
    "fluid": RNG.normal(900, 100, 2_000).round(),
    "platelets": RNG.normal(250, 60, 2_000).round() * 1_000,
    "charges": RNG.lognormal(11, 1, 5_000).round(),
    "income": [round(x, RNG.choice([0, -2, -3])) for x in RNG.lognormal(11, 0.5, 2_000)],
    "number_of_visits": evenly(range(40)),
}
PERSONAL = {
    "RANDID": long_numbers(200).repeat(3),
    "pnr": long_numbers(900).repeat(RNG.choice([1, 1, 1, 2, 6], 900)),
    "pseudonym": long_numbers(300).repeat(30),
    "patient_nbr": np.arange(100).repeat(30),
    "stay_id": np.arange(300).repeat(2),
    "who": np.repeat([f"P{i:03}" for i in range(300)], 3),
    "seen by": np.repeat(WORDS[:300], 3),
    "FirstName": by_rank(WORDS[:200], 5_000),
    "patient_name": evenly(WORDS[:8]),
    "MRN": evenly(range(50)),
    "Home address": evenly(WORDS[:40]),
    "reach": evenly(f"{word}@example.org" for word in WORDS[:15]),
    "call": np.repeat([f"(202) 555-01{i:02}" for i in range(40)], 3),
}
NOTES = {
    "complaint": by_rank([f"{word} pain" for word in WORDS], 2_000),
    "remark": ["none"] * 5_000 + [f"was sent home with {word}" for word in WORDS[:100]],
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "categorical") for name in CODES),
        *((name, "continuous") for name in MEASUREMENTS),
        *((name, "identifier") for name in PERSONAL),
        *((name, "free text") for name in NOTES),
    ],
)
def test_codes_and_measurements_are_modelled_and_personal_values_are_not(write, name, kind):
    frame = pd.DataFrame({name: (CODES | MEASUREMENTS | PERSONAL | NOTES)[name]})
    for data in (frame, write(frame.to_csv(index=False))):
        assert ihh.inspect(data).loc[name, "kind"] == kind


def test_a_column_may_have_tens_of_thousands_of_codes(write):
    path = write("icd\n" + "\n".join(ICD10 * 8))
    assert ihh.fit(path, "icd").counts("icd").iloc[0].to_dict() == dict.fromkeys(ICD10, 8)
