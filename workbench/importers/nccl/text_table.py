"""The table that nccl-tests prints. Its columns have changed over the years, so it is read by its header."""

import re
from dataclasses import dataclass
from decimal import Decimal

from workbench.importers.documents import number, positive, whole
from workbench.importers.nccl.runs import Row

HEADER = re.compile(r"(?<!\w)(?:size\s+count|bytes\s+N)\s+type\s.*\bbusbw\b.*", re.IGNORECASE)
ROW = re.compile(r"(?<![\w.,+-])(\d+)\s+\d+\s+(u?int\d+|half|b?float\d*|double|char|int|(?:bf|fp?|float)8\w*)\b(.*)")
_TIMES = ("time", "cputime")
_CHECKS = ("#wrong", "error", "res")


@dataclass
class RowText:
    """Other output can break a row, so its cells may come over several lines."""

    line: int
    tag: str
    size: int
    dtype: str
    cells: list[str]


class TableLayout:
    def __init__(self, header: str, *, in_place_only: bool) -> None:
        names = header.lower().split()
        first = next((index for index, name in enumerate(names) if name in _TIMES), len(names))
        self._columns = [name for name in names[first:] if name != "timestamp"]
        self._has_root = "root" in names
        self._in_place_only = in_place_only
        self.has_gpu_times = "cputime" not in names

    def is_complete(self, text: RowText) -> bool:
        return bool(self._columns) and len(_after_operator(text.cells)) >= int(self._has_root) + len(self._columns)

    def rows(self, text: RowText) -> list[Row] | None:
        """The results out of place and in place. None if a cell is no number."""
        cells = _after_operator(text.cells)
        reduces = len(cells) < len(text.cells) and text.cells[0] != "none"
        rooted = None
        if self._has_root:
            root, *cells = cells
            if whole(root) is None:
                return None
            rooted = root != "-1"
        halves: list[dict[str, str]] = []
        for name, cell in zip(self._columns, cells, strict=False):
            if name in _TIMES:
                halves.append({"time": cell})
            else:
                halves[-1][name] = cell
        rows = []
        for index, half in enumerate(halves):
            if text.size == 0 or half["time"] == "N/A" or number(half["time"]) == 0:
                continue
            time_us, algbw, busbw = positive(half["time"]), number(half.get("algbw")), number(half.get("busbw"))
            check = next((half[name] for name in _CHECKS if name in half), "N/A")
            if not time_us or algbw is None or busbw is None or min(algbw, busbw) < 0:
                return None
            if "#wrong" in half and check != "N/A" and whole(check) is None:
                return None
            rows.append(
                Row(
                    bytes=text.size,
                    dtype=text.dtype,
                    reduces=reduces,
                    rooted=rooted,
                    in_place=index == 1 or self._in_place_only,
                    time_us=time_us,
                    algbw_gb_s=algbw,
                    busbw_gb_s=busbw,
                    checked=check != "N/A",
                    wrong=whole(half.get("#wrong")),  # The old `error` column is a rounding distance, not a count.
                    rounding_gb_s=max(_rounding(half["algbw"]), _rounding(half["busbw"])),
                    p99_us=number(half.get("i_p99")),
                    tag=text.tag,
                )
            )
        return rows


def _after_operator(cells: list[str]) -> list[str]:
    return cells[1:] if cells and cells[0].isalpha() else cells


def _rounding(cell: str) -> float:
    """Half of its last digit. nccl-tests prints two decimals, and fewer where a number is wide."""
    exponent = int(Decimal(cell).as_tuple().exponent)
    return 0.5 * 10.0 ** max(-2, min(exponent, 18))
