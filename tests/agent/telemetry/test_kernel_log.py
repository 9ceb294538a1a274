"""The kernel log, from real files."""

import time
from datetime import datetime

import pytest
from msgspec.structs import replace

from tests.harness import shared
from tests.standin.sysfs import log
from workbench.protocol.xids import ends, sxid_alert, xid_alert
from workbench_agent.recent_faults import RecentFaults
from workbench_agent.telemetry import kernel_log
from workbench_agent.telemetry.kernel_log import KernelLog, XidDeduplicator

GPUS = {"0000:03:00": 0, "0000:91:00": 1, "0019:01:00": 2, "0000:18:00": 3}


def test_each_form_of_xid_is_read_once(tmp_path):
    path = tmp_path / "kmsg"
    path.touch()
    kernel = KernelLog(path, GPUS)
    assert kernel.backlog() == []
    log(path, "NVRM: Xid (0000:03:00): 13, Channel 00000001")
    log(path, "NVRM: Xid (PCI:0000:91:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.")
    log(path, "NVRM: GPU 0000:91:00.0: GPU has fallen off the bus.")
    log(path, "NVRM: Xid (PCI:0019:01:00): 149, NETIR Fatal XC0 i0 Link -1")
    log(path, "NVRM: Xid (PCI:0019:01:00): 145, RLW_RX Nonfatal XC0 i0 Link 02")
    log(path, "NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.")
    log(path, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up")
    log(path, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Data {0x10000000, 0x00000000}")
    log(path, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error")
    log(path, "NVRM: Xid (PCI:0000:ff:00): 48, on a GPU of another job")
    log(path, "NVRM: Xid (PCI:0000:03:00): 79, written by a program", priority=12)
    alerts = kernel.poll()
    assert [(alert.code, alert.gpu, alert.xid, alert.level) for alert in alerts] == [
        ("xid", 0, 13, "info"),
        ("xid", 1, 79, "error"),
        ("xid", 2, 149, "error"),
        ("xid", 2, 145, "warning"),
        ("xid", 3, 79, "error"),
        ("sxid", None, 20034, "error"),
        ("sxid", None, 12028, "warning"),
        ("xid", None, 48, "error"),
    ]
    assert "0000:ff:00" in alerts[-1].message
    with path.open("ab", buffering=0) as file:
        file.write(b"4,2,5,-;\xff NVRM: Xid (PCI:0000:03:00): 7")
        assert kernel.poll() == []
        file.write(b"4, half written\n")
    assert [alert.xid for alert in kernel.poll()] == [74]


def test_the_backlog_has_ages_and_only_harmless_xids_expire(tmp_path):
    for xid, seconds in ((48, 10), (13, 20), (63, 100_000), (74, 107_000)):
        log(tmp_path / "kmsg", f"NVRM: Xid (PCI:0000:03:00): {xid}, x", seconds)
    log(tmp_path / "kmsg", "eth0: link becomes ready", 107_200)
    alerts = KernelLog(tmp_path / "kmsg", GPUS).backlog()
    assert [(alert.xid, alert.age_s) for alert in alerts] == [
        (48, 107_190),
        (63, 7200),
        (74, 200),
    ]


def test_real_kernel_logs():
    assert KernelLog(shared("hardware/healthy.kmsg.log"), {}).backlog() == []
    alerts = KernelLog(shared("hardware/xid-119.dmesg.log"), {"0000:9b:00": 4}).backlog()
    assert [(alert.gpu, alert.xid, alert.level) for alert in alerts] == [(4, 119, "error")] * 5


def test_a_log_that_cannot_be_read_says_why(tmp_path):
    for path, problem in ((tmp_path / "none", "No such file"), (tmp_path, "Is a directory")):
        kernel = KernelLog(path, {})
        assert kernel.backlog() == kernel.poll() == []
        assert problem in kernel.problem


def test_an_xid_from_both_sources_counts_once_and_a_repeat_twice():
    pairs = XidDeduplicator()
    sources = ("kernel", "kernel", "driver", "driver", "driver")
    assert [pairs.is_new(xid_alert(0, 31), source, 0) for source in sources] == [True, True, False, False, True]
    assert pairs.is_new(xid_alert(0, 31), "kernel", 60)
    assert pairs.is_new(xid_alert(0, 149), "driver", 60) and pairs.is_new(xid_alert(0, 149, fatal=True), "kernel", 60)


def test_a_pasted_log_with_other_spaces_and_line_ends(tmp_path):
    lines = "NVRM: Xid (PCI:0000:18:00): 119, Timeout\rNVRM:\u00a0Xid (PCI:0000:18:00): 79, Gone\r"
    (tmp_path / "log").write_bytes(lines.encode())
    kernel = KernelLog(tmp_path / "log", {})
    assert [alert.xid for alert in kernel.backlog()] == [119, 79]
    kernel.close()


XID = "NVRM: Xid (PCI:0000:03:00): {}, x"
LOADED = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.82.07"
OFF_AT_PROBE = (
    "NVRM: The NVIDIA GPU 0000:48:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)


def backlog(folder, *lines):
    (folder / "log").write_text("\n".join(lines))
    kernel = KernelLog(folder / "log", GPUS)
    alerts = kernel.backlog()
    kernel.close()
    return alerts


def open_faults(alerts):
    return [
        alert.xid or alert.code
        for place, alert in enumerate(alerts)
        if alert.level != "info" and not any(ends(later, alert) for later in alerts[place + 1 :])
    ]


@pytest.mark.parametrize(
    "layout",
    [
        "[%a %b %e %H:%M:%S %Y] ",
        "kern  :warn  : [%a %b %e %H:%M:%S %Y] ",
        "%Y-%m-%dT%H:%M:%S,123456%:z ",
        "%b %e %H:%M:%S elm kernel: [   12.000001] ",
        "%Y-%m-%dT%H:%M:%S%z elm kernel: ",
        "%a %Y-%m-%d %H:%M:%S UTC elm kernel: ",
    ],
)
def test_the_date_of_a_line_gives_its_age(layout, tmp_path):
    then = datetime.fromtimestamp(time.time() - 300 * 86400).astimezone()
    prefix = then.strftime(layout.replace("%:z", then.isoformat()[-6:]))
    [alert] = backlog(tmp_path, prefix + XID.format(48))
    assert alert.age_s == pytest.approx(300 * 86400, abs=3700)


@pytest.mark.parametrize("layout", ["[{:12.6f}] ", "<4>[{:12.6f}] ", "[{:12.6f}] elm kernel: "])
def test_seconds_since_boot_count_back_from_the_last_line(layout, tmp_path):
    [alert] = backlog(tmp_path, layout.format(10) + XID.format(48), layout.format(70) + "eth0: up")
    assert alert.age_s == 60


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([XID.format(119), LOADED], []),
        ([LOADED, XID.format(119)], [119]),
        ([XID.format(79), "[    0.000000] Linux version 6.8.0 (gcc)"], []),
        ([XID.format(79), f"-- Boot {'a' * 32} --"], []),
        ([XID.format(79), "Jan  2 10:00:00 elm monitor[7]: " + LOADED, "<14>[ 5.0] " + LOADED], [79]),
        (["Jan  2 10:00:00 elm kernel: " + XID.format(79), "Jan  2 10:01:00 oak kernel: " + LOADED], [79]),
        (["Jan  2 10:05:00 elm kernel: " + XID.format(79), "Jan  2 10:01:00 elm kernel: " + LOADED], [79]),
        ([*OFF_AT_PROBE, LOADED], ["gpu_off_bus"]),
        (["#012".join(OFF_AT_PROBE), LOADED, LOADED], []),
        ([*OFF_AT_PROBE, "nvidia-nvlink: Nvlink Core is being initialized, major device number 510", LOADED], []),
        ([XID.format(119), XID.format("154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)")], []),
        ([XID.format(64), XID.format("154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)")], [64]),
        ([XID.format("154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)")], [154]),
        (["SXid (PCI:0000:c0:00.0): 10004, Slowdown Engaged", "SXid (PCI:0000:c0:00.0): 10005, Disengaged"], []),
        (["SXid (PCI:0000:c0:00.0): 10004, Slowdown Engaged", "SXid (PCI:0000:c1:00.0): 10005, Disengaged"], [10004]),
        (["SXid (PCI:0000:c0:00.0): 10004, Shutting Down", "SXid (PCI:0000:c0:00.0): 10005, Disengaged"], [10004]),
        (["SXid (PCI:0000:c0:00.0): 26003, SOE watchdog", "SXid (PCI:0000:c0:00.0): 22013, Non-fatal, x"], [26003]),
    ],
)
def test_a_fault_ends_only_when_the_log_says_so(lines, expected, tmp_path):
    assert open_faults(backlog(tmp_path, *lines)) == expected


def test_a_standing_agent_remembers_a_fault_until_it_ends():
    faults, month_s = RecentFaults(), 30 * 86400
    hot, cooled = (sxid_alert(number, fatal=None, address="0000:c0:00") for number in (10004, 10005))
    alerts = (xid_alert(0, 48), xid_alert(0, 13), hot, cooled)
    faults.take([replace(alert, seq=seq) for seq, alert in enumerate(alerts)])
    assert [alert.xid for alert in faults.alerts(60)] == [48, 13, 10004, 10005]
    assert [alert.xid for alert in faults.alerts(month_s)] == [48]


@pytest.mark.parametrize("rotation", ["rename", "truncate"])
def test_a_rotated_file_is_followed(rotation, tmp_path):
    path = tmp_path / "kern.log"
    log(path, "eth0: up")
    kernel = KernelLog(path, GPUS)
    assert kernel.backlog() == []
    log(path, XID.format(48), 2000)
    if rotation == "rename":
        path.rename(tmp_path / "kern.log.1")
    assert [alert.xid for alert in kernel.poll()] == [48]
    path.write_text("")
    for xid in (74, 95, 119):  # longer than it was
        log(path, XID.format(xid), 3000)
    assert [alert.xid for alert in kernel.poll()] == [74, 95, 119]
    assert kernel.poll() == []


def test_without_the_device_the_system_call_is_used(tmp_path, monkeypatch):
    buffer = [f"<4>[   10.000000] {XID.format(48)}\n"]
    monkeypatch.setattr(kernel_log, "DEVICE", tmp_path / "kmsg")
    monkeypatch.setattr(kernel_log, "read_syslog", lambda: "".join(buffer).encode())
    kernel = KernelLog(tmp_path / "kmsg", GPUS)
    assert ([alert.xid for alert in kernel.backlog()], kernel.problem) == ([48], None)
    buffer.append(f"<4>[   11.000000] {XID.format(74)}\n")
    assert [[alert.xid for alert in kernel.poll(at_once=True)] for _ in range(2)] == [[74], []]
