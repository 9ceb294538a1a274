"""The storage test on a simulated node. A folder under /shared is one file system for all, and any other a drive."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from random import Random

import msgspec

from workbench.catalog.base import WRONG_RESULTS
from workbench.catalog.storage import StorageOptions
from workbench.protocol.events import Metric, Phase
from workbench.protocol.jobs import JobSpec
from workbench_agent.simulation.gpu import Load
from workbench_agent.simulation.steps import SimHardware, SimStep

_IDLE = Load(busy=0.0, effort=0.0, mem_bytes=0)
_SHARED_SHARE = 0.1  # of a local drive's speed
_LOCAL_SCATTER, _SHARED_SCATTER = 0.03, 0.2  # a busy file server does not treat its clients alike


def storage(spec: JobSpec, hardware: SimHardware, random: Random) -> Iterator[SimStep]:
    options = msgspec.convert(spec.work.options, StorageOptions)
    [(name, (node, _))] = hardware.members.items()
    is_shared = PurePosixPath(options.writes_in()).is_relative_to("/shared")
    labels = ("fs=nfs4", "scope=shared") if is_shared else ("fs=xfs", "scope=local")
    yield SimStep(Phase(message="writing and reading"), _IDLE, 4.0)
    for number, declared in enumerate(options.metrics, 1):
        share = random.lognormvariate(0, _SHARED_SCATTER if is_shared else _LOCAL_SCATTER)
        if declared.component:
            share *= _SHARED_SHARE if is_shared else node.disk_share
        elif declared is not WRONG_RESULTS and not (is_shared and name == "sim-1"):
            continue
        healthy = declared.simulated[""]
        metric = Metric(
            metric=declared.name,
            value=round(healthy * share if declared.higher_is_better else healthy / share, 4),
            unit=declared.unit,
            higher_is_better=declared.higher_is_better,
            labels=() if declared is WRONG_RESULTS else labels,
            progress=number / len(options.metrics),
        )
        yield SimStep(metric, _IDLE, 0.1)
