"""What the command does with its arguments, its streams and signals."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import ihh_er as ihh
from tests.oracles import ROOT

COMMAND = [sys.executable, "-m", "ihh_er"]
DEMO = ROOT / "data" / "er_visits.csv"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /dev and signals")


@pytest.fixture
def model(er_net, tmp_path):
    ihh.save(er_net, tmp_path / "m.json")
    return tmp_path / "m.json"


def test_a_decimal_comma_in_a_given_value_is_not_a_list(run):
    rules = {"bins": [0, 38.2, 45], "labels": ["low", "high"], "decimal": ","}
    frame = pd.DataFrame({"T": [37, 39], "y": ["well", "ill"]})
    ihh.save(ihh.fit(frame, "T -> y", spec={"columns": {"T": rules}}), "m.json")

    def answer(*given):
        return run("query", "m.json", "y", *given).out

    assert answer("--given", "T=38,5") == answer("--given", "T=high") != answer()
    assert answer("--given", "T=38,500") == answer("--given", "T=high")
    assert answer("--given", "T=low,high").split()[:6] == answer().split()[:6]


@pytest.mark.parametrize("name", ["april.csv", "april"])
def test_a_report_does_not_replace_a_file_of_another_kind(run, model, write, name):
    april = write("precious", name)
    assert "End the name in .html" in run("report", model, DEMO, "-o", april, status=2).err
    assert april.read_text() == "precious"


@on_linux
@pytest.mark.parametrize("stream", ["/dev/stdout", "/dev/fd/1"])
def test_output_to_a_descriptor_is_appended_to_its_log(model, write, stream):
    log, rows = write("earlier\n", "log.txt"), write("Condition\nHigh Fever\n")
    with log.open("a") as file:
        command = [*COMMAND, "predict", model, "Hospitalized", rows, "-o", stream]
        subprocess.run(command, stdout=file, cwd=ROOT, check=True)
    assert [line.split(",")[0] for line in log.read_text().splitlines()] == [
        "earlier",
        "Condition",
        "High Fever",
    ]


@on_linux
@pytest.mark.parametrize("output", [[], ["-o", "/dev/stdout"]])
def test_a_full_disk_is_one_line(model, output):
    with Path("/dev/full").open("w") as full:
        command = [*COMMAND, "predict", model, "Hospitalized", DEMO, *output]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left on device" in done.stderr


@on_linux
def test_a_terminated_command_leaves_no_partial_file(tmp_path):
    command = [*COMMAND, "sample", "-n", str(10**10), "-o", tmp_path / "rows.csv"]
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            while process.poll() is None and not any(p.stat().st_size for p in tmp_path.iterdir()):
                time.sleep(0.05)
            process.terminate()
            assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert list(tmp_path.iterdir()) == []
