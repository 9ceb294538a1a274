import sys

import pytest
import yaml

from tests.analysis.test_comparison import fleet
from tests.analysis.test_comparison import run as story
from tests.harness import BIN, ROOT, assert_refused, nodes, steady
from tests.stories import START, job, opening
from workbench.protocol.events import Collective, Device, Node, Run
from workbench.recording.blocks import blocks_of
from workbench.recording.parquet import write_parquet


def save(bench, name, events):
    write_parquet(blocks_of(events), bench.folder / name)
    return name


def expect(bench, **fields):
    (bench.folder / "paid.yaml").write_text(yaml.safe_dump(fields))
    return "--expect", "paid.yaml"


def test_of_three_real_agents_the_slower_one_is_named_and_fails_its_acceptance(bench):
    agents = [bench.agent(name, env={"SPEED": speed}) for name, speed in zip("abc", ("100", "80", "101"), strict=True)]
    suite = bench.suite(x=steady("--rate", "$SPEED"))
    run = bench.run(
        "run", suite, "--nodes", nodes(*agents), "--fail-on", "slow_gpu,slow_node", "--record", "x", "--json"
    )
    assert [(finding["code"], finding["node"]) for finding in run.report["findings"]] == [("slow_node", "b")]
    assert run.code == 1
    assert [bench.run("report", "x", *gate).code for gate in ((), ("--fail-on", "xid"), ("--fail-on", "any"))] == [
        0,
        0,
        1,
    ]
    judged = bench.run("report", "x", *expect(bench, rates={"x": 95}))
    assert judged.code == 1
    assert [line for line in judged.out if line.startswith(("FAIL", "PASS"))] == [
        "FAIL b  retest   slow_node: b ran x 21% below its peers. Also: expectation.\n",
        "PASS a,c\n",
        "FAIL: 2 of 3 nodes pass, 1 failed\n",
    ]
    assert "Its x rate is 80, 15.8% below the expected 95." in judged.stdout
    assert bench.run("report", "x", "--format", "nodes").stdout == f"{agents[1].address}\n"


def test_a_demo_fault_reaches_the_report_through_the_real_link(bench):
    demo = bench.start("demo", "--size", "3x8", "--fault", "ecc@sim-3:5", "--fault", "lost@sim-1:0", "--json")
    demo.until("gpu", status="lost")
    demo.until("gpu", ecc_uncorrected=2)
    demo.send(2)
    assert {(f["code"], f["node"], f["gpu"]) for f in demo.finish().report["findings"]} == {
        ("gpu_lost", "sim-1", 0),
        ("ecc", "sim-3", 5),
    }


@pytest.fixture
def machine(bench):
    start, end = job("fabric", [], gpu=None)
    row = Collective(
        time=START, node="a", bench="fabric", job=start.job, op="all_reduce", bytes=8, time_us=1, busbw_gb_s=200
    )
    inventory = Node(time=START, node="a", status="up", boot="b", gpu_count=2, gpu_model="NVIDIA A100-SXM4")
    return save(
        bench, "m.parquet", [*opening({"x": 1}), inventory, *job("x", [60]), *job("x", [57], gpu=1), start, row, end]
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"gpu_count": 2, "gpu_model": "a100", "score": 117, "rates": {"x": 57}, "busbw_gb_s": {"fabric": 200}}, None),
        ({"gpu_count": 8}, "2 working GPUs"),
        ({"gpu_model": "A10"}, "A10 is expected"),
        ({"score": 60, "formula": "per-gpu"}, "Score is 58.5"),
        ({"rates": {"x": 58}}, "x rate is 57"),
        ({"rates": {"t5": 1}}, "was not measured"),
        ({"busbw_gb_s": {"fabric/all_gather": 1}}, "was not measured"),
    ],
)
def test_each_expectation_can_fail(bench, machine, fields, reason):
    judged = bench.run("report", machine, *expect(bench, **fields), "--json")
    verdict = judged.report["acceptance"]["nodes"]["a"]
    assert (judged.code, verdict["verdict"]) == ((1, "FAIL") if reason else (0, "PASS"))
    assert reason is None or reason in verdict["reasons"][0]


