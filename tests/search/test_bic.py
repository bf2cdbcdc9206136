import numpy as np
import pandas as pd
import pytest

from ihh_er.base.cases import Cases
from ihh_er.schema.column import Column
from ihh_er.search.bic import FamilyScores


@pytest.mark.parametrize("labels", [3, 30])
@pytest.mark.parametrize("weight", [None, 2, 1.5])
def test_the_score_of_each_further_parent_is_its_bic_by_pandas(labels, weight):
    rng, sizes = np.random.default_rng(0), {"a": 2, "b": labels, "y": 2, "c": 3, "d": 2}
    rows = {name: rng.integers(size, size=9_000).astype(np.int16) for name, size in sizes.items()}
    chance = 0.05 + 0.3 * rows["a"] + 0.3 * (rows["b"] % 2) + 0.3 * rows["d"]
    rows["y"] = (rng.random(9_000) < chance).astype(np.int16)
    cases = Cases(rows, weight and np.where(rows["c"], weight, 1))
    frame = pd.DataFrame(rows).assign(weight=cases.each)

    def bic(*parents):
        cells = frame.groupby([*parents, "y"])["weight"].sum()
        fit = cells @ np.log(cells / cells.groupby(list(parents)).transform("sum"))
        return fit - np.prod([sizes[x] for x in parents]) * np.log(cases.total) / 2

    columns = {name: Column(name, labels=tuple(range(size))) for name, size in sizes.items()}
    higher = FamilyScores(columns, cases, {}).with_each(2, 0b1, np.array([1, 3, 4]))
    assert bic("a", "c") < bic("a")
    assert higher == pytest.approx({1: bic("a", "b"), 4: bic("a", "d")}, abs=1e-6)
