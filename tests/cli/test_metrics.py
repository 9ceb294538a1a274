import csv
import io
import sys

from tests.harness import nodes

# It never ends by itself.
LATENCY = """
import json, os, time
print(json.dumps({"metric": "load_time", "value": 3, "labels": {"from": "disk"}}), flush=True)
latency = {"metric": "latency", "value": float(os.environ["LATENCY"]), "unit": "s", "higher_is_better": False}
while True:
    print(json.dumps(latency), flush=True)
    time.sleep(0.01)
"""


def test_a_commands_metrics_are_judged_gated_and_exported(bench):
    agents = [
        bench.agent(name, env={"LATENCY": value}) for name, value in zip("abc", ("0.2", "0.4", "0.2"), strict=True)
    ]
    suite = bench.suite(serve={"command": [sys.executable, "-c", LATENCY]})
    (bench.folder / "paid.yaml").write_text("metrics: {serve/latency: 0.25, serve/load_time/from=disk: 2}")
    run = bench.run("run", suite, "--nodes", nodes(*agents), "--expect", "paid.yaml", "--record", "x.parquet", "--json")
    report = run.report
    assert (run.code, report["benchmarks"]["serve"]["status"], report["score"]) == (1, "ok", None)
    assert len(run.events("metric", metric="latency", node="a")) == 21
    assert [(each["code"], each["node"]) for each in report["findings"]] == [("slow_node", "b")]
    assert (
        report["acceptance"]["nodes"]["b"]["reasons"][0]
        == "Its serve/latency is 0.4 s on device 0; at most 0.25 is expected."
    )
    assert bench.run("report", "x.parquet", "--json").report == report
    rows = csv.DictReader(io.StringIO(bench.run("report", "x.parquet", "--format", "csv").stdout))
    assert [row["value"] for row in rows if row["metric"] == "latency"] == ["0.2", "0.4", "0.2"]