def test_hidden_gpus_and_failed_jobs_do_not_pass(bench):
    inventory = Node(time=START, node="a", status="up", boot="b", gpu_count=2, gpu_model="H100")
    devices = [Device(time=START, node="a", gpu=gpu, usable=gpu == 0) for gpu in (0, 1)]
    name = save(bench, "m", [*opening({"x": 1}), inventory, *devices, *job("x", [60], status="failed")])
    judged = bench.run("report", name, *expect(bench, gpu_count=2, formula="per-gpu", score=50))
    assert "Only 1 of its 2 GPUs could be used" in judged.stdout
    assert "Its Score rests on x" in judged.stdout
    assert "1 × H100, 1 GPU not allocated" in judged.stdout


def test_a_node_that_was_left_out_does_not_empty_the_expectations(bench):
    away = Node(time=START, node="b", status="down", address="b")
    end = Run(time=START + 9, run="r", status="finished", suite="s")
    name = save(bench, "m", [*opening({"x": 1}), away, *job("x", [100]), end])
    bench.run("report", name, "--write-expect", "paid.yaml")
    assert yaml.safe_load((bench.folder / "paid.yaml").read_text())["rates"] == {"x": 95}


def test_a_gate_does_not_pass_a_run_that_broke_or_was_cut_short(bench):
    base = save(bench, "base", fleet(x=(9, 9, 9)))
    broken = save(bench, "broken", fleet(x=(9, 9, None)))
    short = save(bench, "short", fleet(x=(9, 9, 9))[:-1])
    assert [bench.run("compare", base, new, "--fail-below", 0.5).code for new in (base, broken, short)] == [0, 1, 2]


def test_expectations_are_written_from_a_known_good_run_and_shrunk_work_proves_nothing(bench):
    sample = ROOT / "recordings" / "sample-quick-cpu.parquet"
    score = bench.run("report", sample, "--write-expect", "paid.yaml", "--margin", 0.1, "--json").report["score"][
        "value"
    ]
    written = yaml.safe_load((bench.folder / "paid.yaml").read_text())
    assert written["score"] == pytest.approx(0.9 * score, rel=1e-3)
    assert set(written["rates"]) | set(written["busbw_gb_s"]) == {"resnet50", "bert", "allreduce/all_reduce"}
    assert bench.run("report", sample, "--expect", "paid.yaml").code == 0
    assert "expectation: The run is not comparable" in bench.run("report", sample, *expect(bench, score=1)).stdout


def test_a_mistake_in_a_gate_is_refused_before_anything_runs(bench):
    assert_refused(bench.run("run", "--fail-on", "slow_gpus"), 2, "slow_gpu")
    assert_refused(bench.run("run", *expect(bench, gpu_cuont=8)), 2, "gpu_count")
    assert_refused(bench.run("run", *expect(bench, formula="plain")), 2, "expects nothing")
    assert_refused(bench.run("run", *expect(bench, rates={"resnet5": 1})), 2, "resnet50")
    assert_refused(bench.run("run", *expect(bench, metrics={"ticks/tick_per_s": 1})), 2, "ticks_per_s")
    (bench.folder / "paid.yaml").write_text("rates: {x: 900}\nrates: {y: 1}\n")
    assert_refused(bench.run("run", "--expect", "paid.yaml"), 2, "line 2", "again")


@pytest.mark.parametrize(("mean", "spread", "code"), [(90, 0.01, 1), (97, 0.01, 0), (90, 0.45, 0)])
def test_fail_below_trips_only_on_a_drop_that_noise_does_not_explain(bench, mean, spread, code):
    names = save(bench, "a", story(spread=spread, x=100)), save(bench, "b", story(spread=spread, x=mean))
    compared = bench.run("compare", *names, "--fail-below", 0.95, "--json")
    assert (compared.code, compared.report["benchmarks"]["x"]["ratio"]) == (code, pytest.approx(mean / 100))
    assert f"{mean / 100:.3f}" in bench.run("compare", *names).stdout


@pytest.mark.parametrize("style", ["--json", "--format=text", "--format=csv"])
def test_a_failed_acceptance_sets_the_exit_code_even_when_nobody_reads_the_report(bench, style):
    unread = "import os, sys; read, write = os.pipe(); os.dup2(write, 1); os.execv(sys.argv[1], sys.argv[1:])"
    sample = ROOT / "recordings" / "sample-quick-cpu.parquet"
    command = (BIN / "workbench", "report", sample, style, *expect(bench, gpu_count=8))
    done = bench.spawn(sys.executable, "-c", unread, *command).finish()
    assert (done.code, "Traceback" in done.stderr) == (1, False)
