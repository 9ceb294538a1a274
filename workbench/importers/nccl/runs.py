"""What nccl-tests' text and JSON reports share: one run of one program, and its events."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.importers.builder import EventBuilder
from workbench.protocol.events import Collective, Event, Node

PROGRAM = re.compile(r"\b([a-z_]{3,30})_perf")
_OPS = {"alltoall": "all_to_all", "allreduce": "all_reduce", "allgather": "all_gather"}
_DTYPES = {"float": "float32", "half": "float16", "double": "float64"}
_ROUNDING = 0.0051  # bandwidths are printed to two decimals
_MOST_RANKS = 1 << 14


@dataclass(frozen=True)
class SweepRow:
    bytes: int
    dtype: str
    reduces: bool
    rooted: bool
    in_place: bool
    time_us: float
    algbw_gb_s: float
    busbw_gb_s: float
    wrong: int | None
    p99_us: float | None = None


@dataclass
class Sweep:
    program: str | None = None
    devices: dict[int, tuple[str, str]] = field(default_factory=dict)  # by rank: host and model
    rows: list[SweepRow] = field(default_factory=list)
    iters: int | None = None
    transport: str | None = None
    failure: str | None = None


def events(
    sweeps: Sequence[Sweep], problems: Sequence[str], *, backend: str = "nccl", nccl: str | None = None
) -> list[Event]:
    script = EventBuilder("nccl-tests", "collectives")
    for sweep in sweeps:
        named = _OPS.get(sweep.program or "", sweep.program)
        ranks = max(sweep.devices) + 1 if sweep.devices else None
        op = named or _guess_op(sweep.rows, ranks)
        if not named:
            script.note(op, f"The file does not name its operation: {op} is inferred from its columns and bandwidths.")
        if ranks is None and (ranks := _guess_ranks(sweep.rows, op)):
            script.note(op, f"The file lists no ranks: {ranks} is inferred from busbw / algbw.")
        hosts = list(dict.fromkeys(host for host, _ in sweep.devices.values())) or ["imported"]
        for host in hosts:
            models = [model for where, model in sweep.devices.values() if where == host]
            model = ", ".join(dict.fromkeys(models)) or None
            script.node(host, Node(status="up", gpu_count=len(models) or None, gpu_model=model, nccl=nccl))
        results = [
            Collective(
                op=op,
                ranks=ranks,
                bytes=row.bytes,
                time_us=row.time_us,
                p99_us=row.p99_us,
                algbw_gb_s=row.algbw_gb_s,
                busbw_gb_s=row.busbw_gb_s,
                wrong=row.wrong,
                iters=sweep.iters,
                dtype=_DTYPES.get(row.dtype, row.dtype),
                in_place=row.in_place,
                backend=backend,
                transport=sweep.transport,
                nodes=tuple(hosts),
            )
            for row in sweep.rows
        ]
        wrong = sum(row.wrong or 0 for row in sweep.rows)
        failure = f"It gave {wrong:,} wrong values." if wrong else sweep.failure
        script.job(op, hosts, results, status="failed" if failure else "ok", message=failure, ngpu=ranks)
    for problem in problems:
        script.problem(problem)
    return script.events()


def _factor(op: str, ranks: int) -> float:
    return (ranks - 1) / ranks * (2 if op == "all_reduce" else 1)


def _fits(row: SweepRow, factor: float) -> bool:
    return abs(row.algbw_gb_s * factor - row.busbw_gb_s) <= _ROUNDING * (1 + factor)


def _guess_op(rows: Sequence[SweepRow], ranks: int | None) -> str:
    best = max(rows, key=lambda row: row.algbw_gb_s)
    equal = _fits(best, 1)
    if best.rooted:
        return "unknown" if not equal else "reduce" if best.reduces else "broadcast"
    if best.reduces:
        return "all_reduce" if equal or best.busbw_gb_s > best.algbw_gb_s else "reduce_scatter"
    if equal and ranks != 1:
        return "unknown"
    # nccl-tests cannot check an all-to-all in place, and prints N/A there alone.
    checked = {row.in_place for row in rows if row.wrong is not None}
    return "all_to_all" if checked == {False} else "all_gather" if checked else "unknown"


def _guess_ranks(rows: Sequence[SweepRow], op: str) -> int | None:
    if op not in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all"):
        return None
    best = max(rows, key=lambda row: row.algbw_gb_s)
    fitting = [ranks for ranks in range(2, _MOST_RANKS) if _fits(best, _factor(op, ranks))]
    return fitting[0] if len(fitting) == 1 else None
