"""A spec's `format` writes what strftime does, or is refused."""

import datetime
from zoneinfo import ZoneInfo

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

TIMES = [
    datetime.datetime(2020, 1, 1) + datetime.timedelta(seconds=int(seconds))
    for seconds in np.random.default_rng(0).integers(0, 2 * 365 * 86_400, 200)
]
PATTERNS = ["%F", "%F %T", "%X", "%r", "%c", "%x %R", "%D", "%e %h %Y", "%Y %-j", "%G-W%V-%u"]
PATTERNS += ["%G-W%V", "%Y week %W, %A", "%F %%T %H"]


def stated(pattern, **keys):
    return {"columns": {"x": {"kind": "time", "format": pattern, **keys}}}


def cells_of(path):
    return [line.partition(";")[2].strip('"') for line in path.read_text().splitlines()[1:]]


@pytest.mark.parametrize("pattern", [*PATTERNS, "%F %T%z", "%Y%m%d%H%M%z", "%c %z"])
def test_times_are_read_and_written_as_strftime_has_them(pattern, column_file, copy_of, tmp_path):
    times = [x.replace(tzinfo=ZoneInfo("Europe/Berlin")) for x in TIMES if x.month not in (3, 10)]
    cells = [time.strftime(pattern) for time in times]
    copy = copy_of(column_file(cells), stated(pattern))
    assert cells_of(copy.write(tmp_path / "out.csv")) == cells


@pytest.mark.parametrize("pattern", ["%c", "%X", "%G-W%V-%u"])
def test_a_private_stand_in_keeps_its_format(pattern):
    keys = {} if pattern == "%X" else {"range": ["2020-01-01", "2021-12-31"]}
    real = pd.DataFrame({"x": [time.strftime(pattern) for time in TIMES * 5]})
    model = ihh.release_export(real, 10.0, stated(pattern, **keys) | {"unit": "row"})
    drawn = ihh.synthesize(jax.random.key(0), model)["rows"]["x"].dropna()
    times = [datetime.datetime.strptime(text, pattern) for text in drawn]
    assert [time.strftime(pattern) for time in times] == drawn.tolist()
    assert drawn.nunique() > 100
    assert {time.year for time in times} == ({2020, 2021} if keys else {1900})


def test_the_report_reads_a_format_that_would_not_be_guessed(run, tmp_path):
    weeks = [f"{time:%G-W%V}" for time in TIMES]
    pd.DataFrame({"x": weeks, "ward": ["A", "B"] * 100}).to_csv("real.csv", index=False)
    (tmp_path / "spec.toml").write_text('columns.x.format = "%G-W%V"')
    run("synthesize", "real.csv", "-o", "out.csv", "--spec", "spec.toml", "--report", "out.html")
    assert pd.read_csv("out.csv")["x"].str.fullmatch(r"202[01]-W[0-5]\d").all()
    assert (tmp_path / "out.html").exists()


@pytest.mark.parametrize(
    "pattern",
    ["%G", "%G-%m-%d", "%F %Z", "%z %F", "%A", "%a %R", "%F %p", "%F %Y", "%_d %b", "%F %", "day"],
)
def test_a_format_that_cannot_be_kept_is_refused_before_any_file_is_read(pattern):
    with pytest.raises(ihh.InputError, match='column "x": in `format`'):
        ihh.learn_export("absent.csv", stated(pattern))


def test_a_format_with_a_date_is_refused_for_times_of_day(column_file):
    with pytest.raises(ihh.InputError, match=r'line 2, column "x": .* has no date'):
        ihh.learn_export(column_file([f"{time:%H:%M}" for time in TIMES]), stated("%F %R"))


def test_a_private_stand_in_needs_its_offset_written_out():
    real = pd.DataFrame({"x": [f"{time:%F %R}+01:00" for time in TIMES * 5]})
    keys = {"range": ["2020-01-01", "2021-12-31"]}
    with pytest.raises(ihh.InputError, match="Write the offset itself"):
        ihh.release_export(real, 10.0, stated("%F %R%z", **keys) | {"unit": "row"})
    model = ihh.release_export(real, 10.0, stated("%F %R+01:00", **keys) | {"unit": "row"})
    drawn = ihh.synthesize(jax.random.key(0), model)["rows"]["x"]
    assert drawn.str.endswith("+01:00").mean() > 0.95
