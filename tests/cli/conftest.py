import pytest

from tests.standin.driver import StandIn, build


@pytest.fixture
def nvml(bench):
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=2) as made:
        made.env = made.variables | {"CUDA_VISIBLE_DEVICES": "0,1"}
        yield made
