"""Agents started with the user's own ssh and its configuration."""

import logging
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import zmq

from workbench.fleet.connect import Endpoint, Problem, probe
from workbench.fleet.hostlist import ListedNode
from workbench.fleet.launch.process import START_S, AgentLaunchConfig, Launch, LauncherProcess
from workbench.fleet.launch.tunnel import Tunnel
from workbench.protocol.sockets import Address, open_context, raise_nofile_limit

# A prompt could not be answered for many nodes at once, and a terminal would echo the key.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=5", "-oServerAliveCountMax=3")
_AT_ONCE = 32
# sshd turns connections away when more than ten are logging in at once, as they do through a jump host.
_TOO_MANY_LOGINS = ("Connection reset", "Connection closed")
_ATTEMPTS = 4
_SSH_FAILED = 255
_log = logging.getLogger(__name__)


class Ssh(Launch):
    def __init__(self, ssh: Sequence[str], *, always_tunnel: bool) -> None:
        super().__init__()
        self._ssh = [*ssh, *_OPTIONS]
        self._always_tunnel = always_tunnel
        self._tunnels: list[Tunnel] = []

    def start(self, config: AgentLaunchConfig, addresses: Sequence[ListedNode]) -> None:
        raise_nofile_limit(len(addresses), extra_files=6)
        hosts = [address.host for address in addresses]
        with open_context(_AT_ONCE) as context:
            pool = ThreadPoolExecutor(_AT_ONCE)
            try:
                self.endpoints = list(
                    pool.map(lambda each: self._start(config, each, hosts.count(each.host) > 1, context), addresses)
                )
            finally:
                pool.shutdown(cancel_futures=True)

    def close(self, *, stop: bool) -> None:
        super().close(stop=stop)
        for tunnel in self._tunnels:
            tunnel.close()

    def _start(
        self,
        config: AgentLaunchConfig,
        address: ListedNode,
        shares_host: bool,
        context: "zmq.Context[zmq.Socket[bytes]]",
    ) -> Endpoint:
        settings = self._settings(address.login)
        listen = Address("127.0.0.1" if self._always_tunnel else "0.0.0.0", address.port)
        name = str(address) if shares_host else address.name or address.host
        arguments = ("--managed", "--node", name, "--listen", str(listen), *config.arguments)
        # A login over ssh has no venv on its PATH, but on a shared file system it has ours in the same place.
        default = f'env PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH" workbench-agent'
        port, failure = self._run(address, f"{config.command or default} {shlex.join(arguments)}", config)

        host = settings.get("hostname", address.host)
        direct = Endpoint(address.label, Address(host, port), listed=True, failure=failure)
        proxied = any(settings.get(key, "none") != "none" for key in ("proxyjump", "proxycommand"))
        if not (self._always_tunnel or proxied):
            found = None if failure else probe(context, config.key, direct)
            if not isinstance(found, Problem) or found.refused:
                return direct
        _log.info("Reaching %s through an ssh tunnel", address.label)
        tunnel = Tunnel(self._ssh, address.login, port)
        self._tunnels.append(tunnel)
        tunnel.tried.wait(0 if failure else START_S)
        return Endpoint(address.label, tunnel.address, tunnelled=True, listed=True, failure=failure)

    def _run(self, address: ListedNode, remote: str, config: AgentLaunchConfig) -> tuple[int, str | None]:
        for _ in range(_ATTEMPTS):
            process = LauncherProcess([*self._ssh, "--", address.login, remote], config)
            self.processes.append(process)
            if ready := process.ready():
                return ready[0].ports[0], None
            code, output = process.failure()
            if code != _SSH_FAILED or not any(words in output for words in _TOO_MANY_LOGINS):
                break
        if code == _SSH_FAILED:
            return address.port, f"ssh failed ({output}); check that `ssh {address.login}` logs in with no prompt"
        return address.port, f"its agent did not start ({output}); give the command that starts it with --agent-command"

    def _settings(self, host: str) -> dict[str, str]:
        """What ssh makes of this name, after the user's configuration."""
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [*self._ssh, "-G", "--", host]
            output = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=15, check=False
            ).stdout
            return dict(line.split(" ", 1) for line in output.decode(errors="replace").splitlines() if " " in line)
        return {}
