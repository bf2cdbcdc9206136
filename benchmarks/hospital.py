"""Generated tables with the shapes of a hospital's export, for when no real ones are given."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def visits(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Bounded, heaped and skewed numbers, and blanks that mean "does not apply"."""
    site, sex = (
        rng.choice(["North", "South", "East"], n, p=[0.5, 0.3, 0.2]),
        rng.choice(["F", "M"], n),
    )
    age = np.where(rng.random(n) < 0.25, rng.integers(18, size=n), 18 + rng.beta(2, 2.5, n) * 80)
    illness = rng.normal(age / 100, 1)
    pressure = rng.normal(100 + 0.6 * age - 4 * illness, 16)
    acuity = np.digitize(illness + rng.normal(0, 0.6, n), [-0.8, 0.2, 1.3, 2.4])
    is_asked = (sex == "F") & (age > 15) & (age < 50)
    return pd.DataFrame(
        {
            "site": site,
            "sex": sex,
            "age": np.minimum(age.astype(int), 90),
            "pregnant": np.where(is_asked, np.where(rng.random(n) < 0.1, "yes", "no"), None),
            "pulse": rng.normal(75 + 55 * np.exp(-age / 8) + 7 * illness, 11).round(),
            "pressure": np.where(site == "South", pressure.round(-1), pressure.round()),
            "saturation": np.where(
                site == "East", np.nan, 100 - rng.poisson(np.exp(0.6 * illness))
            ),
            "acuity": [f"level {5 - x}" for x in acuity],
            "wait": rng.lognormal(3.8 - 0.4 * acuity, 0.9).round() * (rng.random(n) > acuity / 12),
            "admitted": np.where(rng.random(n) < expit(1.3 * illness - 2), "yes", "no"),
        }
    )


def blood_tests(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Numbers that are tied together by ratios and sums."""
    is_ill = rng.random(n) < 0.3
    cells, volume = rng.normal(4.7 - 0.5 * is_ill, 0.45), rng.normal(89, 6, n)
    shares = rng.gamma(np.column_stack([12 + 6 * is_ill, np.full(n, 5), np.full(n, 2)]))
    shares = (100 * shares / shares.sum(1, keepdims=True)).round(1)
    frame = pd.DataFrame(shares, columns=["neutrophils", "lymphocytes", "others"])
    return frame.assign(
        red_cells=cells.round(2),
        volume=volume.round(1),
        haematocrit=(cells * volume / 10).round(1),
        protein=np.maximum(rng.lognormal(0.5 + 2 * is_ill, 1.2), 0.3).round(1),
        ill=np.where(is_ill, "yes", "no"),
    )


def write_tables(folder: Path, scale: float) -> None:
    """NAME.train.csv and NAME.test.csv for each table, and the column to predict in each."""
    rng = np.random.default_rng(0)
    for make in (visits, blood_tests):
        for part in ("train", "test"):
            rows = make(rng, max(int(5_000 * scale), 500))
            rows.to_csv(folder / f"{make.__name__}.{part}.csv", index=False)
    (folder / "targets.json").write_text(json.dumps({"visits": "admitted", "blood_tests": "ill"}))
