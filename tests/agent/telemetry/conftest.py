import pytest

from tests.agent.telemetry.watching import Watch
from tests.standin.driver import StandIn, build


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(library, tmp_path):
    with StandIn(library, tmp_path / "gpus", gpus=3) as standin:
        yield standin


@pytest.fixture
def watch():
    watches = []

    def start(environ, interval_s=0.12, patience_s=20.0, prefix=()):
        watches.append(Watch(environ, interval_s, patience_s, prefix))
        return watches[-1]

    yield start
    for each in watches:
        if not each.process.stdin.closed:
            each.close()
