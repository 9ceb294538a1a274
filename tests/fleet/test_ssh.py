import getpass
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness import alive, assert_refused, free_port, steady, wait_for


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def ssh(bench):
    """The arguments for a real sshd on loopback, known as one and two, and as hidden through a jump host."""
    sshd = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")
    if not sshd or not shutil.which("ssh"):
        pytest.skip("needs openssh-server and openssh-client")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    folder, port = bench.folder, free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nUsePAM no\nSetEnv CUDA_VISIBLE_DEVICES= XDG_CONFIG_HOME={folder}/remote "
        f"WORKBENCH_SYSFS={folder} WORKBENCH_KMSG=/dev/null\n"
    )
    (folder / "ssh.conf").write_text(
        f"Host hidden\n ProxyJump one\nHost nobody\n Port {free_port()}\n"
        f"Host *\n HostName 127.0.0.1\n Port {port}\n User {getpass.getuser()}\n IdentityFile {folder}/user\n"
        f" StrictHostKeyChecking no\n UserKnownHostsFile {folder}/known\n LogLevel ERROR\n"
    )
    bench.spawn(sshd, "-D", "-e", "-f", folder / "sshd.conf")
    wait_for(lambda: listening(port), "sshd")
    yield ("--launch", "ssh", "--ssh", f"ssh -F {folder}/ssh.conf")
    for agent in launched(bench):
        agent.kill()


def launched(bench):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                "--managed" in process.cmdline()
                and process.environ().get("XDG_CONFIG_HOME") == f"{bench.folder}/remote"
            ):
                found.append(process)
    return found


def ssh_clients(run):
    return [child for child in psutil.Process(run.popen.pid).children() if child.name() == "ssh"]


def test_agents_are_started_used_and_stopped_without_the_key_showing(bench, ssh):
    go, hosts = bench.folder / "go", f"one:{free_port()},two:{free_port()}"
    suite = bench.suite(x=steady("--hold", go, "--show", "NCCL_MINE"))
    run = bench.start("run", suite, "--nodes", hosts, *ssh, "--json", env={"NCCL_MINE": "kept"})
    run.until("rate", 2)
    agents = launched(bench)
    secret = (bench.folder / "config" / "workbench" / "cluster.key").read_text().split()[1]
    assert (len(agents), len(ssh_clients(run))) == (2, 2)
    assert not any(secret in str((each.cmdline(), each.environ())) for each in (*agents, *ssh_clients(run)))
    go.touch()
    assert run.finish().code == 0
    assert list(run.report["nodes"]) == ["one", "two"]
    assert run.report["nodes"]["two"]["inventory"]["env"].count("NCCL_MINE=kept") == 1
    assert not (bench.folder / "remote").exists()
    assert not any(alive(agent.pid) for agent in agents)


def test_behind_a_jump_host_a_run_outlives_every_ssh_connection(bench, ssh):
    go = bench.folder / "go"
    run = bench.start(
        "run", bench.suite(x=steady("--hold", go), y=steady()), "--nodes", f"hidden:{free_port()}", *ssh, "--json"
    )
    run.until("rate")
    [agent], clients = launched(bench), ssh_clients(run)
    assert any("-L" in client.cmdline() for client in clients)
    for client in clients:
        os.killpg(client.pid, signal.SIGKILL)
    go.touch()
    assert run.finish().code == 0
    assert run.events("node", status="stale")
    assert run.report["score"]["complete"]
    wait_for(lambda: not alive(agent.pid), "the agent to be dismissed")


def test_a_port_that_cannot_be_reached_is_tunnelled(bench, ssh):
    port = free_port()
    (bench.folder / "ssh.conf").write_text(
        "Host other\n HostName 127.0.0.2\n" + (bench.folder / "ssh.conf").read_text()
    )
    sshd = (bench.folder / "sshd.conf").read_text().replace("127.0.0.1", "127.0.0.2")
    (bench.folder / "sshd2.conf").write_text(sshd)
    second = bench.spawn(shutil.which("sshd", path="/usr/sbin:/usr/bin"), "-D", "-e", "-f", bench.folder / "sshd2.conf")
    wait_for(lambda: "listening" in second.stderr, "sshd")
    # As behind a firewall: the agent answers on the node's own loopback only.
    wrapper = bench.folder / "agent.sh"
    wrapper.write_text(
        f'echo Welcome; exec {bench.agent("x").popen.args[0]} "$@" --listen 127.0.0.1:{port} --watch-only'
    )
    doctor = bench.run("doctor", "--nodes", f"other:{port}", *ssh, "--agent-command", f"sh {wrapper}")
    assert doctor.code == 0
    assert "through an ssh tunnel" in doctor.stdout


def test_a_killed_workbench_resumes_on_the_agents_that_it_launched(bench, ssh):
    go = bench.folder / "go"
    suite = bench.suite(x=steady("--hold", go), y=steady())
    run = bench.start(
        "run", suite, "--nodes", f"one:{free_port()}", *ssh, "--tunnel", "--json", "--record", "x.parquet"
    )
    run.until("host", 4)
    run.until("rate")
    [agent] = launched(bench)
    run.send(signal.SIGKILL)
    run.finish()
    resumed = bench.start("run", "--resume", "x.parquet", *ssh, "--tunnel", "--json")
    resumed.until("run")
    go.touch()
    assert resumed.finish().report["score"]["complete"]
    assert len(bench.run("replay", "x.parquet", "--json").events("job", status="running")) == 2
    wait_for(lambda: not alive(agent.pid), "the agent to be dismissed")


def test_an_abandoned_agent_ends_after_the_grace_time(bench, ssh):
    run = bench.start(
        "run", bench.suite(x=steady(stop=10**6)), "--nodes", f"one:{free_port()}", *ssh, "--grace", 2, "--json"
    )
    run.until("rate")
    [agent] = launched(bench)
    family = [agent, *agent.children(recursive=True)]
    run.send(signal.SIGKILL)
    wait_for(lambda: not any(alive(process.pid) for process in family), "the agent to end")


def test_launch_failures_name_the_node_and_the_cause(bench, ssh):
    bench.agent("makes the key")
    assert_refused(bench.run("run", "--nodes", f"nobody:{free_port()}", *ssh), 3, "nobody", "ssh failed", "refused")
    missing = bench.run("run", "--nodes", f"one:{free_port()}", *ssh, "--agent-command", "no-such-agent")
    assert_refused(missing, 3, "not found", "--agent-command")
