"""Holds each GPU's readings to the site's `limits`."""

from collections.abc import Iterator

from workbench.analysis.checks.base import Outcome, Part, fleet_check, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import GpuPart
from workbench.analysis.checks.site.expectation import LIMITED_READINGS
from workbench.analysis.normal import normal
from workbench.protocol.readings import value_of


@fleet_check("site_limit", "the site's limits")
def limits(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    for gpu in context.gpus if context.expected else ():
        for field, most in gpu.site.limits.items():
            yield gpu, _within(gpu, field, most)


def _within(gpu: GpuPart, field: str, most: float) -> Outcome:
    reading, title = LIMITED_READINGS[field], f"the limit on {field}"
    event = gpu.sample if hasattr(gpu.sample, field) else gpu.diagnostics
    latest, peak = value_of(event, reading), gpu.state.peaks.of(field)
    if peak is None and latest is None:
        return unchecked("The card does not report it.", title)
    highest, time = peak or (float(latest or 0), event.time)
    outcome = Outcome(highest, normal(site=most), reading.unit or None, title=title, metric=field)
    if highest <= most:
        return outcome
    unit, ongoing = f" {reading.unit}" if reading.unit else "", latest is not None and latest > most
    what = f"reached {highest:,.12g}{unit} in {field}, where the site allows {most:,.12g}{unit}"
    remedy = "Find the cause, or raise that limit in the site's file."
    span = time, event.time if ongoing else time
    return outcome.with_faults(gpu.fault("over_limit", "error", what, remedy, span, ongoing=ongoing))
