"""An entry's `argv` as the words of a command line."""

from typing import Any

from workbench.protocol.errors import InputError
from workbench.suite.errors import repr_short


def render_argv(argv: Any) -> list[str]:
    if argv is None:
        return []
    if isinstance(argv, list):
        return [_word("argv", item) for item in argv]
    if not isinstance(argv, dict):
        raise InputError(f"argv is {repr_short(argv)}; give a mapping of options, or a list of arguments")
    words: list[str] = []
    for flag, value in argv.items():
        if value is False:
            raise InputError(f"{flag} is false in argv; use null to cancel an option, or quote it to pass the word")
        if value is True:
            words.append(flag)
        elif value is not None:
            items = [_word(flag, item) for item in (value if isinstance(value, list) else [value])]
            words += items if flag == "--" else [flag, ",".join(items)]
    return words


def _word(key: str, value: Any) -> str:
    if isinstance(value, dict | list) or value is None:
        raise InputError(f"{key} has {repr_short(value)} where an argument belongs; quote it if it is meant as text")
    return str(value)
