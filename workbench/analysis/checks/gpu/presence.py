"""GPUs that are lost, or have stopped answering, or answer with errors."""

from workbench.analysis.checks.base import OK, Fault, Outcome
from workbench.analysis.checks.parts import NO_READINGS, GpuPart, gpu_check
from workbench.analysis.checks.remembered import from_before, how_long_before, remembered
from workbench.protocol.times import spoken_duration

_LONG_STALL_S = 10.0
_OPEN_STALL_S = 3.0  # for one that has not ended
_RESET = "Look in dmesg for an Xid. Stop workbench-agent and reset the GPU, or reboot the node."


@gpu_check("gpu_answers", "GPU readings")
def answers(gpu: GpuPart) -> Outcome:
    return (OK if gpu.sample.status == "ok" else NO_READINGS).with_faults(_lost(gpu), _stalled(gpu), _in_error(gpu))


def _lost(gpu: GpuPart) -> Fault | None:
    if stats := gpu.health.faults.get("lost"):
        remedy = "Look for Xid 79 in dmesg; reseat it and its power cables, or return it."
        if stats.held_at(gpu.health.samples):
            what = "was lost to the driver, and has not come back"
            return gpu.fault("gpu_lost", "error", what, remedy, stats.span, action="replace")
        what = f"was lost to the driver for {spoken_duration(stats.last - stats.first)}, and then came back"
        return gpu.fault("gpu_lost", "error", what, remedy, stats.span, action="retest", ongoing=False)
    if alert := remembered(gpu.node_state, "gpu_lost", gpu=gpu.index):
        what = f"was lost to the driver {how_long_before(alert)}, and came back"
        remedy = "Read dmesg around that time, and test it under load."
        return from_before(gpu.fault("gpu_lost", "warning", what, remedy, action="retest"), alert)
    return None


def _stalled(gpu: GpuPart) -> Fault | None:
    """The driver has one lock for all GPUs, and a sampler may restart, so a short wait says nothing about a GPU."""
    health = gpu.health
    if (stats := health.faults.get("stalled")) is None:
        return None
    ongoing = stats.held_at(health.samples) and (health.stalled_s >= _OPEN_STALL_S or not health.answered)
    if ongoing:
        ending = f"for {spoken_duration(health.stalled_s)}, and has not come back"
    elif health.longest_stall_s >= _LONG_STALL_S:
        ending = f"for {spoken_duration(health.longest_stall_s)}, and then came back"
    else:
        return None
    what = f"stopped answering the driver {ending}"
    return gpu.fault("gpu_stalled", "error", what, _RESET, stats.span, ongoing=ongoing)


def _in_error(gpu: GpuPart) -> Fault | None:
    """A reading that a card does not support is no error."""
    health, stats = gpu.health, gpu.health.faults.get("failed_readings")
    if stats is None:
        return None
    ongoing = stats.held_at(health.samples)
    is_still_failing = ongoing and stats.last - stats.streak_start >= _OPEN_STALL_S
    if not (is_still_failing or stats.lasts(health.samples, _LONG_STALL_S, least=min(2, health.samples))):
        return None
    if ongoing:
        what = f"answers with errors in place of its readings: {', '.join(gpu.sample.failed_readings or ())}"
    else:
        what = f"answered with errors in place of its readings, in {stats.count:,} samples"
    return gpu.fault("gpu_stalled", "error", what, _RESET, stats.span, ongoing=ongoing)
