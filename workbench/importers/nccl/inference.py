"""The operation, rank count and time unit of a run. What is inferred agrees with all the evidence, or is unknown."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.importers.nccl.runs import NcclRun, Row, op_name

UNKNOWN = "unknown"
_MOST_RANKS = 1 << 20
_UNITS = {1.0: "microseconds", 1e3: "milliseconds", 1e6: "seconds"}


class _Signature(NamedTuple):
    """How an operation shows in the table. None is either way."""

    reduces: bool | None
    rooted: bool
    checked_in_place: bool | None
    bus_share: int  # busbw / algbw is this × (n − 1) / n, or 1 where this is 0


_SIGNATURES = {
    "all_reduce": _Signature(True, False, True, 2),
    "reduce_scatter": _Signature(True, False, True, 1),
    "all_gather": _Signature(False, False, True, 1),
    "all_to_all": _Signature(False, False, False, 1),
    "sendrecv": _Signature(None, False, False, 0),  # It prints `sum`, and reduces nothing.
    "hypercube": _Signature(False, False, True, 0),
    "broadcast": _Signature(False, True, None, 0),
    "reduce": _Signature(True, True, None, 0),
    "gather": _Signature(False, True, None, 1),
    "scatter": _Signature(False, True, None, 1),
}
_IN_FILE_NAME = re.compile(
    r"(?<![a-z])(all[_-]?(?:reduce|gather|to[_-]?all)|reduce[_-]?scatter|sendrecv|hypercube|broadcast|reduce|gather"
    r"|scatter)(?![a-z])"
)


@dataclass
class Inferred:
    op: str = UNKNOWN
    ranks: int | None = None
    time_scale: float = 1.0  # to microseconds
    notes: list[str] = field(default_factory=list)


def infer(run: NcclRun) -> Inferred:
    reading = Inferred(ranks=_listed_ranks(run))
    if len({rank.group for rank in run.ranks.values()}) > 1:
        reading.notes.append(f"Its {len(run.ranks)} ranks ran in groups of {reading.ranks}, all at once.")
    if not run.rows:
        reading.op = next(iter(_names(run)), UNKNOWN)
        return reading
    fastest = max(run.rows, key=lambda row: row.algbw_gb_s)
    if run.has_gpu_times:
        _infer_time_unit(fastest, reading)
    _infer_op(run, fastest, reading)
    if reading.op in _SIGNATURES:
        _check_ranks(fastest, reading)
    return reading


def _listed_ranks(run: NcclRun) -> int | None:
    """With NCCL_TESTS_SPLIT, the table is that of rank 0's group."""
    groups = [run.ranks[number].group for number in sorted(run.ranks)]
    if len(set(groups)) > 1:
        return groups.count(groups[0])
    return max(run.ranks) + 1 if run.ranks else run.stated_ranks


def _names(run: NcclRun) -> list[str]:
    """What the run is called, the most trusted first."""
    stated = [run.program] if run.program else []
    in_file_name = _IN_FILE_NAME.findall(run.file.lower())
    mentioned = run.mentions if len(set(run.mentions)) == 1 else []
    names = (*stated, *reversed(run.commands), *reversed(in_file_name), *mentioned)
    return [op_name(name.replace("-", "_")) for name in names]


def _infer_time_unit(row: Row, reading: Inferred) -> None:
    """Early versions print milliseconds, and no unit."""
    if row.algbw_gb_s < 4 * row.rounding_gb_s:
        return
    scale = row.bytes / row.algbw_gb_s / 1000 / row.time_us
    found = next((unit for unit in _UNITS if 0.4 < scale / unit < 2.5), None)
    if found is None:
        reading.notes.append("Its times and bandwidths disagree: check that its columns are whole.")
    elif found != 1:
        reading.time_scale = found
        reading.notes.append(f"Its times are in {_UNITS[found]}, as its bandwidths show.")


