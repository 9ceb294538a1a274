"""Agents started by srun, one on each node of the allocation that we are in."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from workbench.fleet.connect import Endpoint
from workbench.fleet.hostlist import parse_nodes
from workbench.fleet.launch.embedded import AGENT
from workbench.fleet.launch.process import AgentLaunchConfig, Launch, LauncherProcess
from workbench.protocol.errors import InputError
from workbench.protocol.sockets import Address

# One agent takes all that the allocation has on its node, however the job asked for it.
_OPTIONS = ("--ntasks-per-node=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none", "--input=all")
_SURVIVAL = ("--kill-on-bad-exit=0", "--no-kill", "--wait=0")
_PER_TASK = re.compile(r"(SLURM|SRUN)_(N(TASKS|PROCS).*|.*_PER_TASK|CPUS_PER_GPU|(GPU|TRES|CPU)_BIND.*|LABELIO)")


class Slurm(Launch):
    def start(self, recipe: AgentLaunchConfig, chosen: Sequence[Address] | None) -> None:
        job, allocated = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_JOB_NODELIST")
        if not job.isdecimal() or not allocated:
            raise InputError("--launch slurm needs an allocation: run this inside salloc or an sbatch script.")
        hosts = [address.host for address in parse_nodes(allocated)]
        if outside := [address.host for address in chosen or () if address.host not in hosts]:
            raise InputError(f"{outside[0]} is not in this allocation ({allocated}): mend or drop --nodes.")
        hosts = list(dict.fromkeys(address.host for address in chosen)) if chosen else hosts
        # Jobs that share a node get ports of their own, and a resumed run finds its agents where they were.
        port = 20000 + int(job) % 10000
        agent = ("sh", "-c", f'{recipe.command} "$@"', "sh") if recipe.command else AGENT
        placement = (f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", f"--nodelist={','.join(hosts)}")
        arguments = ("--managed", "--listen", f"0.0.0.0:{port}", *recipe.arguments)
        env = {name: value for name, value in os.environ.items() if not _PER_TASK.fullmatch(name)}
        starter = LauncherProcess(["srun", *placement, *_OPTIONS, *_SURVIVAL, *agent, *arguments], recipe, env)
        self.starters.append(starter)
        started = len(starter.ready(len(hosts)))
        failure = None
        if started < len(hosts):
            failure = f"srun did not start its agent ({starter.failure()[1]}); check --agent-command"
        known = _addresses(hosts)
        self.endpoints = [
            Endpoint(str(Address(host, port)), Address(known.get(host, host), port), failure=failure) for host in hosts
        ]


def _addresses(hosts: Sequence[str]) -> dict[str, str]:
    """Slurm's names for nodes need not resolve."""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["scontrol", "--oneliner", "show", "node", ",".join(hosts)]
        said = subprocess.run(command, capture_output=True, text=True, timeout=15, check=False).stdout
        return dict(re.findall(r"NodeName=(\S+).*? NodeAddr=(\S+)", said))
    return {}
