"""Starts an agent's pod on each node, and removes them all at the end."""

import asyncio
import logging
import secrets
import threading
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from workbench.fleet.connect import NOWHERE, Endpoint
from workbench.fleet.launch.kubernetes import manifests
from workbench.fleet.launch.kubernetes.api import Api, ApiError
from workbench.fleet.launch.kubernetes.kubectl import Kubectl
from workbench.fleet.launch.kubernetes.manifests import Manifest
from workbench.fleet.launch.kubernetes.objects import ClusterNode
from workbench.fleet.launch.kubernetes.pod_watch import NotStarted, PodWatch
from workbench.fleet.launch.kubernetes.streams import Attachment, forward_port
from workbench.fleet.launch.process import START_S, AgentLaunchConfig, Launch
from workbench.protocol.errors import InputError, LinkError
from workbench.protocol.launch import STOP_LINE
from workbench.protocol.sockets import Address, raise_nofile_limit
from workbench.suite.reading import read_mapping

Result = TypeVar("Result")
_PROGRESS_EVERY_S = 30.0
_REMOVAL_S = 45.0
_BAD_INPUT = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PodOptions:
    """The nodes are those with these `names`, or else those that match `selector`."""

    image: str
    names: Sequence[str] | None
    selector: str | None
    namespace: str | None
    patch: Path | None


class _PlannedAgent(NamedTuple):
    node: ClusterNode
    job: Manifest
    expected_gpus: int
    has_whole_node: bool


