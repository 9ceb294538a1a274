"""A chart's history keeps three digits of any reading that a machine can give."""

import pytest

from workbench.protocol.events import Gpu, Host
from workbench.state.history import GPU_HISTORY, HOST_HISTORY, History


def kept(layout, event):
    layout.add(history := History(), event)
    return {name: series.values[0] for name, series in layout.series(history.since()).items()}


@pytest.mark.parametrize(
    ("layout", "empty", "readings"),
    [
        (GPU_HISTORY, {"gpu": 0, "status": "ok"}, {"power_w": 1199.7, "sm_clock_mhz": 3105, "util_pct": 0.0}),
        (GPU_HISTORY, {"gpu": 0, "status": "ok"}, {"mem_used_bytes": 288 << 30, "nvlink_rx_bytes_s": 1.8e12}),
        (HOST_HISTORY, {}, {"mem_used_bytes": 12 << 40, "net_rx_bytes_s": 23_400.0, "cpu_pct": 0.1}),
    ],
)
def test_readings_keep_three_digits(layout, empty, readings):
    values = kept(layout, (Gpu if empty else Host)(**empty, **readings))
    assert {name: value for name, value in values.items() if value is not None} == pytest.approx(readings, rel=5e-4)


def test_an_error_code_is_left_out_and_the_other_readings_stay():
    values = kept(GPU_HISTORY, Gpu(gpu=0, status="ok", sm_clock_mhz=2**32 - 2, temp_c=71.0))
    assert (values["sm_clock_mhz"], values["temp_c"]) == (None, 71.0)
