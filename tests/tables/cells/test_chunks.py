"""Each ordinary way of saving a file gives the clean file's result, or names the cause."""

import gzip
import re
import unicodedata
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.schema.column import Column
from ihh_er.schema.spec import read_spec
from ihh_er.tables.cells.chunks import read_chunks
from ihh_er.tables.readers import delimited, sources
from tests import oracles

FRAME = oracles.visits(0, 200)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)


def with_line(number, text):
    lines = CLEAN.split("\n")
    return "\n".join([*lines[: number - 1], text, *lines[number - 1 :]])


def yes_no(yes, no):
    return re.sub(r"\bNo\b", no, CLEAN.replace("Yes", yes))


WAYS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark before a quote": "\ufeff" + FRAME.iloc[:, 1:].to_csv(index=False, quoting=1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Visits, 2025\n\nExported,today\n" + CLEAN,
    "padded title": '"Visits\nof 2025",,,,\n,,,,\n' + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": with_line(5, "\n   \n,,,,\n,,") + "\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator on header": HEADER + ",\n" + BODY,
    "spaces": CLEAN.replace(",", " , "),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "upper case": CLEAN.upper(),
    "words": CLEAN.replace("Day-of-Week", "day of week"),
    "short days": re.sub(r"(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\w*day", r"\1", CLEAN),
    "Y/N": yes_no("Y", "N"),
    "true/false": yes_no("TRUE", "false"),
    "1/0": yes_no("1", "0"),
    "1.0/0.0": yes_no("1.0", "0.0"),
    "columns reversed": FRAME.iloc[:, ::-1].to_csv(),
    "quotes after spaces": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "a note as wide as the table": "Site,General,Year,2025,Draft\n" + CLEAN,
    "full stops": CLEAN.replace("Yes", "Yes."),
    "notes over two lines": FRAME.assign(Notes='said "ow",\nthen left').to_csv(index=False),
}


def assert_same_as_clean(net):
    assert net.families == ihh.fit(FRAME).families
    assert net.reading.rows == 200


@pytest.mark.parametrize("block", [1 << 20, 300], ids=["one block", "many blocks"])
@pytest.mark.parametrize("way", WAYS)
def test_a_way_of_saving_gives_the_clean_result(write, way, block, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block)
    assert_same_as_clean(ihh.fit(write(WAYS[way])))


@pytest.mark.parametrize(
    "way", ["title", "padded title", "separator line", "a note as wide as the table", "tabs"]
)
def test_the_header_is_found_with_no_names_to_look_for(write, way):
    assert ihh.inspect(write(WAYS[way])).index.tolist() == list(FRAME.columns)


def test_every_format_gives_the_same_network(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 64)
    FRAME.to_parquet(tmp_path / "v.parquet")
    FRAME.to_excel(tmp_path / "v.xlsx", startrow=2, startcol=1, index=False)
    halves = [write(FRAME[:50].to_csv(), "a.CSV"), FRAME[50:]]
    zipped = write(gzip.compress(WAYS["tabs"].encode()), "v.tsv.gz")
    for data in (tmp_path / "v.parquet", str(tmp_path / "v.xlsx"), zipped, halves):
        assert_same_as_clean(ihh.fit(data))


def test_a_row_may_be_longer_than_any_one_cell(write):
    notes = pd.DataFrame("x" * 100, range(3), [f"note {i}" for i in range(2_000)])
    assert ihh.fit(write(FRAME[:3].join(notes).to_csv(sep=";"))).reading.rows == 3


@pytest.mark.parametrize(
    "text",
    [
        "Filter:,Sex,is any\n\nSex,Age,Admit\nM,1,Y\nF,2,N\n",
        "Sex,Age,Admit\n\nM,young,Y\nF,old,N\n",
        ",,Sex,Admit\n0,a,M,Y\n1,b,F,N\n",
    ],
)
def test_neither_a_note_nor_a_visit_is_taken_for_the_header(write, text):
    assert ihh.fit(write(text), "Sex").counts("Sex").iloc[0].to_dict() == {"F": 1, "M": 1}
    assert "Admit" in ihh.inspect(write(text.replace("is any", "2"))).index


