"""What can turn a readable report into exit code 1: findings and expectations."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import msgspec
import yaml

from workbench.analysis.acceptance import Expectation, judge
from workbench.analysis.report import build_report
from workbench.analysis.results import Code, Formula, Report
from workbench.cli.output import print_stderr
from workbench.protocol.errors import InputError
from workbench.protocol.events import Run
from workbench.state.fold import State
from workbench.suite.errors import nearest
from workbench.suite.model import Suite
from workbench.suite.reading import read_mapping

_CODES: tuple[str, ...] = get_args(Code)


class Gates:
    """Made before anything runs, so that a slip in them costs no run."""

    def __init__(self, fail_on: Sequence[str] = (), expect: Path | None = None) -> None:
        self._codes = {code.strip() for given in fail_on for code in given.split(",")} - {""}
        for code in sorted(self._codes - {*_CODES, "any"}):
            raise InputError(f"--fail-on does not know the finding {code!r}; {nearest(code, [*_CODES, 'any'])}.")
        self._expected = None if expect is None else _read(expect)

    def stored_in(self, run: Run) -> Run:
        expect = None if self._expected is None else msgspec.json.encode(self._expected).decode()
        return msgspec.structs.replace(run, fail_on=tuple(sorted(self._codes)) or None, expect=expect)

    def inherit(self, run: Run) -> None:
        """A resumed run keeps each of its gates that is not given anew."""
        self._codes = self._codes or set(run.fail_on or ())
        if self._expected is None and run.expect is not None:
            self._expected = msgspec.json.decode(run.expect, type=Expectation)

    def report(self, state: State, formula: Formula | None = None, suite: Suite | None = None) -> Report:
        """With `suite`, its enabled entries give the weights."""
        weights = None if suite is None else suite.weights
        expected = self._expected
        formula = formula or (expected.formula if expected else "plus-one")
        report = build_report(state, formula=formula, weights=weights)
        report = msgspec.structs.replace(report, weights_from=suite.name if suite else None)
        if expected is None:
            return report
        judged = (
            report if formula == expected.formula else build_report(state, formula=expected.formula, weights=weights)
        )
        return msgspec.structs.replace(report, acceptance=judge(judged, expected))

    def tripped(self, report: Report) -> bool:
        found = [
            each.code
            for each in report.findings
            if each.code in self._codes or ("any" in self._codes and each.severity != "info")
        ]
        if found:
            print_stderr(f"--fail-on tripped: {', '.join(dict.fromkeys(found))}")
        return bool(found) or (report.acceptance is not None and report.acceptance.verdict == "FAIL")


def expectation_text(expected: Expectation, margin: float) -> str:
    header = f"# What each node must reach: a known-good run's worst node, less {margin:.0%}. Use it with --expect.\n"
    return header + yaml.safe_dump(msgspec.to_builtins(expected), sort_keys=False)


def _read(path: Path) -> Expectation:
    fields = read_mapping(path)
    known = Expectation.__struct_fields__
    for key in fields:
        if key not in known:
            raise InputError(f"{path} has the key {key!r}, which nothing checks; {nearest(str(key), known)}.")
        if fields[key] is None:
            raise InputError(f"{path} gives {key} no value: fill it in, or remove it.")
    try:
        expected = msgspec.convert(fields, Expectation, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} cannot be used ({error}): mend that value.") from None
    if not (expected.gpu_count or expected.gpu_model or expected.score or expected.rates or expected.busbw_gb_s):
        raise InputError(f"{path} expects nothing, so nothing could fail: add gpu_count, score or rates.")
    return expected
