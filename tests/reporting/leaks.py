"""Generated exports in which a few people have something of their own.

leaky/ has the model of each that was saved before the gate, by commit 8d04651, gzipped.
"""

import numpy as np
import pandas as pd


def one_patient_with_hiv(rng):
    rows = pd.DataFrame({f"Q{i}": rng.choice(["yes", "no"], 400) for i in range(4)})
    rows.insert(0, "Diagnosis", ["HIV", *rng.choice(["Flu", "Gout", "Asthma"], 399)])
    return rows


def one_dose(rng):
    doses = [37.25, *rng.choice([10, 20, 50, 100], 299)]
    return pd.DataFrame({"Ward": rng.choice(list("AB"), 300), "Dose": doses})


def one_patients_charge(rng):
    patients = np.append([0] * 6, rng.integers(1, 150, 400))
    charges = np.append([1234.56] * 6, rng.uniform(100, 3_000, 400).round(2))
    return pd.DataFrame({"Patient ID": [f"P{x:05}" for x in patients], "Charge": charges})


def incomes(rng):
    return pd.DataFrame({"Income": rng.lognormal(10, 1, 200).round(2)})


def three_priests(rng):
    jobs = ["Priest"] * 6 + [*rng.choice(["Clerk", "Driver", "Nurse", "Cook"], 1_994)]
    illness = rng.choice(["Flu", "Gout", "Asthma", "Syphilis"], 2_000, p=[0.5, 0.3, 0.195, 0.005])
    illness[:6] = ["Syphilis"] * 3 + ["Flu"] * 3
    return pd.DataFrame({"Job": jobs, "Illness": illness})


def twins(rng):
    days = rng.integers(3_650, size=280)
    births = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.append(days, days[:20]), "D")
    return pd.DataFrame({"Born": births.strftime("%Y-%m-%d"), "Sex": rng.choice(list("FM"), 300)})


def a_wards_note(rng):
    wards = ["W1", "W2", "W3", "W4"]
    notes = ["Closed in May", "Mrs Edith Crane in bed 4 has MRSA", "New roof", "Repainted"]
    names = ["Cardiology", "Surgery", "Oncology", "Maternity"]
    return {
        "stays": pd.DataFrame(
            {"Ward code": rng.choice(wards, 200), "Sex": rng.choice(list("FM"), 200)}
        ),
        "wards": pd.DataFrame({"Ward code": wards, "Title": names, "Note": notes}),
    }


def doctors_names(rng):
    names = ["Dr Anna Smith", "Dr Peter Jones", "Dr Maria Garcia", "Dr John Brown"]
    return pd.DataFrame({"Arzt": rng.choice(names, 200), "Sex": rng.choice(list("FM"), 200)})


def rows_of(make):
    return make(np.random.default_rng(0))
