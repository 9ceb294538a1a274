import polars as pl

from tests.harness import nodes, steady, wait_for


def numbers(path, node):
    return (
        pl.read_parquet(path).filter(pl.col("seq").is_not_null(), pl.col("kind") != "gap", node=node)["seq"].to_list()
    )


def test_after_a_30_second_cut_every_event_is_recorded_exactly_once(bench, lab):
    agents, go = (lab.agent("a"), lab.agent("b")), bench.folder / "go"
    suite = bench.suite(x=steady("--hold", go, "--pause", 0.1, stop=20), y=steady())
    run = lab.start("run", suite, "--nodes", nodes(*agents), "--json", "--record", "x.parquet")
    run.until("rate", 2)
    lab.cut("b")
    run.until("node", node="b", status="stale")
    go.touch()
    run.until("host", len(run.events("host", node="a")) + 28, node="a")
    lab.repair("b")
    assert run.finish().code == 0
    # The old connection may come back and stall once more before a new one replaces it.
    statuses = [event["status"] for event in run.events("node", node="b")]
    assert (set(statuses), statuses[-1]) == ({"up", "stale"}, "up")
    assert not run.events("node", node="a", status="stale")
    assert not run.events("gap")
    assert run.report["benchmarks"]["x"]["observations"] == 42
    seen = numbers(bench.folder / "x.parquet", "b")
    # The three that are missing are the run and its two entries, which the agent repeats for viewers.
    assert seen == sorted(set(seen))
    assert seen[-1] - seen[0] + 1 - len(seen) == 3
    assert bench.run("report", "x.parquet", "--json").report == run.report


def test_a_cut_that_outlasts_the_spool_loses_telemetry_and_counts_it(bench, lab):
    small = ("--spool-mb", 0.02, "--interval", 0.05)
    agents, go = (lab.agent("a", *small), lab.agent("b", *small)), bench.folder / "go"
    suite = bench.suite(x=steady("--hold", go, stop=20))
    run = lab.start("run", suite, "--nodes", nodes(*agents), "--json", "--record", "x.parquet")
    run.until("rate", 2)
    lab.cut("b")
    go.touch()
    run.until("host", len(run.events("host", node="a")) + 150, node="a")
    lab.repair("b")
    assert run.finish().code == 0
    seen, lost = numbers(bench.folder / "x.parquet", "b"), sum(gap["count"] for gap in run.events("gap", node="b"))
    assert lost > 0
    assert seen[-1] - seen[0] + 1 - len(seen) == lost + 2
    assert run.report["benchmarks"]["x"]["observations"] == 42
    assert any("events were lost" in problem for problem in run.report["problems"])


def test_ranks_meet_across_hosts_on_the_network_that_they_share(bench, lab):
    addresses = [lab.host(name) for name in "ab"]
    for name in "ab":  # as Docker leaves on every host
        lab.ip(name, "link", "add", "docker0", "type", "bridge")
        lab.ip(name, "addr", "add", "172.17.0.1/16", "dev", "docker0")
        lab.ip(name, "link", "set", "docker0", "up")
    peer = ("peer", "name", "eth1", "netns", lab.inside("b")[-1])
    lab.ip("a", "link", "add", "eth1", "type", "veth", *peer)
    for number, name in enumerate("ab", 1):
        lab.ip(name, "addr", "add", f"10.78.0.{number}/24", "dev", "eth1")
        lab.ip(name, "link", "set", "eth1", "up")
    wait_for(lambda: all("state UP" in lab.ip(name, "link", "show", "eth1") for name in "ab"), "the second link")
    agents = [bench.agent(n, listen=f"{a}:7600", prefix=lab.inside(n)) for n, a in zip("ab", addresses, strict=True)]
    suite = bench.suite(
        fabric={"definition": "collectives", "num_machines": "all", "argv": {"--maxbytes": "2K"}},
        own=steady("--show", "MASTER_ADDR", "--show", "NCCL_SOCKET_IFNAME", num_machines=2),
    )
    run = lab.start("run", suite, "--nodes", nodes(*agents), "--json").finish()
    assert run.code == 0
    assert {row["wrong"] for row in run.report["collectives"]} == {0}
    assert {log["message"] for log in run.events("log", bench="own", node="b")} == {
        f"[rank 1] MASTER_ADDR={addresses[0]}",
        "[rank 1] NCCL_SOCKET_IFNAME==eth0,eth1",
    }
    assert run.report["benchmarks"]["own"]["observations"] == 5
