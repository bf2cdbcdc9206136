"""Rows with links that a straight line would miss, in any number and in three orders."""

import numpy as np
import pandas as pd

GRAPH = "day -> flu; age -> died; eye, drug -> pressure; ward -> graft"


def visits(n, order="shuffled", seed=0):
    """Flu has a season, death a U shape, pressure an XOR, and grafts a ward of 1% of the rows.

    In the "periodic" order the eyes alternate. There and in the "sorted" one, that ward comes last.
    """
    rng = np.random.default_rng(seed)

    def yes_or_no(chance):
        return np.where(rng.random(n) < chance, "yes", "no")

    day, age = rng.integers(365, size=n), rng.integers(100, size=n)
    eye, drug = np.resize(["left", "right"], n), rng.choice(["new", "old"], n)
    ward = np.where(np.arange(n) < 0.99 * n, rng.choice(list("ABCDEFGH"), n), "burns")
    rows = pd.DataFrame({"day": day, "age": age, "eye": eye, "drug": drug, "ward": ward}).assign(
        flu=yes_or_no(np.where((day < 45) | (day >= 320), 0.4, 0.03)),
        died=yes_or_no(0.03 + 0.4 * ((age - 49.5) / 50) ** 2),
        pressure=rng.normal(15 + 3 * ((eye == "left") ^ (drug == "new"))).round(1),
        graft=yes_or_no(np.where(ward == "burns", 0.8, 0.05)),
    )
    if order == "sorted":
        keys = rows["day"], eye, rows["died"], rows["flu"], ward == "burns"  # the last key leads
        return rows.iloc[np.lexsort(keys)].reset_index(drop=True)
    return rows if order == "periodic" else rows.sample(frac=1, random_state=0, ignore_index=True)


def groups(rows):
    """For each link, the outcomes in a group of rows that shows it."""
    return {
        "season": rows["flu"][rows["day"].between(150, 210)].eq("yes"),
        "U shape": rows["died"][rows["age"].between(40, 59)].eq("yes"),
        "XOR": rows["pressure"][rows["eye"].eq("left") & rows["drug"].eq("new")],
        "rare label": rows["graft"][rows["ward"].eq("burns")].eq("yes"),
    }


def lost_links(synthetic, real):
    """Those whose means differ by over four standard errors, so the bar rises with the rows."""

    def is_lost(ours, theirs):
        error = theirs.std() * np.sqrt(1 / len(ours) + 1 / len(theirs))
        return not abs(ours.mean() - theirs.mean()) <= 4 * error

    of_real = groups(real)
    return [name for name, ours in groups(synthetic).items() if is_lost(ours, of_real[name])]
