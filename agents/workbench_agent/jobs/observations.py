"""Reading and checking the rates that a job reports."""

import json
import math
import re

from workbench.protocol.events import Rate
from workbench.protocol.text import one_line

# As printf and Python's format write them, which JSON parsers refuse.
_NOT_FINITE = re.compile(rb'("(?:rate|loss)"\s*:\s*)[-+]?(nan|inf)[a-z()]*', re.IGNORECASE)


class BadObservation(Exception):
    pass


def parse_rate(line: bytes) -> Rate | None:
    """A line such as {"rate": 812.5, "unit": "items/s"}. Anything else is only log."""
    if b'"rate"' not in line:
        return None
    try:
        fields = json.loads(_NOT_FINITE.sub(_as_json, line), parse_int=float)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or "rate" not in fields:
        return None
    rate, loss, unit = fields["rate"], fields.get("loss"), fields.get("unit")
    if not isinstance(rate, float):
        raise BadObservation(f"It reported a rate that is not a number: {json.dumps(rate)[:40]}.")
    return Rate(
        rate=rate,
        unit=one_line(unit)[:40] if isinstance(unit, str) else "items/s",
        loss=loss if isinstance(loss, float) else None,
    )


def _as_json(found: re.Match[bytes]) -> bytes:
    return found[1] + (b"NaN" if found[2].lower() == b"nan" else b"Infinity")


def check_rate(rate: Rate, unit: str | None) -> None:
    """`unit` is that of the job's earlier rates."""
    if unit not in (None, rate.unit):
        raise BadObservation(f"It reported rates in both {unit} and {rate.unit}, which have no mean: report one.")
    if math.isnan(rate.rate):
        raise BadObservation("It reported a rate of NaN.")
    if not 0 <= rate.rate < 1e100:
        raise BadObservation(f"It reported {'a negative' if rate.rate < 0 else 'an impossible'} rate: {rate.rate:g}.")
    if rate.loss is not None and not math.isfinite(rate.loss):
        raise BadObservation(f"Its loss became {'NaN' if math.isnan(rate.loss) else 'infinite'}.")
