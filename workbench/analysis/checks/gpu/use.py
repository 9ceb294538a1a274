"""Other people's processes on a GPU."""

from workbench.analysis.checks.base import OK, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.gpu_holder import gpu_holder


@gpu_check("gpu_use", "use by other jobs")
def in_use(gpu: GpuPart) -> Outcome | None:
    """A GPU that is running somebody's job is healthy, but an epilog wants to know."""
    if gpu.context.purpose != "health":
        return None
    outcome, time = Outcome(gpu.sample.util_pct, None, "%"), gpu.sample.time
    if holder := gpu_holder(gpu.sample):
        remedy = "If no job should be running there, stop that process."
        return outcome.with_faults(gpu.fault("gpu_busy", "info", f"is in use by {holder}", remedy, (time, time)))
    return outcome if gpu.sample.status == "ok" else unchecked("It gives no readings.")


@gpu_check("foreign_load", "other load during the run")
def foreign_load(gpu: GpuPart) -> Outcome | None:
    if process := gpu.health.intruder:
        what = f"was shared during {process.shared} with {process.name or 'a process'}, which is not ours"
        remedy, span = "Stop it and run again: that GPU's figures may be too low.", (process.first, process.last)
        fault = gpu.fault("foreign_load", "warning", what, remedy, span, action="retest", bench=process.shared)
        return OK.with_faults(fault)
    return OK if gpu.context.analyses and gpu.sample.process_ids is not None else None
