"""`workbench accept`, as a command."""

import pytest

from tests.harness import assert_refused, free_port


def test_it_gives_a_verdict_a_page_and_a_list_to_retest(bench):
    agent, dead = bench.agent("a", "--cpu-slots", "1"), f"127.0.0.1:{free_port()}"
    burn = ("--select", "burn", "--burn", "2s", "--set", "burn.argv.--size=64")
    done = bench.run(
        "accept", "--nodes", f"{agent.address},{dead}", *burn, "--html", "d.html", "--format", "nodes", "--record", "r"
    )
    assert (done.code, done.stdout) == (1, f"{dead}\n")
    assert done.err[0] == "accept is expected to take about 10 s.\n"
    assert "FAIL: 1 of 2 nodes pass, 1 failed" in (bench.folder / "d.html").read_text()
    metrics = {row["metric"]: row["value"] for row in bench.run("report", "r", "--json").report["metrics"]}
    assert metrics["burn_tflops"] > metrics["wrong_results"] == 0

    (bench.folder / "failed.txt").write_text(done.stdout)
    bench.agent("repaired", listen=dead)
    assert list(bench.run("health", "--nodes", "@failed.txt", "--json").report["nodes"]) == ["repaired"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--burn", "soon"), "not a duration"),
        (("--burn", "1h", "--select", "gemm"), "no burn test"),
        (("--html", "nowhere/d.html"), "Cannot write"),
        (("--quick", "llm"), "give one"),
        (("--storage", "absent"), "absent on "),
        (("--storage", ""), "give a folder"),
        (("--storage", ".", "--select", "gemm"), "no storage test"),
        (("--reference", "absent.yaml"), "absent.yaml"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(bench, arguments, words):
    assert_refused(bench.run("accept", *arguments), 2, words)


def test_a_reference_file_must_name_a_model_that_is_there(bench):
    (bench.folder / "mine.yaml").write_text("H100: {memory_gb_s: 2900}")
    agent = bench.agent("sim", "--simulate", "1x2")
    assert_refused(bench.run("accept", "--nodes", agent.address, "--reference", "mine.yaml"), 2, "A100")