def _infer_op(run: NcclRun, fastest: Row, reading: Inferred) -> None:
    if run.program:
        reading.op = op_name(run.program)
        return
    by_columns = [op for op in _SIGNATURES if _columns_fit(op, run.rows)]
    listed = reading.ranks
    exact = [op for op in by_columns if listed and _bandwidths_fit(op, fastest, listed)]
    # A rank list can be cut short, but it names no rank that did not run.
    possible = exact or [op for op in by_columns if _fitting_ranks(op, fastest, (listed or 1) + 1)]
    low, high = _factor_range(fastest)
    if not exact and 0.999 < low <= 1 <= high:  # (n − 1) / n would take thousands of ranks that are not listed.
        possible = [op for op in possible if _SIGNATURES[op].bus_share != 1]
    if not exact and listed:
        possible = [op for op in possible if _SIGNATURES[op].bus_share]
    if run.commands and op_name(run.commands[-1]) not in _SIGNATURES:
        reading.op = op_name(run.commands[-1])
        reading.notes.append(f"The file does not state its operation: {reading.op} is taken from its command line.")
    elif named := next((op for op in _names(run) if op in possible), None):
        reading.op = named
        if len(possible) > 1:
            reading.notes.append(f"Its table fits {' or '.join(possible)}: {named} is taken from a name outside it.")
    elif len(possible) == 1:
        [reading.op] = possible
        reading.notes.append(
            f"The file does not name its operation: {reading.op} is inferred from its columns and bandwidths."
        )
    else:
        fitting = " or ".join(possible) or "no known operation"
        reading.notes.append(f"The file does not name its operation, and its table fits {fitting}.")


def _check_ranks(fastest: Row, reading: Inferred) -> None:
    listed = reading.ranks
    if listed and _bandwidths_fit(reading.op, fastest, listed):
        return
    if not _SIGNATURES[reading.op].bus_share:
        if listed:
            reading.notes.append(f"Its busbw / algbw is not that of {reading.op}.")
        return
    fitting = _fitting_ranks(reading.op, fastest, 1)
    reading.ranks = fitting[0] if len(fitting) == 1 else None
    if listed:
        outcome = f"fits {reading.ranks}, which is used" if reading.ranks else "does not fit that: the count is unknown"
        reading.notes.append(f"The file lists {listed} ranks, but busbw / algbw {outcome}.")
    elif reading.ranks:
        reading.notes.append(f"The file lists no ranks: {reading.ranks} is inferred from busbw / algbw.")


def _columns_fit(op: str, rows: Sequence[Row]) -> bool:
    signature, first = _SIGNATURES[op], rows[0]
    if op == "sendrecv" and first.reduces and first.rooted is None:
        return False  # It has printed `sum` only since every table has had a root column.
    checked = {row.in_place: row.checked for row in rows}
    # With validation off, a table says nothing of this.
    checked_in_place = checked.get(True) if any(checked.values()) else None
    return (
        signature.reduces in (None, first.reduces)
        and (signature.rooted == first.rooted or (first.rooted is None and not signature.rooted))
        and (checked_in_place is None or signature.checked_in_place in (None, checked_in_place))
    )


def _bandwidths_fit(op: str, row: Row, ranks: int) -> bool:
    share = _SIGNATURES[op].bus_share
    low, high = _factor_range(row)
    if op in ("all_gather", "reduce_scatter") and low <= 1 <= high and ranks > 1:
        # Early versions put (n − 1) / n into algbw.
        counted = row.algbw_gb_s * row.time_us * 1000 / row.bytes
        if math.isclose(counted, (ranks - 1) / ranks, rel_tol=0.005):
            return True
    return low <= (share * (ranks - 1) / ranks if share else 1) <= high


def _fitting_ranks(op: str, row: Row, least: int) -> range:
    share = _SIGNATURES[op].bus_share
    low, high = _factor_range(row)
    if not share:
        return range(least, _MOST_RANKS) if low <= 1 <= high else range(0)

    def ranks_at(factor: float, rounded: Callable[[float], int]) -> int:
        return rounded(min(share / (share - factor), _MOST_RANKS)) if factor < share else _MOST_RANKS

    return range(max(least, ranks_at(low, math.ceil)), min(ranks_at(high, math.floor) + 1, _MOST_RANKS))


def _factor_range(row: Row) -> tuple[float, float]:
    """The values of busbw / algbw that could have been printed so."""
    slack = 1.02 * row.rounding_gb_s
    low = (row.busbw_gb_s - slack) / (row.algbw_gb_s + slack)
    return low, (row.busbw_gb_s + slack) / (row.algbw_gb_s - slack) if row.algbw_gb_s > slack else math.inf
