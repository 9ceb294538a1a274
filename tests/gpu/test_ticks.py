"""torch.compile and CUDA graphs."""

import pytest

from tests.gpu.checks import run_entries


def test_a_cuda_graph_learns_as_eager_does(bench):
    argv = {"--modes": "eager,compiled", "--batch-sizes": "16,64", "--ticks": 32, "--window": 16}
    points = run_entries(bench, x={"definition": "ticks", "argv": argv}).report["ticks"]
    eager, compiled = ([point["loss"] for point in points if point["mode"] == mode] for mode in ("eager", "compiled"))
    assert eager
    assert compiled == pytest.approx(eager, rel=0.02)
    assert all(point["cuda_peak_mb"] > 0 for point in points)
