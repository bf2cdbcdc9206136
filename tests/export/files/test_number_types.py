"""Signs and long keys, which pandas reads from the stand-in as from the real file."""

import numpy as np
import pandas as pd
import pytest


def both(run, columns):
    pd.DataFrame(columns).to_csv("real.csv", index=False)
    run("synthesize", "real.csv", "-o", "out.csv")
    return pd.read_csv("real.csv"), pd.read_csv("out.csv")


def test_signed_codes_stay_numbers_and_signed_amounts_get_no_apostrophe(run):
    changes = [f"{x:+.1f}%" for x in np.random.default_rng(0).normal(0, 9, 200)]
    real, drawn = both(run, {"code": ["+1"] * 150 + ["+44"] * 49 + ["+49"], "change": changes})
    assert drawn.dtypes.equals(real.dtypes)
    assert drawn["change"].str.fullmatch(r"[+-]?\d+\.\d%").all()


@pytest.mark.parametrize("ends", [(10**18, 9 * 10**18), (10**18, 2**64 - 1), (-(2**63), 2**63 - 1)])
def test_long_keys_keep_their_type_and_their_length(ends, run):
    keys = np.random.default_rng(0).integers(*ends, 200, np.uint64 if ends[0] > 0 else np.int64)
    real, drawn = both(run, {"patient_id": keys, "age": np.arange(200) * 7 % 60})
    assert drawn.dtypes.equals(real.dtypes)
    assert drawn["patient_id"].is_unique
    assert drawn["patient_id"].abs().median() > 1e18
