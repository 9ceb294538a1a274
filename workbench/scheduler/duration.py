"""About how long a run will take."""

from collections.abc import Sequence

import msgspec

from workbench.catalog import options_of
from workbench.protocol.jobs import JobSpec
from workbench.scheduler.run_plan import RunPlan
from workbench.scheduler.schedule import NodeResources, schedule

# Assumed, for each job: loading torch, making a CUDA context and meeting the other ranks.
_GPU_START_S, _CPU_START_S = 15.0, 5.0
_SWEEP_S = 10.0
_STEP_S = 0.2


def expected_seconds(plan: RunPlan, nodes: Sequence[NodeResources]) -> float:
    rounds = (jobs for entry in plan.benchmarks if entry.selected for jobs in schedule(plan.run, entry, nodes, 0))
    # The jobs of a round run at once and do the same work, so the first stands for all.
    firsts = (next((job.specs[0] for job in jobs if job.specs), None) for jobs in rounds)
    return plan.run.repeat * sum(_job_seconds(spec) for spec in firsts if spec)


def _job_seconds(spec: JobSpec) -> float:
    work, kind = spec.work, options_of(spec.work.definition)
    seconds = msgspec.convert(work.options, kind).planned_seconds(len(spec.devices)) if kind else None
    if seconds is None and kind and not kind.gives_rate:
        seconds = _SWEEP_S
    elif seconds is None:
        windows = work.windows
        window_s = windows.interval_s if windows.interval_steps is None else _STEP_S * windows.interval_steps
        seconds = window_s * (windows.skip + windows.observations)
    return min(work.max_duration_s, seconds + (_CPU_START_S if spec.on_cpu else _GPU_START_S))
