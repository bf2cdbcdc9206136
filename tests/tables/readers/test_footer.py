"""Totals and notes under a table are left out with a remark, and a visit never is."""

import contextlib
import csv
import datetime
import random

import numpy as np
import openpyxl
import pytest

import ihh_er as ihh
from ihh_er.schema.spec import Spec
from ihh_er.tables.readers import delimited, layout
from ihh_er.tables.readers.sources import open_tables

HEADER = ["case", "age", "sex", "pulse", "falls"]
_rng = np.random.default_rng(0)
VISITS = [
    [f"K{i:03}", _rng.integers(18, 90), "FM"[i % 2], _rng.integers(50, 130), _rng.integers(3)]
    for i in range(60)
]
PULSE, FALLS = (sum(visit[i] for visit in VISITS) for i in (3, 4))
FOOTERS = {
    "sums with no label": [[""] * 5, ["", "", "", PULSE, FALLS]],
    "one sum and no gap": [["", "", "", PULSE, ""]],
    "sums with thousands marks": [["", "", "", f"{PULSE:,}", FALLS]],
    "sums beside a name": [["England", "", "", PULSE, FALLS]],
    "one sum beside a word": [["Wales", "", "", PULSE, ""]],
    "means in German": [["Mittelwert", "52,1", "", "88,9", "0,9"]],
    "totals": [["TOTAL", "", "TOTAL", PULSE, FALLS]],
    "totals labelled further in": [["", "", "Total", PULSE, FALLS]],
    "totals and means": [["Total (60)", "", "", PULSE, FALLS], ["Mean", 52.1, "", 88.9, 0.9]],
    "totals and a word": [["Grand total", "", "", "", ""], ["Printed", "", "", "", ""]],
    "narrow notes": [["---"], ["Source: made up"], ["Rates are per 100,000"]],
    "a padded note": [["Printed by the night desk", "", "", "", ""]],
    "a lead-in": [[], ["Source:", "The ward", "", "", ""]],
    "totals and notes": [["Total", "", "", PULSE, FALLS], [], ["* Small counts", "are hidden"]],
    "pages of notes": [["Notes"], *[["Deaths are by place of residence."], []] * 120],
}


