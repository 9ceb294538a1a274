"""What nccl-tests and rccl-tests print, behind any launcher's prefixes and among NCCL's own log."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import IntEnum

from workbench.importers.documents import Document, label
from workbench.importers.nccl.runs import PROGRAM, NcclFile, NcclRun, Rank, Row
from workbench.importers.nccl.text_table import HEADER, ROW, RowText, TableLayout
from workbench.protocol.text import plain

_SIGNS = re.compile(r"busbw|_perf\b|nThread|Test (?:NCCL|CUDA|HIP) failure|mpirun|srun: error|Open MPI")
_RANK = re.compile(r"#\s*Rank\s+(\d{1,6})\s+(?:Group\s+(\d{1,6})\s)?.*?\bon\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*)")
_NCCL_LOG = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?[NR]CCL (?:INFO|WARN)")
_VERSION = re.compile(r"[NR]CCL version:? +(\d[\w.]*)\S*.*")
_LIBRARY = re.compile(r"[nr]ccl-library=(\d{1,2})(\d\d)(\d\d)\b")
# Launchers tag each write, and a row is written in three pieces: [1,0]<stdout>:, [0], [default0]:, 0: or host:.
_BRACKET_TAG = re.compile(r"\[[\w,.:@ -]{1,80}\](?:<std\w+>)?:?")
_ANY_TAG = re.compile(rf"{_BRACKET_TAG.pattern}|\d{{4}}-\d\d-\d\d[T ][\d:.,]+\S*|(?<!\S)[\w.-]+:(?=\s|$)")
_LEADING_TAG = re.compile(rf"\s*({_BRACKET_TAG.pattern}|[\w.-]+:(?=\s))")
_COMMAND = re.compile(r"\b([a-z][a-z_]{2,29})_perf(?:_mpi)?(?= +-\w| +--\w)")
_TEST_FAILURE = re.compile(
    r"(?:(?P<host>[\w.-]+)(?: pid \d+)?: )?(?:Test (?:NCCL |CUDA |HIP )?failure|Test timeout|(?:NCCL|Cuda) failure ).*"
)
_LAUNCH_FAILURE = re.compile(
    r"(?:mpirun|mpiexec|prterun) (?:detected|noticed|has exited|was unable)|Primary job +terminated"
    r"|ORTE (?:was|has|does)|\*\*\* (?:JOB|STEP) .*CANCELLED"
    r"|not enough slots|BAD TERMINATION|srun: error: .*(?:task|Unable|launch|Node failure)"
    r"|Segmentation fault|core dumped|error while loading shared libraries|_perf: (?:command not found|No such file)"
    r"|ssh: (?:connect to host|Could not resolve)|MPI_ABORT was invoked"
)
_TIMED_OUT = re.compile(r"Test timeout|DUE TO TIME LIMIT")
_MAX_LINE = 2000


class _Stage(IntEnum):
    """What a run prints, in order. A line of an earlier stage begins the next run."""

    NONE = 0
    VERSION = 1
    BANNER = 2
    SETTINGS = 3
    RANKS = 4
    TABLE = 5
    FOOTER = 6


@dataclass
class _Section:
    """The lines of one run, or of several that printed at once."""

    run: NcclRun = field(default_factory=NcclRun)
    stage: _Stage = _Stage.NONE
    has_preamble: bool = False
    largest_bytes: int | None = None
    first_rank_tag: str = ""
    footers: int = 0
    unreadable_rows: int = 0
    warning: str | None = None


def parse(document: Document) -> NcclFile | None:
    if not _SIGNS.search(document.text):
        return None
    reader = _Reader()
    lines = [plain(line[:_MAX_LINE]) for line in document.unwrapped.split("\n")]
    for number, line in enumerate(lines, 1):
        reader.read_line(number, line, lines[number : number + 2])
    found = reader.finish()
    for run in found.runs:
        run.version = run.version or reader.version
        run.backend = "rccl" if "RCCL version" in document.text or "rccl-tests" in document.text else "nccl"
    return found if found.runs or found.problems or PROGRAM.search(document.text) else None


class _Reader:
    def __init__(self) -> None:
        self.version: str | None = None
        self._problems: list[str] = []
        self._sections = [_Section()]
        self._hosts: set[str] = set()
        self._layout: TableLayout | None = None
        self._in_place_only = False
        self._row: RowText | None = None
        self._commands: list[str] = []  # since the last run began
        self._mentions: list[str] = []

    @property
    def _section(self) -> _Section:
        return self._sections[-1]

    def read_line(self, number: int, line: str, following: list[str]) -> None:
        if logged := _NCCL_LOG.search(line):
            self._read_nccl_log(line[logged.start() :])
            line = self._before_host(line[: logged.start()])
        if version := _VERSION.search(line):
            self.version, line = version[1], line[: version.start()]
        tag = leading[1] if (leading := _LEADING_TAG.match(line)) else ""
        if header := HEADER.search(line):
            self._drop_row()
            if self._section.run.rows or self._section.run.status != "ok":
                self._start_section()
            self._enter(_Stage.TABLE, repeats=True)
            self._layout = TableLayout(header[0], in_place_only=self._in_place_only)
            self._section.run.has_gpu_times = self._layout.has_gpu_times
            self._in_place_only = False
        elif self._read_failure(line, following):
            self._drop_row()
        elif row := ROW.search(line):
            self._drop_row()
            self._row = RowText(number, tag, int(row[1][:18]), row[2], _cells(row[3]))
            self._add_row_if_complete()
        elif self._row and (cells := _cells(line)) and re.fullmatch(r"N/A|[\d.e+-]*\d", cells[0]):
            self._row.cells += cells
            self._add_row_if_complete()
        else:
            self._read_comment(line, tag)

    def finish(self) -> NcclFile:
        self._drop_row()
        runs: list[NcclRun] = []
        silent: list[_Section] = []  # begun, with no result and no failure
        for section in self._sections:
            if not section.run.rows and section.run.status == "ok":
                silent.append(section)
                continue
            if section.footers > 1:
                runs += self._separate([*silent, section])
            else:
                runs += self._without_results(silent)
                runs.append(self._concluded(section))
            silent = []
        return NcclFile(runs + self._without_results(silent), self._problems)

    def _start_section(self) -> None:
        self._drop_row()
        self._sections.append(_Section())

    def _enter(self, stage: _Stage, *, repeats: bool = False) -> None:
        current = self._section
        has_failed = current.run.status != "ok" and stage < _Stage.TABLE
        if stage < current.stage or (stage == current.stage and not repeats) or (has_failed and not repeats):
            self._start_section()
        if self._section.stage == _Stage.NONE:
            self._take_names()
        self._section.stage = stage
        self._section.has_preamble |= stage < _Stage.TABLE

    def _take_names(self) -> None:
        self._section.run.commands += self._commands
        self._section.run.mentions += self._mentions
        self._commands, self._mentions = [], []

    def _read_nccl_log(self, text: str) -> None:
        run = self._section.run
        if (network := re.search(r"Using network (.+)", text)) and run.transport != "Socket":
            run.transport = label(network[1].strip())
        elif warning := re.search(r"CCL WARN (.+)", text):
            self._section.warning = label(warning[1].strip())

    def _read_comment(self, line: str, tag: str) -> None:
        if rank := _RANK.search(line):
            number = int(rank[1])
            self._enter(_Stage.RANKS, repeats=number not in self._section.run.ranks)
            self._section.run.ranks[number] = Rank(label(rank[3]), label(rank[4].strip()), int(rank[2] or 0))
            self._section.first_rank_tag = self._section.first_rank_tag or tag
            self._hosts.add(rank[3])
        elif "nThread" in line:
            self._enter(_Stage.SETTINGS)
            if iters := re.search(r"(?<!warmup)(?<!agg) iters: (\d{1,9})", line):
                self._section.run.iters = int(iters[1])
            if largest := re.search(r"maxBytes (\d{1,18})", line):
                self._section.largest_bytes = int(largest[1])
        elif banner := re.search(r"Collective test starting: *(?:\S*/)?(\w{1,60}?)(?:_perf\w*)?\b", line):
            self._enter(_Stage.BANNER)
            self._section.run.program = banner[1]
        elif library := _LIBRARY.search(line):
            self._enter(_Stage.VERSION)
            self._section.run.version = ".".join(str(int(part)) for part in library.groups())
        elif bounds := re.search(r"Out of bounds values\s*:\s*(\d+)(.*)", line):
            self._drop_row()
            self._section.stage = _Stage.FOOTER
            self._section.footers += 1
            if bounds[1].strip("0") or "FAILED" in bounds[2]:
                self._section.run.fail(f"nccl-tests found values out of bounds: {bounds[1][:18]}.")
        elif re.search(r"Avg bus bandwidth.*FAILED", line):
            self._section.run.fail("nccl-tests found its bus bandwidth below NCCL_TESTS_MIN_BW.")
        elif concluded := re.search(r"Collective test concluded: *(?:\S*/)?(\w{1,60}?)(?:_perf\w*)?\b", line):
            self._section.run.program = self._section.run.program or concluded[1]
        elif "in-place" in line:
            self._in_place_only = "out-of-place" not in line
        elif "_perf" in line:
            self._commands += _COMMAND.findall(line)
            self._mentions += PROGRAM.findall(line)

    def _read_failure(self, line: str, following: list[str]) -> bool:
        own = _TEST_FAILURE.search(line) if "failure" in line or "Test timeout" in line else None
        if not own and not _LAUNCH_FAILURE.search(line):
            return False
        section = self._section
        ended_well = section.stage == _Stage.FOOTER and section.run.status == "ok"
        if (self._commands and section.stage >= _Stage.TABLE) or (ended_well and not own):
            self._start_section()  # It is the next run that failed, before it printed anything.
        self._take_names()
        run = self._section.run
        # Launchers wrap their complaints over several lines.
        text = own[0].strip() if own else Document("", "\n".join([line, *following])).opening()
        if own and self._section.warning:
            text += f" NCCL's last warning: {self._section.warning}"
        run.fail(label(text), "timeout" if _TIMED_OUT.search(line) else "failed")
        if own and own["host"] and not own["host"].isdecimal() and own["host"] not in run.hosts:
            run.hosts.append(label(own["host"]))
        return True

    def _before_host(self, text: str) -> str:
        """NCCL's log can land in the middle of a row, with the host's name right against the last cell."""
        if host := max((host for host in self._hosts if text.endswith(host)), key=len, default=None):
            return text.removesuffix(host)
        return re.sub(r"(?:(?<=\s)|^)(sum|none|-?\d+(?:\.\d+)?|N/A)?[A-Za-z][\w.-]*$", r"\1", text)

    def _drop_row(self, cause: str = "has no header above it, or fewer cells than that") -> None:
        if self._row:
            self._problems.append(f"The row at line {self._row.line} {cause}, so it is left out.")
            self._section.unreadable_rows += 1
        self._row = None

    def _add_row_if_complete(self) -> None:
        assert self._row
        if not (self._layout and self._layout.is_complete(self._row)):
            return
        if (rows := self._layout.rows(self._row)) is None:
            self._drop_row("has a cell that is no number")
        else:
            self._section.run.rows += rows
            self._row = None

    def _concluded(self, section: _Section) -> NcclRun:
        run = section.run
        if run.status == "ok" and not section.footers:
            self._problems.append("A table has no footer: its run may have been cut short.")
            last_bytes = run.rows[-1].bytes
            # A table alone is likely an excerpt.
            if section.has_preamble and last_bytes != section.largest_bytes:
                run.fail(f"Its output ends at {last_bytes:,} bytes, with no footer: it crashed, hung or was cut off.")
        return run

    def _without_results(self, sections: list[_Section]) -> list[NcclRun]:
        begun = [each for each in sections if each.has_preamble and not (each.unreadable_rows or each.footers)]
        for section in begun:
            warning = f" NCCL's last warning: {section.warning}" if section.warning else ""
            section.run.fail(f"Its output ends before its first result: it crashed, hung or was cut off.{warning}")
        return [section.run for section in begun]

    def _separate(self, sections: list[_Section]) -> list[NcclRun]:
        """Several jobs printed at once, as when nccl-tests was built without MPI. The last section has all the rows."""
        mixed = sections[-1].run
        jobs = [section for section in sections if 0 in section.run.ranks]
        by_tag: dict[str, list[Row]] = defaultdict(list)
        for row in mixed.rows:
            by_tag[row.tag].append(row)
        hosts = list(dict.fromkeys(rank.host for section in sections for rank in section.run.ranks.values()))
        count = sections[-1].footers
        seen = f"Rank 0 appears {len(jobs)} times" if len(jobs) > 1 else f"A table has {count} footers"
        problem = f"{seen}: these are separate jobs, not one. Was nccl-tests built with MPI=1?"
        runs: list[NcclRun] = []
        if len(jobs) > 1 and sorted(by_tag) == sorted(section.first_rank_tag for section in jobs):
            runs += [_like(mixed, by_tag[each.first_rank_tag], ranks=each.run.ranks) for each in jobs]
        else:
            if len(hosts) > 1:
                problem += (
                    f" Their rows are told apart by speed, and which of {', '.join(hosts[:8])} gave which is unknown."
                )
            sizes = {len(section.run.ranks) for section in jobs}
            for number, rows in enumerate(_by_speed(mixed.rows, count), 1):
                run = _like(mixed, rows, ranks=jobs[-1].run.ranks if len(hosts) == 1 and jobs else {})
                run.hosts, run.stated_ranks = [f"unknown-{number}"], max(sizes) if len(sizes) == 1 else None
                runs.append(run)
        self._problems.append(problem)
        for run in runs:
            run.program = next((section.run.program for section in reversed(sections) if section.run.program), None)
            run.commands = [command for section in sections for command in section.run.commands]
            run.iters = next((section.run.iters for section in sections if section.run.iters), None)
        return runs


def _cells(text: str) -> list[str]:
    """A tag can come right against the cell before it, as in `-1[0] 26844`."""
    return _ANY_TAG.sub(" ", text).split()


def _like(mixed: NcclRun, rows: list[Row], ranks: dict[int, Rank]) -> NcclRun:
    return NcclRun(
        ranks=ranks,
        rows=rows,
        has_gpu_times=mixed.has_gpu_times,
        transport=mixed.transport,
        status=mixed.status,
        message=mixed.message,
    )


def _by_speed(rows: list[Row], count: int) -> list[list[Row]]:
    """At each size, the fastest row goes to the first job."""
    jobs: list[list[Row]] = [[] for _ in range(count)]
    seen: Counter[tuple[int, str, bool]] = Counter()
    for row in sorted(rows, key=lambda row: (row.bytes, row.in_place, row.time_us)):
        key = row.bytes, row.dtype, row.in_place
        jobs[min(seen[key], count - 1)].append(row)
        seen[key] += 1
    return [rows for rows in jobs if rows]
