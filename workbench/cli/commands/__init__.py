"""The commands, one a file. Each is imported only when it is used, so that the others cost nothing."""

import difflib
from pkgutil import resolve_name

import click

from workbench.cli import options

_COMMANDS = {
    "run": "run:run",
    "accept": "accept:accept",
    "health": "health:health",
    "monitor": "monitor:monitor",
    "replay": "replay:replay",
    "report": "report:report",
    "compare": "compare:compare",
    "trend": "trend:trend",
    "import": "importing:import_",
    "predict": "predict:predict",
    "suite": "suite:suite",
    "demo": "demo:demo",
    "doctor": "doctor:doctor",
}


class LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            [nearest] = difflib.get_close_matches(cmd_name, _COMMANDS, n=1, cutoff=0)
            raise click.UsageError(f"There is no command {cmd_name!r}; the nearest is {nearest}")
        command: click.Command = resolve_name(f"{__name__}.{_COMMANDS[cmd_name]}")
        has_log_file = any(option.name == "log_file" for option in command.params)
        return command if has_log_file else options.log_file(command)
