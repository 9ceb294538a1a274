"""The tests' side of the cluster in cluster_main.py. Test processes that run at the same time share one, in turns."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import psutil
import pytest

from tests.harness import ROOT, alive, wait_for
from tests.kubernetes import cluster_main
from tests.kubernetes.cluster_main import DEBIAN, IMAGE, KUBERNETES, NODES, UNSHARE, kubeconfig

EXAMPLES = ROOT / "examples" / "kubernetes"
_PROGRAMS = (KUBERNETES / "kubelet", KUBERNETES / "etcd", DEBIAN / "usr/bin/containerd", DEBIAN / "usr/bin/crun")


def merged(base, patch):
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return base + patch if isinstance(base, list) else patch


def with_python(container=None, **spec):
    """A pod's spec that mounts this machine's Python and the checkout, since the image has neither."""
    packages = metadata.distribution("pyzmq").locate_file("")
    folders = {"/usr", "/etc/alternatives", str(ROOT), sys.prefix, sys.base_prefix, str(packages)}
    paths = {f"host-{number}": path for number, path in enumerate(sorted(folders))}
    agent = {
        "name": "agent",
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path in paths.items()],
        # The machine's own faults must fail no test.
        "env": [{"name": "WORKBENCH_SYSFS", "value": "/dev/shm"}, {"name": "WORKBENCH_KMSG", "value": os.devnull}],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    return merged({"containers": [merged(agent, container or {})], "volumes": volumes}, spec)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.pid = int((folder / "pid").read_text())
        self.inside = ("nsenter", f"--net=/proc/{self.pid}/ns/net")
        self.admin = self.variables("admin")

    def variables(self, user):
        proxies = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
        path = f"{KUBERNETES}:{os.environ['PATH']}"
        return proxies | {"KUBECONFIG": str(self.folder / f"{user}.json"), "PATH": path, "HOME": str(self.folder)}

    def kubectl(self, line, *arguments, stdin=None, check=True):
        command = [*self.inside, "kubectl", *line.split(), *map(str, arguments)]
        done = subprocess.run(command, input=stdin, env=self.admin, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def get(self, line):
        return json.loads(self.kubectl(f"get {line} --output json"))["items"]

    def create(self, *objects):
        self.kubectl("create --validate=strict --filename -", stdin="\n".join(map(json.dumps, objects)))

    def add_user(self, name, namespace="workbench"):
        """A kubeconfig for the service account of this name."""
        token = self.kubectl(f"create token {name} --namespace {namespace}").strip()
        (self.folder / f"{name}.json").write_text(json.dumps(kubeconfig(self.folder, token, namespace)))

    def offer(self, node, resources):
        """The scheduler and the kubelet count these as they would a device plugin's."""
        patch = json.dumps({"status": {"capacity": resources, "allocatable": resources}})
        self.kubectl(f"patch node {node} --subresource status --type merge --patch", patch)

    def leftovers(self):
        return self.kubectl("get jobs,pods --all-namespaces --output name").split()

    def processes(self, word):
        found = []
        for process in psutil.Process(self.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # Helpers come and go while a pod starts.
                if word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def launch(self, bench, *arguments, spec=None, image=IMAGE, user="workbench"):
        """Start workbench as a user who has the example's role and no more. `spec` is the patch's."""
        options = ["--launch", "kubernetes", "--image", image]
        if spec:
            with tempfile.NamedTemporaryFile("w", dir=bench.folder, suffix=".yaml", delete=False) as patch:
                json.dump({"spec": spec}, patch)
            options += ["--pod-patch", patch.name]
        return bench.start(*arguments, *options, env=self.variables(user), prefix=self.inside)

    def prepare(self):
        def is_ready():
            assert alive(self.pid), (self.folder / "main.log").read_text()
            if not (self.folder / "controllers.log").exists():
                return False
            taints = self.kubectl("get nodes --output", "jsonpath={range .items[*]}[{.spec.taints}]{end}", check=False)
            return taints == "[]" * len(NODES)

        wait_for(is_ready, "the nodes", timeout=180)
        self.kubectl("create --validate=strict --filename", EXAMPLES / "rbac.yaml")
        self.kubectl("label nodes --all pool=test")
        self.add_user("workbench")
        self.kubectl("wait --for=create serviceaccount/default --namespace workbench")


@contextmanager
def locked(path, kind=fcntl.LOCK_EX):
    with path.open("a") as file:
        fcntl.flock(file, kind)
        yield


@contextmanager
def shared_cluster(home):
    """The first user starts it in a folder under `home`, and it ends by itself when the last has left or died."""
    if not all(program.exists() for program in _PROGRAMS):
        pytest.skip("needs Kubernetes and containerd in .kubernetes, where .ci/run installs them")
    if not all(map(shutil.which, ("ip", "openssl"))) or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("a cluster in namespaces needs root, iproute2 and openssl")
    latest = home / "cluster"
    with locked(home / "cluster.lock"):
        is_running = latest.exists() and _is_in_use(latest / "users")
        if not is_running:
            latest.unlink(missing_ok=True)
            latest.symlink_to(tempfile.mkdtemp(prefix="cluster-", dir=home))
        folder = latest.resolve()
        users = (folder / "users").open("a")
        fcntl.flock(users, fcntl.LOCK_SH)
        if not is_running:
            _start(folder)
    try:
        yield Cluster(folder)
    finally:
        with locked(home / "cluster.lock"):
            users.close()


def _start(folder):
    with (folder / "main.log").open("w") as log:
        command = [*UNSHARE, sys.executable, cluster_main.__file__, folder]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    (folder / "pid").write_text(str(process.pid))
    Cluster(folder).prepare()


def _is_in_use(users: Path):
    with users.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
