"""A sealed segment of an agent's history: compressed columns, with a table for each GPU, port or other kind of event.

An agent keeps it on disk and sends it as it is. Format 2 is msgpack, with numbers packed so that a reader need not
parse them. Format 1 was JSON, and is converted as it is read.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, TypeAlias

import msgspec
import zstandard

_RISING = {"seq": 1, "time": 1000, "energy_j": 10}  # stored as differences, once multiplied by this and rounded
_DIVISORS = (1, 10, 100, 1000)
_EXACT = 2**52  # the whole numbers below it, and their differences, are exact as floats
_LEVEL = 9
_MAX_BYTES = 256 << 20  # a hundred times what an agent seals
_MAX_ROWS = 1 << 20

Row: TypeAlias = dict[str, Any]
Code: TypeAlias = Literal["B", "H", "I", "Q"]  # of `struct`, little-endian
_CODES: tuple[Code, ...] = ("B", "H", "I", "Q")


class Numbers(msgspec.Struct, array_like=True, tag=0, gc=False):
    """Each value is `(base + step * packed) / divisor`. With no `data`, all that are packed are 0."""

    code: Code
    data: bytes
    base: int
    step: int
    divisor: int
    first: int | None = None  # if set, the values are differences, which are summed on from this
    items: int = 0  # if set, each row has a list of so many values


class Choices(msgspec.Struct, array_like=True, tag=1, gc=False):
    """Each row has the index of its value in `values`, a JSON array. With no `data`, all have the first."""

    code: Code
    data: bytes
    values: bytes


Column: TypeAlias = Numbers | Choices


class Table(msgspec.Struct, array_like=True):
    length: int
    columns: dict[str, Column]

    def __post_init__(self) -> None:
        if not 0 < self.length <= _MAX_ROWS:
            raise ValueError("a table has too many rows, or none")

    def values(self, name: str) -> list[Any]:
        column = self.columns[name]
        count = self.length * (column.items or 1 if isinstance(column, Numbers) else 1)
        packed = struct.unpack(f"<{count}{column.code}", column.data) if column.data else (0,) * count
        if isinstance(column, Choices):
            return list(map(msgspec.json.decode(column.values, type=list).__getitem__, packed))
        whole = [column.base + column.step * each for each in packed]
        if column.first is not None:
            whole = list(accumulate(whole, initial=column.first))[1:]
        values = whole if column.divisor == 1 else [each / column.divisor for each in whole]
        return [values[at : at + column.items] for at in range(0, count, column.items)] if column.items else values

    def first(self, name: str) -> Any:
        column = self.columns[name]
        if isinstance(column, Numbers) and column.first is not None:
            return column.first / column.divisor
        return self.values(name)[0] if column.data else Table(1, self.columns).values(name)[0]

    def rows(self) -> Iterator[Row]:
        for values in zip(*map(self.values, self.columns), strict=True):
            yield {name: value for name, value in zip(self.columns, values, strict=True) if value is not None}


class Sealed(msgspec.Struct):
    inventory: list[Row]
    tables: list[Table]


class _Format1(msgspec.Struct):
    inventory: list[Row]
    tables: list[dict[str, list[Any]]]  # A name that starts with + has differences.


_decode = msgspec.msgpack.Decoder(Sealed).decode


def seal(inventory: list[Row], rows: Iterable[Row]) -> bytes:
    """Times are kept to the millisecond, as in a recording."""
    groups: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["kind"], row.get("gpu"), row.get("port"), row.get("role")].append(row)
    tables = [
        _table({name: [row.get(name) for row in own] for name in dict.fromkeys(name for row in own for name in row)})
        for own in groups.values()
    ]
    data = msgspec.msgpack.encode(Sealed(inventory, tables))
    return zstandard.ZstdCompressor(_LEVEL, write_checksum=True).compress(data)


def unseal(data: bytes, *, only_with: str | None = None) -> Sealed:
    """Empty if it is damaged. With `only_with`, it is empty too if that string is nowhere in it."""
    wanted = b"" if only_with is None else msgspec.json.encode(only_with)
    try:
        if zstandard.frame_content_size(data) <= _MAX_BYTES and wanted in (body := zstandard.decompress(data)):
            return _from_format_1(body) if body.startswith(b"{") else _decode(body)
    except (zstandard.ZstdError, msgspec.DecodeError):
        pass
    return Sealed([], [])


def _from_format_1(body: bytes) -> Sealed:
    def plain(name: str, values: list[Any]) -> tuple[str, list[Any]]:
        if not name.startswith("+"):
            return name, values
        return name[1:], [total / _RISING[name[1:]] for total in accumulate(values)]

    old = msgspec.json.decode(body, type=_Format1)
    return Sealed(old.inventory, [_table(dict(plain(*each) for each in table.items())) for table in old.tables])


def _table(columns: dict[str, list[Any]]) -> Table:
    return Table(len(columns["kind"]), {name: _column(name, values) for name, values in columns.items()})


def _column(name: str, values: list[Any]) -> Column:
    if name in _RISING and _are_numbers(values):
        whole = [round(value * _RISING[name]) for value in values]
        steps = [later - earlier for earlier, later in pairwise([whole[0], *whole])]
        return Numbers(*_packed_numbers(steps), _RISING[name], first=whole[0])
    is_constant = values.count(values[0]) == len(values)
    flat, items = values[:1] if is_constant else values, 0
    if (
        not is_constant
        and isinstance(values[0], list)
        and all(isinstance(v, list) and len(v) == len(values[0]) for v in values)
    ):
        flat, items = [item for value in values for item in value], len(values[0])
    for divisor in _DIVISORS if _are_numbers(flat) else ():
        if all(round(value * divisor) / divisor == value for value in flat):
            return Numbers(*_packed_numbers([round(value * divisor) for value in flat]), divisor, items=items)
    texts = list(map(msgspec.json.encode, values[:1] if is_constant else values))
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return Choices(*_packed([places[text] for text in texts]), b"[" + b",".join(places) + b"]")


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) and abs(value) * _DIVISORS[-1] < _EXACT for value in values)


def _packed_numbers(whole: Sequence[int]) -> tuple[Code, bytes, int, int]:
    """With their base and their step."""
    base = min(whole)
    step = math.gcd(*(each - base for each in whole)) or 1
    return *_packed([(each - base) // step for each in whole]), base, step


def _packed(counts: Sequence[int]) -> tuple[Code, bytes]:
    largest = max(counts)
    code = next(code for code in _CODES if largest < 256 ** struct.calcsize(f"<{code}"))
    return code, struct.pack(f"<{len(counts)}{code}", *counts) if largest else b""
