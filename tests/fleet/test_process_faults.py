import signal
import sys
import time

import psutil
import pytest

from tests.harness import alive, assert_refused, free_port, nodes, steady, wait_for
from workbench.recording.blocks import blocks_of
from workbench.recording.files import open_recording
from workbench.recording.parquet import write_parquet

ENDLESS = {"definition": "collectives", "num_machines": 2, "argv": {"--iters": 10**7, "--maxbytes": "1K"}}


def worker_of(agent):
    def found():
        family = psutil.Process(agent.popen.pid).children(recursive=True)
        return next(
            (p for p in family if p.ppid() != agent.popen.pid and "-m" in p.cmdline()[2:3] and len(p.cmdline()) == 4),
            None,
        )

    return wait_for(found, "the worker")


def test_a_killed_agent_fails_its_job_and_a_resume_repeats_it_under_the_same_gates(bench):
    a, b, go = bench.agent("a"), bench.agent("b"), bench.folder / "go"
    suite = bench.suite(x=steady("--hold", go), y=steady())
    (bench.folder / "expect.yaml").write_text("rates: {x: 150}")
    gates = ("--expect", "expect.yaml", "--fail-on", "slow_gpu")
    run = bench.start("run", suite, "--nodes", nodes(a, b), *gates, "--json", "--record", "x.parquet")
    run.until("rate", 2)
    family = psutil.Process(b.popen.pid).children(recursive=True)
    b.send(signal.SIGKILL)
    wait_for(lambda: not any(alive(process.pid) for process in family), "its workers to go")
    bench.agent("b", listen=b.address)
    run.until("job", node="b", status="failed")
    run.until("alert", code="restarted")
    go.touch()
    assert run.finish().code == 1
    assert {name: node["benchmarks"] for name, node in run.report["nodes"].items()} == {
        "a": {"x": 100, "y": 100},
        "b": {"x": 0, "y": 100},
    }

    (bench.folder / "expect.yaml").unlink()
    resumed = bench.run("run", "--resume", "x.parquet", "--json")
    assert [(job["node"], job["bench"]) for job in resumed.events("job", status="ok")] == [("b", "x")]
    assert (resumed.report["nodes"]["b"]["benchmarks"]["x"], resumed.report["score"]["complete"]) == (100, True)
    assert any(problem.startswith("x was repeated") for problem in resumed.report["problems"])
    assert (resumed.code, resumed.report["acceptance"]["verdict"]) == (1, "FAIL")
    assert resumed.events("run")[0]["fail_on"] == ["slow_gpu"]
    assert_refused(bench.run("run", "--resume", "x.parquet"), 2, "a finished run")


def test_a_rank_that_dies_ends_the_job_everywhere_and_is_named(bench):
    a, b = bench.agent("a"), bench.agent("b")
    run = bench.start("run", bench.suite(fabric=ENDLESS, after=steady()), "--nodes", nodes(a, b), "--json")
    wait_for(lambda: any("bytes" in phase["message"] for phase in run.events("phase")), "the allreduce")
    survivor = worker_of(a)
    worker_of(b).kill()
    results = run.finish().report["benchmarks"]
    assert results["fabric"]["message"].startswith("Rank 1 on b was killed by SIGKILL")
    assert (results["fabric"]["n"], results["after"]["status"], run.code) == (1, "ok", 1)
    assert not alive(survivor.pid)


def test_a_killed_rank_is_named_though_another_was_seen_to_fail_first(bench):
    script = (
        "if [ $RANK = 0 ]; then until [ -e up ]; do sleep 0.01; done; touch gone; exit 1; fi; "
        "touch up; until [ -e gone ]; do sleep 0.01; done; sleep 0.2; kill -9 $$"
    )
    (bench.folder / "rank.sh").write_text(script)
    suite = bench.suite(x={"command": ["sh", str(bench.folder / "rank.sh")], "num_machines": 2})
    run = bench.run("run", suite, "--nodes", nodes(bench.agent("a"), bench.agent("b")), "--json")
    assert run.report["benchmarks"]["x"]["message"].startswith("Rank 1 on b was killed by SIGKILL")


def test_a_rank_that_never_arrives_is_named(bench):
    (bench.folder / "torch.py").write_text("import time; time.sleep(600)")
    a, b = bench.agent("a"), bench.agent("b", env={"PYTHONPATH": str(bench.folder)})
    run = bench.run("run", bench.suite(fabric=ENDLESS | {"max_duration": 25}), "--nodes", nodes(a, b), "--json")
    assert run.report["benchmarks"]["fabric"]["message"].startswith("Rank 1 on b never arrived")


def test_a_node_that_dies_under_a_job_names_its_ranks(bench):
    a, b = bench.agent("a"), bench.agent("b", "--cpu-slots", 2)
    run = bench.start("run", bench.suite(x=steady(stop=10**6, num_machines=2)), "--nodes", nodes(a, b), "--json")
    run.until("rate")
    b.send(signal.SIGKILL)
    assert run.finish().report["benchmarks"]["x"]["message"].startswith("Ranks 1 to 2 on b: the node was lost")


