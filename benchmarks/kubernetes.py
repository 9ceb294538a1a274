"""The viewer's cost with `--launch kubernetes`: the real kubectl, a mock API server and simulated agents."""

import asyncio
import json
import os
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from aiohttp import web

from benchmarks.figures import Figure
from benchmarks.terminal import Terminal
from tests.harness import BIN, ROOT, Bench, free_port

_NODES = 256
_FIRST_PORT = 21000  # below the kernel's ephemeral range
_PROTOCOLS = ("v4.channel.k8s.io",)


class MockApi:
    """Every pod runs at once, and the pod of the Nth Job leads to the Nth simulated agent."""

    def __init__(self) -> None:
        self._jobs: list[dict[str, Any]] = []
        self.forwards = 0
        self.app = web.Application()
        self.app.router.add_get("/api/v1/nodes", self._nodes)
        self.app.router.add_get("/api/v1/namespaces/default/{kind:pods|events}", self._list)
        self.app.router.add_get("/api/v1/namespaces/default/pods/{pod}/attach", self._attach)
        self.app.router.add_get("/api/v1/namespaces/default/pods/{pod}/portforward", self._forward)
        self.app.router.add_route("*", "/apis/batch/v1/namespaces/default/jobs{name:.*}", self._change_jobs)

    async def _nodes(self, _request: web.Request) -> web.Response:
        return web.json_response({"items": [{"metadata": {"name": f"sim-{n + 1}"}} for n in range(_NODES)]})

    async def _list(self, request: web.Request) -> web.Response:
        status = {"phase": "Running", "containerStatuses": [{"name": "agent", "state": {"running": {}}}]}
        pods = [{"metadata": job["metadata"], "status": status} for job in self._jobs]
        return web.json_response({"items": pods if request.match_info["kind"] == "pods" else []})

    async def _change_jobs(self, request: web.Request) -> web.Response:
        if request.method == "POST" and "dryRun" not in request.query:
            self._jobs.append(await request.json())
        elif request.method == "DELETE":
            self._jobs.clear()
        return web.json_response({})

    async def _attach(self, request: web.Request) -> web.WebSocketResponse:
        await (stream := web.WebSocketResponse(protocols=_PROTOCOLS)).prepare(request)
        port = _FIRST_PORT + int(request.match_info["pod"].rpartition("-")[2])
        ready = {"type": "workbench-agent", "node": "", "ports": [port]}
        async for message in stream:
            if b"key" in message.data:
                await stream.send_bytes(b"\x01" + json.dumps(ready).encode() + b"\n")
        return stream

    async def _forward(self, request: web.Request) -> web.WebSocketResponse:
        await (stream := web.WebSocketResponse(protocols=_PROTOCOLS)).prepare(request)
        port = int(request.query["ports"])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await stream.send_bytes(b"\x00" + port.to_bytes(2, "little"))

        async def send() -> None:
            while (data := await reader.read(1 << 16)) and not stream.closed:
                await stream.send_bytes(b"\x00" + data)

        sender = asyncio.create_task(send())
        self.forwards += 1
        async for message in stream:
            writer.write(message.data[1:])
        self.forwards -= 1
        sender.cancel()
        writer.close()
        return stream


def _serve(api: MockApi, folder: Path) -> Path:
    """Returns its kubeconfig. It uses TLS, whose buffers are part of kubectl's cost."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=mock"
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    port = free_port()
    settings = {"host": "127.0.0.1", "port": port, "ssl_context": tls, "handle_signals": False, "print": None}
    threading.Thread(target=web.run_app, args=(api.app,), kwargs=settings, daemon=True).start()
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "tls.crt")}
    config = {
        "clusters": [{"name": "mock", "cluster": cluster}],
        "users": [{"name": "mock", "user": {"token": "mock"}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
        "current-context": "mock",
    }
    (path := folder / "kubeconfig").write_text(json.dumps(config))
    return path


def pods(bench: Bench) -> Iterator[Figure]:
    kubectl = (ROOT / ".kubernetes/conda/bin/kubectl").resolve(strict=True)
    bench.agent("sim", "--simulate", f"{_NODES}x8", listen=f"127.0.0.1:{_FIRST_PORT}")
    api = MockApi()
    env = bench.env | {"KUBECONFIG": str(_serve(api, bench.folder)), "PATH": f"{kubectl.parent}:{os.environ['PATH']}"}
    command = (BIN / "workbench", "--launch", "kubernetes", "--image", "mock", "--selector", "all", "--no-record")
    with Terminal(command, env, bench.folder) as terminal:
        terminal.until("Utilization, by")
        time.sleep(20)
        assert api.forwards >= _NODES
        viewer = psutil.Process(terminal.process.pid)
        processes = [viewer, *viewer.children(recursive=True)]
        pss_mb = sum(each.memory_full_info().pss for each in processes) / 1e6
        terminal.press("q")
        terminal.process.wait()
    yield Figure(f"{_NODES} pods × 8 GPUs, mock API: PSS of the viewer and kubectl", "MB", [pss_mb], most=1000)
    yield Figure(f"{_NODES} pods, mock API: processes", "processes", [len(processes)], most=4)
