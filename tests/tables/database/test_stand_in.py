import datetime
import sqlite3
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import ihh_er as ihh
from ihh_er.cli.main import main

ODD = 'stays"; DROP TABLE members; -- 100%'
PASSWORD = "s3cret-w0rd"
QUESTION = """
SELECT m.smoker, AVG(r.level) FROM members m
JOIN "stays""; DROP TABLE members; -- 100%" s ON s.member = m.number
JOIN readings r ON r.stay = s.id GROUP BY 1 ORDER BY 1
"""


def clinic(url, people=240, schema=None):
    """Fills a database in which every key is a small counter, so no guess could tell the links."""
    rng, metadata = np.random.default_rng(0), sa.MetaData(schema=schema)

    def table(name, rows, *columns):
        return sa.Table(name, metadata, *columns), pd.DataFrame(rows).to_dict("records")

    def key(name):
        return sa.Column(name, sa.Integer, primary_key=True, autoincrement=False)

    smokes, owners = (
        rng.random(people) < 0.4,
        np.arange(people).repeat(rng.poisson(1.5, people) + 1),
    )
    of_stay = np.arange(len(owners)).repeat(3)
    starts = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        rng.integers(0, 500_000, len(owners)), "m"
    )
    wards = table(
        "wards",
        {"code": [1, 2, 3, 4], "title": ["Surgery", "Medicine", "Maternity", "Burns"]},
        key("code"),
        sa.Column("title", sa.String(9), nullable=False, unique=True),
    )
    members = table(
        "members",
        {
            "number": range(1, people + 1),
            "card": [uuid.UUID(bytes=rng.bytes(16)) for _ in range(people)],
            "born": [
                datetime.date(1950, 1, 1) + datetime.timedelta(int(x))
                for x in rng.integers(0, 18_000, people)
            ],
            "smoker": smokes,
            "blood group": [*"STUVWXYZ", *rng.choice(["A", "B", "O"], people - 8)],
        },
        key("number"),
        sa.Column("card", sa.Uuid, unique=True),
        sa.Column("born", sa.Date, nullable=False),
        sa.Column("smoker", sa.Boolean),
        sa.Column("blood group", sa.String(1)),
    )
    stays = table(
        ODD,
        {
            "id": range(1, len(owners) + 1),
            "member": owners + 1,
            "ward": [4, *rng.integers(1, 4, len(owners) - 1)],
            "start": starts.to_pydatetime(),
            "cost: %(total)s": [Decimal(int(x)) / 100 for x in rng.lognormal(9, 1, len(owners))],
        },
        key("id"),
        sa.Column("member", sa.ForeignKey(members[0].c.number), nullable=False),
        sa.Column("ward", sa.ForeignKey(wards[0].c.code)),
        sa.Column("start", sa.DateTime),
        sa.Column("cost: %(total)s", sa.Numeric(9, 2)),
    )
    readings = table(
        "readings",
        {
            "stay": of_stay + 1,
            "round": [1, 2, 3] * len(owners),
            "level": rng.normal(5 + 3 * smokes[owners][of_stay]).round(1),
        },
        sa.Column("stay", sa.ForeignKey(stays[0].c.id), primary_key=True),
        sa.Column("round", sa.SmallInteger, primary_key=True),
        sa.Column("level", sa.Double),
    )
    unused = table("unused", {}, key("id"), sa.Column("member", sa.ForeignKey(members[0].c.number)))
    with engine(url).begin() as connection:
        if schema:
            connection.execute(sa.schema.CreateSchema(schema))
        metadata.create_all(connection)
        for created, rows in (wards, members, stays, readings, unused):
            for row in rows:
                connection.execute(created.insert().values({created.c[x]: row[x] for x in row}))
    return url


def engine(url):
    return sa.create_engine(url, poolclass=sa.NullPool)


def ask(url, question):
    with engine(url).connect() as connection:
        return connection.execute(sa.text(question)).all()


