"""Keeps secrets out of what is recorded and printed: values that are known, and values whose names say so."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

MASK = "***"

_SHORTEST_VALUE = 4  # a shorter one would be found all over ordinary output
_SHORTEST_LINE = 16  # of a value with several, such as a private key
_SECRET_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials")
_SECRET_LAST_WORDS = ("auth", "authorization", "cookie", "dsn", "pat", "pw")
_KINDS_OF_KEY = ("access", "account", "api", "auth", "encryption", "license", "private", "secret", "signing", "wandb")
_ABOUT_A_SECRET = ("dir", "file", "id", "name", "path", "type", "url")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SWITCH = re.compile(r"|[01]|true|false|yes|no|on|off|none|null|\*\*\*|\$\{oc\.env:[^{}]*\}", re.IGNORECASE)
_QUANTITY = re.compile(r"-?[0-9]{1,7}(?:\.[0-9]*)?(?:e-?[0-9]+)?[a-zµ/%]{0,5}[.,;)]?")
# A quick test of a line, which nearly all fail.
_MAY_NAME_ONE = re.compile(r"token|secret|pass|key|credential|auth|cookie|dsn|pat\b|pwd?\b|://", re.IGNORECASE)
# NAME=, "NAME": or --NAME and a space. The value is only looked ahead at, since it may hold another name.
_NAMED = re.compile(
    r"""(?<![\w.-])(?:(?P<name>[\w.-]{2,100})\\?["']?[ \t]{0,3}[=:][ \t]{0,3}"""
    r"""|(?P<flag>--[\w.-]{2,100})["']?,?[ ](?!["']?-))"""
    r"""(?=\\?(?:"(?P<double>[^"\\]*)|'(?P<single>[^']*)|(?:(?i:Bearer|Basic)[ ])?(?P<bare>[^\s"'&,;]+)))"""
)
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:(?P<password>[^\s/@]+)@")


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """HF_TOKEN, --api-key and dbPassword are. --max-tokens, --tokenizer and TOKEN_FILE are not."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _ABOUT_A_SECRET:
        return False
    *others, last = words
    if last.endswith(_SECRET_ENDINGS) or last in _SECRET_LAST_WORDS or {"secret", "password"} & set(others):
        return True
    if last == "key" and others and others[-1] in _KINDS_OF_KEY:
        return True
    # In a variable's name these words mean a secret. In an option's they may not, as in --sort-key or --token-mixer.
    return name.isupper() and bool(others) and (last in ("key", "pass", "pwd") or "token" in others)


def is_secret(name: str, value: str) -> bool:
    """A switch is none, as in --use-auth-token true. Nor is a count or a time, as in ms_per_token=3.2."""
    if not is_secret_name(name) or _SWITCH.fullmatch(value):
        return False
    return not ("token" in name.lower() and _QUANTITY.fullmatch(value))


def secrets_in(settings: Any, name: str = "") -> Iterator[str]:
    """The values that a name marks as secret, at any depth of an entry, a command line or an environment."""
    if isinstance(settings, Mapping):
        for key, value in settings.items():
            yield from secrets_in(value, key)
    elif isinstance(settings, list | tuple):
        for before, item in zip([None, *settings], settings, strict=False):
            yield from secrets_in(item, _flag_of(before, item) or name)
    elif settings is not None and is_secret(name, str(settings)):
        yield str(settings)
    elif isinstance(settings, str):
        yield from (settings[start:end] for start, end in _named_secrets(settings))


class Masker:
    """`known` maps each value that must not be shown to what stands for it."""

    def __init__(self, known: Mapping[str, str]) -> None:
        self._known = {
            part: stand_in
            for value, stand_in in known.items()
            for part in (value, *(line for line in value.splitlines() if len(line) >= _SHORTEST_LINE))
            if len(part) >= _SHORTEST_VALUE
        }
        longest_first = sorted(self._known, key=len, reverse=True)
        self._any_known = re.compile("|".join(map(re.escape, longest_first))) if longest_first else None

    def text(self, text: str) -> str:
        if self._any_known:
            text = self._any_known.sub(lambda found: self._known[found[0]], text)
        for start, end in reversed(_named_secrets(text)):
            text = text[:start] + MASK + text[end:]
        return text

    def settings(self, settings: Any, name: str = "") -> Any:
        """A copy of an entry or a command line."""
        if isinstance(settings, Mapping):
            return {key: self.settings(value, key) for key, value in settings.items()}
        if isinstance(settings, list | tuple):
            pairs = zip([None, *settings], settings, strict=False)
            return [self.settings(item, _flag_of(before, item) or name) for before, item in pairs]
        if settings is not None and is_secret(name, str(settings)):
            return self._known.get(str(settings), MASK)
        return self.text(settings) if isinstance(settings, str) else settings


def masks_for(*settings: Any) -> dict[str, str]:
    return dict.fromkeys(secrets_in(settings), MASK)


def secret_masks(masks: Mapping[str, str]) -> dict[str, str]:
    """Without those of plain settings from the environment, which have a digest: ${oc.env:MODEL#3fa90c}."""
    return {value: mask for value, mask in masks.items() if "#" not in mask}


def _flag_of(before: object, word: object) -> str | None:
    """The option whose value `word` is."""
    is_value = isinstance(before, str) and before.startswith("-") and "=" not in before
    return str(before) if is_value and not str(word).startswith("--") else None


def _named_secrets(text: str) -> Sequence[tuple[int, int]]:
    """Where they are, in order and without overlap."""
    if not _MAY_NAME_ONE.search(text):
        return []
    spans = [found.span("password") for found in _URL_PASSWORD.finditer(text) if "${" not in found[0]]
    for found in _NAMED.finditer(text):
        group = next(group for group in ("double", "single", "bare") if found[group] is not None)
        if is_secret(found["name"] or found["flag"], found[group]) and not found[group].startswith("${oc.env:"):
            spans.append(found.span(group))
    apart: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if text[start:end] != MASK and (not apart or start >= apart[-1][1]):
            apart.append((start, end))
    return apart
