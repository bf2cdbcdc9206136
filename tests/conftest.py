import os
from pathlib import Path

import pytest

import ihh_er as ihh
from ihh_er.cli.main import main
from ihh_er.export.files.opening import OpenFile
from tests.export.laying_out import LaidOut
from tests.oracles import visits

KTAS = """
graph = "Group -> KTAS_expert, Saturation; Group, KTAS_expert, Saturation -> Admitted"
encoding = "cp1254"
missing = ["??", "#BOŞ!"]
unit = "row"

[columns.Group]
labels = [1, 2]
[columns.KTAS_expert]
labels = [1, 2, 3, 4, 5]
[columns.Saturation]
bins = [0, 95, 101]
[columns.Admitted]
from = "Disposition"
groups = { No = [1, 4, 5, 6, 7], Yes = [2, 3] }
"""


@pytest.fixture(scope="session", autouse=True)
def _record_of_outputs(tmp_path_factory):
    """Keeps the record of written files out of the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def public():
    """The folder of public data that docs/architecture.md lists."""
    folder = os.environ.get("IHH_ER_DATA")
    if not folder:
        pytest.skip("IHH_ER_DATA names no folder of public data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def er_frame():
    return visits(0, 3_000)


@pytest.fixture(scope="session")
def er_net(er_frame):
    return ihh.fit(er_frame)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a new file, and returns its path."""

    def write(content, name="visits.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def ktas_spec(write):
    return write(KTAS, "ktas.toml")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in a scratch folder, and returns what it printed on each stream."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def laid_out():
    return LaidOut


@pytest.fixture
def looks(monkeypatch):
    """The most rows that each look at a file's first rows, to find the person, may read."""
    limits = []
    monkeypatch.setattr(
        "ihh_er.guess.export.OpenFile", lambda *x: limits.append(x[3]) or OpenFile(*x)
    )
    return limits
