import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

RNG = np.random.default_rng(0)
MODE = RNG.choice(["walk", "ambulance", None], 600)
FRAME = pd.DataFrame(
    {"mode": MODE, "admitted": np.where(RNG.random(600) < 0.2 + 0.6 * pd.isna(MODE), "Y", "N")}
)


def test_small_whole_numbers_are_decoded_as_numbers_and_codes_as_categories():
    frame = pd.DataFrame({"pain": [0, 3, 9], "visits": [1, None, 2], "site_code": [1, 2, 2]})
    net = ihh.fit(frame, "pain; visits; site_code")
    decoded = ihh.decode(net, ihh.encode(net, frame))
    pd.testing.assert_frame_equal(decoded, frame.astype({"site_code": "category"}))
    assert decoded["pain"].mean() == 4
    told = ihh.fit(frame, "pain", spec={"columns": {"pain": {"kind": "categorical"}}})
    assert ihh.decode(told, {"pain": [0]})["pain"].dtype == "category"


@pytest.mark.parametrize("blanks", ["state", "fill"])
def test_a_new_label_is_summed_out_and_counted(caplog, blanks):
    net = ihh.fit(FRAME, "mode -> admitted", spec={"blanks": blanks})
    rows = pd.DataFrame({"mode": ["air", "boat", None], "admitted": "Y"})
    modes = net.table("mode").iloc[0].to_numpy()
    overall = modes @ net.table("admitted")["Y"].to_numpy()
    scores, answers = ihh.log_prob(net, rows), ihh.predict(net, "admitted", rows)["Y"]
    np.testing.assert_allclose([np.exp(scores[:2]), answers[:2]], overall)
    assert (answers[2] > overall + 0.2) == (blanks == "state")
    assert caplog.text.count('such as "air", is taken as unknown in 2 rows') == 2
    with pytest.raises(ihh.InputError, match='"air" is not one of'):
        ihh.encode(net, rows)


def test_a_report_takes_a_new_label_as_unknown(caplog, tmp_path):
    net = ihh.fit(FRAME, "mode -> admitted", spec={"blanks": "state"})
    rows = pd.concat([FRAME, pd.DataFrame({"mode": ["air"], "admitted": "Y"})], ignore_index=True)
    ihh.report(net, rows, tmp_path / "r.html")
    assert "601" in (tmp_path / "r.html").read_text()
    assert "unknown in 1 row" in caplog.text
