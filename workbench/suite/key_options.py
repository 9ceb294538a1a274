"""Options that an entry gives as keys of its own, as milabench's OPT entries do."""

from collections.abc import Mapping
from typing import Any

from workbench.catalog import WORKLOADS
from workbench.suite.argv import render_argv

# These tell milabench how to reach other nodes. Agents start the ranks here, and choose where they meet.
LAUNCH_KEYS = ("manager_addr", "manager_port", "worker_addrs", "worker_user", "docker_image")


def option_keys(config: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys that the entry's workload knows."""
    name = config.get("definition")
    definition = WORKLOADS.get(name) if isinstance(name, str) else None
    return (*definition.options.__struct_fields__, *LAUNCH_KEYS) if definition and definition.reads_keys else ()


def option_words(config: Mapping[str, Any]) -> list[str]:
    """All of an entry's options as a command line. `argv` comes last, so it wins."""
    keys = [key for key in option_keys(config) if key not in LAUNCH_KEYS and config.get(key) is not None]
    return [*(f"--{key}={config[key]}" for key in keys), *render_argv(config.get("argv"))]
