from tests.harness import assert_refused, free_port, steady


def test_both_commands_log_links_and_jobs_but_no_secret(bench):
    agent = bench.agent("a", "--log-file", "agent.log")
    suite = bench.suite(x=steady(env={"TOKEN": "hunter2"}), y=steady("--count", 0, "--exit", 3, "--say", "\x1b[2J"))
    down = f"127.0.0.1:{free_port()}"
    run = bench.run("run", suite, "--nodes", f"{agent.address},{down}", "--skip-unreachable", "--log-file", "run.log")
    ours, theirs = ((bench.folder / name).read_text() for name in ("run.log", "agent.log"))
    for words in (f"workbench.fleet.link: {down}: nothing listens", "a: sending Claim", "ended on a: ok", "finished"):
        assert words in ours
    for words in ("Serving a on", "Received Start", "rank 0 exited with 3", "is failed"):
        assert words in theirs
    key = (bench.folder / "config" / "workbench" / "cluster.key").read_text().split()[1]
    assert [secret for secret in (key, "hunter2", "\x1b") if secret in ours + theirs] == []
    assert "WARNING" not in run.stderr


def test_the_embedded_agent_and_its_launch_are_in_the_same_log(bench):
    bench.run("--duration", 0.1, "--no-record", "--log-file", "x.log")
    log = (bench.folder / "x.log").read_text()
    for words in ("workbench.fleet.launch.process: Started", "workbench_agent.agent:", "exited with 0"):
        assert words in log
    assert "workbench-key" not in log


def test_a_log_that_cannot_be_written_is_refused(bench):
    assert_refused(bench.run("suite", "quick", "--log-file", "no/such/folder"), 2, "Cannot write the log")