@pytest.fixture(params=["csv", "small blocks", "xlsx"])
def save(request, tmp_path, monkeypatch):
    if request.param == "small blocks":
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", 200)

    def save(rows):
        if request.param == "xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(tmp_path / "v.xlsx")
            return tmp_path / "v.xlsx"
        with (tmp_path / "v.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return tmp_path / "v.csv"

    return save


def remarks(caplog):
    return [record for record in caplog.records if "totals or notes" in record.message]


@pytest.mark.parametrize("footer", FOOTERS)
def test_a_footer_is_left_out_with_one_remark(save, caplog, footer):
    expected = ihh.fit(save([HEADER, *VISITS]), "sex; pulse")
    net = ihh.fit(save([HEADER, *VISITS, *FOOTERS[footer]]), "sex; pulse")
    assert (net.reading.rows, net.families) == (60, expected.families)
    assert [(remark.name, remark.levelname) for remark in remarks(caplog)] == [
        ("ihh_er", "WARNING")
    ]


def test_learn_remarks_on_a_footer_once(save, caplog):
    assert ihh.learn(save([HEADER, *VISITS, *FOOTERS["totals and notes"]])).reading.rows == 60
    assert len(remarks(caplog)) == 1


def test_sums_are_of_the_whole_of_a_long_table(save, monkeypatch):
    monkeypatch.setattr(layout, "FOOTER_ROWS", 5)
    path = save([HEADER, *VISITS * 3, ["", "", "", 3 * PULSE, 3 * FALLS]])
    assert ihh.fit(path, "pulse").reading.rows == 180


@pytest.mark.parametrize(
    "last",
    [
        ["K060", "", "", "", ""],
        ["K060", "", "", "", FALLS],
        ["K060", 40, "Total", 80, 1],
        ["", "", "", 129, 2],
        ["", 40, "F", PULSE, FALLS],
        ["", "", "", 999, ""],
        ["UNKNOWN", "", "", "", ""],
    ],
)
def test_a_last_visit_that_is_odd_or_mostly_blank_is_kept(save, caplog, last):
    assert ihh.fit(save([HEADER, *VISITS, [], last]), "pulse").reading.rows == 61
    assert not remarks(caplog)


@pytest.mark.parametrize(
    "rows",
    [
        [["Total", 1], ["Partial", 2], ["Total", 3]],
        [["Bo Ek", 1], ["Cy Ng", 2], ["Mary Ann Lee", ""]],
        [["Fall: stairs", 1], ["Cough", 2], ["Pain: chest", ""]],
        [["Fall", 1], ["Cough", 2], ["Pain: chest", ""]],
        [["Fall", 1], ["Cough", 2], ["*Unspecified", ""]],
        [["a", 1], ["b", 1], ["c", 1], ["", 3]],
    ],
)
def test_a_value_that_its_column_could_hold_is_no_footer(save, rows):
    assert ihh.fit(save([["what", "n"], *rows]), "n").reading.rows == len(rows)


def test_a_phrase_under_labels_is_a_note_if_an_empty_row_sets_it_apart(save):
    visits, note = [["Home", 1], ["Ward", 2]], [[], ["Counted by the night desk", ""]]
    assert ihh.fit(save([["what", "n"], *visits * 10, *note]), "n").reading.rows == 20
    with pytest.raises(ihh.InputError, match="looks like a note"):  # two rows show too little
        ihh.fit(save([["what", "n"], *visits, *note]), "n")


def a_time(rng):
    moment = datetime.datetime(2024, 1, 1) + datetime.timedelta(minutes=rng.randrange(500_000))
    rare = ["%Y-%m-%d %H:%MZ", "%d %b %Y", "%b %d, %Y %I:%M %p", "%d/%m/%Y %H:%M", "%H:%M"]
    return moment.strftime(rng.choice(["%Y-%m-%dT%H:%M"] * 40 + rare))


FIRST_CELLS = {
    "times": a_time,
    "identifiers": lambda rng: rng.choice(["K{}", "{}-A", "Bed {}"]).format(rng.randrange(999)),
    "labels": lambda rng: rng.choice(["Good", "Average", "Total", "Type 2", "Not seen at all"]),
    "free text": lambda rng: " ".join(
        rng.choices(["fell", "pain:", "2", "x3", "at", "home", "10:30"], k=rng.randint(1, 6))
    ),
}


@pytest.mark.parametrize("first_cell", FIRST_CELLS)
def test_a_last_row_that_is_drawn_like_those_above_it_is_never_left_out(tmp_path, first_cell):
    read = 0
    for seed in range(300):
        rng = random.Random(seed)
        others = [lambda rng: rng.randint(50, 130), lambda rng: rng.choice("FM"), a_time]
        draws = [FIRST_CELLS[first_cell], *rng.sample(others, rng.randint(1, 3))]
        blank_shares = [rng.choice([0, 0.1, 0.9]), *[rng.choice([0.1, 0.5, 0.9])] * 3]
        rows = [
            [
                "" if rng.random() < share else draw(rng)
                for draw, share in zip(draws, blank_shares, strict=False)
            ]
            for _ in range(rng.choice([2, 3, 5, 10, 25, 60]))
        ]
        header = ["what", "one", "two", "three"][: len(draws)]
        with (tmp_path / "v.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        with contextlib.suppress(ihh.InputError):  # a refusal loses nothing
            (table,) = open_tables(tmp_path / "v.csv", Spec(), header)
            kept = sum(len(cells) for (cells,) in table.batches([0]))
            assert kept == sum(map(any, rows)), f"seed {seed}"
            read += 1
    assert read > 240


@pytest.mark.parametrize(
    ("last", "looks"),
    [(["Total", 7], "a row of totals"), (["Left without being seen", ""], "a note under")],
)
def test_a_row_that_may_be_a_visit_or_a_footer_is_refused(save, last, looks):
    with pytest.raises(ihh.InputError, match=f" 4: .* looks like {looks}"):
        ihh.fit(save([["what", "n"], ["Home", 1], ["Ward", 2], last]), "n")


@pytest.mark.parametrize(
    "end", ["K060,27,F", "K060", "Ann,27", "---\nK060,27,F,80,1", "---\nK060,27", "\n---\n\nK1,,,,"]
)
def test_a_visit_that_is_cut_short_or_under_a_note_is_not_left_out(write, end):
    lines = (",".join(map(str, row)) for row in [HEADER, *VISITS, [end]])
    with pytest.raises(ihh.InputError, match=r"line 6[23]: this row has \d cell"):
        ihh.fit(write("\n".join(lines)), "pulse")


def test_notes_are_found_under_cells_of_several_lines_and_ragged_gaps(write):
    text = 'Title\n\nid,note\n1,"a\nb\nc"\n  \n\n2,d\nSource: the ward\n'
    assert ihh.fit(write(text), "id").reading.rows == 2
    with pytest.raises(ihh.InputError, match="line 10: this row has 1 cell"):
        ihh.fit(write(text + "3,e\n"), "id")
