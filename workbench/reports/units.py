"""Numbers as people read them. What is not known is a dash."""

import math
from datetime import UTC, datetime

UNKNOWN = "–"


def number(value: float | None) -> str:
    """About four significant digits, in at most nine characters."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    size = abs(value)
    if size >= 1e7 or 0 < size < 0.001:
        return f"{value:.2e}"
    return f"{value:,.{0 if size >= 1000 or not size else 1 if size >= 100 else 2 if size >= 1 else 3}f}"


def short(value: float) -> str:
    """For an axis: 0.5, 250, 12k."""
    power = min(4, int(math.log10(abs(value)) // 3)) if abs(value) >= 1 else 0
    return f"{value / 1000**power:.3g}{('', 'k', 'M', 'G', 'T')[power]}"


def format_int(value: float | None, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:,.0f}{unit}"


def fraction(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1%}"


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    power = min(4, int(math.log2(count) // 10)) if count >= 1 else 0
    scaled = count / 1024**power
    digits = 0 if scaled >= 100 or scaled == int(scaled) else 1
    return f"{scaled:.{digits}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def gibibytes(used: float | None, total: float | None) -> str:
    if used is None:
        return UNKNOWN
    return f"{used / 2**30:.1f}/{total / 2**30:.0f} GiB" if total else f"{used / 2**30:.1f} GiB"


def throughput(bytes_s: float | None) -> str:
    return _scaled(bytes_s, ("B/s", "kB/s", "MB/s", "GB/s"))


def microseconds(time_us: float | None) -> str:
    return _scaled(time_us, ("µs", "ms", "s"))


def gigabits(gbit: float | None) -> str:
    if gbit is None:
        return UNKNOWN
    return f"{float(f'{gbit:.3g}'):g} Gbit/s" if gbit >= 1 else f"{gbit * 1000:.3g} Mbit/s"


def energy(joules: float | None) -> str:
    return _scaled(joules, ("J", "kJ", "MJ", "GJ"))


def clock(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    minutes, rest = divmod(max(0, int(seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def date(seconds: float | None, *, local: bool = False) -> str:
    if not seconds:
        return UNKNOWN
    return datetime.fromtimestamp(seconds, UTC).astimezone(None if local else UTC).strftime("%Y-%m-%d %H:%M %Z")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _scaled(value: float | None, units: tuple[str, ...]) -> str:
    if value is None:
        return UNKNOWN
    power = min(len(units) - 1, int(math.log10(value) // 3)) if value >= 1 else 0
    scaled = value / 1000**power
    return f"{scaled:.{0 if scaled >= 100 or not scaled else 1 if scaled >= 10 else 2}f} {units[power]}"
