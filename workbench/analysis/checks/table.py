"""Every check. A new one is a module in this package and a line here, with its row in docs/checks.md."""

from workbench.analysis.checks.gpu import memory, nvlink, pcie, presence, throttling, use, xids
from workbench.analysis.checks.jobs import bottlenecks, completion, correctness, noise, outside_jobs
from workbench.analysis.checks.network import rdma_ports, transport
from workbench.analysis.checks.node import allocation, availability, gpu_count, mismatch
from workbench.analysis.checks.site import expected_figures
from workbench.analysis.checks.speed import measured

CHECKS = (
    availability.answers,
    availability.readings,
    availability.whole_time,
    availability.free,
    presence.answers,
    gpu_count.gpu_count,
    gpu_count.gpu_access,
    allocation.pod_gpus,
    throttling.thermal,
    throttling.power_supply,
    throttling.power_limit,
    memory.ecc,
    memory.row_remap,
    memory.retired_pages,
    memory.remapped_corrected,
    pcie.link,
    pcie.speed,
    pcie.replays,
    xids.recovery_action,
    nvlink.links,
    nvlink.errors,
    nvlink.fabric,
    xids.kernel_log,
    xids.xid,
    rdma_ports.adapters,
    rdma_ports.link,
    rdma_ports.errors,
    outside_jobs.stragglers,
    use.in_use,
    use.foreign_load,
    measured.was_measured,
    measured.against_norm,
    measured.had_reference,
    correctness.wrong_results,
    transport.transport,
    mismatch.software,
    completion.finished,
    completion.whole_suite,
    expected_figures.validity,
    expected_figures.gpus,
    expected_figures.figures,
)

# These describe the work, and judge no part. Their findings are `info`.
REMARKS = (measured.fast_gpus, noise.noisy, bottlenecks.input_bound, bottlenecks.ticks_bound)
