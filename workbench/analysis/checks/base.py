"""What a check is made of: the part that it looks at, its outcome there, and the faults that it finds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import msgspec
from msgspec.structs import replace

from workbench.analysis.checks.site.expectation import Expectation, Waiver
from workbench.analysis.normal import Normal
from workbench.analysis.results import Action, CauseCode, Severity, Subject
from workbench.catalog.base import Component

if TYPE_CHECKING:
    from workbench.analysis.checks.context import CheckContext

Span: TypeAlias = tuple[float, float]


class Fault(msgspec.Struct, eq=False):
    """A finding in the making. In `remedy`, `{gpus}` stands for the GPU's index, or for all that share the cause."""

    part: "Part"
    code: CauseCode
    severity: Severity
    action: Action | None
    message: str
    remedy: str
    start: float
    end: float
    ongoing: bool = True  # it held when it was last looked for
    bench: str | None = None
    others: tuple[str, ...] = ()  # further nodes that it is about
    component: Component | None = None  # what was slow
    xid: int | None = None
    job: str | None = None  # the outside job that it is about
    age_s: float | None = None  # it last happened this long before `end`, while nobody was watching
    # These are filled in once all checks have run.
    check: str | None = None
    cause: "Fault | None" = None
    waiver: Waiver | None = None

    def remedy_for(self, gpus: Iterable[int | None]) -> str:
        return self.remedy.replace("{gpus}", ",".join(map(str, gpus)))


class Outcome(msgspec.Struct, frozen=True):
    """What one check saw on one part. With no fault and no `unread` reason, it is ok."""

    observed: float | None = None
    expected: Normal | None = None
    unit: str | None = None
    faults: tuple[Fault, ...] = ()
    unread: str | None = None  # why it could not be checked
    title: str | None = None  # in place of the check's own
    bench: str | None = None
    metric: str | None = None
    partner: str | None = None

    def with_faults(self, *faults: Fault | None) -> "Outcome":
        return replace(self, faults=tuple(filter(None, faults))) if any(faults) else self


OK = Outcome()


def unchecked(reason: str, title: str | None = None) -> Outcome:
    return Outcome(unread=reason, title=title)


@dataclass(slots=True, eq=False)
class Part:
    """A node, or a piece of one. `name` starts a sentence about it. With no `node`, it is the whole fleet."""

    context: "CheckContext"
    node: str | None
    subject: Subject
    name: str

    @property
    def site(self) -> Expectation:
        """What the site's file says of this part's node. With no file, every key is None or empty."""
        return self.context.site(self.node)

    def fault(
        self,
        code: CauseCode,
        severity: Severity,
        what: str,
        remedy: str,
        span: Span | None = None,
        *,
        action: Action = "fix",
        ongoing: bool = True,
        bench: str | None = None,
    ) -> Fault:
        """`what` completes a sentence that starts with the part's name. With no `span`, it covers the recording."""
        start, end = span or self.context.whole_span
        message = f"{self.name} {what}."
        return Fault(
            self, code, severity, None if severity == "info" else action, message, remedy, start, end, ongoing, bench
        )

    def not_checked(self, what: str, remedy: str) -> Fault:
        """For a part that must not pass, since too little of it was seen."""
        severity: Severity = "error" if self.context.purpose == "accept" else "warning"
        return self.fault("not_checked", severity, what, remedy, action="retest")


@dataclass(frozen=True)
class Check:
    """`title` is a short noun for tables and a node's `unchecked`. `run` gives an outcome for each part."""

    name: str
    title: str
    run: Callable[["CheckContext"], Iterable[tuple[Part, Outcome]]]


def fleet_check(name: str, title: str) -> Callable[[Callable[["CheckContext"], Iterable[tuple[Part, Outcome]]]], Check]:
    """For a check that must see all parts at once."""
    return lambda run: Check(name, title, run)
