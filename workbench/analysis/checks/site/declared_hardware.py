"""Holds each node to the driver and the GPU memory of the site's `hardware`. Its other keys have their own checks."""

from workbench.analysis.checks.base import OK, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, NodePart, gpu_check, node_check
from workbench.analysis.normal import normal


@node_check("site_driver", "the site's driver")
def driver(node: NodePart) -> Outcome | None:
    wanted, found = node.site.hardware.driver, node.inventory.driver
    if wanted is None or (found is None and node.context.live and node.inventory.gpu_count is None):
        return None
    if f"{found}.".startswith(f"{wanted}."):  # by whole numbers: 580.6 is not the start of 580.65
        return OK
    what = f"has {f'driver {found}' if found else 'no known driver version'}, where the site's is {wanted}"
    return OK.with_faults(node.fault("mismatch", "error", what, "Install that driver, or change the site's file."))


@gpu_check("site_gpu_memory", "the site's GPU memory")
def gpu_memory(gpu: GpuPart) -> Outcome | None:
    if (least_gib := gpu.site.hardware.gpu_memory_gib) is None:
        return None
    if not (total_bytes := gpu.device.mem_total_bytes or gpu.sample.mem_total_bytes):
        return unchecked("The card does not report its size.")
    gib = total_bytes / 2**30
    outcome = Outcome(round(gib, 2), normal(site=least_gib), "GiB")
    if gib >= least_gib:
        return outcome
    what = f"has {gib:.2f} GiB of memory, where the site's have {least_gib:g}"
    return outcome.with_faults(gpu.fault("mismatch", "error", what, "Check its model, and its ECC mode."))
