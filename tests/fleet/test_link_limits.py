import itertools
import signal
import subprocess

import pytest

from tests.harness import nodes, steady
from workbench.scheduler.schedule import pairs

SHAPING = ("--allow-shaping", "eth0")
SWEEP = {"--minbytes": "1M", "--maxbytes": "1M", "--iters": 5, "--warmup-iters": 1}


def tc(lab, name, *words):
    return subprocess.run([*lab.inside(name), "tc", "qdisc", *words], capture_output=True, text=True, check=True).stdout


def shaped(lab, name):
    return "tbf" in tc(lab, name, "show", "dev", "eth0")


def test_a_limit_holds_the_allreduce_down_and_is_lifted_after_success_and_failure(bench, lab):
    agents = lab.agent("a", *SHAPING), lab.agent("b", *SHAPING)
    limited = {"num_machines": 2, "link_limit": "80Mbit"}
    suite = bench.suite(
        slow={"definition": "collectives", "argv": SWEEP, **limited}, broken=steady("--count", 0, **limited)
    )
    run = lab.start("run", suite, "--nodes", nodes(*agents), "--json").finish()
    [row] = run.report["collectives"]
    assert row["link_gbit"] == 0.08
    assert row["busbw_gb_s"] * 8 < 0.08 * 1.15  # An upper bound only, which no busy machine can break.
    assert run.report["benchmarks"]["broken"]["status"] == "failed"
    assert not any(shaped(lab, name) for name in "ab")


def test_a_limit_is_lifted_after_ctrl_c_and_at_the_next_start_after_a_crash(bench, lab):
    agents = lab.agent("a", *SHAPING), lab.agent("b", *SHAPING)
    suite = bench.suite(x=steady("--show", "NCCL_NET", num_machines=2, link_limit="1Gbit", stop=10**6))
    run = lab.start("run", suite, "--nodes", nodes(*agents), "--json")
    run.until("log", 2)
    assert "rate 1Gbit" in tc(lab, "b", "show", "dev", "eth0")
    assert run.events("log", node="b")[0]["message"].endswith("NCCL_NET=Socket")
    agents[1].send(signal.SIGKILL)
    run.send(signal.SIGINT)
    run.finish()
    assert (shaped(lab, "a"), shaped(lab, "b")) == (False, True)
    bench.agent("b", *SHAPING, prefix=lab.inside("b"))
    assert not shaped(lab, "b")


def test_someone_elses_qdisc_is_left_alone_and_the_entry_skipped(bench, lab):
    address = lab.host("b")
    tc(lab, "b", "add", "dev", "eth0", "root", "tbf", "rate", "5Gbit", "burst", "1m", "latency", "1s")
    agents = lab.agent("a", *SHAPING), bench.agent("b", *SHAPING, listen=f"{address}:7600", prefix=lab.inside("b"))
    suite = bench.suite(x=steady(num_machines=2, link_limit="1Gbit"))
    run = lab.start("run", suite, "--nodes", nodes(*agents), "--json").finish()
    result = run.report["benchmarks"]["x"]
    assert (run.code, result["status"], result["perf"]) == (0, "skipped", None)
    assert "someone else set" in result["message"]
    assert "rate 5Gbit" in tc(lab, "b", "show", "dev", "eth0")


def test_without_permission_it_is_skipped_never_run_unshaped(bench):
    run = bench.run("run", bench.suite(x=steady(link_limit="1Gbit")), "--json")
    assert (run.code, run.report["benchmarks"]["x"]["status"], run.events("rate")) == (0, "skipped", [])
    assert "--allow-shaping" in run.report["benchmarks"]["x"]["message"]


def test_pairwise_names_the_node_behind_a_slow_link(bench, lab):
    agents = [lab.agent(name) for name in "abc"]
    tc(lab, "b", "add", "dev", "eth0", "root", "tbf", "rate", "16Mbit", "burst", "128k", "latency", "400ms")
    suite = bench.suite(fabric={"definition": "collectives", "argv": SWEEP})
    run = lab.start("run", suite, "--pairwise", "--nodes", nodes(*agents), "--json", "--record", "x").finish()
    assert sorted(row["nodes"] for row in run.report["collectives"]) == [["a", "b"], ["a", "c"], ["b", "c"]]
    assert [(finding["code"], finding["node"]) for finding in run.report["findings"]] == [("slow_link", "b")]
    assert bench.run("report", "x").stdout.count("!") == 5


@pytest.mark.parametrize("count", [2, 3, 6, 9])
def test_every_pair_meets_once_and_disjoint_pairs_at_once(count):
    rounds = pairs(range(count))
    assert sorted(tuple(pair) for each in rounds for pair in each) == list(itertools.combinations(range(count), 2))
    assert all(len({node for pair in each for node in pair}) == 2 * (count // 2) for each in rounds)
