"""Makes a report safe to post: names, addresses, users, serials and UUIDs become aliases, in sentences too."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.results import Report
from workbench.state.fold import State

Redacted = TypeVar("Redacted", bound=Report)

# What the fields of these names hold.
_PRIVATE_FIELDS = {
    "hostname": "host",
    "user": "user",
    "process_users": "user",
    "serial": "serial",
    "guid": "uuid",
    "uuid": "uuid",
    "was": "serial",
    "now": "serial",
}
_HEX = "[0-9A-Fa-f]"
# What is private by its shape, in text that a job or a driver wrote.
_SHAPES = {
    "uuid": rf"(?:GPU-|MIG-)?{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "url": r"\b[a-z][a-z0-9+]{1,15}://[^\s'\"<>)]*[^\s'\"<>).,]",
    "login": r"(?<![\w.-])[\w.-]{1,64}@[\w-]+(?:\.[\w-]+)*",
    "address": rf"(?<![\w.:])(?:{_HEX}{{0,4}}:){{2,7}}{_HEX}{{0,4}}(?![\w:]|\.\d)"
    r"|(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)",
    "folder": r"(?<![\w/])/(?!(?:dev|sys|proc|etc)/)(?:[\w.+-]+/)+(?:(?<=/home/)[\w.-]+)?",
}
_MAC = re.compile(rf"{_HEX}{{2}}(?::{_HEX}{{2}}){{5}}|{_HEX}{{4}}(?::{_HEX}{{4}}){{3}}")
_NODE_WORDS = ("node", "machine", "box", "anon")


def redacted(report: Redacted, *states: State) -> Redacted:
    """`states` are what it was made from, and know the users whom only its sentences name.

    One report always gives the same aliases.
    """
    found: Redacted = _rewritten(report, _Aliases(report, states))
    return found


class _Aliases:
    def __init__(self, report: Report, states: Iterable[State]) -> None:
        named = list(dict.fromkeys(_private_values([report, *(state.nodes for state in states)])))
        named += [("host", visit.name) for node in report.nodes.values() for visit in getattr(node, "history", ())]
        self._taken = {*report.nodes, *(value for _, value in named)}
        self._known: dict[str, str] = {}
        self._numbers: dict[str, Iterator[int]] = {}
        word = next((each for each in _NODE_WORDS if not any(name.startswith(each) for name in report.nodes)), "alias")
        for name in sorted(report.nodes, key=natural_sort_key):
            alias = self._alias(word, name)
            if hostname := report.nodes[name].inventory.hostname:
                self._known.setdefault(hostname, alias)
        for kind, value in named:
            self._alias(kind, value)
        for value, alias in list(self._known.items()):
            if "." in value and not value[0].isdigit():  # A log may have the short name of a host.
                self._known.setdefault(value.partition(".")[0], alias)
        self._longest = max(map(len, self._known), default=0)
        self._shapes = re.compile("|".join(f"(?P<{kind}>{shape})" for kind, shape in _SHAPES.items()))
        self._done: dict[str, str] = {}

    def __call__(self, text: str) -> str:
        if text not in self._done:
            self._done[text] = self._known.get(text) or "".join(self._pieces(text))
        return self._done[text]

    def _pieces(self, text: str) -> Iterator[str]:
        position = 0
        for found in self._shapes.finditer(text):
            if found.lastgroup and (found.lastgroup != "address" or _is_address(found[0])):
                yield from self._without_names(text[position : found.start()])
                yield self._alias(found.lastgroup, found[0]) + ("/" if found[0].endswith("/") else "")
                position = found.end()
        yield from self._without_names(text[position:])

    def _without_names(self, text: str) -> Iterator[str]:
        """Replaces the longest known name at the start of each word. A host's domain goes with its name."""
        words = re.findall(r"[^\W_]+|[\W_]", text)
        start = 0
        while start < len(words):
            name, alias, end = "", words[start], start + 1
            for stop in range(start, len(words)):
                name += words[stop]
                if len(name) > self._longest:
                    break
                if name in self._known:
                    alias, end = self._known[name], stop + 1
            is_host = alias != words[start] and not alias.startswith(("serial", "uuid", "user"))
            if is_host and (domain := re.match(r"(?:\.[a-z][a-z0-9-]*){2,}", "".join(words[end : end + 32]))):
                end += len(re.findall(r"[^\W_]+|[\W_]", domain[0]))
            yield alias
            start = end

    def _alias(self, kind: str, value: str) -> str:
        if value not in self._known:
            aliases = (f"{kind}-{number}" for number in self._numbers.setdefault(kind, count(1)))
            self._known[value] = next(alias for alias in aliases if alias not in self._taken)
        return self._known[value]


def _is_address(text: str) -> bool:
    try:
        return bool(_MAC.fullmatch(text) or (len(text) > 2 and ipaddress.ip_address(text)))
    except ValueError:
        return False


def _private_values(value: object) -> Iterator[tuple[str, str]]:
    """Each with its kind, from anywhere in these records."""
    if isinstance(value, msgspec.Struct):
        for name in _open_fields(type(value)):
            field = getattr(value, name)
            if name == "address" and field:
                yield "address", field.rpartition(":")[0].strip("[]") or field
            elif name in _PRIVATE_FIELDS:
                items = field if isinstance(field, tuple) else (field,)
                yield from ((_PRIVATE_FIELDS[name], item) for item in items if item and isinstance(item, str))
            elif field and not isinstance(field, str):
                yield from _private_values(field)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _private_values(item)


def _rewritten(value: Any, aliases: _Aliases) -> Any:
    if isinstance(value, str):
        return aliases(value)
    if isinstance(value, tuple):
        return tuple([_rewritten(item, aliases) for item in value])
    if isinstance(value, dict):
        return {_rewritten(key, aliases): _rewritten(item, aliases) for key, item in value.items()}
    if isinstance(value, msgspec.Struct):
        fields = {name: _rewritten(getattr(value, name), aliases) for name in _open_fields(type(value))}
        return msgspec.structs.replace(value, **fields)
    return value


@cache
def _open_fields(kind: type[msgspec.Struct]) -> tuple[str, ...]:
    """Those that may hold a user's text. A node may be called `gpu`, and that word in a subject's `kind` must stay."""
    ours = ("check", "title", "unchecked")
    return tuple(
        field.name for field in msgspec.structs.fields(kind) if field.name not in ours and _is_open(field.type)
    )


def _is_open(annotation: object) -> bool:
    if get_origin(annotation) is Literal or annotation in (int, float, bool, type(None), Ellipsis):
        return False
    return any(map(_is_open, get_args(annotation))) if get_args(annotation) else True
