"""Options that take a comma list of known names."""

from collections.abc import Mapping, Sequence


def chosen(flag: str, text: str, names: Sequence[str], synonyms: Mapping[str, str]) -> tuple[str, ...]:
    """Each name once, in the order given."""
    found = [synonyms.get(word.strip(), word.strip()) for word in text.split(",")]
    for name in found:
        if name not in names:
            raise ValueError(f"{flag} has {name[:50]!r}; it must be one or more of {', '.join([*names, *synonyms])}")
    return tuple(dict.fromkeys(found))
