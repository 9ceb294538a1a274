"""`health` and `accept` as a whole. The machine is taken to be sound."""

from tests.gpu.checks import PART_LIMIT_S, usable


def reasons(report):
    for name, node in report["nodes"].items():
        print(name, node["verdict"], node["reasons"], "not checked:", node["unchecked"])
    return [reason for node in report["nodes"].values() if node["verdict"] == "fail" for reason in node["reasons"]]


def test_health_passes(bench):
    run = bench.run("health", "--json", "--record", bench.folder / "recordings/health.parquet")
    assert (reasons(run.report), run.code) == ([], 0)


def test_quick_passes_in_about_two_minutes(bench):
    run = bench.start("accept", "--quick", "--json").finish(timeout=PART_LIMIT_S)
    assert (reasons(run.report), run.code) == ([], 0)
    assert run.report["duration_s"] < 150
    loading, working, *_ = run.events("phase", bench="memory", gpu=usable(run)[0])
    print("It took", run.report["duration_s"], "s, and", working["time"] - loading["time"], "s to start a forked job")


def test_accept_passes_and_writes_its_page(bench):
    page = bench.folder / "delivery.html"
    run = bench.start("accept", "--burn", "30s", "--html", page, "--json").finish(timeout=PART_LIMIT_S)
    print(run.stderr, "It took", run.report["duration_s"], "s")
    assert (reasons(run.report), run.code) == ([], 0)
    ran = {name for name, result in run.report["benchmarks"].items() if result["status"] == "ok"}
    assert ran >= {"gemm", "memory", "transfer", "burn", "resnet50", "bert"}
    assert "PASS" in page.read_text() or "WARN" in page.read_text()
