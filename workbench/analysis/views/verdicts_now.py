"""Each node's verdict at the end of a watch's report, which the report's own verdict of the whole time is not."""

from workbench.analysis.results import Report, Verdict

_FAILS_FOR_S = 15.0  # after its end, so that an error which comes and goes does not flicker
_WARNS_FOR_S = 3600.0  # as long as an agent remembers it for `health`


def verdicts_now(report: Report) -> dict[str, Verdict]:
    """A fault that has ended is a warning for a while, and then nothing. In a run, every fault counts to its end."""
    if report.status != "watched":
        return {name: node.verdict for name, node in report.nodes.items()}
    now = (report.started or 0.0) + report.duration_s
    verdicts: dict[str, Verdict] = {
        name: "fail" if any(cause.code == "expectation" for cause in node.causes) else "pass"
        for name, node in report.nodes.items()
    }
    for finding in report.findings:
        ended_s = 0.0 if finding.ongoing else now - finding.end
        if finding.severity == "info" or ended_s > _WARNS_FOR_S:
            continue
        fails = finding.severity == "error" and ended_s <= _FAILS_FOR_S
        for name in (finding.node, *finding.others):
            if name in verdicts and verdicts[name] != "fail":
                verdicts[name] = "fail" if fails else "warn"
    return verdicts
