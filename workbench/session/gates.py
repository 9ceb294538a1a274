"""A command's `--fail-on` and `--expect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import msgspec

from workbench.analysis.checks.site.expectation import Expectation, stored_expectation
from workbench.analysis.gates import GateResult, findings_gate
from workbench.analysis.results import Code, Report
from workbench.analysis.verdicts.soundness import why_unseen
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark, Run
from workbench.session.expectation_file import check_names, read_expectation
from workbench.suite.errors import nearest

_CODES: tuple[str, ...] = get_args(Code)


class Gates:
    """Made before anything runs, so that a mistake in them costs no run."""

    def __init__(self, fail_on: Sequence[str] = (), expect: Path | None = None) -> None:
        self._codes = {code.strip() for given in fail_on for code in given.split(",")} - {""}
        for code in sorted(self._codes - {*_CODES, "any"}):
            raise InputError(f"--fail-on does not know the finding {code!r}; {nearest(code, [*_CODES, 'any'])}.")
        self.expected: Expectation | None = None if expect is None else read_expectation(expect)

    def stored_in(self, run: Run, benchmarks: Sequence[Benchmark]) -> Run:
        """The recording keeps them, so that its report is the same wherever it is read."""
        expect = None
        if self.expected:
            check_names(self.expected, benchmarks)
            expect = self.expected.as_json()
        return msgspec.structs.replace(run, fail_on=tuple(sorted(self._codes)) or None, expect=expect)

    def inherit(self, run: Run) -> None:
        """A resumed run keeps each of its gates that is not given anew."""
        self._codes = self._codes or set(run.fail_on or ())
        self.expected = self.expected or stored_expectation(run)

    def judge(self, report: Report) -> GateResult:
        result = findings_gate(report, self._codes)
        if self.expected and report.acceptance and report.acceptance.verdict == "FAIL":
            return GateResult("tripped", result.messages)
        if self.expected and result.outcome == "passed" and (reason := why_unseen(report)):
            return GateResult("unjudged", (f"--expect cannot judge: {reason}.",))
        return result