@pytest.mark.parametrize(
    "text",
    [
        'X,Note\nA,ok\nA,"fell\nB,ok\nB,ok\nB,said "ouch"\nA,ok\n',
        'X,Note\nA,ok\nA,"\nB,"\nA,ok\n',
        'X,Note\nA,ok\nA,"fell\nB,ok',
        'X\nA\n"A\nB',
    ],
)
def test_a_stray_quote_never_swallows_rows(write, text):
    with pytest.raises(ihh.InputError, match=r"line 3\b.*quote"):
        ihh.fit(write(text), "X")


def test_empty_rows_are_counted(write):
    net = ihh.fit(write(WAYS["empty rows"]))
    assert "Read 200 rows, and skipped 6 empty rows" in str(net)


def test_an_error_gives_the_true_line_the_column_and_the_likely_label(write):
    text = f'Title\n\n{HEADER}\n"0\n",Monday,Intoxication,No,No\n\n1,Monday,High Fevr,No,No\n'
    message = (
        'visits.csv, line 7, column "Condition": "High Fevr" is not one of its 5 labels. '
        'Did you mean "High Fever"?'
    )
    with pytest.raises(ihh.InputError, match=re.escape(message)):
        ihh.fit(write(text))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN.replace("Condition", "Conditon"), 'no column "Condition". Did you mean "Conditon"'),
        (CLEAN.replace("Patient ID", "Condition"), "could each be"),
        (with_line(150, "7,Monday,High Fever"), "line 150: this row has 3 cells"),
        (with_line(9, "7,Monday,High,Fever,No,No"), "line 9: this row has 6 cells"),
        (HEADER + "\n" + BODY.replace("\n", ",x\n"), "line 2: this row has 6 cells"),
        (with_line(9, '7,"Monday,High Fever,No,No'), "line 9: .* stray quote"),
        (CLEAN.replace("\n", ",x\n").replace("x\n7,", '"x\n7,'), "line 8, .* a stray quote"),
        (CLEAN + CLEAN, "line 202: this row repeats the header"),
        (CLEAN.encode("utf-16"), "not utf-8 text.*`encoding`"),
        ((CLEAN + BODY * 50).encode() + b"1,Monday,fi\xe8vre,No,No\n", "`encoding`"),
        ("," * 20_000 + "x\n", "the limit is 10,000"),
    ],
    ids=lambda value: re.sub(r"\W+", " ", str(value))[-24:],
)
def test_a_broken_file_names_the_cause(write, content, message):
    with pytest.raises(ihh.InputError, match=f"visits.csv.*{message}"):
        ihh.fit(write(content))