def definitions(url, schema=None):
    """Each table's columns and constraints, as the database itself reports them."""
    seen = sa.inspect(engine(url))
    return {
        name: (
            {x["name"]: (str(x["type"]), x["nullable"]) for x in seen.get_columns(name, schema)},
            seen.get_pk_constraint(name, schema)["constrained_columns"],
            sorted(x["column_names"] for x in seen.get_unique_constraints(name, schema)),
            sorted(
                (x["constrained_columns"], x["referred_table"], x["referred_columns"])
                for x in seen.get_foreign_keys(name, schema)
            ),
        )
        for name in seen.get_table_names(schema)
    }


@pytest.mark.filterwarnings("ignore:WARNING. SQL-parsed foreign key")  # about the odd name
def test_a_database_gives_one_with_its_tables_constraints_and_findings(
    new_database, tmp_path, caplog
):
    real, fake, model = clinic(new_database()), new_database(), tmp_path / "model.json"
    report = tmp_path / "report.html"
    assert (
        main(["synthesize", real, "-o", fake, "--model", str(model), "--report", str(report)]) == 0
    )

    expected = definitions(real)
    expected["members"][0]["blood group"] = "VARCHAR(12)", True  # to hold "Other (rare)"
    expected["wards"][0]["title"] = "VARCHAR(12)", False
    found = definitions(fake)
    for name in expected:
        assert found[name] == expected[name]
    assert "The stand-in of" not in caplog.text
    for ours, theirs in zip(ask(fake, QUESTION), ask(real, QUESTION), strict=True):
        assert ours == pytest.approx(tuple(theirs), abs=0.4)
    assert not {*ask(real, "SELECT card FROM members")} & {*ask(fake, "SELECT card FROM members")}
    assert ask(fake, "SELECT COUNT(*) FROM wards WHERE title = 'Burns'") == [(0,)]
    if fake.startswith("sqlite"):
        assert ask(fake, "PRAGMA foreign_key_check") == []

    again = new_database()
    assert main(["sample", str(model), "-n", "50", "-o", again]) == 0
    assert ask(again, "SELECT COUNT(*) FROM members") == [(50,)]


def test_declared_keys_are_stated_and_not_guessed(new_database):
    tables = ihh.guess_spec(clinic(new_database()))["tables"]
    assert tables["readings"]["key"] == ["stay", "round"]
    assert tables["readings"]["columns"]["stay"]["references"] == f"{ODD}.id"
    assert tables[ODD]["columns"]["ward"]["references"] == "wards.code"
    assert [tables[x].get("parent") for x in (ODD, "readings")] == ["members", ODD]


def test_codes_stay_real_when_their_dictionary_has_a_primary_key(new_database):
    tables, real = ihh.example_tables(400), new_database()
    with engine(real).begin() as connection:
        connection.exec_driver_sql(
            'CREATE TABLE codes ("Code" TEXT PRIMARY KEY, "Description" TEXT)'
        )
        for name in ("codes", "patients", "visits", "diagnoses"):
            tables[name].to_sql(name, connection, index=False, if_exists="append")
    drawn = ihh.synthesize(jax.random.key(0), ihh.learn_export(real))
    ours, theirs = (x["diagnoses"]["Code"].value_counts(normalize=True) for x in (drawn, tables))
    assert ours[theirs.index[:3]].tolist() == pytest.approx(theirs[:3].tolist(), abs=0.04)
    titles = drawn["codes"].set_index("Code")["Description"][theirs.index[:3]]
    assert titles.equals(tables["codes"].set_index("Code")["Description"][theirs.index[:3]])


def test_files_go_into_a_database_and_come_back_out(new_database, tmp_path):
    tables, middle = ihh.example_tables(300), new_database()
    real = {name: tables[name] for name in ("patients", "visits", "diagnoses")}
    (tmp_path / "real").mkdir()
    for name, rows in real.items():
        rows.to_csv(tmp_path / "real" / f"{name}.csv", index=False)
    assert main(["synthesize", str(tmp_path / "real"), "-o", middle]) == 0
    found = definitions(middle)
    assert {name: list(found[name][0]) for name in found} == {x: list(real[x]) for x in real}
    (key,), (link,) = found["patients"][1], found["visits"][3]
    assert link == ([key], "patients", [key])

    assert main(["synthesize", middle, "-o", str(tmp_path / "back")]) == 0
    back = {path.stem: pd.read_csv(path) for path in (tmp_path / "back").iterdir()}
    assert {name: list(back[name]) for name in back} == {x: list(real[x]) for x in real}
    assert back["visits"][key].isin(back["patients"][key]).all()


