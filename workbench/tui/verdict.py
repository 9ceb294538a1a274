"""The verdict as the header and the panels word it."""

from collections import Counter
from typing import NamedTuple

from rich.text import Text

from workbench.analysis.results import FAILURES, Report, Verdict
from workbench.analysis.views.verdicts_now import verdicts_now
from workbench.reports import outside_jobs, units, verdict
from workbench.tui.frame import Frame
from workbench.tui.glyphs import VERDICT_MARKS, meter, safe_text
from workbench.tui.memo import keep_latest

_METER_WIDTH = 16
_MOST_LINES = 30  # more than a screen has room for


class Status(NamedTuple):
    """`counts` says how many nodes pass, and `caveat` what else a reader of that must know."""

    label: str
    colour: str
    counts: Text
    caveat: Text


def status(frame: Frame, *, brief: bool = False, in_all: bool = False) -> Status:
    """How the nodes stand now, or `in_all` as a report has it. Green only for a verdict with nothing else wrong."""
    report, palette = frame.report, frame.palette
    if frame.loading is not None:
        progress = meter(frame.loading, _METER_WIDTH, palette.primary, palette)
        return Status(f"LOADING {frame.loading:.0%}", palette.muted, progress, Text("no verdict yet", palette.muted))
    if report.verdict is None:
        return Status("NO VERDICT", palette.muted, Text("no node so far", palette.muted), Text())
    counted, earlier = (Counter(n.verdict for n in report.nodes.values()), []) if in_all else _counted(report)
    counts = Text(f"{counted['pass']:,} of {len(report.nodes):,} {'' if brief else 'nodes '}pass")
    if counted["fail"]:
        counts.append(", ").append(f"{counted['fail']:,} failed", f"bold {palette.bad}")
    if counted["warn"]:
        words = "warned" if brief else "with warnings"
        counts.append(", ").append(f"{counted['warn']:,} {words}", f"bold {palette.warn}")
    troubles = _troubles(frame, in_all=in_all)
    caveat = Text(", ".join([*troubles, *earlier]), palette.warn)
    if counted["fail"] or counted["warn"]:
        worst: Verdict = "fail" if counted["fail"] else "warn"
        return Status(f"{VERDICT_MARKS[worst]} {worst.upper()}", palette.status(worst), counts, caveat)
    if troubles:
        return Status("! CHECK", palette.warn, counts, caveat)
    if not caveat and (missing := _unchecked_anywhere(report)):
        caveat = safe_text(f"not checked: {missing}", palette.muted)
    # On a large fleet the report can be a few seconds old, and lack nodes that have just answered.
    if report.status == "running" or len(report.nodes) != len(frame.snapshot.nodes):
        return Status("▶ SO FAR", palette.primary, counts, caveat)
    return Status("✓ PASS", palette.good, counts, caveat)


def was_worse_earlier(report: Report) -> bool:
    """Whether `status` would leave out something that is over."""
    is_job_over = any(each.code in outside_jobs.CODES and not each.ongoing for each in report.findings)
    return is_job_over or bool(_counted(report)[1])


@keep_latest
def passing_lines(report: Report) -> list[str]:
    """The nodes that pass, what was not checked where, and the problems that count in no verdict."""
    names = verdict.passing(report)
    lines = [f"{'No fault so far' if report.status == 'running' else 'Pass'}: {names}"] if names else []
    lines += [f"Not checked on {where}: {what}." for where, what in verdict.unchecked(report)[:_MOST_LINES]]
    return [*lines, *(f"Problem: {problem}" for problem in report.problems[:_MOST_LINES])]


@keep_latest
def _counted(report: Report) -> tuple[Counter[Verdict], list[str]]:
    """The nodes by their verdict now, and words for those that have had a worse one."""
    now = verdicts_now(report)
    before = Counter(node.verdict for name, node in report.nodes.items() if node.verdict != now[name])
    earlier = (before["fail"], "failed"), (before["warn"], "warned")
    return Counter(now.values()), [f"{count:,} {words} earlier" for count, words in earlier if count]


@keep_latest
def _unchecked_anywhere(report: Report) -> str:
    return ", ".join(dict.fromkeys(check for node in report.nodes.values() for check in node.unchecked))


def _troubles(frame: Frame, *, in_all: bool) -> list[str]:
    """What is wrong now, and may not have lasted long enough to count in a verdict."""
    totals, report = frame.snapshot.totals, frame.report
    counts = [
        (totals.silent_nodes, "node", "silent"),
        (totals.unanswering_gpus, "GPU", "not answering"),
    ]
    for code, words in (("job_stalled", "stalled"), ("job_slowdown", "slowed")):
        own = (each for each in report.findings if each.code == code and each.severity != "info")
        counts.append((len({(each.job, each.others) for each in own if in_all or each.ongoing}), "job", words))
    if report.verdict == "pass":
        failed = sum(result.status in FAILURES for result in report.benchmarks.values())
        counts += [(failed, "benchmark", "failed"), (len(report.problems), "problem", "in Findings")]
    return [f"{units.counted(count, noun)} {words}" for count, noun, words in counts if count]
