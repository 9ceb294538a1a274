"""The table that nccl-tests and rccl-tests print, behind any launcher's prefixes and among NCCL's own log."""

import re

from workbench.importers.documents import Document, Unusable, label, number, positive, whole
from workbench.importers.nccl.runs import PROGRAM, Sweep, SweepRow, events
from workbench.protocol.events import Event
from workbench.protocol.text import plain

_HEADER = re.compile(r"(?<!\w)(?:size\s+count|bytes\s+N)\s+type\s.*\bbusbw\b.*", re.IGNORECASE)
_ROW = re.compile(r"(?<![\w.,+-])(\d+)\s+\d+\s+(u?int\d+|half|b?float\d*|double|char|int|f(?:p|loat)?8\w+)\b(.*)")
_RANK = re.compile(r"#\s*Rank\s+(\d{1,6})\s.*?\bon\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*)")
_LOGGED = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?[NR]CCL (?:INFO|WARN)")
_VERSION = re.compile(r"[NR]CCL version:? +(\d[\w.]*)\S*.*")
_PREFIX = re.compile(r"^(?:\s*(?:\[[^\]]*\](?:<std\w+>:)?|\d{4}-\d\d-\d\d[T ][\d:.,]+\S*|[\w.-]+:(?=\s)))*")
_COMPLAINT = re.compile(r"error|fail|not enough|cannot|unable|not found|denied|abort|killed|timed? ?out", re.IGNORECASE)
_TIMES = ("time", "cputime")
_MAX_LINE = 2000


def read(document: Document) -> list[Event] | None:
    if not re.search(r"busbw|_perf\b|[NR]CCL|nThread|mpirun|srun|Open MPI", document.text):
        return None
    reader = _Reader(found[1] if (found := PROGRAM.search(document.name)) else None)
    lines = [plain(line[:_MAX_LINE]) for line in document.unwrapped.split("\n")]
    for count, line in enumerate(lines, 1):
        reader.take(count, line)
    reader.end_sweep()
    if not reader.sweeps:
        at = next((index for index, line in enumerate(lines) if _COMPLAINT.search(line)), None)
        said = "" if at is None else f" ({Document('', chr(10).join(lines[at : at + 3])).opening()!r})"
        raise Unusable(f"it has no nccl-tests result{said}; mend the launch and run the test again")
    backend = "rccl" if re.search(r"RCCL version|rccl-tests", document.text) else "nccl"
    return events(reader.sweeps, reader.problems, backend=backend, nccl=reader.version)


class _Reader:
    def __init__(self, program: str | None) -> None:
        self.sweeps: list[Sweep] = []
        self.problems: list[str] = []
        self.version: str | None = None
        self._by_name = program
        self._sweep = Sweep()
        self._hosts: set[str] = set()
        self._columns: list[str] = []
        self._has_root = self._finished = False
        self._open: tuple[int, int, str, list[str]] | None = None  # line, size, type and the cells so far

    def take(self, count: int, line: str) -> None:
        if logged := _LOGGED.search(line):
            if network := re.search(r"Using network (.+)", line):
                self._sweep.transport = "Socket" if self._sweep.transport == "Socket" else label(network[1].strip())
            line = self._before_host(line[: logged.start()])
        if version := _VERSION.search(line):
            self.version, line = version[1], line[: version.start()]
        if header := _HEADER.search(line):
            self._begin()
            names = header[0].lower().split()
            first = next((index for index, name in enumerate(names) if name in _TIMES), len(names))
            self._columns, self._has_root = [name for name in names[first:] if name != "timestamp"], "root" in names
        elif row := _ROW.search(line):
            self._drop_open()
            self._open = count, int(row[1][:18]), row[2], row[3].split()
            self._close_if_whole()
        elif (
            self._open
            and (cells := _PREFIX.sub("", line).split())
            and (cells[0] == "N/A" or number(cells[0]) is not None)
        ):
            self._open[3].extend(cells)
            self._close_if_whole()
        else:
            self._take_remark(line)

    def end_sweep(self) -> None:
        self._drop_open()
        if self._sweep.rows:
            if not self._finished:
                self.problems.append("A table has no footer: its run may have been cut short.")
            self._sweep.program = self._sweep.program or self._by_name
            self.sweeps.append(self._sweep)
        self._sweep, self._finished = Sweep(), False

    def _begin(self) -> None:
        if self._sweep.rows:
            self.end_sweep()

    def _take_remark(self, line: str) -> None:
        if rank := _RANK.search(line):
            self._begin()
            self._sweep.devices[int(rank[1])] = label(rank[2]), label(rank[3].strip())
            self._hosts.add(rank[2])
        elif "nThread" in line:
            self._begin()
            iters = re.search(r"(?<!warmup)(?<!agg) iters: (\d{1,9})", line)
            self._sweep.iters = int(iters[1]) if iters else None
        elif bounds := re.search(r"Out of bounds values\s*:\s*(\d+)", line):
            self._finished = True
            self._sweep.failure = (
                f"nccl-tests found values out of bounds: {bounds[1]}." if bounds[1].strip("0") else None
            )
        elif re.search(r"Test (NCCL|CUDA|HIP) failure", line):
            self._sweep.failure = self._sweep.failure or label(line.strip())
        elif (program := PROGRAM.search(line)) and "concluded" not in line and (self._finished or not self._sweep.rows):
            self._begin()
            self._sweep.program = program[1]

    def _before_host(self, text: str) -> str:
        """NCCL's log can land in the middle of a row, with the host's name right against the last cell."""
        if host := max((host for host in self._hosts if text.endswith(host)), key=len, default=None):
            return text.removesuffix(host)
        return re.sub(r"(?:(?<=\s)|^)(sum|none|-?\d+(?:\.\d+)?|N/A)?[A-Za-z][\w.-]*$", r"\1", text)

    def _drop_open(self) -> None:
        if self._open:
            self.problems.append(f"The row at line {self._open[0]} is cut off, or fits no header, so it is left out.")
        self._open = None

    def _close_if_whole(self) -> None:
        assert self._open
        line, size, dtype, cells = self._open
        operator = cells[0] if cells and cells[0].isalpha() else None
        cells = cells[operator is not None :]
        if not self._columns or len(cells) < self._has_root + len(self._columns):
            return
        rooted = self._has_root and cells[0] != "-1"
        halves: list[dict[str, str]] = []
        for name, cell in zip(self._columns, cells[self._has_root :], strict=False):
            if name in _TIMES:
                halves.append({"time": cell})
            else:
                halves[-1][name] = cell
        self._open = None
        for index, half in enumerate(halves if size else ()):
            time_us, algbw, busbw = positive(half["time"]), number(half.get("algbw")), number(half.get("busbw"))
            if time_us and algbw is not None and busbw is not None:
                # The old `error` column is a rounding distance, not a count.
                checked = whole(half.get("#wrong")), number(half.get("i_p99"))
                reduces = operator not in (None, "none")
                self._sweep.rows.append(
                    SweepRow(size, dtype, reduces, rooted, index == 1, time_us, algbw, busbw, *checked)
                )
            elif half["time"] != "N/A" and number(half["time"]) != 0:
                self.problems.append(f"The row at line {line} has a cell that is no number, so it is left out.")
