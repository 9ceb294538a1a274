"""What needs no cluster: the pods that we ask for, the causes that we give, and bad input."""

import json
import os
from types import SimpleNamespace

import msgspec
import pytest

from tests.harness import ROOT, assert_refused, free_port, shared
from tests.kubernetes.cluster_main import KUBERNETES, kubeconfig
from tests.standin.sysfs import write
from workbench.cli.connection import Target
from workbench.fleet.allocation import allocation_alert
from workbench.fleet.connect import NOWHERE, Endpoint
from workbench.fleet.launch.kubernetes import manifests
from workbench.fleet.launch.kubernetes.causes import obstacle
from workbench.fleet.launch.kubernetes.kubectl import Kubectl
from workbench.fleet.launch.kubernetes.objects import ClusterEvent, ClusterNode, Metadata, PodStatus, Taint
from workbench.protocol.errors import InputError
from workbench.protocol.events import Device, Gpu, Node
from workbench.protocol.keys import create_key
from workbench.suite.reading import read_mapping
from workbench_agent.telemetry.pods import pod_name
from workbench_agent.telemetry.processes import HOST_NAMESPACE, ProcessTable

GPU = "nvidia.com/gpu"


def node(allocatable, capacity=None, labels=None):
    status = {"allocatable": allocatable, "capacity": capacity or allocatable}
    return msgspec.convert({"metadata": {"name": "gpu-1", "labels": labels or {}}, "status": status}, ClusterNode)


def pod_for(cluster_node):
    return manifests.agent_pod(cluster_node, "image", ["workbench-agent"], [])


@pytest.fixture
def kubectl_env(tmp_path):
    """kubectl, with a context whose server is a closed port on loopback."""
    if not (KUBERNETES / "kubectl").exists():
        pytest.skip("needs kubectl in .kubernetes, where .ci/run installs it")
    config = kubeconfig(tmp_path, "token")
    config["clusters"][0]["cluster"] = {"server": f"https://127.0.0.1:{free_port()}"}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return {"KUBECONFIG": str(tmp_path / "kubeconfig"), "PATH": f"{KUBERNETES}:{os.environ['PATH']}"}


def test_a_pod_asks_for_all_gpus_and_adapters_and_one_share_of_a_pool():
    offered = {"cpu": "96", GPU: "8", "amd.com/gpu": "0", "rdma/ib": "1k", "vpc.amazonaws.com/efa": "32"}
    assert manifests.device_limits(node(offered)) == {GPU: "8", "rdma/ib": "1", "vpc.amazonaws.com/efa": "32"}


def test_a_patch_adds_to_the_pod_but_cannot_move_it_to_another_node(kubectl_env, monkeypatch):
    for name, value in kubectl_env.items():
        monkeypatch.setenv(name, value)
    patch = read_mapping(ROOT / "examples/kubernetes/pod-patch.yaml")
    terms = [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    patch["spec"] |= {"nodeName": "gpu-2", "affinity": {"nodeAffinity": required}}
    pods = Kubectl(None).patched([pod_for(node({GPU: "8"})), pod_for(node({GPU: "4"}))], patch)
    assert [manifests.gpu_limit(pod) for pod in pods] == [8, 4]
    spec = manifests.agent_job("job", "id", "gpu-1", pods[0], even_if_cordoned=False)["spec"]["template"]["spec"]
    [term] = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert (term["matchFields"][0]["values"], "nodeName" in spec, spec["hostNetwork"]) == (["gpu-1"], False, True)
    tolerated = {each["key"] for each in spec["tolerations"]}
    assert {"dedicated", GPU} <= tolerated
    assert "node.kubernetes.io/unschedulable" not in tolerated


@pytest.mark.parametrize(
    ("cluster_node", "on_bus", "usable", "lack"),
    [
        (node({GPU: "8"}), 8, 8, None),
        (node({GPU: "7"}, capacity={GPU: "8"}), 7, 7, "7 of the 8"),
        (node({GPU: "7"}), 8, 7, "7 of the 8"),
        (node({GPU: "8"}), 8, 0, "0 of the 8"),
        (node({}, labels={"nvidia.com/gpu.present": "true"}), None, 0, "0 of the 1"),
        (node({GPU: "32"}, labels={"nvidia.com/gpu.replicas": "4"}), 8, 8, None),
        (node({}), 0, 0, None),
    ],
)
def test_a_pod_with_fewer_gpus_than_its_node_is_an_error(cluster_node, on_bus, usable, lack):
    count, has_whole_node = manifests.expected_gpus(cluster_node, pod_for(cluster_node))
    endpoint = Endpoint("gpu-1", NOWHERE, pod="pod", allocated_gpus=count, has_whole_node=has_whole_node)
    devices = [Device(gpu=index, usable=True) for index in range(usable)]
    welcome = SimpleNamespace(starting=False, node=Node(status="up", pci_gpu_count=on_bus), details=devices)
    alert = allocation_alert(endpoint, welcome)
    assert alert is None if lack is None else (alert.level, lack in alert.message) == ("error", True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("g2", "its GPUs are busy (Insufficient nvidia.com/gpu);"),
        ("g3", "requested: 8, used: 8, capacity: 8); wait for the pods"),
        ("c1", "it is cordoned"),
        ("dl", "longer than the specified deadline"),
        ("pull", "the image cannot be pulled (failed to pull and unpack"),
    ],
)
def test_real_statuses_give_their_cause(name, cause):
    status = json.loads(shared("kubernetes/pod-failures.json").read_text())[name]
    found = obstacle(msgspec.convert(status, PodStatus), None, ())
    assert (cause in found.message, found.patience_s < 60) == (True, True), found


