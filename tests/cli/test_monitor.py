"""`monitor` and what is shipped with it, on real agents with stand-in GPUs."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml

from tests.harness import BIN, ROOT, assert_refused, free_port, wait_for
from tests.standin.sysfs import add_port, write
from tests.webhook import Receiver

EXAMPLES = ROOT / "examples"
HW_THERMAL = 0x48


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def served(process):
    return wait_for(lambda: re.search(r"http://(\S+)/metrics", process.stderr), "the exporter")[1]


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def test_each_change_is_printed_posted_and_served(bench, nvml):
    agent = bench.agent("gpu-1", "--interval", 0.1, env=nvml.env)
    nvml.set(1, power_limit_mw=300_000)
    site = bench.folder / "site.yaml"
    site.write_text("waivers: [{code: power_throttle, nodes: gpu-1, reason: the PDU}]\nrates: {resnet50: 900}")
    pod = yaml.safe_load((EXAMPLES / "kubernetes/monitor.yaml").read_text())["spec"]["template"]["spec"]
    shipped = [each.replace("0.0.0.0:7690", "127.0.0.1:0") for each in pod["containers"][1]["args"]]
    shipped = [f"--nodes={agent.address}" if each.startswith("--nodes") else each for each in shipped]
    with Receiver() as receiver:
        variables = {"WORKBENCH_WEBHOOK": receiver.url, "WORKBENCH_EXPECT": str(site)}
        monitor = bench.start(*shipped, "--every", 0.1, "--log-file", "log", env=variables)
        url = f"http://{served(monitor)}/metrics"
        wait_for(lambda: 'workbench_node_verdict{node="gpu-1",verdict="pass"} 1.0' in get(url))
        nvml.set(0, reasons=HW_THERMAL)
        monitor.until("verdict_change")
        while_hot = get(url)
        nvml.set(0, reasons=0)
        monitor.until("verdict_change", 2)
        agent.close()
        bench.agent("gpu-1", "--interval", 0.1, listen=agent.address, env=nvml.env)
        write(bench.folder, **{"site.yaml": "waivers: [{code: powr_throttle, reason: the PDU}]"})
        wait_for(lambda: 'the nearest is "power_throttle"' in monitor.stderr)
        nvml.xid(0, 79)
        monitor.until("verdict_change", 3)
        write(bench.folder, **{"site.yaml": "waivers: [{code: xid/79, reason: on order}]"})
        changes = monitor.until("verdict_change", 4)
        monitor.send(signal.SIGTERM)
        monitor.finish()
    assert [(each["was"], each["verdict"], each["action"]) for each in changes] == [
        ("pass", "fail", "fix"),
        ("fail", "pass", None),
        ("pass", "fail", "replace"),
        ("fail", "warn", "fix"),
    ]
    assert receiver.posts == changes
    assert 'workbench_finding{action="fix",code="thermal_throttle",gpu="0",node="gpu-1",severity="error"}' in while_hot
    assert (monitor.code, monitor.report["verdict"]) == (0, "warn")
    assert [each["waived"] for each in monitor.report["findings"] if each["code"] == "xid"] == ["on order"]
    assert "SECRET" not in monitor.stdout + monitor.stderr + (bench.folder / "log").read_text()
    checked = subprocess.run([tool("promtool"), "check", "metrics"], input=while_hot, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_the_unit_is_valid_and_its_monitor_names_a_silent_node(bench):
    text = (EXAMPLES / "workbench-monitor.service").read_text()
    text = text.replace("/opt/workbench/bin", str(BIN)).replace("/etc/workbench", str(bench.folder))
    _, *words = shlex.split(re.search(r"(?m)^ExecStart=(.*)", text)[1].replace(":7690", ":0"))
    dead = f"127.0.0.1:{free_port()}"
    (bench.folder / "nodes").write_text(f"{bench.agent('a', '--key', 'cluster.key').address}\n{dead}\n")
    done = bench.run(*words, "--duration", 0.1)
    [line] = done.out
    assert (done.code, f" FAIL {dead} (action: retest). " in line) == (0, True)
    assert "1 of 2 nodes pass, 1 fail" in done.stderr
    assert_refused(bench.run(*words, "--every", "often"), 2, "--every")
    (unit := bench.folder / "workbench-monitor.service").write_text(text)
    checked = bench.spawn(tool("systemd-analyze"), "verify", unit).finish()
    assert (checked.code, unit.name in checked.stderr) == (0, False), checked.stderr


def test_the_alert_rules_pass_their_own_tests():
    for words in (("check", "config", "prometheus.yml"), ("test", "rules", "alerts.test.yml")):
        done = subprocess.run([tool("promtool"), *words], cwd=EXAMPLES / "prometheus", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_real_prometheus_fills_the_dashboard_and_fires_on_the_first_xid(bench, nvml):
    prometheus, port = tool("prometheus"), free_port()
    add_port(bench.folder / "sys", "mlx5_0")
    job = bench.spawn("sleep", 300, env={"SLURM_JOB_ID": "4711"})
    nvml.set(0, pid=job.popen.pid, reasons=HW_THERMAL)
    options = ("--interval", 0.1, "--prometheus", "127.0.0.1:0", "--sysfs", bench.folder / "sys")
    agent = bench.agent("gpu-1", *options, env=nvml.env)
    monitor = bench.start("monitor", "--nodes", agent.address, "--every", 0.2, "--prometheus", "127.0.0.1:0")
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(EXAMPLES / "prometheus/alerts.yml")],
        "scrape_configs": [{"job_name": "w", "static_configs": [{"targets": [served(agent), served(monitor)]}]}],
    }
    (bench.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    listen = f"--web.listen-address=127.0.0.1:{port}"
    server = bench.spawn(prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", listen)
    wait_for(lambda: "ready to receive" in server.stderr, "Prometheus")

    def query(expression):
        arguments = urllib.parse.urlencode({"query": expression.replace("$node", "gpu-1|gpu-2")})
        return json.loads(get(f"http://127.0.0.1:{port}/api/v1/query?{arguments}"))["data"]["result"]

    wait_for(lambda: query("workbench_gpu_xids_total == 0"), "the first scrape")
    nvml.xid(1, 79)
    for alert in ('alertname="GpuXid", gpu="1"', 'alertname="GpuNodeFails", code="xid", action="replace"'):
        wait_for(lambda alert=alert: query(f'ALERTS{{alertstate="firing", node="gpu-1", {alert}}}'), alert)
    panels = json.loads((EXAMPLES / "prometheus/grafana-dashboard.json").read_text())["panels"]
    results = {panel["title"]: query(target["expr"]) for panel in panels for target in panel["targets"]}
    assert [title for title, result in results.items() if not result] == []
    values = {title: float(result[0]["value"][1]) for title, result in results.items()}
    expected = {"Nodes that fail": 1, "Nodes that pass": 0, "Nodes that do not pass": 2}
    assert {title: values[title] for title in expected} == expected
    assert values["Xid errors in ten minutes"] >= 1  # increase() extrapolates from so few scrapes
    [by_job] = results["GPU utilization by job"]
    assert (by_job["metric"]["job_id"], by_job["value"][1]) == ("4711", "0.87")


def test_a_lone_node_is_held_to_what_a_good_one_was_built_as(bench, nvml):
    assert bench.run("health", "--write-expect", "site.yaml", env=nvml.env).code == 0
    with (bench.folder / "site.yaml").open("a") as file:
        file.write("rates: {resnet50: 900}\nwaivers: [{code: power_throttle, reason: the old PDU}]\n")
    for gpu in (0, 1):
        nvml.set(gpu, power_limit_mw=500_000, mem_total_bytes=40 << 30)
    lesser = bench.run("health", "--record", "h.parquet", "--json", env=nvml.env | {"WORKBENCH_EXPECT": "site.yaml"})
    found = {(each["check"], each["waived"]) for each in lesser.report["findings"]}
    assert (lesser.code, found) == (1, {("site_gpu_memory", None), ("power_limit", "the old PDU")})
    assert bench.run("report", "h.parquet", "--json").report == lesser.report


def test_a_headless_watch_prints_each_finding_as_it_starts_and_ends(bench, nvml):
    port = add_port(bench.folder / "sys", "mlx5_0")
    agent = bench.agent("gpu-1", "--interval", 0.05, "--sysfs", bench.folder / "sys", env=nvml.env)
    (bench.folder / "site.yaml").write_text("severity: {rdma_port: warning}")
    watch = bench.start("--nodes", agent.address, "--expect", "site.yaml", "--record", "w.parquet", "--json")
    text = bench.start("--nodes", agent.address, "--no-record")
    watch.until("port")
    wait_for(lambda: "GPU ok" in text.stdout)
    write(port, counters__link_downed=1)
    started, ended = watch.until("finding", 2)
    assert [(each["status"], each["code"], each["severity"], each["node"]) for each in (started, ended)] == [
        ("started", "rdma_port", "warning", "gpu-1"),
        ("ended", "rdma_port", "warning", "gpu-1"),
    ]
    wait_for(lambda: re.search(r"(?s)Finding started: rdma_port .*Finding ended: rdma_port", text.stdout))
    watch.send(signal.SIGINT)
    assert watch.finish().report["verdict"] == "warn"
    assert bench.run("report", "w.parquet", "--json").report == watch.report
