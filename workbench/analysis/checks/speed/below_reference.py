"""Parts that fall short of what their model is known to reach. It needs no peer, so a uniformly bad fleet fails."""

from collections.abc import Iterator

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.context import FindingContext
from workbench.analysis.checks.speed.slow_parts import REMEDIES
from workbench.analysis.measurements import measurements_of
from workbench.analysis.results import Finding

WARNING_SHARE, ERROR_SHARE = 0.9, 0.75


def below_reference(context: FindingContext) -> Iterator[Finding]:
    """One for each part of a device: its worst."""
    named: set[tuple[object, ...]] = set()
    for _, finding in sorted(context.from_each(_shortfalls), key=lambda each: each[0]):
        if (place := (finding.node, finding.gpu, finding.part)) not in named:
            named.add(place)
            yield finding


def _shortfalls(analysis: BenchmarkAnalysis, context: FindingContext) -> list[tuple[float, Finding]]:
    found = []
    for each in analysis.derived(measurements_of):
        reference = context.references.of(each) if each.component and not each.failed else None
        if each.component is None or reference is None or (share := each.share_of(reference.value)) >= WARNING_SHARE:
            continue
        message = (
            f"{context.name_of(each.node, each.gpu)} reached {each.value:.4g} {each.unit} in {each.title}, "
            f"{share:.0%} of the reference of {reference.value:.4g} ({reference.source})."
        )
        if not reference.confirmed:
            message += " workbench's own test has not confirmed that figure on this model."
        if each.component == "network" and len(context.inventories) == 2:
            message += " With only two nodes, either may be at fault."
        action, remedy = REMEDIES[each.component]
        if action == "replace":
            remedy = "Check its clocks, power limit and ECC mode; if they are normal, return it."
        finding = Finding(
            "below_reference",
            "error" if share < ERROR_SHARE else "warning",
            message,
            remedy,
            *context.span(each.jobs),
            node=each.node,
            gpu=each.gpu,
            bench=each.bench,
            action="retest" if action == "replace" and share >= ERROR_SHARE else action,
            part=each.component,
        )
        found.append((share, finding))
    return found
