"""nccl-tests and rccl-tests results: one file, or a folder of them such as a pairwise test leaves."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

from workbench.importers.builder import EventBuilder
from workbench.importers.documents import Document, Unusable
from workbench.importers.nccl import json_report, rccl_records, text_log
from workbench.importers.nccl.inference import UNKNOWN, Inferred, infer
from workbench.importers.nccl.runs import NcclFile, NcclRun
from workbench.protocol.events import Collective, Event, Node

_UNNAMED_NODE = "imported"
_DTYPES = {"float": "float32", "half": "float16", "double": "float64"}
_LISTED_FILES = 5


def read(document: Document) -> list[Event] | None:
    if (found := _parse(document)) is None:
        return None
    if not any(run.rows for run in found.runs):
        raise Unusable(_why_no_result(found))
    return _events(found.runs, found.problems)


def read_folder(documents: Iterable[Document]) -> list[Event] | None:
    """None if it holds no result."""
    runs: list[NcclRun] = []
    problems: list[str] = []
    others: list[Document] = []
    for document in _with_stderr_joined(documents):
        if (found := _parse(document)) is None or not (found.runs or found.problems):
            others.append(replace(document, text=document.opening()))
            continue
        problems += [f"{document.name}: {problem}" for problem in found.problems]
        for run in found.runs:
            run.message = run.message and f"{run.message} ({document.name})"
            runs.append(run)
    if not any(run.rows for run in runs):
        if runs:
            raise Unusable(_why_no_result(NcclFile(runs, problems)))
        return None
    hosts = {rank.host for run in runs for rank in run.ranks.values()}
    for run in runs:
        if not run.ranks:
            run.hosts = _hosts_in(run.file, hosts) or run.hosts
    ignored = []
    suffixes = {PurePath(run.file).suffix for run in runs}
    for document in others:
        # A pair whose launch hung leaves an empty log, or one with only ssh's complaint.
        named = _hosts_in(document.name, hosts)
        if len(named) > 1 and PurePath(document.name).suffix in suffixes:
            content = f"it begins {document.text!r}" if document.text else "it is empty"
            message = f"{document.name} holds no result: {content}."
            runs.append(NcclRun(file=document.name, hosts=named, status="failed", message=message))
        else:
            ignored.append(document.name)
    if ignored:
        more = f" and {len(ignored) - _LISTED_FILES} more" if len(ignored) > _LISTED_FILES else ""
        problems.append(f"These files hold no nccl-tests output: {', '.join(ignored[:_LISTED_FILES])}{more}.")
    return _events(runs, problems)


def _parse(document: Document) -> NcclFile | None:
    found = rccl_records.parse(document) or json_report.parse(document) or text_log.parse(document)
    for run in found.runs if found else ():
        run.file = document.name
    return found


def _with_stderr_joined(documents: Iterable[Document]) -> Iterable[Document]:
    """A batch system writes NAME.err beside NAME.out. In sorted order, it comes first."""
    waiting: dict[str, Document] = {}
    for document in documents:
        stem, _, suffix = document.name.rpartition(".")
        if suffix == "err":
            waiting[stem] = document
        elif stderr := waiting.pop(stem, None):
            yield replace(document, text=f"{document.text}\n{stderr.text}")
        else:
            yield document
    yield from (document for document in waiting.values() if document.text.strip())


def _hosts_in(file_name: str, hosts: Iterable[str]) -> list[str]:
    short_names = {host: host if host[:1].isdigit() else host.partition(".")[0] for host in sorted(hosts)}
    return [
        host
        for host, name in short_names.items()
        if name in file_name and re.search(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", file_name)
    ]


def _why_no_result(found: NcclFile) -> str:
    if failed := next((run for run in found.runs if run.message), None):
        return f"it has no nccl-tests result: {(failed.message or '').rstrip('.:')}; fix that and run the test again"
    if found.problems:
        return f"none of its nccl-tests results can be read: {found.problems[0].rstrip('.')}"
    return "it mentions nccl-tests, but has no table of results; import the test's whole output"


def _events(runs: Sequence[NcclRun], problems: Sequence[str]) -> list[Event]:
    builder = EventBuilder("nccl-tests", "collectives")
    readings = [infer(run) for run in runs]
    measured_ops = {reading.op for run, reading in zip(runs, readings, strict=True) if run.rows}
    files = len({run.file for run in runs})
    for run in runs:
        _add_nodes(builder, run)
    for run, reading in zip(runs, readings, strict=True):
        if not run.rows and reading.op == UNKNOWN and len(measured_ops) == 1:
            [reading.op] = measured_ops
            reading.notes.append(f"A run that failed before it named its operation is counted as {reading.op}.")
        _add_job(builder, run, reading, is_one_of_many=files > 1)
    for problem in problems:
        builder.problem(problem)
    return builder.events()


def _add_nodes(builder: EventBuilder, run: NcclRun) -> None:
    for host in dict.fromkeys(rank.host for rank in run.ranks.values()):
        models = [rank.model for rank in run.ranks.values() if rank.host == host]
        model = ", ".join(dict.fromkeys(models)) or None
        builder.node(host, Node(status="up", gpu_count=len(models), gpu_model=model, nccl=run.version))


def _add_job(builder: EventBuilder, run: NcclRun, reading: Inferred, *, is_one_of_many: bool) -> None:
    hosts = list(dict.fromkeys(rank.host for rank in run.ranks.values())) or run.hosts or [_UNNAMED_NODE]
    is_alone = reading.ranks == 1
    if is_alone and run.rows:
        reading.notes.append("It ran on one rank, which has no bus bandwidth. Was nccl-tests built with MPI=1?")
    for note in (*run.notes, *reading.notes):
        builder.note(reading.op, note)
    results = [
        Collective(
            op=reading.op,
            ranks=reading.ranks,
            bytes=row.bytes,
            time_us=row.time_us * reading.time_scale,
            p99_us=row.p99_us and row.p99_us * reading.time_scale,
            algbw_gb_s=row.algbw_gb_s,
            busbw_gb_s=None if is_alone else row.busbw_gb_s,
            wrong=row.wrong,
            iters=run.iters,
            dtype=_DTYPES.get(row.dtype, row.dtype),
            in_place=row.in_place,
            backend=run.backend,
            transport=run.transport,
            nodes=tuple(hosts),
        )
        for row in run.rows
    ]
    status, message = run.status, run.message
    if wrong := sum(row.wrong or 0 for row in run.rows):
        status, message = "failed", f"It gave {wrong:,} wrong values."
    if status != "ok" and is_one_of_many:  # A benchmark's own message is only its first failure's.
        builder.problem(f"{reading.op} failed on {', '.join(hosts[:8])}: {message}")
    builder.job(reading.op, hosts, results, status=status, message=message, ngpu=reading.ranks)
