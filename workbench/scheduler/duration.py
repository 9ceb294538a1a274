"""About how long a run will take."""

from collections.abc import Sequence

import msgspec

from workbench.catalog import options_of
from workbench.protocol.jobs import JobSpec
from workbench.scheduler.run_plan import RunPlan
from workbench.scheduler.schedule import NodeResources, schedule

# Assumed: loading torch, once for a run; and for each job, making a CUDA context and meeting the other ranks.
_IMPORT_S = 5.0
_GPU_START_S, _CPU_START_S = 5.0, 1.0
_TRAINING_START_S = 4.0  # importing a model's library, and building it
_SWEEP_S = 10.0
_STEP_S = 0.2


def expected_seconds(plan: RunPlan, nodes: Sequence[NodeResources]) -> float:
    rounds = (jobs for entry in plan.benchmarks if entry.selected for jobs in schedule(plan.run, entry, nodes, 0))
    # The jobs of a round run at once and do the same work, so the first stands for all.
    firsts = (next((job.specs[0] for job in jobs if job.specs), None) for jobs in rounds)
    seconds = plan.run.repeat * sum(_job_seconds(spec) for spec in firsts if spec)
    return _IMPORT_S + seconds if seconds else 0.0


def _job_seconds(spec: JobSpec) -> float:
    work, kind = spec.work, options_of(spec.work.definition)
    seconds = msgspec.convert(work.options, kind).planned_seconds(len(spec.devices)) if kind else None
    if seconds is None and kind and not kind.gives_rate:
        seconds = _SWEEP_S
    elif seconds is None:
        windows = work.windows
        window_s = windows.interval_s if windows.interval_steps is None else _STEP_S * windows.interval_steps
        seconds = window_s * (windows.skip + windows.observations)
    start_s = _CPU_START_S if spec.on_cpu or work.writes_in else _GPU_START_S
    if kind is None or kind.gives_rate:
        start_s += _TRAINING_START_S
    return min(work.max_duration_s, seconds + start_s)
