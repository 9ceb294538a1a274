"""GPUs, drivers and samplers that fail, against the stand-in library."""

import ctypes.util
import os
import time
from pathlib import Path

import msgspec
import pytest

from tests.agent.telemetry.watching import dead, until
from tests.standin import driver
from tests.standin.driver import CRASH, DRIVER, HANG, LOST, UNKNOWN
from workbench.protocol.events import Alert, Gpu, Host


@pytest.mark.parametrize("failure", [LOST, UNKNOWN, driver.RESET_REQUIRED])
def test_a_lost_gpu_keeps_an_empty_row_until_it_is_back(failure, nvml, watch):
    monitor = watch(nvml.environ())
    monitor.sample(1)
    nvml.fail(1, failure)
    row = monitor.next(Gpu, 3, gpu=1, status="lost")
    assert msgspec.structs.replace(row, time=0) == Gpu(gpu=1, status="lost")
    monitor.sample(2)
    assert [(alert.gpu, alert.level) for alert in monitor.of(Alert, code="gpu_lost")] == [(1, "error")]
    nvml.repair(1)
    monitor.sample(1, temp_c=61)


def test_gpus_that_are_lost_or_blocked_from_the_start_have_rows_and_get_no_work(nvml, watch):
    nvml.fail(0, LOST)
    nvml.fail(1, HANG)
    monitor = watch(nvml.environ(), patience_s=3)
    assert [device.usable for device in monitor.hardware().devices] == [False, False, True]
    for gpu, status in enumerate(("lost", "stalled", "ok")):
        monitor.next(Gpu, gpu=gpu, status=status)


def test_a_blocked_gpu_is_stalled_within_three_rounds_while_the_rest_go_on(nvml, watch):
    monitor = watch(nvml.environ(), interval_s=0.3)
    monitor.sample(1)
    nvml.fail(1, HANG, "pcie_replays")
    blocked_s = time.monotonic()
    monitor.next(Gpu, 4, gpu=1, status="stalled")
    first = monitor.of(Gpu, blocked_s, gpu=1, status="stalled")[0]
    assert len([host for host in monitor.of(Host, blocked_s) if host.time < first.time]) <= 3
    assert monitor.of(Gpu, first.time, gpu=0, status="ok") and monitor.of(Gpu, first.time, gpu=2, status="ok")
    assert len(monitor.of(Alert, code="gpu_stalled", gpu=1)) == 1
    nvml.set(1, temp_c=90)
    nvml.repair(1, "pcie_replays")
    resumed = until(lambda: monitor.of(Gpu, first.time, gpu=1, status="ok"))[0]
    assert resumed.temp_c == 90, "what was read before the block was passed off as new"


def test_a_gpu_that_crashes_the_library_is_set_aside_and_the_others_return(nvml, watch):
    monitor = watch(nvml.environ())
    monitor.sample(1)
    nvml.fail(1, CRASH, "power_mw")
    alert = monitor.alert("sampler_crashed")
    assert alert.gpu == 1 and "segmentation fault" in alert.message
    monitor.next(Gpu, gpu=1, status="lost")
    monitor.next(Gpu, 4, gpu=2, status="ok")
    monitor.next(Gpu, gpu=1, status="lost")
    assert nvml.calls(DRIVER, "init") == 3


def test_a_new_sampler_keeps_the_indices_when_the_driver_renumbers(nvml, watch):
    nvml.set(2, temp_c=72)
    monitor = watch(nvml.environ())
    monitor.sample(2)
    nvml.set(1, listed=0)
    [sampler] = monitor.children()
    sampler.kill()
    monitor.next(Gpu, gpu=1, status="lost")
    assert monitor.sample(2).temp_c == 72
    assert not monitor.of(Gpu, gpu=1, temp_c=72)


def test_restarts_back_off_while_rows_and_the_host_go_on(nvml, watch):
    monitor = watch(nvml.environ())
    monitor.sample(0)
    nvml.fail(DRIVER, CRASH, "init")
    killed_s = time.monotonic()
    monitor.children()[0].kill()
    until(lambda: nvml.calls(DRIVER, "init") >= 4)
    assert time.monotonic() - killed_s >= 0.25 + 0.5 + 1
    assert len(monitor.of(Gpu, killed_s, gpu=0, status="stalled")) > 1 < len(monitor.of(Host, killed_s))
    assert len(monitor.of(Alert, code="sampler_crashed")) == 1


@pytest.mark.parametrize(("gpu", "switch"), [(DRIVER, "init"), (0, "temp_c")])
def test_a_blocked_sampler_dies_with_its_agent(gpu, switch, nvml, watch):
    nvml.fail(gpu, HANG, switch)
    monitor = watch(nvml.environ())
    until(lambda: nvml.calls(gpu, switch))
    [sampler] = monitor.children()
    monitor.process.kill()
    until(lambda: dead(sampler))


def test_close_waits_for_neither_a_blocked_call_nor_the_next_round(nvml, watch):
    nvml.fail(0, HANG, "temp_c")
    monitor = watch(nvml.environ(), interval_s=3600)
    until(lambda: monitor.of(Host) and monitor.of(Gpu, gpu=1))
    [sampler] = monitor.children()
    assert monitor.close() == 0
    assert dead(sampler)


def only_alert(monitor):
    """The host's figures go on, with no GPU and no child process."""
    assert monitor.hardware().devices == ()
    monitor.next(Host, 3, lambda host: host.core_pct and host.mem_used_bytes)
    assert not monitor.children() and not monitor.of(Gpu)
    [alert] = monitor.of(Alert)
    return alert


def test_no_driver_is_said_once(watch):
    if ctypes.util.find_library("nvidia-ml") or Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has an NVIDIA driver")
    alert = only_alert(watch(os.environ))
    assert (alert.code, alert.level) == ("no_driver", "info")


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (driver.MISMATCH, "driver_mismatch"),
        (driver.DRIVER_NOT_LOADED, "driver_not_loaded"),
        (UNKNOWN, "driver_failed"),
        (HANG, "driver_stalled"),
        (CRASH, "sampler_crashed"),
    ],
)
def test_a_broken_driver_is_not_a_missing_one(failure, code, nvml, watch):
    nvml.fail(DRIVER, failure, "init")
    alert = only_alert(watch(nvml.environ(), patience_s=0.5 if failure == HANG else 20))
    assert alert.code == code and alert.level != "info"


def test_a_damaged_library_is_not_a_missing_one(tmp_path, watch):
    (tmp_path / "libnvidia-ml.so.1").write_text("truncated")
    assert only_alert(watch(os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})).code == "driver_library"


def test_a_driver_with_no_gpus_says_so(nvml, watch):
    for gpu in range(3):
        nvml.set(gpu, listed=0)
    assert only_alert(watch(nvml.environ())).code == "no_gpus"