class Kubernetes(Launch):
    """Its requests and streams run on an event loop in a thread of its own."""

    def __init__(self, options: PodOptions, notify: Callable[[str], None]) -> None:
        super().__init__()
        self._options = options
        self._notify = notify
        self._patch = read_mapping(options.patch) if options.patch else None
        self._kubectl = Kubectl(options.namespace)
        self._id = secrets.token_hex(4)
        self._selector = f"{manifests.LAUNCH_LABEL}={self._id}"
        self._jobs_path = f"/apis/batch/v1/namespaces/{self._kubectl.namespace}/jobs"
        query = urlencode({"labelSelector": self._selector, "propagationPolicy": "Background"})
        self._removal_path = f"{self._jobs_path}?{query}"
        self._api: Api | None = None
        self._has_jobs = False
        self._attachments: list[Attachment] = []
        self._forwards: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="kubernetes", daemon=True)
        self._thread.start()

    def start(self, config: AgentLaunchConfig) -> None:
        socket = self._kubectl.start_proxy(delete_at_exit=self._removal_path)
        api = self._api = self._call(self._open_api(socket))
        nodes = self._call(self._find_nodes(api))
        raise_nofile_limit(len(nodes), extra_files=6)
        started = self._call(self._start_all(api, self._plan(nodes, config), config)) if nodes else {}
        unknown = "the cluster has no node of this name; see `kubectl get nodes`"
        self.endpoints = [started.get(name) or _failed(name, unknown) for name in self._options.names or started]

    def close(self, *, stop: bool) -> None:
        """The pods go even without `stop`: nobody could use their GPUs while they waited for a resumed run."""
        try:
            if self._api:
                self._call(self._remove_all(self._api))
        finally:
            self._kubectl.close()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _call(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _open_api(self, socket: Path) -> Api:
        return Api(socket, self._kubectl.namespace, self._kubectl.last_error)

    async def _find_nodes(self, api: Api) -> list[ClusterNode]:
        selector = self._options.selector or ""
        try:
            nodes = await api.list("/api/v1/nodes", ClusterNode, labelSelector=selector)
        except ApiError as error:
            if error.status in _BAD_INPUT:
                raise InputError(f"--selector cannot be used ({error}): write it as for kubectl.") from None
            raise LinkError(f"Cannot list the cluster's nodes: {error.with_remedy}.") from None
        if self._options.names is not None:
            return [node for node in nodes if node.metadata.name in self._options.names]
        if not nodes:
            raise InputError(f"No node matches --selector {selector}: see `kubectl get nodes --show-labels`.")
        return nodes

    def _plan(self, nodes: Sequence[ClusterNode], config: AgentLaunchConfig) -> list[_PlannedAgent]:
        command = ("sh", "-c", f'{config.command} "$@"', "sh") if config.command else ("workbench-agent",)
        pods = [manifests.agent_pod(node, self._options.image, command, config.arguments) for node in nodes]
        try:
            patched = self._kubectl.patched(pods, self._patch) if self._patch else pods
            return [self._plan_one(number, nodes[number], pod) for number, pod in enumerate(patched)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{self._options.patch} leaves no valid Pod with a container `agent`: correct it."
            ) from None
        except InputError as error:
            raise InputError(f"{self._options.patch} is no patch of a Pod: {error}") from None

    def _plan_one(self, number: int, node: ClusterNode, pod: Manifest) -> _PlannedAgent:
        if unknown := pod.keys() - {"apiVersion", "kind", "metadata", "spec"}:
            raise InputError(f"a Pod has no field {min(unknown)!r}. Start the file with `spec:` or `metadata:`.")
        # A node is cordoned when it fails, and named again when it has been repaired.
        is_named = self._options.names is not None
        name = f"workbench-{self._id}-{number}"
        job = manifests.agent_job(name, self._id, node.metadata.name, pod, even_if_cordoned=is_named)
        return _PlannedAgent(node, job, *manifests.expected_gpus(node, pod))

    async def _start_all(
        self, api: Api, agents: Sequence[_PlannedAgent], config: AgentLaunchConfig
    ) -> dict[str, Endpoint]:
        try:
            await api.request("POST", self._jobs_path, agents[0].job, dryRun="All", fieldValidation="Strict")
        except ApiError as error:
            if error.status in _BAD_INPUT:
                raise InputError(f"The pod is not valid ({error}): check --image and --pod-patch.") from None
            return {each.node.metadata.name: _failed(each.node.metadata.name, error.with_remedy) for each in agents}
        self._has_jobs = True
        self._notify(f"Starting a pod on each node, in the namespace {self._kubectl.namespace}.")
        watch = PodWatch(api, self._selector)
        tasks = [asyncio.create_task(self._start_one(api, watch, agent, config)) for agent in agents]
        while waiting := (await asyncio.wait(tasks, timeout=_PROGRESS_EVERY_S))[1]:
            self._notify(f"Waiting for {len(waiting)} of {len(tasks)} pods: see `{self._kubectl_line('get pods')}`.")
        return {task.result().label: task.result() for task in tasks}

    async def _start_one(self, api: Api, watch: PodWatch, agent: _PlannedAgent, config: AgentLaunchConfig) -> Endpoint:
        node, job = agent.node.metadata.name, agent.job["metadata"]["name"]
        try:
            await self._create(api, agent.job)
            pod = await watch.running(job, agent.node.spec.taints)
            forward = await forward_port(api, pod, await self._hand_over_key(api, watch, job, pod, config))
            self._forwards.append(forward)
            await api.request("PATCH", f"{self._jobs_path}/{job}", {"spec": {"activeDeadlineSeconds": None}})
        except (ApiError, NotStarted) as error:
            cause = error.with_remedy if isinstance(error, ApiError) else str(error)
            _log.warning("%s: %s", node, cause)
            # Otherwise its pod would hold the node's GPUs, or take them later, until the others have finished.
            await self._delete(api, f"{self._removal_path}&{urlencode({'fieldSelector': f'metadata.name={job}'})}")
            return _failed(node, cause)
        _log.info("%s: its agent is in the pod %s", node, pod)
        address = Address(*forward.sockets[0].getsockname())
        return Endpoint(node, address, pod=pod, allocated_gpus=agent.expected_gpus, has_whole_node=agent.has_whole_node)

    async def _create(self, api: Api, job: Manifest) -> None:
        try:
            await api.request("POST", self._jobs_path, job)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:  # An earlier attempt went through, and its answer was lost.
                raise

    async def _hand_over_key(self, api: Api, watch: PodWatch, job: str, pod: str, config: AgentLaunchConfig) -> int:
        """Returns the agent's port."""
        try:
            attachment = await Attachment.open(api, pod)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN and (cause := await watch.why_it_ended(job)):
                raise NotStarted(cause) from None
            raise
        self._attachments.append(attachment)
        await attachment.write(config.setup_line())
        if ready := await attachment.ready():
            return ready.ports[0]
        silent = f"its agent was not ready within {START_S:g} s; check --image and --agent-command"
        raise NotStarted(await watch.why_it_ended(job) or silent)

    async def _remove_all(self, api: Api) -> None:
        for attachment in self._attachments:
            await attachment.write(STOP_LINE)
        for forward in self._forwards:
            forward.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        try:
            if self._has_jobs:
                async with asyncio.timeout(_REMOVAL_S):
                    await api.request("DELETE", self._removal_path)
                    await PodWatch(api, self._selector).until_gone()
        except (ApiError, TimeoutError) as error:
            cause = str(error) or f"after {_REMOVAL_S:g} s"
            self._notify(f"Some pods may be left ({cause}): run `{self._kubectl_line('delete jobs,pods')}`.")
        finally:
            await api.close()

    async def _delete(self, api: Api, path: str) -> None:
        try:
            await api.request("DELETE", path)
        except ApiError as error:
            _log.warning("Could not delete %s: %s", path, error)

    def _kubectl_line(self, command: str) -> str:
        return f"kubectl {command} -n {self._kubectl.namespace} -l {self._selector}"


def _failed(node: str, cause: str) -> Endpoint:
    return Endpoint(node, NOWHERE, failure=cause)
