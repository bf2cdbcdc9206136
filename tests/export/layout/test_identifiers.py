import uuid

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

N = 400
RNG = np.random.default_rng(0)
NUMBERS = RNG.choice(9 * 10**6, N, replace=False) + 10**6
PATTERNS = {
    r"[1-9]\d{6}": NUMBERS.astype(str),
    r"0\d{8}": [f"{x:09}" for x in NUMBERS],
    r"MRN-\d{7}": [f"MRN-{x}" for x in NUMBERS],
    r"\d{3}-\d{5}": [f"{i % 30:03}-{x % 10**5:05}" for i, x in enumerate(NUMBERS)],
    r"[AB]\d{7}[A-Z]": [f"{'AB'[x % 2]}{x}{chr(65 + x % 26)}" for x in NUMBERS],
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": [
        str(uuid.UUID(bytes=RNG.bytes(16))) for _ in NUMBERS
    ],
    r"V\d{4}": [f"V{i:04}" for i in range(N)],
    r"[1-9]\d{2,3}": np.arange(1, N + 1).astype(str),
    r"[1-9]\d{1,3}": RNG.permutation(np.arange(1, N + 1)).astype(str),
}


def made_up(laid_out, real, blocks=1):
    rows = pd.DataFrame({"visit_id": real, "ward": np.resize(["A", "B"], len(real))})
    return laid_out(rows).frames(blocks)["rows"]["visit_id"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_identifiers_are_new_and_unique_in_the_real_pattern(pattern, laid_out):
    drawn = made_up(laid_out, PATTERNS[pattern])
    assert drawn.str.fullmatch(pattern).all()
    assert drawn.is_unique
    assert not drawn.isin(PATTERNS[pattern]).any()


def test_identifiers_that_fill_their_pattern_meet_real_ones_only_by_chance(laid_out):
    real = [f"K{x}" for x in RNG.choice(np.arange(1_000, 10_000), 3_000, replace=False)]
    drawn = made_up(laid_out, real)
    assert drawn.str.fullmatch(r"K\d{4}").all()
    assert drawn.isin(real).mean() < 1 / 3 + 4 * np.sqrt(2 / 9 / 3_000)
    assert (drawn == real).sum() < 5


@pytest.mark.parametrize("pattern", [r"V\d{4}", r"[1-9]\d{1,3}"])
def test_more_people_than_the_pattern_holds_are_still_unique(pattern, laid_out):
    assert made_up(laid_out, PATTERNS[pattern], blocks=30).is_unique


def test_identifiers_that_rise_with_the_rows_still_do(laid_out):
    assert made_up(laid_out, np.sort(NUMBERS), blocks=2).is_monotonic_increasing


@pytest.mark.parametrize(
    ("dtype", "real"),
    [("int16", 30_000 + np.arange(N)), ("int32", 10**9 + NUMBERS), ("float64", 8.0e15 + NUMBERS)],
)
def test_identifiers_fit_their_type(dtype, real, laid_out):
    drawn = made_up(laid_out, real.astype(dtype))
    assert (drawn.dtype, drawn.is_unique) == (dtype, True)
    assert not drawn.isin(real).any()


def test_more_identifiers_than_the_type_holds_are_refused(laid_out):
    with pytest.raises(ihh.InputError, match="int8 cannot hold so many"):
        made_up(laid_out, np.arange(100, dtype="int8"), blocks=2)


def test_a_frames_row_numbers_stay_row_numbers(hospital, laid_out, tmp_path):
    hospital.flat.to_csv(tmp_path / "real.csv")
    drawn = pd.read_csv(laid_out(tmp_path / "real.csv").write(tmp_path / "out.csv"), index_col=0)
    assert drawn.index.tolist() == list(range(450))
