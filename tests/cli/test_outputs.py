"""An output replaces only what this program wrote, and its path is checked before the work."""

import contextlib
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests.oracles import ROOT

on_posix = pytest.mark.skipif(os.name != "posix", reason="uses links, modes and limits")
pytestmark = pytest.mark.usefixtures("_in_a_copy")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A real export of two files, its model, and the models of one of its files."""
    folder, rng = tmp_path_factory.mktemp("originals"), np.random.default_rng(0)
    (folder / "export").mkdir()
    patients = {"Patient ID": range(1_000, 1_060), "Sex": rng.choice(["F", "M"], 60)}
    visits = {"Patient ID": rng.integers(1_000, 1_060, 150), "Ward": rng.choice(["A", "B"], 150)}
    pd.DataFrame(patients).to_csv(folder / "export/patients.csv", index=False)
    pd.DataFrame(visits).to_csv(folder / "export/visits.csv", index=False)
    shutil.copy(folder / "export/visits.csv", folder)
    ihh.save(ihh.learn_export(folder / "export"), folder / "export.json")
    ihh.save(ihh.learn_export(folder / "visits.csv"), folder / "visits.json")
    ihh.save(ihh.fit(folder / "visits.csv", "Ward"), folder / "net.json")
    (folder / "unreadable.csv").write_bytes(b"")
    return folder


@pytest.fixture
def _in_a_copy(originals, tmp_path, run):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)


def everything(folder="."):
    return {x: x.is_file() and x.read_bytes() for x in Path(folder).rglob("*")}


def names_in(folder):
    return sorted(x.name for x in Path(folder).iterdir())


@pytest.fixture
def refusal(run):
    """The message of a command that must fail before any work, and change nothing."""

    def refusal(command):
        before = everything()
        printed = run(*command.split(), status=2)
        assert (printed.out, everything()) == ("", before)
        return printed.err

    return refusal


@pytest.mark.parametrize(
    "command",
    [
        "sample export.json -o export",
        "sample visits.json -o export",
        "sample visits.json -o visits.csv",
        "sample net.json -o visits.csv",
        "synthesize visits.csv -o export/visits.csv",
        "synthesize visits.csv -o new.csv --model theirs.json",
        "synthesize visits.csv -o new.csv --report theirs.html",
        "score net.json visits.csv -o export/patients.csv",
        "predict net.json Ward visits.csv -o export/patients.csv",
        "fit visits.csv --graph Ward -o theirs.json",
        "learn visits.csv -o theirs.json",
        "release visits.csv --epsilon 1 -o theirs.json",
        "report net.json visits.csv -o theirs.html",
    ],
)
def test_no_command_replaces_a_file_that_it_did_not_write(refusal, command):
    Path("theirs.json").write_text("{}")
    Path("theirs.html").write_text("<p>")
    assert "Delete it, or choose another name" in refusal(command)


@on_posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_link_leads_an_output_to_real_files(refusal, link):
    Path("links").mkdir()
    for file in Path("export").iterdir():
        link(file.resolve(), Path("links", file.name))
    Path("alias").symlink_to("export")
    for command in (
        "synthesize links -o export",
        "synthesize export -o links",
        "sample export.json -o links",
        "sample export.json -o alias",
        "sample visits.json -o links/visits.csv",
    ):
        assert "would be lost" in refusal(command)


@on_posix
def test_an_earlier_output_is_not_replaced_while_it_is_an_input(run, refusal):
    run("sample", "export.json", "-o", "out")
    Path("links").mkdir()
    Path("links/visits.csv").symlink_to("../out/visits.csv")
    assert "is also an input" in refusal("synthesize links -o out")
    assert "is also an input" in refusal("synthesize out -o out/visits.csv")


@pytest.mark.parametrize(
    ("command", "file"),
    [("export.json -o out", "out/visits.csv"), ("visits.json -o out.csv", "out.csv")],
)
def test_a_stand_in_that_was_since_changed_is_kept(run, refusal, command, file):
    run("sample", *command.split())
    written = Path(file).stat()
    Path(file).write_text(Path(file).read_text().replace("A", "C"))
    os.utime(file, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert Path(file).name in refusal(f"sample {command}")


def test_a_copy_of_an_output_is_kept(run, refusal):
    run("sample", "export.json", "-o", "out")
    shutil.copytree("out", "kept")
    assert "would be lost" in refusal("sample export.json -o kept")


def test_a_command_replaces_its_own_outputs_and_leaves_only_the_data(run):
    command = "synthesize export -o out --model m.json --report r.html --seed"
    run(*command.split(), 1)
    first = everything("out")
    run(*command.split(), 2)
    assert names_in("out") == names_in("export")
    assert all(content != first[file] for file, content in everything("out").items())


def test_a_folder_replaces_an_earlier_one_whole_and_nothing_that_was_put_in_it(run, refusal):
    run("sample", "export.json", "-o", "out")
    Path("out/.DS_Store").write_text("icons")
    run("sample", "visits.json", "-o", "out")
    assert names_in("out") == [".DS_Store", "visits.csv"]
    run("fit", "visits.csv", "--graph", "Ward", "-o", "out/m.json")
    assert '"m.json", which would be lost' in refusal("sample export.json -o out")


def test_python_saves_over_any_file_and_a_command_may_replace_what_it_saved(run):
    Path("m.json").write_text("{}")
    ihh.save(ihh.er.network(), "m.json")
    run("fit", "visits.csv", "--graph", "Ward", "-o", "m.json")
    assert list(ihh.load("m.json").nodes) == ["Ward"]


def test_an_empty_file_may_be_replaced(run):
    Path("made.csv").touch()
    run("sample", "net.json", "-o", "made.csv")
    assert len(pd.read_csv("made.csv")) == 150


def test_an_output_is_written_and_then_kept_where_no_record_can_be(
    run, refusal, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("visits.csv").resolve()))
    run("sample", "export.json", "-o", "out")
    assert "Set XDG_STATE_HOME" in caplog.text
    assert names_in("out") == names_in("export")
    assert "would be lost" in refusal("sample export.json -o out")


@on_posix
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("synthesize unreadable.csv -o no/where", "no does not exist"),
        ("synthesize unreadable.csv -o out.csv --model no/m.json", "no does not exist"),
        ("synthesize unreadable.csv -o out.csv --report no/r.html", "no does not exist"),
        ("learn unreadable.csv -o no/m.json", "no does not exist"),
        ("learn unreadable.csv -o visits.csv/m.json", "Not a directory"),
        ("learn unreadable.csv -o folder.json", "is a folder"),
        ("learn unreadable.csv -o spec.ledger.json", "a spec's ledger"),
        pytest.param(f"learn unreadable.csv -o {'m' * 300}.json", "name too long", id="long"),
        ("synthesize unreadable.csv -o out.docx", "ihh-er: out.docx: a stand-in is written to"),
        ("synthesize unreadable.csv -o M.json --model m.json", "name one file"),
        ("synthesize unreadable.csv -o out.csv --model m.json --report link.html", "name one file"),
        ("synthesize export -o out --report out/r.html", "is inside out"),
    ],
)
def test_a_path_that_cannot_be_used_is_refused_before_the_data_is_read(refusal, command, cause):
    Path("folder.json").mkdir()
    Path("link.html").symlink_to("m.json")
    assert cause in refusal(command)


@on_posix
def test_only_the_folder_that_is_written_to_must_be_writable():
    bound_by_modes = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if bound_by_modes and not shutil.which("setpriv"):
        pytest.skip("root may write anywhere, and there is no setpriv to take that right away")
    Path("shut/open").mkdir(parents=True)
    Path("shut").chmod(0o555)
    script = (
        "from ihh_er.cli.main import main\n"
        "print([main(['sample', 'export.json', '-o', 'shut/open']) for _ in range(2)])\n"
        "print(main(['synthesize', 'unreadable.csv', '-o', 'shut/new']))"
    )
    done = subprocess.run(
        [*bound_by_modes, sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == ["[0, 0]", "2"], done.stderr
    assert "shut/new: cannot write it: Permission denied" in done.stderr
    assert names_in("shut/open") == names_in("export")


@pytest.mark.skipif(sys.platform != "linux", reason="a folder inherits the setgid bit on Linux")
def test_a_new_folder_has_the_permissions_of_its_parent_and_the_umask(run):
    Path("team").mkdir()
    Path("team").chmod(0o2770)
    umask = os.umask(0o027)
    try:
        run("sample", "export.json", "-o", "team/out")
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(Path(x).stat().st_mode) for x in ("team/out", "team/out/visits.csv")]
    assert modes == [0o2750, 0o640]


@contextlib.contextmanager
def no_file_larger_than(size):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@on_posix
@pytest.mark.parametrize(
    ("command", "place"),
    [
        ("net.json -o out.csv", "out.csv"),
        ("net.json -o out.parquet", "out.parquet"),
        ("export.json -o out", "(set TMPDIR for another)"),
    ],
)
def test_a_lack_of_room_is_named_and_leaves_the_old_output_whole(run, refusal, command, place):
    run("sample", *command.split())
    with no_file_larger_than(10_000):
        message = refusal(f"sample {command} -n 200000")
    assert f"{place}: cannot write it: File too large." in message


def test_a_failure_in_a_folders_last_file_names_it_and_leaves_the_old_folder_whole(run, refusal):
    run("sample", "export.json", "-o", "out")
    name = "v" * 300 + ".csv"
    Path("long.json").write_text(Path("export.json").read_text().replace("visits.csv", name))
    assert f"{Path('out', name)}: cannot write it" in refusal("sample long.json --seed 1 -o out")


def test_an_old_file_that_cannot_be_moved_leaves_the_old_folder_whole(run, refusal, monkeypatch):
    """Windows refuses to move a file that a spreadsheet has open."""
    run("sample", "export.json", "-o", "out")
    *_, last = Path("out").iterdir()
    rename = Path.rename

    def refusing(source, target):
        if source.resolve() == last.resolve():
            raise PermissionError(13, "It is in use")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", refusing)
    assert "Permission denied" in refusal("sample export.json --seed 1 -o out")


@pytest.mark.parametrize("name", ["patients.csv", "PATIENTS.csv"])
def test_a_model_with_one_file_name_twice_is_refused_on_loading(name):
    saved = json.loads(Path("export.json").read_text())
    tables = {table["name"]: table for table in saved["export"]["layout"]["tables"]}
    tables["visits"]["form"]["file_name"] = name
    Path("edited.json").write_text(json.dumps(saved))
    with pytest.raises(ihh.InputError, match="one would replace the other"):
        ihh.load("edited.json")