def test_a_slow_pull_and_a_preemption_are_waited_for_and_a_dead_node_is_not():
    def event(kind, message):
        return ClusterEvent(metadata=Metadata(), involved_object=Metadata(), type=kind, message=message)

    creating = {"containerStatuses": [{"name": "agent", "state": {"waiting": {"reason": "ContainerCreating"}}}]}
    creating = msgspec.convert(creating, PodStatus)
    assert obstacle(creating, event("Normal", "Pulling image"), ()).patience_s == manifests.START_S
    assert "no such secret" in obstacle(creating, event("Warning", "no such secret"), ()).message
    message = "0/9 nodes are available: 1 node(s) had untolerated taint(s)."
    pending = msgspec.convert({"conditions": [{"reason": "Unschedulable", "message": message}]}, PodStatus)
    assert "NotReady" in obstacle(pending, None, [Taint(key="node.kubernetes.io/unreachable", effect="")]).message
    nominated = msgspec.structs.replace(pending, nominated_node_name="gpu-1")
    assert obstacle(nominated, event("Warning", message), ()).patience_s == manifests.START_S


def test_a_process_goes_by_its_pods_name_or_else_its_uid(tmp_path):
    uid = "0b1f6f0e-5c1d-4b7e-9d55-3a2c9e8f7a10"
    mountinfo = f"91 80 8:1 /var/lib/kubelet/pods/{uid}/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n".encode()
    write(tmp_path / "7", stat=f"7 (train) S {'0 ' * 20}")
    (tmp_path / "7/mountinfo").write_bytes(mountinfo)
    (tmp_path / "self/ns").mkdir(parents=True)
    (tmp_path / "self/ns/pid").symlink_to(HOST_NAMESPACE)
    sample = ProcessTable(commands=False, proc=tmp_path).describe(Gpu(gpu=0, status="ok", process_ids=(7,)))
    assert sample.process_jobs == (uid,)
    (tmp_path / f"vision_trainer-3_{uid}").mkdir()
    assert pod_name(mountinfo, tmp_path) == "trainer-3"


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"launch": "kubernetes", "nodes": "a"}, "add --image"),
        ({"launch": "kubernetes", "image": "x"}, "--nodes or --selector"),
        ({"launch": "kubernetes", "image": "x", "nodes": "a", "selector": "b"}, "--nodes or --selector"),
        ({"selector": "a"}, "need --launch kubernetes"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, remedy):
    with pytest.raises(InputError, match=remedy):
        Target(**options)


def test_bad_input_and_an_absent_cluster_are_named(bench, kubectl_env):
    create_key(bench.folder / "config/workbench/cluster.key")
    launch = ("health", "--launch", "kubernetes", "--image", "x")
    (bench.folder / "empty").touch()
    cases = [
        ((*launch, "--nodes", "a"), {"PATH": str(bench.folder)}, 2, "needs kubectl"),
        ((*launch, "--nodes", "a"), {"KUBECONFIG": "empty"}, 2, "no current context"),
        ((*launch, "--nodes", "a", "--namespace", "../x"), {}, 2, "not a namespace's name"),
        ((*launch, "--nodes", "a"), {}, 3, "connection refused"),
    ]
    bench.env.pop("KUBERNETES_SERVICE_HOST", None)
    started = [bench.start(*arguments, env=kubectl_env | env) for arguments, env, *_ in cases]
    for process, (*_, code, words) in zip(started, cases, strict=True):
        assert_refused(process.finish(), code, words)