@pytest.mark.parametrize("name", ["v.parquet", "v.xlsx", "v.csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(write, name):
    with pytest.raises(ihh.InputError, match="cannot read it"):
        ihh.fit(write(CLEAN, name))


def test_a_cut_off_archive_is_refused(write):
    with pytest.raises(ihh.InputError, match="cannot read it"):
        ihh.fit(write(gzip.compress((CLEAN + BODY * 50).encode())[:-20], "v.csv.gz"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_is_saved_for_the_next_file(write, encoding):
    path = write("état\nfièvre\ntoux\n".encode(encoding))
    net = ihh.fit(path, "état", encoding=encoding)
    assert net.labels("état") == ("fièvre", "toux")
    assert ihh.update(net, path).reading.rows == 4
    with pytest.raises(ihh.InputError, match="the name of a text encoding"):
        ihh.fit(path, "état", encoding="klingon")


def test_spellings_of_one_label_are_merged_under_the_commonest(write):
    rows = ["Fièvre", "Fièvre", "FIÈVRE", unicodedata.normalize("NFD", " fièvre"), "Toux"]
    net = ihh.fit(write(unicodedata.normalize("NFD", "ÉTAT\n") + "\n".join(rows)), "état")
    assert net.counts("état").iloc[0].to_dict() == {"Fièvre": 4, "Toux": 1}


def test_a_workbook_with_two_likely_sheets_asks_which(tmp_path):
    path = tmp_path / "v.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["notes"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="2024")
        FRAME.replace("Intoxication", "Oops").to_excel(book, sheet_name="2025", startrow=3)
    with pytest.raises(ihh.InputError, match=r'"2024", "2025"\. Name one in the spec: sheet ='):
        ihh.fit(path)
    assert_same_as_clean(ihh.fit(path, spec={"sheet": "2024"}))
    row = 5 + FRAME["Condition"].eq("Intoxication").idxmax()
    with pytest.raises(ihh.InputError, match=f"row {row}, column"):
        ihh.fit(path, spec={"sheet": "2025"})


def test_a_cell_merged_down_several_rows_is_in_each_of_them(tmp_path):
    keys = ["Day-of-Week", "Condition"]
    grouped = FRAME.sort_values(keys).set_index(keys).set_index(FRAME.index, append=True)
    grouped.to_excel(tmp_path / "v.xlsx", startrow=2, startcol=1, merge_cells=True)
    assert_same_as_clean(ihh.fit(tmp_path / "v.xlsx"))


def test_a_merge_adds_no_row_and_fills_no_blank_below_it(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Site", "Sex"], [], ["north", "F"], [], [None, "M"], [None, "F"]):
        book.active.append(row)
    for cells in ("A1:A2", "A3:A5", "B3:B4", "D3:D4"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "v.xlsx")
    net = ihh.fit(tmp_path / "v.xlsx", "Site; Sex")
    assert (net.labels("Site"), net.reading.rows, net.reading.blanks) == (
        ("north",),
        3,
        {"Site": 1},
    )


def test_an_opendocument_sheet_is_refused_with_a_remedy(write):
    with pytest.raises(ihh.InputError, match="Save it as xlsx"):
        ihh.fit(write("", "v.ods"))


def test_one_column_reads_the_same_in_every_pandas_type():
    text = pd.Series(["b", "a", None, "b"])
    nets = [ihh.fit(text.astype(t).to_frame("x"), "x") for t in (object, "string", "category")]
    nets.append(ihh.fit(text.to_frame("x"), "x"))
    assert all(net == nets[0] for net in nets)
    whole = pd.Series([2, 1, None])
    for kind in (float, "Int64", object, "category"):
        labels = ihh.fit(whole.astype(kind).to_frame("x"), "x").labels("x")
        assert repr(labels) == "(1, 2)"


def test_values_that_arrow_has_no_type_for_are_read_as_text():
    frame = pd.DataFrame({"age": pd.cut([20, 70, 30], [18, 65, 99]), "mixed": [1, "a", None]})
    net = ihh.fit(frame, "age; mixed")
    assert (net.labels("age"), net.labels("mixed")) == (("(18, 65]", "(65, 99]"), ("1", "a"))


def codes_of(data, column, spec=None, **options):
    spec = read_spec(spec)
    chunks = read_chunks(sources.open_tables(data, spec), {column.name: column}, spec, **options)
    return [code for chunk in chunks for code in chunk.rows[column.name].tolist()]


def test_a_new_number_can_be_read_as_the_nearest_label_with_one_warning(write, caplog):
    rate, path = Column("RR", "categorical", (16, 18, 24)), write("RR\n18\n14\n22.5\nNA\n90\n")
    assert codes_of(path, rate, new_labels="nearest") == [1, 0, 2, -1, 2]
    (warning,) = caplog.records
    assert warning.name == "ihh_er"
    assert '"RR": the model has no label 14, so it is read as the nearest, 16' in warning.message
    with pytest.raises(ihh.InputError, match="not one of its 3 labels"):
        codes_of(path, rate)


@pytest.mark.parametrize(
    ("labels", "cell", "rules"),
    [((16, 18), "fast", {}), (("16", "fast"), 14, {}), ((16, 18), 14, {"labels": [16, 18]})],
)
def test_text_and_declared_labels_have_no_nearest(labels, cell, rules):
    frame, column = pd.DataFrame({"RR": [cell]}), Column("RR", "categorical", labels)
    assert codes_of(frame, column, {"columns": {"RR": rules}}, new_labels="nearest") == [-1]


def test_the_remedy_for_another_encoding_names_an_option_that_works(run):
    Path("real.csv").write_bytes(("ward,pain\n" + "Süd,1\nNord,2\n" * 20).encode("cp1252"))
    for command in (["inspect"], ["fit", "--graph", "ward"], ["synthesize", "-o", "out.csv"]):
        assert "`--encoding`" in run(*command, "real.csv", status=2).err
        run(*command, "real.csv", "--encoding", "cp1252")
