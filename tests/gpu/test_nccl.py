"""Collectives and DDP between the GPUs of this node."""

import pytest

from tests.gpu.checks import gpu_count, run_entries


def test_nccl_gives_right_values_and_the_mimic_runs(bench):
    if gpu_count(bench) < 2:
        pytest.skip("NCCL needs two GPUs")
    argv = {
        "--collective": "all_reduce,all_gather,reduce_scatter,broadcast,all_to_all",
        "--datatype": "float,half",
        "--stepfactor": 16,
    }
    report = run_entries(bench, x={"definition": "collectives", "argv": argv}, y={"definition": "mimic"}).report
    assert {(row["backend"], row["wrong"]) for row in report["collectives"]} == {("nccl", 0)}
    assert len({row["op"] for row in report["collectives"]}) == 5
    assert report["mimic"][0]["backend"] == "nccl"
