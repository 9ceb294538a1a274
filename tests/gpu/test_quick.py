"""The default suite at full size, to its report and recording."""

from tests.gpu.checks import not_ok, run_suite, usable


def test_the_quick_suite_runs_on_the_gpus(bench):
    run = run_suite(bench, "quick")
    assert set(not_ok(run)) == ({"allreduce"} if len(usable(run)) == 1 else set())
    assert (run.code, run.report["comparable"], run.report["score"]["complete"]) == (0, True, True)
    assert {point["device"] for point in run.report["ticks"]} == {"cuda"}
    [recording] = bench.folder.glob("recordings/*.parquet")
    assert bench.run("report", recording, "--json").report == run.report
    print(bench.run("report", recording).stdout)
