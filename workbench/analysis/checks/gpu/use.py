"""Whether a GPU is free to be used."""

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.gpu_holder import gpu_holder, is_loaded_unseen

_HELD_BYTES = 1 << 30
_FULL_LOAD_PCT = 99  # as a kernel that never ends gives


@gpu_check("gpu_use", "use by other jobs")
def in_use(gpu: GpuPart) -> Outcome | None:
    """A GPU that is running somebody's job is healthy, but an epilog wants to know."""
    if gpu.context.purpose != "health":
        return None
    outcome, time = Outcome(gpu.sample.util_pct, None, "%"), gpu.sample.time
    if holder := gpu_holder(gpu.sample):
        remedy = "If no job should be running there, stop that process."
        return outcome.with_faults(gpu.fault("gpu_busy", "info", f"is in use by {holder}", remedy, (time, time)))
    return outcome.with_faults(_held_by_none(gpu)) if gpu.sample.status == "ok" else unchecked("It gives no readings.")


@gpu_check("mig", "MIG instances")
def mig(gpu: GpuPart) -> Outcome | None:
    if not gpu.device.mig:
        return None if gpu.device.mig is None else OK
    if gpu.device.mig_instances is None:
        return unchecked("Its driver does not list them.")
    outcome = Outcome(gpu.device.mig_instances, None, "instances")
    if gpu.device.mig_instances:
        return outcome
    what = "is in MIG mode with no instance, so nothing can run on it"
    remedy = "Create instances with nvidia-smi mig, or turn MIG off. Then restart workbench-agent."
    return outcome.with_faults(gpu.fault("gpu_missing", "warning", what, remedy))


@gpu_check("foreign_load", "other load during the run")
def foreign_load(gpu: GpuPart) -> Outcome | None:
    if process := gpu.health.intruder:
        what = f"was shared during {process.shared} with {process.name or 'a process'}, which is not ours"
        remedy, span = "Stop it and run again: that GPU's figures may be too low.", (process.first, process.last)
        fault = gpu.fault("foreign_load", "warning", what, remedy, span, action="retest", bench=process.shared)
        return OK.with_faults(fault)
    return OK if gpu.context.analyses and gpu.sample.process_ids is not None else None


def _held_by_none(gpu: GpuPart) -> Fault | None:
    """A share of a card sees its neighbours' use, and Linux keeps files in a superchip's GPU memory."""
    sample = gpu.sample
    if sample.process_ids != () or gpu.is_share or gpu.device.virtualization == "host":
        return None
    if (sample.util_pct or 0) >= _FULL_LOAD_PCT:
        what = "is under full load"
    elif is_loaded_unseen(sample):
        return None
    elif (sample.mem_used_bytes or 0) >= _HELD_BYTES and not gpu.is_on_superchip:
        what = f"has {(sample.mem_used_bytes or 0) / 2**30:.1f} GiB of its memory in use"
    else:
        return None
    remedy = (
        "In a container, look from the host. Find what holds it with fuser -v /dev/nvidia*; "
        "if nothing does, stop workbench-agent and reset the GPU."
    )
    return gpu.fault("gpu_busy", "warning", f"{what}, with no process listed", remedy, (sample.time, sample.time))
