"""The runners of `make gpu-check` and `make gpu-visit`, on a machine with no GPU."""

import json
import os
import re
import signal
import sys
import time
import zipfile

import pytest

from tests.gpu.__main__ import all_parts, run_part
from tests.gpu.checks import OUT_VARIABLE
from tests.gpu.visit import FEW_STEPS, Step
from tests.gpu.visit_archive import LIMIT_BYTES, write_archive
from tests.harness import ROOT, wait_for
from workbench.catalog import WORKLOADS
from workbench.suite.loading import load_suite


def check(bench, *arguments):
    environment = {"PYTHONPATH": str(ROOT), "PATH": str(bench.folder)}
    return bench.spawn(sys.executable, "-m", "tests.gpu", "--out", "out", *arguments, env=environment).finish()


def test_without_a_driver_a_part_fails_and_leaves_its_log(bench):
    done = check(bench, "quick")
    assert done.code == 1
    assert "quick: failed" in done.stdout
    assert "no NVIDIA driver" in (bench.folder / "out" / "quick.log").read_text()


def test_the_parts_run_as_the_manual_lists_them_and_an_unknown_name_is_refused(bench):
    table = (ROOT / "docs" / "gpu-checks.md").read_text().partition("| Part |")[2].partition("\n\n")[0]
    assert all_parts() == re.findall(r"(?m)^\| `(\w+)`", table)
    done = check(bench, "qiuck")
    assert done.code == 2
    assert "the parts are host, quick" in done.stderr


def test_a_part_is_stopped_at_its_time_limit(tmp_path):
    assert run_part("host", os.environ | {OUT_VARIABLE: str(tmp_path)}, tmp_path, limit_s=0.01).startswith("stopped")


def visit(bench, *steps):
    environment = {"PYTHONPATH": str(ROOT), "PATH": str(bench.folder), "TMPDIR": str(bench.folder)}
    return bench.spawn(sys.executable, "-m", "tests.gpu.visit", "--out", "visit.zip", *steps, env=environment)


def archived(bench):
    with zipfile.ZipFile(bench.folder / "visit.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_visit_takes_a_few_steps_of_every_workload(monkeypatch):
    monkeypatch.chdir(ROOT)
    suites = {name: load_suite(name).entries for name in {suite for suite, _ in FEW_STEPS.values()}}
    found = [each.definition for suite, entry in FEW_STEPS.values() for each in suites[suite] if each.name == entry]
    assert found == list(FEW_STEPS)
    assert set(found) == set(WORKLOADS)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_visit_goes_on_past_a_failure_and_leaves_its_archive_when_cut_short(bench, ending):
    visiting = visit(bench, "smi", "health", "quick")
    wait_for(lambda: "health: " in visiting.stderr and "health.json" in archived(bench))
    os.killpg(visiting.popen.pid, ending)
    assert visiting.finish().code == (1 if ending == signal.SIGTERM else -signal.SIGKILL)
    files = archived(bench)
    assert files["summary.txt"].startswith(b"smi: failed")
    assert json.loads(files["health.json"])["suite"] == "health"
    assert files["health.parquet"].startswith(b"PAR1")


def test_a_test_that_needs_a_second_node_does_not_fail_a_visit(bench):
    words = ["run", "accept", "--smoke", "--select", "rails", "--no-record", "--json"]
    (step := Step("rails", [sys.executable, "-m", "workbench", *words])).start(bench.folder, bench.env)
    wait_for(lambda: step.check(time.monotonic() + 99) or step.outcome != "running")
    assert step.outcome == "skipped"


def test_a_visits_archive_keeps_to_its_limit_and_names_what_it_left_out(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for name in ("a.parquet", "b.parquet", "c.log"):
        (folder / name).write_bytes(os.urandom(LIMIT_BYTES // 2))
    write_archive(folder, tmp_path / "visit.zip", ["b"])
    assert (tmp_path / "visit.zip").stat().st_size < LIMIT_BYTES
    with zipfile.ZipFile(tmp_path / "visit.zip") as archive:
        assert archive.namelist() == ["b.parquet", "c.log", "left-out.txt"]
        assert archive.read("left-out.txt").startswith(b"a.parquet")
