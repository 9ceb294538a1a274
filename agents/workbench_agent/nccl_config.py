"""The NCCL settings that the user or the site chose, which our defaults must not override."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

SYSTEM_FILE = Path("/etc/nccl.conf")


def nccl_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """As NCCL reads them: the environment wins over the user's file, and that over the system's."""
    settings = {name: value for name, value in environment.items() if name.startswith("NCCL_")}
    for path in (_user_file(environment), SYSTEM_FILE):
        for line in _lines(path):
            name, equals, value = line.partition("=")
            if equals and name.startswith("NCCL_"):
                settings.setdefault(name, value)
    return settings


def _user_file(environment: Mapping[str, str]) -> Path | None:
    if named := environment.get("NCCL_CONF_FILE"):
        return Path(named)
    # NCCL takes the home folder from the password database, not from $HOME. A container's user may have no entry.
    with suppress(KeyError):
        return Path(pwd.getpwuid(os.getuid()).pw_dir, ".nccl.conf")
    return None


def _lines(path: Path | None) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines() if path else []
    except OSError:
        return []
