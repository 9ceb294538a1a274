import time

import pytest


@pytest.fixture(autouse=True)
def _local_time():
    """Five hours behind UTC, so that a time shown in UTC by mistake is caught."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()
