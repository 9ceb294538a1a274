"""Agents started with the user's own ssh and its configuration."""

import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import zmq

from workbench.fleet.connect import Endpoint, Problem, probe
from workbench.fleet.launch.process import START_S, AgentLaunchConfig, Launch, LauncherProcess
from workbench.fleet.launch.tunnel import Tunnel
from workbench.protocol.sockets import Address, open_context, raise_nofile_limit

# A prompt could not be answered for many nodes at once, and a terminal would echo the key.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=5", "-oServerAliveCountMax=3")
_AT_ONCE = 32
# sshd turns connections away when more than ten are logging in at once, as they do through a jump host.
_TURNED_AWAY = ("Connection reset", "Connection closed")
_ATTEMPTS = 4
_SSH_FAILED = 255


class Ssh(Launch):
    def __init__(self, ssh: Sequence[str], *, always_tunnel: bool) -> None:
        super().__init__()
        self._ssh = [*ssh, *_OPTIONS]
        self._always_tunnel = always_tunnel
        self._tunnels: list[Tunnel] = []

    def start(self, recipe: AgentLaunchConfig, addresses: Sequence[Address]) -> None:
        raise_nofile_limit(len(addresses), extra_files=6)
        hosts = [address.host for address in addresses]
        with open_context(_AT_ONCE) as context:
            pool = ThreadPoolExecutor(_AT_ONCE)
            try:
                self.endpoints = list(
                    pool.map(lambda each: self._start(recipe, each, hosts.count(each.host) > 1, context), addresses)
                )
            finally:
                pool.shutdown(cancel_futures=True)

    def close(self, *, stop: bool) -> None:
        super().close(stop=stop)
        for tunnel in self._tunnels:
            tunnel.close()

    def _start(
        self, recipe: AgentLaunchConfig, address: Address, shares_host: bool, context: "zmq.Context[zmq.Socket[bytes]]"
    ) -> Endpoint:
        settings = self._settings(address.host)
        listen = Address("127.0.0.1" if self._always_tunnel else "0.0.0.0", address.port)
        name = str(address) if shares_host else address.host
        arguments = ("--managed", "--node", name, "--listen", str(listen), *recipe.arguments)
        # A login over ssh has no venv on its PATH, but on a shared file system it has ours in the same place.
        default = f'env PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH" workbench-agent'
        port, failure = self._run(address, f"{recipe.command or default} {shlex.join(arguments)}", recipe)

        direct = Endpoint(address.label, Address(settings.get("hostname", address.host), port), failure=failure)
        proxied = any(settings.get(key, "none") != "none" for key in ("proxyjump", "proxycommand"))
        if not (self._always_tunnel or proxied):
            found = None if failure else probe(context, recipe.key, direct)
            if not isinstance(found, Problem) or found.refused:
                return direct
        tunnel = Tunnel(self._ssh, address.host, port)
        self._tunnels.append(tunnel)
        tunnel.tried.wait(0 if failure else START_S)
        return Endpoint(address.label, tunnel.address, tunnelled=True, failure=failure)

    def _run(self, address: Address, remote: str, recipe: AgentLaunchConfig) -> tuple[int, str | None]:
        for _ in range(_ATTEMPTS):
            starter = LauncherProcess([*self._ssh, "--", address.host, remote], recipe)
            self.starters.append(starter)
            if ready := starter.ready():
                return ready[0].ports[0], None
            code, said = starter.failure()
            if code != _SSH_FAILED or not any(words in said for words in _TURNED_AWAY):
                break
        if code == _SSH_FAILED:
            return address.port, f"ssh failed ({said}); check that `ssh {address.host}` logs in with no prompt"
        return address.port, f"its agent did not start ({said}); give the command that starts it with --agent-command"

    def _settings(self, host: str) -> dict[str, str]:
        """What ssh makes of this name, after the user's configuration."""
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [*self._ssh, "-G", "--", host]
            said = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=15, check=False
            ).stdout
            return dict(line.split(" ", 1) for line in said.decode(errors="replace").splitlines() if " " in line)
        return {}
