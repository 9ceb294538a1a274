"""The user's kubectl. One `kubectl proxy` carries all requests and streams, whatever the number of nodes."""

import json
import logging
import os
import re
import select
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.protocol.errors import InputError, LinkError

_TIMEOUT_S = 60.0
# By default the proxy refuses attach as well. Only our user can enter the folder of its socket.
_PROXY = "proxy --unix-socket=\"$folder/api\" --append-server-path --reject-paths='/exec$'"
# This shell outlives us just long enough to clean up: its stdin closes however we end, even by SIGKILL.
_GUARD = f"""
folder=$1 jobs=$2; shift 2
{{ "$@" {_PROXY} </dev/null & }}
proxy=$!
exec >/dev/null
read -r _
kill $proxy
rm -rf "$folder"
"$@" delete --request-timeout=20s --raw "$jobs"
"""
_log = logging.getLogger(__name__)


class Kubectl:
    def __init__(self, namespace: str | None) -> None:
        if not shutil.which("kubectl"):
            raise InputError("--launch kubernetes needs kubectl: install it, or put it on PATH.")
        self._command = ["kubectl"]
        settings = json.loads(self._run("config", "view", "--output=json"))
        name = settings.get("current-context")
        context = next((each["context"] for each in settings.get("contexts") or () if each["name"] == name), None)
        if context is not None:
            self._command.append(f"--context={name}")  # The user may switch to another cluster while we run.
        elif "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise InputError("kubectl has no current context: set KUBECONFIG, or run `kubectl config use-context`.")
        self.namespace: str = namespace or (context or {}).get("namespace") or "default"
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", self.namespace):
            raise InputError(f"{self.namespace[:80]!r} is not a namespace's name: see `kubectl get namespaces`.")
        self._guard: subprocess.Popen[bytes] | None = None
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115

    def patched(self, objects: list[dict[str, Any]], patch: dict[str, Any]) -> list[dict[str, Any]]:
        """Apply a strategic merge patch to each object. It sends nothing to the cluster."""
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(patch, file, default=str)
            file.flush()
            arguments = (
                "patch",
                "--local",
                "--filename=-",
                f"--patch-file={file.name}",
                r'--output=jsonpath={@}{"\n"}',
            )
            output = self._run(*arguments, stdin="\n".join(map(json.dumps, objects)))
        return [json.loads(line) for line in output.splitlines()]

    def start_proxy(self, *, delete_at_exit: str) -> Path:
        """Returns the proxy's socket. `delete_at_exit` is a path of the API."""
        folder = tempfile.mkdtemp(prefix="workbench-")
        self._guard = subprocess.Popen(
            ["sh", "-c", _GUARD, "sh", folder, delete_at_exit, *self._command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            start_new_session=True,
        )
        assert self._guard.stdout
        poller = select.poll()
        poller.register(self._guard.stdout, select.POLLIN)
        if not poller.poll(_TIMEOUT_S * 1000) or not self._guard.stdout.readline():
            raise LinkError(f"kubectl proxy did not start ({self.last_error()}): check `kubectl get nodes`.")
        return Path(folder, "api")

    def last_error(self) -> str:
        """The proxy tells only its own stderr why it could not pass a request on."""
        size = os.fstat(self._stderr.fileno()).st_size
        tail = os.pread(self._stderr.fileno(), 4096, max(0, size - 4096)).decode(errors="replace")
        return _last_line(tail)

    def close(self) -> None:
        if self._guard:
            with suppress(subprocess.TimeoutExpired):
                self._guard.communicate(timeout=5)
        self._stderr.close()

    def _run(self, *arguments: str, stdin: str = "") -> str:
        command = [*self._command, *arguments]
        try:
            done = subprocess.run(
                command, input=stdin, capture_output=True, encoding="utf-8", timeout=_TIMEOUT_S, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"Cannot run kubectl ({error}): check `kubectl version --client`.") from None
        _log.info("%s exited with %d", command, done.returncode)
        if done.returncode:
            raise InputError(f"kubectl {arguments[0]} failed ({_last_line(done.stderr)}): correct that.")
        return done.stdout


def _last_line(stderr: str) -> str:
    line = stderr.strip().rpartition("\n")[2]
    return re.sub(r"^([EW]\d{4} [^\]]*\] )?(error: |Error while proxying request: )?", "", line)[:500] or "no message"
