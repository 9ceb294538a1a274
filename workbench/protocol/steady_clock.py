"""Unix time that never steps, whatever happens to the wall clock after the process has started."""

import time


def _since_boot_s() -> float:
    """Unlike the monotonic clock, this one goes on while a laptop sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


_booted_at = time.time() - _since_boot_s()


def steady_time() -> float:
    return _booted_at + _since_boot_s()


def wall_clock_correction_s() -> float:
    """How far the wall clock has been set forward since the process started."""
    return time.time() - steady_time()


def continue_from(moment: float) -> None:
    """Moves the clock up to `moment` if it is behind, for a process that adds to what an earlier one recorded."""
    global _booted_at
    _booted_at += max(0.0, moment - steady_time())
