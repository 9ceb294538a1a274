from collections import namedtuple

import psutil

from workbench_agent.telemetry.host import HostSampler, HostTraffic, busy_pct
from workbench_agent.telemetry.nvidia.traffic import Count, nvlink_bytes_s, pcie_bytes_s


def at(seconds, value):
    return Count(value, seconds)


def test_a_wrap_is_counted_through():
    assert pcie_bytes_s(at(0, 2**32 - 100), at(0.02, 300), 2**32, 64e9) == 20_000
    assert pcie_bytes_s(at(0, 2**64 - 100), at(2, 300), 2**64, 64e9) == 200


def test_a_rate_that_cannot_be_known_is_none():
    assert pcie_bytes_s(at(0, 0), at(0.1, 300), 2**32, 64e9) is None, "it may have gone round"
    assert pcie_bytes_s(at(0, 2**40), at(1, 5), 2**64, 64e9) is None, "a reset is not traffic"
    assert pcie_bytes_s(Count(0, 0.005, 0.01, stamped=False), at(0.03, 300), 2**32, 64e9) is None, "the call was slow"
    assert nvlink_bytes_s(at(0, 500), at(1, 5)) is None


def test_bonded_traffic_counts_once_and_loopback_never(tmp_path):
    (tmp_path / "eth0" / "device").mkdir(parents=True)
    for names, expected in (
        (("lo", "eth0", "bond0"), (50, 100)),
        (("lo", "veth0"), (50, 100)),
        (("lo",), (None, None)),
    ):
        traffic = HostTraffic(tmp_path)
        assert traffic.rates(dict.fromkeys(names, (1000, 1000)), 10) == (None, None)
        assert traffic.rates(dict.fromkeys(names, (1100, 1200)), 12) == expected
        assert traffic.rates(dict.fromkeys(names, (0, 0)), 14) == (None, None)


def test_cpu_use_leaves_out_waiting_and_counts_guests_once():
    times = namedtuple("times", "user idle iowait guest")
    assert busy_pct(times(0, 0, 0, 0), times(3, 4, 1, 2)) == 37.5
    assert busy_pct(times(1, 1, 1, 1), times(1, 1, 1, 1)) is None


def test_a_host_field_fails_alone(monkeypatch, tmp_path):
    def hidden(**_):
        raise PermissionError("/proc/diskstats")

    monkeypatch.setattr(psutil, "disk_io_counters", hidden)
    sample = HostSampler(tmp_path).sample(cores=False)
    assert sample.disk_read_bytes_s is None
    assert 0 < sample.mem_used_bytes < sample.mem_total_bytes == psutil.virtual_memory().total
