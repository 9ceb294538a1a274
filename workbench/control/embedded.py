"""An agent as a child process, behind the same link as a remote one. It ends when we do, however we end."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from workbench.control.dialing import Endpoint
from workbench.protocol.errors import InputError, LinkError
from workbench.protocol.keys import ClusterKey
from workbench.protocol.sockets import Address

_STOP_S = 20.0


@contextmanager
def embedded_agent(key: ClusterKey, arguments: Sequence[str]) -> Iterator[list[Endpoint]]:
    command = [sys.executable, "-P", "-m", "workbench_agent", "--managed", "--listen", "127.0.0.1:0", *arguments]
    with tempfile.TemporaryFile() as stderr:
        # In a session of its own, Ctrl+C reaches only us, and we stop the run in order.
        agent = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True, bufsize=0
        )
        assert agent.stdin and agent.stdout
        try:
            with suppress(BrokenPipeError):
                agent.stdin.write(key.line.encode())
            ready = agent.stdout.readline()
            if not ready:
                code = agent.wait()
                stderr.seek(0)
                said = stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
                if code == InputError.exit_code:
                    raise InputError(said.removeprefix("workbench-agent: "))
                raise LinkError(f"The embedded agent did not start ({said}): run `workbench-agent` to see why.")
            addresses = [Address("127.0.0.1", port) for port in json.loads(ready)["ports"]]
            yield [Endpoint(str(address), address) for address in addresses]
        finally:
            agent.stdin.close()
            agent.stdout.close()
            try:
                agent.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                agent.kill()
