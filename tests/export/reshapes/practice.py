"""A made-up veterinary practice whose story crosses its tables, and small tables of one shape.

Its codes have no dots, its rows are shuffled, its assays have dates but no times, and a treatment
is given several times in one stay.
"""

import numpy as np
import pandas as pd

THYROID, WORMS = "K7710", "P2204"
UNITS = {"T4": "nmol/L", "ALT": "U/L", "Urea": "mmol/L", "Bile": "umol/L", "Lead": "ug/dL"}


def dates(days):
    return (pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")


def practice(n, seed=0, codes=60):
    rng = np.random.default_rng(seed)

    def chance(p, size):
        return rng.random(size) < p

    pets, is_ill = 40_000 + rng.permutation(9 * n)[:n], chance(0.25, n)
    liver = rng.normal(4, 0.5, n)
    pet = np.arange(n).repeat(rng.integers(1, 5, n))
    m, stays = len(pet), 700_000 + rng.permutation(9 * len(pet))[: len(pet)]
    start = pd.Series(rng.integers(20, 200, m)).groupby(pet).cumsum().to_numpy()
    length = rng.integers(2, 9, m)

    has = {THYROID: is_ill[pet] & chance(0.9, m), WORMS: chance(0.2, m)}
    others = np.array([f"{'BDFH'[i % 4]}{1000 + i}" for i in range(codes)])
    parts = [(np.flatnonzero(flags), code) for code, flags in has.items()]
    parts += [(np.arange(m), rng.choice(others, m)) for _ in range(2)]
    findings = pd.concat(pd.DataFrame({"stay_id": stays[x], "finding": y}) for x, y in parts)

    odds = {"Methimazole": np.where(has[THYROID], 0.8, 0.03), "Fluids": 0.4, "Meloxicam": 0.3}
    odds["Fenbendazole"] = np.where(has[WORMS], 0.7, 0.05)
    doses = pd.concat(
        pd.DataFrame({"row": rows, "day": start[rows] + day, "treatment": name})
        for name, p in odds.items()
        for given in [chance(p, m)]
        for day in range(3)
        for rows in [np.flatnonzero(given & chance(0.6 if day else 1, m))]
    )
    doses["fee"] = rng.integers(5, 40, len(doses))

    row = np.flatnonzero(chance(0.7, m))
    walk_in = np.flatnonzero(chance(0.4, n))
    owner = np.append(pet[row], walk_in)
    samples = pd.DataFrame(
        {
            "pet_id": pets[owner],
            "stay_id": pd.array([*stays[row], *[None] * len(walk_in)], "Int64"),
            "taken": dates(np.append(start[row] + 1, rng.integers(0, 18, len(walk_in)))),
        }
    )
    k = len(samples)
    values = {
        "T4": (1, rng.normal(30 + 40 * is_ill[owner], 6).round()),
        "ALT": (1, np.exp(rng.normal(liver[owner], 0.15)).round()),
        "Urea": (0.5, rng.normal(7, 1, k).round(1)),
        "Bile": (0.03, rng.normal(900, 40, k).round()),
        "Lead": (0.03, rng.normal(0.5, 0.1, k).round(2)),
    }
    assays = pd.concat(
        samples.assign(assay=name, result=x, unit=UNITS[name])[chance(p, k)]
        for name, (p, x) in values.items()
    )

    row = np.arange(m).repeat(rng.poisson(1.5, m))
    growth = rng.choice(["none", "mixed", "pure"], len(row), p=[0.6, 0.25, 0.15])
    infected = np.isin(np.arange(m), row[growth == "pure"])
    tables = {
        "pets": pd.DataFrame({"pet_id": pets, "species": rng.choice(["cat", "dog"], n)}),
        "stays": pd.DataFrame(
            {
                "stay_id": stays,
                "pet_id": pets[pet],
                "came": dates(start),
                "left": dates(start + length),
                "bill": np.bincount(doses["row"], doses["fee"], m).astype(int),
                "infected": np.where(infected, "Y", "N"),
            }
        ),
        "findings": findings.drop_duplicates(),
        "doses": doses.assign(row=stays[doses["row"]], day=dates(doses["day"].to_numpy())).rename(
            columns={"row": "stay_id"}
        ),
        "assays": assays,
        "swabs": pd.DataFrame({"stay_id": stays[row], "growth": growth}),
    }
    return {
        name: x.sample(frac=1, random_state=seed, ignore_index=True) for name, x in tables.items()
    }


def claims(n, seed=0):
    """One row for each claim, with up to six codes in columns. A1 brings A2 with it."""
    rng = np.random.default_rng(seed)
    codes = np.array([f"{letter}{i}" for letter in "ABC" for i in range(1, 6)])
    has = rng.random((n, len(codes))) < 0.15
    has[:, 1] = rng.random(n) < np.where(has[:, 0], 0.8, 0.05)
    lists = [[*rng.permutation(codes[row]), *[None] * 6][:6] for row in has]
    slots = pd.DataFrame(lists).add_prefix("code ")
    return pd.concat([pd.DataFrame({"age": rng.integers(20, 90, n)}), slots], axis=1)


def census(days, seed=0):
    """One row for each day, whose count of beds wanders."""
    rng, beds = np.random.default_rng(seed), np.zeros(days)
    for day in range(1, days):
        beds[day] = 0.97 * beds[day - 1] + rng.normal(0, 5)
    return pd.DataFrame({"date": dates(np.arange(days)), "beds": (300 + beds).round()})


def rates(seed=0):
    """One row for each region and year."""
    cells = pd.MultiIndex.from_product([[f"Region {x}" for x in "ABCDEFGHIJ"], range(2010, 2022)])
    rates = np.random.default_rng(seed).normal(25, 6, len(cells)).round(1)
    return cells.to_frame(index=False, name=["region", "year"]).assign(rate=rates)
