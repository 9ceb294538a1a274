"""Checks that are one row: a GPU's reading, a condition, and what follows from it."""

from collections.abc import Callable
from typing import Any

from workbench.analysis.checks.base import Check, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.normal import normal
from workbench.analysis.results import Action, Code, Severity


def reading_check(
    field: str,
    title: str,
    is_fault: Callable[[Any], bool],
    finding: tuple[Code, Severity, Action],
    what: str,
    remedy: str,
    *,
    limit: float | None = None,
    every_gpu_has_it: bool = False,
) -> Check:
    """`field` is of the latest diagnostics, and names the check. In `what`, `{}` stands for its value."""
    code, severity, action = finding
    expected = normal(catalogue=limit)

    def judge(gpu: GpuPart) -> Outcome | None:
        value = getattr(gpu.diagnostics, field)
        if value is None:
            return unchecked("Its driver does not report it.") if every_gpu_has_it else None
        outcome = Outcome(None if isinstance(value, bool | str) else value, expected)
        if not is_fault(value):
            return outcome
        first = gpu.state.first_diagnostics or gpu.diagnostics
        span = (first if getattr(first, field) == value else gpu.diagnostics).time, gpu.diagnostics.time
        return outcome.with_faults(gpu.fault(code, severity, what.format(value), remedy, span, action=action))

    return gpu_check(field, title)(judge)
