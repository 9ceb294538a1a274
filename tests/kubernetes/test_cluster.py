"""`--launch kubernetes` on two real kubelets, as a user who has only the role in examples/kubernetes/rbac.yaml."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest
import yaml

from tests.harness import STEADY, alive, assert_refused, steady, wait_for
from tests.kubernetes.cluster import EXAMPLES, locked, shared_cluster, with_python
from tests.kubernetes.cluster_main import IMAGE, NODES
from workbench.protocol.keys import create_key
from workbench_agent.telemetry.pods import pod_name

GPU = "nvidia.com/gpu"
FIRST, SECOND = NODES
BOTH = ("--selector", "pool=test")


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    home = tmp_path_factory.getbasetemp()
    with shared_cluster(home.parent if "PYTEST_XDIST_WORKER" in os.environ else home) as made:
        yield made


@pytest.fixture
def cluster(running_cluster, bench):
    with locked(running_cluster.folder / "turn"):
        yield running_cluster
        bench.close()
        running_cluster.kubectl("delete daemonsets,jobs,pods --all --all-namespaces --now")
        plain = {
            "spec": {"taints": None, "unschedulable": None},
            "metadata": {"labels": {"nvidia.com/gpu.present": None}},
        }
        running_cluster.kubectl(f"patch node {FIRST} {SECOND} --type merge --patch", json.dumps(plain))
        running_cluster.offer(f"{FIRST} {SECOND}", {GPU: "0", "rdma/ib": "0"})


def pod(name, node, container=None, **spec):
    spec = with_python({"image": IMAGE, **(container or {})}, nodeName=node, restartPolicy="Never", **spec)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "workbench"}, "spec": spec}


def reasons(process, node):
    return " ".join(process.finish().report["nodes"][node]["reasons"])


def test_two_nodes_meet_for_an_allreduce_and_nothing_is_left(bench, cluster):
    cluster.offer(FIRST, {"rdma/ib": "64"})
    cluster.kubectl(f"cordon {SECOND}")
    argv = {"--collective": "all_reduce", "--minbytes": "1K", "--maxbytes": "4K"}
    suite = bench.suite(pair={"definition": "collectives", "num_machines": 2, "argv": argv})
    options = ("--nodes", ",".join(NODES), "--cpu-slots", 1, "--smoke", "--json")
    run = cluster.launch(bench, "accept", suite, *options, spec=with_python())
    run.until("job", status="running")
    pods = {each["spec"]["nodeName"]: each for each in cluster.get("pods --namespace workbench")}
    jobs = cluster.get("jobs --namespace workbench")
    logs = cluster.kubectl("logs --namespace workbench --selector workbench/launch")
    command_lines = str([each.info for each in psutil.process_iter(["cmdline"])])
    assert run.finish().code == 0, (run.stderr, run.report["nodes"])
    assert cluster.leftovers() == []

    assert list(run.report["nodes"]) == list(NODES)
    rows = run.report["collectives"]
    assert {(row["ranks"], tuple(row["nodes"]), row["wrong"]) for row in rows} == {(2, NODES, 0)}
    first, second = (pods[node]["spec"]["containers"][0] for node in NODES)
    assert first["resources"]["limits"] == {"rdma/ib": "1"}
    assert first["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}
    assert "securityContext" not in second
    assert [job["spec"].get("activeDeadlineSeconds") for job in jobs] == [None, None]
    key = (bench.folder / "config/workbench/cluster.key").read_text().split()[-1]
    assert "workbench-agent" in logs
    assert key not in json.dumps([pods, jobs, logs, command_lines])
    assert [node["spec"].get("unschedulable") for node in cluster.get("nodes")] == [None, True]


def test_each_refusal_is_named_and_the_other_nodes_go_on(bench, cluster):
    for name in ("guarded", "rationed"):
        cluster.kubectl(f"create namespace {name}")
    cluster.kubectl("label namespace guarded pod-security.kubernetes.io/enforce=baseline")
    cluster.kubectl("create quota one --hard pods=1 --namespace rationed")
    cluster.kubectl("create serviceaccount stranger --namespace workbench")
    cluster.kubectl(
        "create clusterrolebinding stranger --clusterrole workbench-nodes --serviceaccount workbench:stranger"
    )
    cluster.add_user("stranger")

    def health(*arguments, nodes=("--nodes", FIRST), **options):
        return cluster.launch(bench, "health", *nodes, *arguments, "--json", **options)

    no_image = health(image="127.0.0.1:1/absent:1")
    quota = health("--namespace", "rationed", nodes=BOTH, spec=with_python(), user="admin")
    host_paths = health("--namespace", "guarded", spec=with_python(), user="admin")
    unpatched = health("--namespace", "guarded", user="admin")
    no_role = health(nodes=("--nodes", f"{FIRST},gpu-9"), user="stranger")
    misspelt = health(spec={"hostNetwrok": True})

    passed, refused = sorted(NODES, key=lambda node: reasons(quota, node))
    assert "a quota refused its pod (exceeded quota: one" in reasons(quota, refused)
    assert (quota.code, quota.report["nodes"][passed]["reasons"]) == (3, [])
    assert 'violates PodSecurity "baseline:latest": hostPath volumes' in reasons(host_paths, FIRST)
    # Our own pod passes the baseline level, and gets as far as this image's lack of an agent.
    assert "its agent container ended" in reasons(unpatched, FIRST)
    assert "workbench-agent" in reasons(unpatched, FIRST)
    assert 'cannot create resource "jobs"' in reasons(no_role, FIRST)
    assert "no node of this name" in reasons(no_role, "gpu-9")
    assert_refused(misspelt.finish(), 2, "hostNetwrok", "--pod-patch")

    # These change the nodes, so they come last, while the pull is still being tried.
    cluster.offer(FIRST, {GPU: "8"})
    cluster.create(pod("trainer", FIRST, {"resources": {"limits": {GPU: 1}}}, terminationGracePeriodSeconds=0))
    cluster.kubectl(f"taint node {SECOND} team=vision:NoSchedule")
    refused = health(nodes=BOTH, spec=with_python())
    tolerant = with_python(tolerations=[{"key": "team", "operator": "Exists"}])
    listed = cluster.launch(bench, "health", *BOTH, "--format", "nodes", spec=tolerant)
    assert "its GPUs are busy (Insufficient nvidia.com/gpu)" in reasons(refused, FIRST)
    assert "does not tolerate (team=vision:NoSchedule)" in reasons(refused, SECOND)
    assert (listed.finish().code, listed.stdout) == (3, f"{FIRST}\n")
    assert "the image cannot be pulled (" in reasons(no_image, FIRST)
    assert "connection refused" in reasons(no_image, FIRST)
    assert cluster.leftovers() == ["pod/trainer"]


def test_nothing_is_left_after_ctrl_c_or_kill(bench, cluster):
    suite = bench.suite(long=steady(stop=100_000))
    killed = cluster.launch(bench, "run", suite, "--nodes", FIRST, "--json", spec=with_python())
    interrupted = cluster.launch(bench, "run", suite, "--nodes", SECOND, "--json", spec=with_python())
    held_back = with_python(initContainers=[{"name": "wait", "image": IMAGE}], terminationGracePeriodSeconds=1)
    starting = [cluster.launch(bench, "--nodes", node, "--json", spec=held_back) for node in NODES]
    for run in (killed, interrupted):
        run.until("rate")
    wait_for(lambda: len(cluster.get("pods --namespace workbench")) == 4, "all the pods")
    helpers = [child.pid for run in (killed, *starting) for child in psutil.Process(run.popen.pid).children(True)]
    assert cluster.processes(str(STEADY))

    for run, number in zip((killed, interrupted, *starting), (signal.SIGKILL, signal.SIGINT) * 2, strict=True):
        run.send(number)
    assert [run.finish().code for run in (interrupted, starting[1])] == [130, 130]
    assert cluster.get(f"pods --namespace workbench --field-selector spec.nodeName={SECOND}") == []
    wait_for(lambda: not cluster.leftovers(), "the killed workbenches' pods to go", timeout=30)
    assert not cluster.processes(str(STEADY))
    wait_for(lambda: not any(map(alive, helpers)), "kubectl to end")


def test_the_daemonset_a_pod_without_its_gpus_and_an_agent_without_its_key(bench, cluster):
    cluster.offer(SECOND, {GPU: "8"})
    no_gpus = cluster.launch(bench, "health", "--nodes", SECOND, "--json", spec=with_python())
    managed = ["workbench-agent", "--managed"]
    cluster.create(
        pod("forgotten", SECOND, {"command": [*managed, "--key-wait=1"], "stdin": True}),
        pod("deleted", SECOND, {"command": managed, "stdin": True}, terminationGracePeriodSeconds=600),
        pod("trainer-0", FIRST, {"command": ["sleep", "7777"]}, terminationGracePeriodSeconds=0),
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "runc"},
    )
    create_key(key := bench.folder / "cluster.key")
    cluster.kubectl(f"create secret generic workbench --namespace workbench --from-file {key}")
    cluster.kubectl(f"label node {FIRST} nvidia.com/gpu.present=true")
    cluster.kubectl("create --dry-run=server --validate=strict --filename", EXAMPLES / "monitor.yaml")
    daemonset = yaml.safe_load((EXAMPLES / "monitor.yaml").read_text().replace("REGISTRY/workbench", IMAGE))
    spec, python = daemonset["spec"]["template"]["spec"], with_python()
    spec["volumes"] += python["volumes"]
    for container in spec["containers"]:
        container["volumeMounts"] += python["containers"][0]["volumeMounts"]
        # The checkout need not be root's.
        container["securityContext"]["capabilities"].setdefault("add", []).append("DAC_OVERRIDE")
    cluster.create(daemonset)

    [trainer] = wait_for(lambda: cluster.processes("sleep 7777"), "the trainer")
    [kubelet] = cluster.processes("--node-ip=10.78.0.11")
    mounts, pod_logs = Path(f"/proc/{trainer.pid}/mountinfo"), Path(f"/proc/{kubelet.pid}/root/var/log/pods")
    assert pod_name(mounts.read_bytes(), pod_logs) == "trainer-0"
    assert pod_name(Path(f"/proc/{kubelet.pid}/mountinfo").read_bytes(), pod_logs) is None

    cluster.kubectl("wait pod/forgotten --namespace workbench --for jsonpath={.status.phase}=Failed --timeout 60s")
    assert "No workbench sent a key within 1 s" in cluster.kubectl("logs forgotten --namespace workbench")
    cluster.kubectl("delete pod deleted --namespace workbench --timeout 30s")

    def has_verdict():
        metrics = cluster.kubectl("get --server http://10.78.0.11:7690 --raw /metrics", check=False)
        # It reads this machine's sysfs and kernel log, so any verdict will do.
        return re.search(rf'workbench_node_verdict\{{node="{FIRST}",.*\}} 1', metrics)

    wait_for(has_verdict, "the DaemonSet's monitor")
    health = bench.run("health", "--nodes", "10.78.0.11", "--key", key, "--json", prefix=cluster.inside)
    assert list(health.report["nodes"]) == [FIRST]
    assert "Its pod can use 0 of the 8 GPUs" in reasons(no_gpus, SECOND)
    assert (no_gpus.code, no_gpus.report["nodes"][SECOND]["causes"][0]["code"]) == (1, "gpu_missing")