def test_a_target_with_tables_is_refused_before_any_work(new_database, capsys):
    real = clinic(new_database(), 30)
    before = ask(real, QUESTION)
    assert main(["synthesize", real, "-o", real]) == 2
    printed = capsys.readouterr()
    assert "already has" in printed.err
    assert not printed.out
    assert ask(real, QUESTION) == before


def test_a_write_that_fails_leaves_nothing(new_database, tmp_path):
    model, target = ihh.learn_export(clinic(new_database(), 60)), new_database()
    files = {*tmp_path.iterdir()}

    def fail_at_the_last_table(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO wards"):
            cursor.execute("SELECT * FROM nowhere")

    sa.event.listen(sa.Engine, "before_cursor_execute", fail_at_the_last_table)
    try:
        with pytest.raises(Exception, match="nowhere"):
            model.write(target, np.random.default_rng(0))
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", fail_at_the_last_table)
    assert {*tmp_path.iterdir()} == files
    assert definitions(target) == {}


def test_the_source_is_opened_so_that_it_cannot_be_written(new_database):
    real, refusals = clinic(new_database(), 30), []

    def try_to_write(connection, cursor, statement, *_):
        if "FROM readings" in statement and not refusals:
            try:
                cursor.connection.execute("DELETE FROM readings")
            except Exception as error:
                refusals.append(str(error))
                raise

    sa.event.listen(sa.Engine, "before_cursor_execute", try_to_write)
    try:
        with pytest.raises(Exception, match=r"read-?only"):
            ihh.guess_spec(real)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", try_to_write)
    assert len(refusals) == 1


def test_a_skipped_table_is_not_read(sqlite):
    real, statements = clinic(sqlite(), 60), []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    model = ihh.learn_export(real, {"tables": {"readings": {"skip": True}}})
    sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert [x for x in ("members", "readings") if any(f"FROM {x}" in y for y in statements)] == [
        "members"
    ]
    assert "readings" not in str(model)


def test_sqlite_keeps_the_spelling_of_its_dates_and_its_loose_types(tmp_path):
    rng = np.random.default_rng(0)
    with sqlite3.connect(tmp_path / "real.sqlite") as real:
        real.execute(
            "CREATE TABLE People (id INTEGER PRIMARY KEY, seen DATE, weight INT, score, scan BLOB)"
        )
        real.execute("CREATE TABLE tests (who REFERENCES PEOPLE, value REAL)")
        for i in range(200):
            seen, weight = (
                f"{rng.integers(1, 29)}/03/2024",
                "" if i % 4 == 0 else int(rng.normal(70, 9)),
            )
            row = i, seen, weight, int(rng.integers(5)), b"\xff" + rng.bytes(8)
            real.execute("INSERT INTO People VALUES (?, ?, ?, ?, ?)", row)
            real.executemany("INSERT INTO tests VALUES (?, ?)", [(i, rng.normal())] * 2)
    assert main(["synthesize", str(tmp_path / "real.sqlite"), "-o", str(tmp_path / "fake.db")]) == 0
    fake = f"sqlite:///{tmp_path}/fake.db"
    assert ask(fake, "SELECT COUNT(*) FROM People WHERE seen LIKE '%/03/2024'") == [(200,)]
    assert ask(fake, "SELECT DISTINCT typeof(score) FROM People") == [("integer",)]
    assert 30 < ask(fake, "SELECT COUNT(*) FROM People WHERE weight = ''")[0][0] < 70
    assert definitions(fake)["tests"][3] == [(["who"], "People", ["id"])]


@pytest.mark.study
def test_postgresql_has_schemas_and_types_of_its_own(postgresql, sqlite, tmp_path, capsys):
    real, fake = clinic(postgresql(), schema="cdm"), postgresql()
    with engine(real).begin() as connection:
        connection.exec_driver_sql("""
            CREATE TYPE mood AS ENUM ('low', 'high');
            ALTER TABLE cdm.members ADD mood mood, ADD extra jsonb, ADD tags int[], ADD at time,
                ADD waited interval, ADD seen timestamptz, ADD amount numeric, ADD height real;
            UPDATE cdm.members SET mood = (ARRAY['low', 'high'])[mod(number, 2) + 1]::mood,
                extra = jsonb_build_object('a', mod(number, 3)), tags = ARRAY[mod(number, 2)],
                waited = random() * interval '3 hours', height = 150 + floor(40 * random()),
                at = time '08:00' + random() * interval '9 hours',
                seen = timestamptz '2024-01-01 00:00+00' + random() * interval '300 days',
                amount = round((100 * random())::numeric, 2)
        """)
    assert main(["inspect", real]) == 2
    assert '"cdm"' in capsys.readouterr().err
    (spec := tmp_path / "spec.toml").write_text('schema = "cdm"')
    report = ["--report", str(tmp_path / "report.html")]
    assert main(["synthesize", real, "--spec", str(spec), "-o", fake, *report]) == 0
    question = """SELECT AVG(amount), AVG(height), AVG(EXTRACT(epoch FROM waited)),
        AVG((mood = 'low')::int), AVG(EXTRACT(hour FROM at)), AVG(EXTRACT(doy FROM seen)),
        AVG((extra::jsonb ->> 'a')::int) FROM cdm.members"""
    ours, theirs = (np.array(ask(url, question), float) for url in (fake, real))
    np.testing.assert_allclose(ours, theirs, rtol=0.25)
    assert main(["synthesize", real, "--spec", str(spec), "-o", (lite := sqlite())]) == 0
    assert ask(lite, "SELECT COUNT(*) FROM members") == [(240,)]


@pytest.mark.study
def test_no_password_is_in_the_model_the_report_or_the_messages(postgresql, tmp_path, capsys):
    real, fake = (
        sa.make_url(url).set(password=PASSWORD).render_as_string(hide_password=False)
        for url in (clinic(postgresql(), 60), postgresql())
    )
    outputs = ["--model", str(tmp_path / "m.json"), "--report", str(tmp_path / "r.html")]
    assert main(["synthesize", real, "-o", fake, *outputs]) == 0
    assert main(["synthesize", real, "-o", fake]) == 2
    assert main(["inspect", f"{real}_absent"]) == 2
    texts = [*capsys.readouterr(), *(path.read_text() for path in tmp_path.glob("?.*"))]
    assert len(texts) == 4
    assert "***" in texts[1]
    assert not any(PASSWORD in text for text in texts)


@pytest.mark.parametrize(
    "command",
    [
        "inspect nosuchdriver://me:{}@host/db",
        "inspect postgresql://me:{}@x@host/db",
        "inspect postgresql://me:{}@host:port/db",
        "inspect nosuchdriver://host/db?password={}",
        "inspect nosuchdriver://me:{}@host/db --template",
        "fit nosuchdriver://me:{}@host/db",
        "fit data/er_visits.csv -o nosuchdriver://me:{}@host/db",
        "fit data/er_visits.csv --spec nosuchdriver://me:{}@host/db",
        "sample nosuchdriver://me:{}@host/db",
        "sample -n 5 -o nosuchdriver://me:{}@host/db",
        "sample a.json nosuchdriver://me:{}@host/db",
    ],
)
def test_no_error_shows_a_password(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(command.format(PASSWORD).split()))
    assert PASSWORD not in "".join(capsys.readouterr())


def test_a_file_that_is_no_database_is_named(tmp_path):
    with pytest.raises(ihh.InputError, match=r"absent\.db does not exist"):
        ihh.learn_export(tmp_path / "absent.db")
    assert not (tmp_path / "absent.db").exists()
    Path(tmp_path / "text.db").write_text("a,b\n" * 100)
    with pytest.raises(ihh.InputError, match=r"text\.db: cannot read it: file is not a database"):
        ihh.learn_export(tmp_path / "text.db")
