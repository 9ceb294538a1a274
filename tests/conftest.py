import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.harness")

from tests.harness import Bench, no_hardware  # noqa: E402
from tests.namespaces import Lab  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def bench(tmp_path, cache_home):
    made = Bench(tmp_path, cache_home)
    yield made
    made.close()


@pytest.fixture
def lab(bench):
    made = Lab(bench)
    yield made
    bench.close()
    made.close()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(cache_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache_home))
        for name, value in no_hardware(cache_home).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session", autouse=True)
def _signals_reach_children():
    """Under nohup, or in a script's background, these are ignored. A child inherits that, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
