from pathlib import Path

import pytest

from workbench.protocol.errors import InputError
from workbench.suite.loading import load_suite


@pytest.fixture
def reference():
    folder = Path(__file__).parents[3] / "shared" / "data" / "suite"
    if not folder.is_dir():
        pytest.skip("milabench's reference suites are not in ../shared/data")
    return folder


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        path = tmp_path / "suite.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_suite(str(path), **options)

    return load


@pytest.fixture
def configs(load):
    return lambda text, **options: {entry.name: entry.config for entry in load(text, **options).entries}


@pytest.fixture
def refusal(load):
    def refusal(text, **options):
        with pytest.raises(InputError) as caught:
            load(text, **options)
        message = str(caught.value)
        assert "suite.yaml" in message
        assert "\n" not in message
        return message.encode().decode()

    return refusal
