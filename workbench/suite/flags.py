"""The words of a command line become a workload's typed options."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from workbench.catalog.base import Bytes, Counts, Options, Words, value_type
from workbench.suite.errors import nearest, repr_short

# Later milabench suites size these at run time, and by default they come out as their last argument.
_AUTOMATIC = re.compile(r"auto(?:_batch)?\((?:.*,)?([^,]*)\)")
_FLAG = re.compile(r"--|-[A-Za-z]")  # -1 is a value
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?([KMG]?)(?:i?B)?", re.IGNORECASE)


def read_options(
    kind: type[Options], words: Sequence[str], defaults: Mapping[str, object]
) -> tuple[Options | None, list[str]]:
    """The options, or every reason why there are none."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    types = {name: value_type(field.type) for name, field in fields.items()}
    values = dict(defaults)
    given: set[str] = set()
    problems: list[str] = []
    try:
        words = kind.as_flags(words)
    except ValueError as error:
        return None, [str(error)]
    for flag, texts in _groups(words):
        name = kind.aliases.get(flag) or (flag[2:].replace("-", "_") if flag.startswith("--") else "")
        if name in kind.ignored:
            continue
        if name not in fields:
            known = [*map(flag_of, fields), *kind.aliases]
            problems.append(f"{repr_short(flag)} is not an option of this workload; {nearest(flag, known)}")
            continue
        given.add(name)
        if len(texts) > 1 and types[name] != Words:
            problems.append(
                f"{flag} takes one value, and {repr_short(texts[1])} follows it; remove that, or give its flag"
            )
            continue
        text = ",".join(texts) if texts else None
        try:
            values[name] = _convert(text, types[name])
        except msgspec.ValidationError:
            found = "has no value" if text is None else f"is {repr_short(text)}"
            problems.append(f"{flag} {found}; it must be {_expected(types[name])}")
    problems += [
        f"{flag_of(name)} is missing; add it to argv"
        for name, field in fields.items()
        if field.required and name not in given
    ]
    if problems:
        return None, problems
    values = {name: value for name, value in values.items() if kind.overridden_by.get(name) not in given}
    try:
        return msgspec.convert(values, kind), []
    except msgspec.ValidationError as error:
        return None, [str(error)]


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def _groups(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each flag, with the values that follow it."""
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        if groups and not _FLAG.match(word):
            groups[-1][1].append(word)
        else:
            flag, equals, attached = word.partition("=")
            groups.append((flag, [attached] if equals else []))
    return groups


def _convert(text: str | None, kind: Any) -> object:
    if text is None:
        return msgspec.convert(True, kind)
    automatic = _AUTOMATIC.fullmatch(text)
    text = automatic[1].strip() if automatic else text
    value: object = text
    if kind in (Counts, Words):
        value = [part.strip() for part in text.split(",")]
    elif kind == Bytes and (size := _SIZE.fullmatch(text)):
        value = round(float(size[1]) * 1024 ** ["", "K", "M", "G"].index(size[2].upper()))
    return msgspec.convert(value, kind, strict=False)


def _expected(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(get_args(kind))
    if get_origin(kind) is Annotated:
        return str(get_args(kind)[1].description)
    if get_args(kind):
        return _expected(get_args(kind)[0])
    return "true or null" if kind is bool else "a name"
