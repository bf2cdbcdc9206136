import numpy as np

from ihh_er.base.cases import Cases
from ihh_er.regression.features import features_of
from ihh_er.regression.fit import Effort, Fit, Task, optimized
from ihh_er.schema.binning import ranges_of
from ihh_er.schema.column import Column
from ihh_er.schema.spec import ColumnSpec


def test_the_scales_of_the_prior_settle():
    rng = np.random.default_rng(0)
    values = {name: rng.normal(size=3_000) for name in "abcde"}
    values["y"] = rng.normal(values["a"] + 0.3 * values["b"] ** 2 + 0.1 * values["c"])
    columns = {
        name: Column(name, "number", ranges=ranges_of(x.round(1), ColumnSpec(step=0.1)))
        for name, x in values.items()
    }
    cases = Cases({name: columns[name].to_states(x.round(1)) for name, x in values.items()})
    fit = Fit.start(Task("y", features_of(columns, cases), cases)).with_parents("abcde")
    fit = optimized(fit, Effort(rounds=8, tolerance=0.05))
    again = optimized(fit, Effort(rounds=1, tolerance=0.05))
    np.testing.assert_allclose(again.scales, fit.scales, rtol=0.1)
