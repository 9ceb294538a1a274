import re
import shutil
import subprocess
import urllib.request

import pytest

from tests.harness import steady, wait_for
from tests.standin.driver import LOST, NOT_SUPPORTED, StandIn, build
from tests.standin.sysfs import add_port, log, write


def test_telemetry_and_current_rates_pass_promtool(bench):
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=2) as nvml:
        nvml.fail(0, NOT_SUPPORTED, "fan_pct")
        nvml.set(0, remap_failed=1, nvlinks_down=0b11, recovery_action=1, hw_thermal_ns=2 * 10**9)
        write(add_port(bench.folder / "sys", "mlx5_0"), counters__symbol_error=4)
        write(bench.folder / "sys/devices/system/edac/mc/mc0", ce_count=0, ue_count=0)
        log(kmsg := bench.folder / "kmsg", "I/O error, dev nvme0n1, sector 8")
        options = ("--kmsg", kmsg)
        options += ("--prometheus", "127.0.0.1:0", "--sysfs", bench.folder / "sys")
        agent = bench.agent('a"b', *options, env=nvml.variables | {"CUDA_VISIBLE_DEVICES": "0"})
        url = re.search(r"http://\S+", agent.stderr)[0]

        def scrape(wanted=""):
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                return (text := response.read().decode()) and wanted in text and text

        go = bench.folder / "go"
        run = bench.start("run", bench.suite(x=steady("--hold", go)), "--nodes", agent.address)
        nvml.xid(0, 79)
        nvml.fail(1, LOST)
        wait_for(lambda: scrape("workbench_benchmark_rate{") and scrape("xid_errors_total{") and scrape("mount_up{"))
        labels = 'node="a\\"b",simulated="false"'
        text = wait_for(lambda: scrape(f'workbench_gpu_up{{gpu="1",{labels}}} 0.0'))
        go.touch()
        run.finish()
        assert not scrape("workbench_benchmark_rate{")
    assert f'workbench_gpu_utilization_ratio{{gpu="0",{labels}}} 0.87' in text
    assert f'workbench_benchmark_rate{{bench="x",gpu="0",{labels},unit="items/s"}} 100.0' in text
    signals = {
        "gpu_remap_failed": 1,
        "gpu_recovery_needed": 1,
        "gpu_nvlinks_down": 2,
        "gpu_nvlink_errors_total": 0,
        "gpu_fabric_up": 1,
        "gpu_memory_temperature_celsius": 68,
        "gpu_hw_thermal_seconds_total": 2,
        "gpu_pcie_card_generation": 5,
        "gpu_pcie_max_lanes": 16,
        "port_up": 1,
        "part_mount_up": 1,
        "part_uncorrected_errors_total": 0,
        "kernel_faults_total": 1,
        "port_symbol_errors_total": 4,
    }
    assert {name: float(re.search(rf"workbench_{name}{{.*}} (.*)", text)[1]) for name in signals} == signals
    assert "fan_speed" not in text
    promtool = shutil.which("promtool") or pytest.skip("needs promtool, from the package prometheus")
    checked = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
