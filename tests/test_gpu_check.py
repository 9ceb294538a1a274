"""The runner of `make gpu-check`, on a machine with no GPU."""

import os
import sys

from tests.gpu.__main__ import all_parts, run_part
from tests.gpu.checks import OUT_VARIABLE
from tests.harness import ROOT


def check(bench, *arguments):
    environment = {"PYTHONPATH": str(ROOT), "PATH": str(bench.folder)}
    return bench.spawn(sys.executable, "-m", "tests.gpu", "--out", "out", *arguments, env=environment).finish()


def test_without_a_driver_a_part_fails_and_leaves_its_log(bench):
    done = check(bench, "quick")
    assert done.code == 1
    assert "quick: failed" in done.stdout
    assert "no NVIDIA driver" in (bench.folder / "out" / "quick.log").read_text()


def test_every_file_is_a_part_and_an_unknown_name_is_refused(bench):
    assert all_parts()[:2] == ["host", "quick"]
    assert len(all_parts()) == len(list(ROOT.glob("tests/gpu/test_*.py")))
    done = check(bench, "qiuck")
    assert done.code == 2
    assert "the parts are host, quick" in done.stderr


def test_a_part_is_stopped_at_its_time_limit(tmp_path):
    assert run_part("host", os.environ | {OUT_VARIABLE: str(tmp_path)}, tmp_path, limit_s=0.01).startswith("stopped")
