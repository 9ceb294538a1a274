"""Reading, checking and counting the rates and metrics that a job reports."""

import json
import math
import re
import time
from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.protocol.events import Metric, Note, Observation, Rate
from workbench.protocol.jobs import WorkloadSpec
from workbench.protocol.text import one_line

# As printf and Python's format write them, which JSON parsers refuse.
_NOT_FINITE = re.compile(rb'("(?:rate|loss|value)"\s*:\s*)[-+]?(nan|inf)[a-z()]*', re.IGNORECASE)
_OBSERVATION_START = re.compile(rb'(?<![\s:=(,])\{"(?:rate|metric)"')
_MOST_METRICS = 64
_MOST_LABELS = 8

_MetricKey = tuple[str, int | None, str | None, tuple[str, ...]]


class BadObservation(Exception):
    pass


def parse_observation(line: bytes) -> Rate | Metric | Note | None:
    """A line such as {"rate": 812.5, "unit": "items/s"} or {"metric": "latency", "value": 0.2}. Others are only log."""
    if line.startswith(b'{"kind": "note"'):  # as `measure` prints it
        return msgspec.json.decode(line, type=Note)
    if b'"rate"' not in line and b'"metric"' not in line:
        return None
    try:
        # A progress bar leaves its line open, and the observation then follows it there.
        after_bar = None if line.lstrip().startswith((b"{", b"[{")) else _OBSERVATION_START.search(line)
        fields = json.loads(_NOT_FINITE.sub(_as_json, line[after_bar.start() if after_bar else 0 :]), parse_int=float)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict):
        return None
    if "rate" in fields:
        return _rate(fields)
    return _metric(fields) if isinstance(fields.get("metric"), str) and "value" in fields else None


def _as_json(found: re.Match[bytes]) -> bytes:
    return found[1] + (b"NaN" if found[2].lower() == b"nan" else b"Infinity")


def _word(value: object) -> str:
    return one_line(f"{value:.15g}" if isinstance(value, float) else str(value))[:40]


def _rate(fields: dict[str, Any]) -> Rate:
    rate, loss, unit = fields["rate"], fields.get("loss"), fields.get("unit")
    if not isinstance(rate, float):
        raise BadObservation(f"It reported a rate that is not a number: {json.dumps(rate)[:40]}.")
    return Rate(
        rate=rate,
        unit=_word(unit) if isinstance(unit, str) else "items/s",
        loss=loss if isinstance(loss, float) else None,
    )


def _metric(fields: dict[str, Any]) -> Metric:
    name, value, unit = _word(fields["metric"]), fields["value"], fields.get("unit")
    higher_is_better, labels = fields.get("higher_is_better", True), fields.get("labels", {})
    if not name or name == "rate":
        raise BadObservation(f'It reported a metric named "{name}": give it another name.')
    if not isinstance(value, float):
        raise BadObservation(f"It reported a {name} that is not a number: {json.dumps(value)[:40]}.")
    if not isinstance(higher_is_better, bool):
        raise BadObservation(f"It reported {name} with a higher_is_better that is neither true nor false.")
    if not isinstance(labels, dict) or len(labels) > _MOST_LABELS:
        raise BadObservation(f"It reported {name} with labels that are not an object of at most {_MOST_LABELS} keys.")
    dtype = labels.pop("dtype", fields.get("dtype"))
    return Metric(
        metric=name,
        value=value,
        unit=_word(unit) if isinstance(unit, str) else None,
        higher_is_better=higher_is_better,
        dtype=None if dtype is None else _word(dtype),
        labels=tuple(sorted(f"{_word(label)}={_word(text)}" for label, text in labels.items())),
    )


class ObservationCounter:
    """Checks a job's observations, and tells when a user's command has given enough of them.

    A command that gives rates is complete at its last wanted rate. One that gives only metrics is complete when every
    metric that it repeats has that many observations; if it has a weight, it first gets the time to give a rate.
    """

    def __init__(self, work: WorkloadSpec) -> None:
        self._is_command = bool(work.command)
        self._wanted = work.windows.observations
        self._rate_wait_s = (work.windows.skip + 3) * work.windows.interval_s if work.weighted else 0.0
        self._first_metric_at: float | None = None
        self._rates = 0
        self._rate_unit: str | None = None
        self._metrics: Counter[_MetricKey] = Counter()
        self._metric_kinds: dict[str, tuple[str | None, bool]] = {}
        self.total = 0
        self.last_at: float | None = None
        self.complete = False

    def add(self, event: Observation) -> Observation | None:
        """The observation with its progress, or None if it is one too many."""
        if self.complete:
            return None
        self.total, self.last_at = self.total + 1, time.monotonic()
        if isinstance(event, Rate):
            _check_rate(event, self._rate_unit)
            self._rates, self._rate_unit = self._rates + 1, event.unit
            count = self._rates
        elif isinstance(event, Metric):
            self._add_metric(event)
            if self._rates or not self._is_command:
                return event
            count = min((count for count in self._metrics.values() if count > 1), default=1)
            self._first_metric_at = self._first_metric_at or time.monotonic()
            if time.monotonic() < self._first_metric_at + self._rate_wait_s:
                count = min(count, self._wanted - 1)
        else:
            return event
        self.complete = self._is_command and count >= self._wanted
        if event.progress is not None:
            return event
        return replace(event, progress=min(1.0, 10_000 * count // self._wanted / 10_000))

    def _add_metric(self, event: Metric) -> None:
        kind = event.unit, event.higher_is_better
        if self._metric_kinds.setdefault(event.metric, kind) != kind:
            raise BadObservation(f"It reported {event.metric} with two units or directions: keep to one.")
        if not abs(event.value) < 1e100:
            raise BadObservation(f"It reported a {event.metric} of {event.value:g}.")
        self._metrics[event.metric, event.gpu, event.dtype, event.labels] += 1
        if self._is_command and len(self._metrics) > _MOST_METRICS:
            raise BadObservation(
                f"It reported over {_MOST_METRICS} metrics: keep step numbers out of names and labels."
            )


def _check_rate(rate: Rate, unit: str | None) -> None:
    """`unit` is that of the job's earlier rates."""
    if unit not in (None, rate.unit):
        raise BadObservation(f"It reported rates in both {unit} and {rate.unit}, which have no mean: report one.")
    if math.isnan(rate.rate):
        raise BadObservation("It reported a rate of NaN.")
    if not 0 <= rate.rate < 1e100:
        raise BadObservation(f"It reported {'a negative' if rate.rate < 0 else 'an impossible'} rate: {rate.rate:g}.")
    if rate.loss is not None and not math.isfinite(rate.loss):
        raise BadObservation(f"Its loss became {'NaN' if math.isnan(rate.loss) else 'infinite'}.")
