"""JUnit XML, for CI systems. A report has a test case for each node."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.gates import GateResult, is_drop
from workbench.analysis.results import NodeResult, Report
from workbench.protocol.text import plain
from workbench.reports import units
from workbench.reports.checks import check_cells, grouped


class JunitCase(NamedTuple):
    name: str
    failure: str | None = None  # one line
    details: str = ""
    skipped: str | None = None


def render(report: Report) -> str:
    name = " ".join(filter(None, ("workbench", report.suite, "SIMULATED" if report.simulated else None)))
    cases = [_case(name, node) for name, node in report.nodes.items()]
    return junit_xml(name, cases or [JunitCase("nodes", "No node was seen.")], report.duration_s)


def _case(name: str, node: NodeResult) -> JunitCase:
    lines = [f"{each.severity} {each.code}: {' '.join(each.evidence)} {each.remedy}" for each in node.causes]
    if node.unchecked:
        lines.append(f"Not checked: {', '.join(node.unchecked)}.")
    lines += [" | ".join(check_cells(records)).rstrip(" |") for _, records in grouped({name: node.checks})]
    # A node that could not be judged must not look green in CI.
    failed = [each for each in node.causes if each.severity == "error" or each.code == "not_checked"]
    return JunitCase(name, f"{failed[0].action}: {failed[0].summary}" if failed else None, "\n".join(lines))


def ratio_case(name: str, ratio: Ratio, least: float, details: Sequence[str] = ()) -> JunitCase:
    """It fails where `--fail-below least` would trip."""
    if ratio.verdict == "incomparable":
        return JunitCase(name, skipped=ratio.reason or "")
    figures = f"{units.number(ratio.new)} against {units.number(ratio.base)}"
    if ratio.ratio is not None:
        figures += f": {ratio.ratio:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"
    failure = (ratio.reason or f"{figures}, under {least:g}") if is_drop(ratio, least) else None
    return JunitCase(name, failure, "\n".join([figures, *details]))


def gate_case(result: GateResult) -> JunitCase:
    """A gate that could not judge must not look green in CI."""
    failure = result.messages[-1] if result.outcome == "unjudged" else None
    return JunitCase("could be judged", failure, "\n".join(result.messages))


def junit_xml(name: str, cases: Sequence[JunitCase], seconds: float = 0.0) -> str:
    counts = {
        "tests": str(len(cases)),
        "failures": str(sum(case.failure is not None for case in cases)),
        "skipped": str(sum(case.skipped is not None for case in cases)),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=_text(name), time=f"{seconds:.3f}")
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=_text(name), name=_text(case.name))
        if case.failure is not None:
            ElementTree.SubElement(element, "failure", message=_text(case.failure)).text = _text(case.details)
        elif case.skipped is not None:
            ElementTree.SubElement(element, "skipped", message=_text(case.skipped))
        elif case.details:
            ElementTree.SubElement(element, "system-out").text = _text(case.details)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def _text(text: str) -> str:
    """XML forbids two characters more than a terminal does."""
    return plain(text).translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
