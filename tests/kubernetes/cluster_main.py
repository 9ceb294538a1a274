"""A real control plane and two real kubelets. Usage: UNSHARE python cluster_main.py FOLDER

It must be the first process of new PID, network, mount and cgroup namespaces, so that nothing of it outlives it or
reaches the machine. It ends when nobody holds a lock on FOLDER/users.
"""

import fcntl
import hashlib
import io
import json
import os
import secrets
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

PROGRAMS = Path(__file__).parents[2] / ".kubernetes"  # .ci/run fills it
KUBERNETES, DEBIAN = PROGRAMS / "conda" / "bin", PROGRAMS / "debian"
UNSHARE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc", "--cgroup")
IMAGE = "localhost/workbench:test"
NODES = ("gpu-1", "gpu-2.rack")
API_HOST = "10.78.0.1"
# A kubelet writes these for the whole machine, unless they already hold these values.
KUBELET_SYSCTLS = {"kernel/panic": 10, "kernel/panic_on_oops": 1, "vm/overcommit_memory": 1}


def run(line):
    subprocess.run(line.split(), check=True, capture_output=True)


def start(name, line):
    with Path(f"{name}.log").open("w") as log:
        return subprocess.Popen(line.split(), stdout=log, stderr=log)


def write_json(path, content):
    Path(path).write_text(json.dumps(content))


def wait_until_it_works(line):
    while subprocess.run(line.split(), capture_output=True).returncode:
        time.sleep(0.3)


def kubeconfig(folder, token, namespace="default"):
    cluster = {"server": f"https://{API_HOST}:6443", "certificate-authority": str(folder / "tls.crt")}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        "current-context": "test",
    }


def protect_the_machine():
    run("mount -t tmpfs none /run")
    run("mount -t cgroup2 none /sys/fs/cgroup")
    run("mount -o remount,bind,ro /sys/fs/cgroup")
    for group in ("kernel", "vm", "fs"):
        run(f"mount --bind /proc/sys/{group} /proc/sys/{group}")
        run(f"mount -o remount,bind,ro /proc/sys/{group}")
    for name, value in KUBELET_SYSCTLS.items():
        (copy := Path("/run", name.replace("/", "."))).write_text(f"{value}\n")
        run(f"mount --bind {copy} /proc/sys/{name}")


def tar_of(files, links=None):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return archive.getvalue()


def write_image():
    """Only a shell. Pods mount Python and the checkout from this machine."""
    busybox = next(path for path in (DEBIAN / "bin/busybox", DEBIAN / "usr/bin/busybox") if path.exists())
    layer = tar_of(
        {"sbin/busybox": busybox.read_bytes(), "etc/passwd": b"root:x:0:0::/tmp:/sbin/sh\n", "tmp/.keep": b""},
        {"sbin/sh": "busybox", "sbin/sleep": "busybox", "bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib64"},
    )
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "config": {"Env": [f"PATH={Path(sys.executable).parent}:/sbin:/usr/bin"], "Cmd": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    parts = {"layer.tar": layer, "config.json": json.dumps(config).encode()}
    Path("image.tar").write_bytes(tar_of(parts | {"manifest.json": json.dumps(manifest).encode()}))


def start_control_plane(folder):
    run("ip link set lo up")
    run("ip link add switch up type bridge")
    run(f"ip address add {API_HOST}/24 dev switch")
    run(
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout tls.key -out tls.crt"
        f" -subj /CN=test -addext subjectAltName=IP:{API_HOST}"
    )
    token = secrets.token_hex(16)
    Path("tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    write_json("admin.json", kubeconfig(folder, token))
    start("etcd", "etcd --data-dir /run/etcd --unsafe-no-fsync")
    start(
        "apiserver",
        f"kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address {API_HOST} --advertise-address {API_HOST}"
        " --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv"
        " --authorization-mode RBAC --allow-privileged --service-cluster-ip-range 10.80.0.0/24"
        " --service-account-issuer test --service-account-key-file tls.crt --service-account-signing-key-file tls.key"
        " --kubelet-client-certificate tls.crt --kubelet-client-key tls.key"
        " --kubelet-preferred-address-types InternalIP",
    )
    wait_until_it_works("kubectl get --raw /readyz")
    alone = "--kubeconfig admin.json --leader-elect=false --secure-port 0"
    start("scheduler", f"kube-scheduler {alone}")
    start("controllers", f"kube-controller-manager {alone} --root-ca-file tls.crt --flex-volume-plugin-dir /run/flex")


def start_node(folder, number):
    name, other = NODES[number - 1], 3 - number
    run(f"ip netns add {name}")
    run(f"ip link add port{number} up master switch type veth peer name eth0 netns {name}")
    for command in (
        "link set lo up",
        "link set eth0 up",
        f"address add 10.78.0.1{number}/24 dev eth0",
        f"route add 10.79.{other}.0/24 via 10.78.0.1{other}",
    ):
        run(f"ip -netns {name} {command}")
    inside = f"nsenter --net=/run/netns/{name} unshare --mount --uts"
    start(name, f"{inside} {sys.executable} {__file__} {folder} {number}")


def be_node(folder, number):
    """With no cgroups, which are the machine's."""
    name = NODES[number - 1]
    socket.sethostname(name)
    for private in ("/run", "/var/lib", "/var/log"):
        run(f"mount -t tmpfs none {private}")
    run("mount --make-rshared /")
    Path("/run/cni").mkdir()
    addresses = {"type": "host-local", "subnet": f"10.79.{number}.0/24", "routes": [{"dst": "10.78.0.0/15"}]}
    bridge = {"type": "bridge", "isGateway": True, "ipam": addresses}
    write_json("/run/cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    Path("/run/containerd.toml").write_text(f"""
        version = 2
        plugins."io.containerd.internal.v1.opt".path = "/var/lib/containerd-opt"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{IMAGE}"
        disable_apparmor = true
        disable_cgroup = true
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "{DEBIAN}/usr/lib/cni", conf_dir = "/run/cni" }}
    """)
    start(f"{name}-containerd", "containerd --config /run/containerd.toml")
    wait_until_it_works("ctr --namespace k8s.io images import image.tar")
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(folder / "tls.crt")}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "featureGates": {"KubeletInUserNamespace": True},  # which makes read-only sysctls no error
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "makeIPTablesUtilChains": False,
        "nodeStatusUpdateFrequency": "2s",
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": "/run/flex",
    }
    write_json("/run/kubelet.json", settings)
    os.execlp(
        "kubelet", "kubelet", "--config=/run/kubelet.json", "--kubeconfig=admin.json", f"--node-ip=10.78.0.1{number}"
    )


def main(folder):
    assert os.getpid() == 1, "this would change the machine's own mounts and network"
    protect_the_machine()
    Path("runc").write_text(f'#!/bin/sh\nexec {DEBIAN}/usr/bin/crun --cgroup-manager=disabled "$@"\n')
    Path("runc").chmod(0o755)
    path = f"{folder}:{KUBERNETES}:{DEBIAN}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(folder), KUBECONFIG=str(folder / "admin.json"))
    if os.fork() == 0:
        write_image()
        start_control_plane(folder)
        for number in (1, 2):
            start_node(folder, number)
        return
    if (waiter := os.fork()) == 0:
        with (folder / "users").open() as users:
            fcntl.flock(users, fcntl.LOCK_EX)
        return
    while os.wait()[0] != waiter:  # The first process inherits every orphan.
        pass


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    if len(sys.argv) > 2:
        be_node(Path.cwd(), int(sys.argv[2]))
    else:
        main(Path.cwd())