def test_groups_cover_every_node(bench):
    agents = [bench.agent(name) for name in "abc"]
    run = bench.run("run", bench.suite(x=steady(num_machines=2)), "--nodes", nodes(*agents), "--json")
    assert {tuple(job["nodes"]) for job in run.events("job")} == {("a", "b"), ("c", "a")}
    assert run.report["score"]["complete"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_resumed_run_collects_the_job_in_hand_and_runs_only_what_is_left(bench, number):
    agents, go = (bench.agent("a"), bench.agent("b")), bench.folder / "go"
    suite = bench.suite(done=steady(), held=steady("--hold", go), left=steady())
    run = bench.start("run", suite, "--nodes", nodes(*agents), "--json", "--record", "x.parquet")
    run.until("rate", 2, bench="held")
    run.send(number)
    run.finish()
    viewer = bench.start("--nodes", nodes(*agents), "--json", "--no-record")
    viewer.until("rate", 2, bench="held")
    go.touch()
    viewer.until("job", 2, bench="held", status="ok")
    suite.unlink()

    resumed = bench.run("run", "--resume", "x.parquet", "--json")
    assert resumed.code == 0
    assert {name: (r["n"], r["observations"]) for name, r in resumed.report["benchmarks"].items()} == dict.fromkeys(
        ("done", "held", "left"), (2, 10)
    )
    replay = bench.run("replay", "x.parquet", "--json")
    assert len(replay.events("job", status="running")) == 6
    assert replay.report == resumed.report
    assert (resumed.report["status"], resumed.report["score"]["complete"]) == ("finished", True)


@pytest.mark.parametrize("patience_s", [6, 600], ids=["the other node timed out", "the other node still runs"])
def test_a_command_on_two_nodes_that_gave_its_rates_while_we_were_away_ends_well(bench, patience_s):
    agents, go = (bench.agent("a"), bench.agent("b")), bench.folder / "go"
    suite = bench.suite(x=steady("--hold", go, num_machines=2, max_duration=patience_s))
    run = bench.start("run", suite, "--nodes", nodes(*agents), "--json", "--record", "x.parquet")
    viewer = bench.start("--nodes", nodes(*agents), "--json", "--no-record")
    run.until("rate")
    run.send(signal.SIGHUP)
    run.finish()
    go.touch()
    viewer.until("job", status="ok", node="a")
    if patience_s < 600:
        viewer.until("job", status="timeout", node="b")
    resumed = bench.run("run", "--resume", "x.parquet", "--json")
    assert (resumed.code, resumed.report["benchmarks"]["x"]["score"]) == (0, 100)


def test_a_resume_collects_the_events_of_a_node_that_had_none_on_disk_yet(bench):
    agent, go, path = bench.agent("a"), bench.folder / "go", bench.folder / "y.parquet"
    suite = bench.suite(done=steady(), held=steady("--hold", go))
    run = bench.start("run", suite, "--nodes", agent.address, "--json", "--record", "x.parquet")
    run.until("rate", bench="held")
    held_at = run.events("host")[-1]["seq"]
    wait_for(lambda: sum(host["seq"] > held_at for host in run.events("host")) > 2, "its start to be long past")
    run.send(signal.SIGHUP)
    run.finish()
    events = [event for block in open_recording(bench.folder / "x.parquet") for event in block.load()]
    write_parquet(blocks_of([event for event in events if event.seq is None]), path)
    go.touch()
    report = bench.run("run", "--resume", path, "--json").report
    assert [(each["status"], each["observations"]) for each in report["benchmarks"].values()] == [("ok", 5)] * 2


def test_after_the_grace_time_the_job_is_stopped_and_a_resume_repeats_it(bench):
    agent, go = bench.agent("a"), bench.folder / "go"
    suite = bench.suite(done=steady(), held=steady("--hold", go))
    run = bench.start("run", suite, "--nodes", agent.address, "--json", "--record", "x.parquet", "--grace", 3)
    run.until("rate", bench="held")
    run.send(signal.SIGHUP)
    wait_for(lambda: not psutil.Process(agent.popen.pid).children(), "the job to be stopped")
    go.touch()
    resumed = bench.run("run", "--resume", "x.parquet", "--json")
    assert [job["status"] for job in resumed.events("job")] == ["cancelled", "running", "ok"]
    assert resumed.report["benchmarks"]["held"]["observations"] == 5


def test_an_embedded_run_resumes_on_a_new_agent(bench):
    go = bench.folder / "go"
    suite = bench.suite(done=steady(), held=steady("--hold", go))
    run = bench.start("run", suite, "--cpu-slots", 2, "--json", "--record", "x.parquet")
    run.until("rate", 2, bench="held")
    run.send(signal.SIGINT)
    run.finish()
    go.touch()
    assert_refused(bench.run("run", "--resume", "x.parquet", "--cpu-slots", 3), 2, "cpu_slots", "was 2")
    resumed = bench.run("run", "--resume", "x.parquet", "--json")
    assert {job["bench"] for job in resumed.events("job")} == {"held"}
    assert resumed.report["score"]["value"] == pytest.approx(201)
    assert_refused(bench.run("run", "--resume", "x.parquet"), 2, "a finished run")


def test_a_run_can_go_on_without_a_node_and_says_so(bench):
    dead = f"127.0.0.1:{free_port()}"
    run = bench.run(
        "run", bench.suite(x=steady()), "--nodes", f"{bench.agent('a').address},{dead}", "--skip-unreachable", "--json"
    )
    assert (run.code, run.report["nodes"][dead]["score"]) == (0, None)
    assert run.report["problems"][0].startswith(f"{dead}: Left out of the run")


def test_watching_picks_up_a_node_that_was_down(bench):
    late = f"127.0.0.1:{free_port()}"
    viewer = bench.start("--nodes", f"{bench.agent('a').address},{late}", "--json")
    viewer.until("node", node=late, status="down")
    bench.agent("b", listen=late)
    viewer.until("host", node="b")
    viewer.send(signal.SIGINT)
    assert list(viewer.finish().report["nodes"]) == ["a", "b"]


def test_a_node_whose_clock_is_minutes_off_lines_up(bench):
    skewed = "import sys, time; real = time.time; time.time = lambda: real() - 420; del sys.argv[1]\n"
    prefix = (sys.executable, "-c", skewed + "from workbench_agent.main import main; main()")
    agent = bench.agent("late", prefix=prefix)
    began = time.time()
    run = bench.run("run", bench.suite(x=steady()), "--nodes", agent.address, "--json")
    assert all(began - 1 < rate["time"] < time.time() + 1 for rate in run.until("rate"))
    assert run.report["nodes"]["late"]["inventory"]["clock_offset_s"] == pytest.approx(-420, abs=1)


def test_recorded_time_goes_on_when_the_viewers_clock_steps_back(bench):
    stepped = "import os, time; real = time.time; time.time = lambda: real() - 3600 * os.path.exists('step')\n"
    script = stepped + "from workbench.cli.main import main; main()"
    agent = bench.agent("a", "--interval", 0.1)
    viewer = bench.spawn(sys.executable, "-c", script, "--nodes", agent.address, "--json", "--no-record")
    viewer.until("host")
    (bench.folder / "step").touch()
    *_, earlier, _, _, last = viewer.until("host", len(viewer.events("host")) + 8)
    assert last["time"] - earlier["time"] > 0.1


def test_a_second_run_is_refused_and_a_viewer_sees_the_first(bench):
    a, b, go = bench.agent("a"), bench.agent("b"), bench.folder / "go"
    suite = bench.suite(x=steady(), y=steady("--hold", go))
    first = bench.start("run", suite, "--nodes", a.address, "--json")
    first.until("rate", bench="y")
    assert_refused(bench.run("run", suite, "--nodes", nodes(b, a)), 3, "a refused the run", "busy with another")
    viewer = bench.start("--nodes", a.address, "--json")
    viewer.until("rate", bench="y")
    go.touch()
    viewer.until("run", status="finished")
    viewer.send(signal.SIGINT)
    assert viewer.finish().report["score"] == first.finish().report["score"]
    assert bench.run("run", suite, "--nodes", b.address).code == 0


def test_a_watch_only_agent_refuses_a_run(bench):
    assert_refused(bench.run("run", "--nodes", bench.agent("a", "--watch-only").address), 3, "--watch-only")


def test_a_viewer_that_stops_reading_costs_the_agent_nothing(bench):
    agent = bench.agent("sim", "--simulate", "1x16", "--interval", 0.05, "--spool-mb", 0.1)
    frozen, other = (bench.start("--nodes", agent.address, "--json", "--no-record") for _ in range(2))
    frozen.until("gpu")
    frozen.send(signal.SIGSTOP)
    other.until("gpu", len(other.events("gpu")) + 800)
    before = psutil.Process(agent.popen.pid).memory_info().rss
    other.until("gpu", len(other.events("gpu")) + 3000)
    assert psutil.Process(agent.popen.pid).memory_info().rss - before < 500_000
    frozen.send(signal.SIGCONT)
    assert frozen.until("gap")[0]["count"] > 3000


def test_a_large_fleet_raises_its_own_file_limit_or_names_it(bench):
    soft = bench.run("demo", "--size", "200x1", "--duration", 2, "--json", prefix=("prlimit", "--nofile=128:4096"))
    assert len(soft.report["nodes"]) == 200
    assert_refused(bench.run("demo", "--size", "200x1", prefix=("prlimit", "--nofile=128:128")), 2, "ulimit")


def test_a_workbench_that_slept_past_the_grace_time_goes_on_with_the_next_benchmark(bench):
    agent = bench.agent("a")
    run = bench.start(
        "run", bench.suite(x=steady(stop=10**6), y=steady()), "--nodes", agent.address, "--grace", 3, "--json"
    )
    run.until("rate")
    run.send(signal.SIGSTOP)
    wait_for(lambda: not psutil.Process(agent.popen.pid).children(), "the job to be stopped")
    run.send(signal.SIGCONT)
    assert [result["status"] for result in run.finish().report["benchmarks"].values()] == ["cancelled", "ok"]
    assert run.code == 1
