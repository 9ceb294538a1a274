"""An agent as a child process, behind the same link as a remote one. It ends when we do, however we end."""

import sys

from workbench.fleet.connect import Endpoint
from workbench.fleet.launch.process import AgentLaunchConfig, Launch, LauncherProcess
from workbench.protocol.errors import InputError, LinkError
from workbench.protocol.logs import log_file
from workbench.protocol.sockets import Address

AGENT = (sys.executable, "-P", "-m", "workbench_agent")


class Embedded(Launch):
    def start(self, config: AgentLaunchConfig) -> None:
        command = [*AGENT, "--managed", "--listen", "127.0.0.1:0", *config.arguments]
        if path := log_file():
            command += ["--log-file", path]
        process = LauncherProcess(command, config)
        self.processes.append(process)
        if not (ready := process.ready()):
            code, cause = process.failure()
            if code == InputError.exit_code:
                raise InputError(f"{cause.removeprefix('workbench-agent: ')}.")
            raise LinkError(f"The embedded agent did not start ({cause}): run `workbench-agent` to see why.")
        addresses = [Address("127.0.0.1", port) for port in ready[0].ports]
        self.endpoints = [Endpoint(str(address), address, embedded=True) for address in addresses]

    def close(self, *, stop: bool) -> None:
        super().close(stop=True)
