"""Every check. A new one is a module in this package and a line here, with its row in docs/checks.md."""

from workbench.analysis.checks.gpu import memory, nvlink, pcie, presence, throttling, use, xids
from workbench.analysis.checks.host import kernel, like_nodes, mounts
from workbench.analysis.checks.host import memory as host_memory
from workbench.analysis.checks.host import pcie as host_pcie
from workbench.analysis.checks.jobs import bottlenecks, completion, correctness, noise, outside_jobs
from workbench.analysis.checks.network import port_errors, rdma_ports, transport
from workbench.analysis.checks.node import allocation, availability, gpu_count, mismatch
from workbench.analysis.checks.site import declared_hardware, expected_figures, limits
from workbench.analysis.checks.speed import measured

CHECKS = (
    availability.answers,
    availability.readings,
    availability.whole_time,
    availability.free,
    presence.answers,
    gpu_count.gpu_count,
    gpu_count.refused_cards,
    gpu_count.gpu_access,
    use.mig,
    allocation.pod_gpus,
    throttling.thermal,
    throttling.power_supply,
    throttling.power_limit,
    throttling.clock,
    memory.ecc,
    memory.row_remap,
    memory.retired_pages,
    memory.remapped_corrected,
    memory.remapped_uncorrected,
    memory.sram_threshold,
    memory.unrepairable,
    memory.repair_pending,
    memory.size,
    pcie.link,
    pcie.speed,
    pcie.replays,
    xids.recovery_action,
    nvlink.links,
    nvlink.peer_access,
    nvlink.errors,
    nvlink.fabric,
    xids.kernel_log,
    xids.xid,
    rdma_ports.adapters,
    rdma_ports.link,
    port_errors.errors,
    host_pcie.errors,
    host_pcie.links,
    host_memory.errors,
    kernel.log,
    kernel.reboots,
    mounts.mounts,
    outside_jobs.stragglers,
    outside_jobs.slowdown,
    outside_jobs.stalled,
    use.in_use,
    use.foreign_load,
    measured.was_measured,
    measured.against_norm,
    measured.had_reference,
    correctness.wrong_results,
    transport.transport,
    mismatch.software,
    like_nodes.against_like_nodes,
    completion.finished,
    completion.whole_suite,
    declared_hardware.driver,
    declared_hardware.gpu_memory,
    limits.limits,
    expected_figures.validity,
    expected_figures.gpus,
    expected_figures.figures,
)

# These describe the work, and judge no part. Their findings are `info`.
REMARKS = (measured.fast_gpus, noise.noisy, bottlenecks.input_bound, bottlenecks.ticks_bound)
