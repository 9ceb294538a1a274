"""Agents started by srun, one on each node of the allocation that we are in."""

import logging
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from workbench.fleet.connect import Endpoint
from workbench.fleet.hostlist import parse_hostlist
from workbench.fleet.launch.embedded import AGENT
from workbench.fleet.launch.process import AgentLaunchConfig, Launch, LauncherProcess
from workbench.protocol.errors import InputError
from workbench.protocol.sockets import Address

# One agent takes all that the allocation has on its node, however the job asked for it.
_OPTIONS = ("--ntasks-per-node=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none", "--input=all")
# Under `sbatch --export=NONE`, a step would otherwise get no PATH, and none of the script's variables.
_EXPORT = "--export=ALL"
_SURVIVAL = ("--kill-on-bad-exit=0", "--no-kill", "--wait=0")
# srun takes these variables for options.
_TASK_LAYOUT = re.compile(r"(SLURM|SRUN)_(N(TASKS|PROCS).*|.*_PER_TASK|CPUS_PER_GPU|(GPU|TRES|CPU)_BIND.*|LABELIO)")
_GPU_REQUEST = re.compile(r"(SLURM|SRUN)_(GPUS|GPUS_PER_.*|GRES)")
_log = logging.getLogger(__name__)


class Slurm(Launch):
    def start(self, config: AgentLaunchConfig, chosen: Sequence[Address] | None) -> None:
        job, allocated = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_JOB_NODELIST")
        if not job.isdecimal() or not allocated:
            raise InputError("--launch slurm needs an allocation: run this inside salloc or an sbatch script.")
        hosts = [address.host for address in parse_hostlist(allocated)]
        if outside := [address.host for address in chosen or () if address.host not in hosts]:
            raise InputError(f"{outside[0]} is not in this allocation ({allocated}): correct or drop --nodes.")
        gpus = gpus_by_node(_scontrol("--details", "show", "job", job))
        if chosen:
            hosts = list(dict.fromkeys(address.host for address in chosen))
        # Jobs that share a node get ports of their own, and a resumed run finds its agents where they were.
        port = 20000 + int(job) % 10000
        steps = [(nodes, self._srun(config, nodes, request, port)) for nodes, request in plan_steps(hosts, gpus)]
        failures: dict[str, str] = {}
        for nodes, srun in steps:
            if len(srun.ready(len(nodes))) < len(nodes):
                failure = f"srun did not start its agent ({srun.failure()[1]}); check --agent-command"
                failures |= dict.fromkeys(nodes, failure)
        # Slurm's names for nodes need not resolve.
        described = _scontrol("--oneliner", "show", "node", ",".join(hosts))
        addresses = dict(re.findall(r"NodeName=(\S+).*? NodeAddr=(\S+)", described))
        self.endpoints = [
            Endpoint(
                str(Address(host, port)),
                Address(addresses.get(host, host), port),
                failure=failures.get(host),
                allocated_gpus=gpus.get(host),
            )
            for host in hosts
        ]

    def _srun(self, config: AgentLaunchConfig, nodes: list[str], gpu_request: list[str], port: int) -> LauncherProcess:
        agent = ("sh", "-c", f'{config.command} "$@"', "sh") if config.command else AGENT
        placement = (f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", f"--nodelist={','.join(nodes)}", *gpu_request)
        arguments = ("--managed", "--listen", f"0.0.0.0:{port}", *config.arguments)
        env = {
            name: value
            for name, value in os.environ.items()
            if not _TASK_LAYOUT.fullmatch(name) and not (gpu_request and _GPU_REQUEST.fullmatch(name))
        }
        process = LauncherProcess(["srun", *placement, *_OPTIONS, _EXPORT, *_SURVIVAL, *agent, *arguments], config, env)
        self.processes.append(process)
        return process


def gpus_by_node(job_details: str) -> dict[str, int]:
    """From lines such as `Nodes=gpu-[01-02] CPU_IDs=0-3 Mem=0 GRES=gpu:h100:4(IDX:0-3)`."""
    found: dict[str, int] = {}
    for nodes, gres in re.findall(r"(?m)^\s*Nodes=(\S+) .*\bGRES=(\S*)", job_details):
        entries = re.sub(r"\([^)]*\)", "", gres).split(",")
        counts = (re.fullmatch(r"(?:gres[:/])?gpu(?::[^:]+)?[:=](\d+)", entry) for entry in entries)
        total = sum(int(count[1]) for count in counts if count)
        found |= dict.fromkeys((node.host for node in parse_hostlist(nodes)), total)
    return found


def plan_steps(hosts: Sequence[str], gpus: Mapping[str, int]) -> Iterator[tuple[list[str], list[str]]]:
    """Each step's nodes, and its request for GPUs.

    A step that asks for none inherits the job's request, such as one GPU a task. Slurm refuses a count per node above
    the job's smallest, so where `--gpus=N` fell unevenly, each larger node is a step of its own.
    """
    fewest = min(gpus.values(), default=0)
    if smallest := [host for host in hosts if gpus.get(host, fewest) == fewest]:
        yield smallest, [f"--gres=gpu:{fewest}"] if fewest else []
    for host in hosts:
        if host not in smallest:
            yield [host], [f"--gpus={gpus[host]}"]


def _scontrol(*arguments: str) -> str:
    try:
        done = subprocess.run(["scontrol", *arguments], capture_output=True, errors="replace", timeout=15, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        _log.warning("scontrol %s failed: %s", " ".join(arguments), error)
        return ""
    _log.debug("scontrol %s: %s%s", " ".join(arguments), done.stdout, done.stderr)
    return done.stdout
