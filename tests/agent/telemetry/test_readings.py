"""The real binding and the real sampler, against the stand-in library."""

import os
import subprocess

import msgspec
import psutil
import pytest

from tests.agent.telemetry.watching import until
from tests.standin.driver import GIB, NO_PERMISSION, NOT_SUPPORTED, UNKNOWN, StandIn, build, uuid
from workbench.protocol.events import Alert, Device, Gpu, Host
from workbench_agent.telemetry.processes import HOST_NAMESPACE

RATES = ("pcie_rx_bytes_s", "pcie_tx_bytes_s", "nvlink_rx_bytes_s", "nvlink_tx_bytes_s")


def test_every_field_arrives_in_its_unit(nvml, watch):
    nvml.set(1, reasons=0x4 | 0x20 | 0x80 | 0x1000, ecc_corrected=7, ecc_uncorrected=2, pcie_replays=3, pcie_width=8)
    nvml.set(1, pcie_gen=4)
    monitor = watch(nvml.environ())
    hardware = monitor.hardware()
    assert (hardware.driver, len(hardware.devices)) == ("580.65.06", 3)
    assert hardware.devices[1] == Device(
        gpu=1,
        uuid=uuid(1),
        model="Stand-in H100",
        pci_bus_id="00000000:18:00.0",
        vbios="96.00.74.00.01",
        mem_total_bytes=80 * GIB,
        power_limit_w=700,
        max_sm_clock_mhz=1980,
        max_pcie_gen=5,
        max_pcie_width=16,
        card_pcie_gen=5,
        pci_device_id="2330",
        serial="1654923000001",
        default_power_limit_w=700,
        cpu_affinity="0-19",
        mig=False,
        pci_subsystem_id="16c1",
        c2c=False,
        virtualization="none",
        max_temp_c=87,
    )
    sample = monitor.sample(1, *RATES, "sm_active_pct")
    assert [getattr(sample, rate) for rate in RATES] == pytest.approx([2e9, 5e8, 9e10, 6e10], rel=0.11)
    assert msgspec.structs.replace(sample, time=0, **dict.fromkeys(RATES)) == Gpu(
        gpu=1,
        status="ok",
        util_pct=87,
        mem_util_pct=41,
        sm_active_pct=78,
        tensor_active_pct=55,
        mem_used_bytes=20 * GIB,
        mem_total_bytes=80 * GIB,
        power_w=512.3,
        power_limit_w=700,
        energy_j=123_456_789,
        temp_c=61,
        mem_temp_c=68,
        fan_pct=45,
        sm_clock_mhz=1755,
        mem_clock_mhz=2619,
        throttle_reasons=("power_cap", "sw_thermal", "power_brake", "0x1000"),
        ecc_corrected=7,
        ecc_uncorrected=2,
        pcie_gen=4,
        pcie_width=8,
        pcie_replays=3,
        process_ids=(),
        process_names=(),
        process_mem_bytes=(),
        process_users=(),
        process_jobs=(),
        process_ages_s=(),
    )
    until(lambda: any([event.kind for event in batch] == ["host", "gpu", "gpu", "gpu"] for batch in monitor.batches))
    assert all(host.core_pct is None for host in monitor.of(Host))


@pytest.mark.parametrize(("names", "used_bytes"), [("old", 20.5 * GIB), ("new", 20 * GIB)])
def test_either_generation_of_names_is_enough(names, used_bytes, tmp_path, watch):
    with StandIn(build(tmp_path / "lib", names), tmp_path / "gpus", gpus=1) as nvml:
        nvml.set(0, reasons=0x40, pid=1)
        sample = watch(nvml.environ()).sample(0)
    assert (sample.temp_c, sample.throttle_reasons, sample.process_ids) == (61, ("hw_thermal",), (1,))
    assert sample.mem_used_bytes == used_bytes


def test_fields_fail_alone_and_only_unsupported_ones_are_given_up(nvml, watch):
    nvml.set(0, name=-1, sm_clock_mhz=2**32 - 1, ecc_corrected=-1, gpm=0)
    for switch in ("fan_pct", "mem_used_bytes", "nvlink_rx_bytes_s"):
        nvml.fail(0, NOT_SUPPORTED, switch)
    nvml.fail(0, UNKNOWN, "power_mw")
    monitor = watch(nvml.environ())
    device = monitor.hardware().devices[0]
    assert (device.model, device.mem_total_bytes, device.uuid, device.usable) == (None, None, uuid(0), True)
    sample = monitor.sample(0, "nvlink_tx_bytes_s", "pcie_rx_bytes_s", "pcie_tx_bytes_s")
    assert {name for name, value in msgspec.structs.asdict(sample).items() if value is None} == {
        *("node", "seq", "bench", "job", "sm_clock_mhz", "ecc_corrected", "sm_active_pct", "tensor_active_pct"),
        *("fan_pct", "mem_used_bytes", "mem_total_bytes", "nvlink_rx_bytes_s", "power_w"),
        *("stalled_s", "process_commands"),
    }
    nvml.repair(0, "power_mw")
    assert monitor.sample(0, "power_w").power_w == 512.3
    assert [nvml.calls(0, switch) for switch in ("fan_pct", "nvlink_rx_bytes_s", "gpm")] == [1, 1, 0]


