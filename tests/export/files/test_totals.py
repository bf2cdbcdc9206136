"""Rows of totals and notes under a table, through the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

N = 60


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Region": rng.choice(["North", "South"], N),
            "Seen": rng.poisson(300, N),
            "Wait": rng.gamma(5, 9, N).round(1),
            "Admitted": rng.poisson(80, N),
        }
    )


@pytest.mark.parametrize(
    "footer",
    [
        "TOTAL,{seen},{wait:.1f},{admitted}",
        ",{seen},,{admitted}",
        'Total,"{seen:,}",n/a,{admitted}.0',
        "Total,{seen},-,{admitted}\nSource: Dr Smith,,,",
        "Source:,Dr Smith,,",
    ],
)
def test_a_footer_gives_pandas_the_same_types_and_blanks(footer, counts, run):
    sums = {name.lower(): counts[name].sum() for name in ("Seen", "Wait", "Admitted")}
    Path("real.csv").write_text(counts.to_csv(index=False) + footer.format(**sums) + "\n")
    run("synthesize", "real.csv", "-o", "out.csv", "--model", "model.json")
    real, drawn = pd.read_csv("real.csv"), pd.read_csv("out.csv")
    assert drawn.dtypes.equals(real.dtypes)
    assert drawn.isna().equals(real.isna())
    assert "Smith" not in Path("out.csv").read_text() + Path("model.json").read_text()
    run("synthesize", "out.csv", "-o", "again.csv")  # which tells the footer from the rows again
    assert pd.read_csv("again.csv").isna().equals(real.isna())


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_totals_are_the_sums_of_the_stand_in(suffix, counts, run):
    counts.loc[N] = ["Total", *counts.iloc[:, 1:].sum().round(1)]
    counts = counts.astype({"Seen": int, "Admitted": int})
    (counts.to_csv if suffix == ".csv" else counts.to_excel)(f"real{suffix}", index=False)
    run("synthesize", f"real{suffix}", "-o", f"out{suffix}", "-n", 200)
    drawn = (
        pd.read_csv("out.csv") if suffix == ".csv" else pd.read_excel("out.xlsx", engine="openpyxl")
    )
    assert drawn.dtypes.equals(counts.dtypes)
    assert drawn.iloc[200, 1:].tolist() == pytest.approx(drawn.iloc[:200, 1:].sum().tolist())