def test_gpm_may_fail_mid_run_and_needs_no_long_interval(nvml, watch):
    monitor = watch(nvml.environ(), interval_s=0.05)
    monitor.sample(0, sm_active_pct=78)
    nvml.fail(0, UNKNOWN, "gpm")
    calls = nvml.calls(0, "gpm")
    until(lambda: nvml.calls(0, "gpm") > calls + 2)
    sample = monitor.sample(0)
    assert (sample.sm_active_pct, sample.util_pct) == (None, 87)
    nvml.fail(0, UNKNOWN, "tensor_active_pct")
    nvml.repair(0, "gpm")
    assert monitor.sample(0, "sm_active_pct").tensor_active_pct is None


def test_a_counter_that_goes_round_within_an_interval_still_gives_the_true_rate(nvml, watch):
    nvml.set(0, pcie_rx_bytes_s=50_000_000_000)
    nvml.set(1, pcie_rx_bytes_s=50_000_000_000, pcie_counter_bits=64)
    monitor = watch(nvml.environ(), interval_s=0.15)
    for gpu in (0, 1, 0, 1):
        monitor.sample(gpu, "pcie_rx_bytes_s")
    rates = [
        sample.pcie_rx_bytes_s for sample in monitor.of(Gpu) if sample.gpu < 2 and sample.pcie_rx_bytes_s is not None
    ]
    assert rates == pytest.approx([50e9] * len(rates), rel=0.11)


def test_each_xid_is_an_alert_with_its_meaning(nvml, watch):
    nvml.fail(0, NOT_SUPPORTED, "events")
    monitor = watch(nvml.environ())
    monitor.hardware()
    for xid in (31, 31, 79, 9999):
        nvml.xid(2, xid)
    until(lambda: monitor.of(Alert, xid=9999))
    alerts = monitor.of(Alert, code="xid", gpu=2)
    assert [(a.xid, a.level) for a in alerts] == [(31, "info"), (31, "info"), (79, "error"), (9999, "error")]
    assert "fallen off the bus" in alerts[2].message
    assert [alert.gpu for alert in monitor.of(Alert, code="xid_unwatched")] == [0]


def test_a_process_has_its_name_and_no_command_line(nvml, watch):
    if psutil.LINUX and os.readlink("/proc/self/ns/pid") != HOST_NAMESPACE:  # noqa: PTH115
        pytest.skip("names are withheld in a container")
    with subprocess.Popen(["cat", "-", "--", "secret"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        nvml.set(0, pid=process.pid)
        nvml.set(1, pid=2**30, process_mem_bytes=-1)
        monitor = watch(nvml.environ())
        named, unknown = monitor.sample(0), monitor.sample(1)
    assert (named.process_ids, named.process_names, named.process_mem_bytes) == ((process.pid,), ("cat",), (19 * GIB,))
    assert (unknown.process_names, unknown.process_mem_bytes) == ((None,), (None,))


def test_in_a_container_a_host_pid_gets_no_name(nvml, watch):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run(["env", *container, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a PID namespace")
    nvml.set(0, pid=1)  # in there, the monitor itself
    sample = watch(nvml.environ(), prefix=container).sample(0)
    assert (sample.process_ids, sample.process_names) == ((1,), (None,))


def test_mig_has_no_utilization_and_is_pinned_by_instance(nvml, watch):
    nvml.set(0, mig=1, mig_instances=3)
    monitor = watch(nvml.environ() | {"CUDA_VISIBLE_DEVICES": uuid(0, 2)})
    devices = monitor.hardware().devices
    assert [(d.mig, d.usable) for d in devices] == [(True, True), (False, False), (False, False)]
    assert devices[0].uuid == uuid(0, 2)
    assert monitor.sample(0, "power_w").util_pct is None
    assert "not the whole GPU" in monitor.alert("mig").message


def test_hidden_gpus_are_watched_but_forbidden_ones_are_left_out(nvml, watch):
    nvml.fail(1, NO_PERMISSION, "handle")
    monitor = watch(nvml.environ() | {"CUDA_VISIBLE_DEVICES": ""})
    assert [(device.gpu, device.usable) for device in monitor.hardware().devices] == [(0, False), (2, False)]
    monitor.sample(2)
    monitor.next(Host, where=lambda host: host.core_pct)
    assert not monitor.of(Gpu, gpu=1) and not monitor.of(Alert, gpu=1)
