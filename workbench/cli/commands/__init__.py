"""The commands, one a file. Each is imported only when it is used, so that the others cost nothing."""

import difflib
from pkgutil import resolve_name

import click

from workbench.cli import options

_TASKS = {
    "Check a rented machine, or sign off a delivery": {
        "accept": "accept:accept",
        "health": "health:health",
        "report": "report:report",
    },
    "Measure and compare": {
        "run": "run:run",
        "compare": "compare:compare",
        "trend": "trend:trend",
        "predict": "predict:predict",
        "import": "importing:import_",
    },
    "Watch a fleet, and look back": {
        "monitor": "monitor:monitor",
        "replay": "replay:replay",
    },
    "Set up, and try it out": {
        "doctor": "doctor:doctor",
        "suite": "suite:suite",
        "demo": "demo:demo",
    },
}
_COMMANDS = {name: place for commands in _TASKS.values() for name, place in commands.items()}


class LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The commands come first, by task, since most of the options are for the watch alone."""
        width = max(map(len, _COMMANDS))
        for task, names in _TASKS.items():
            summaries = [self.get_command(ctx, name).get_short_help_str(formatter.width * 2) for name in names]
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in zip(names, summaries, strict=True)])
        click.Command.format_options(self, ctx, formatter)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            [nearest] = difflib.get_close_matches(cmd_name, _COMMANDS, n=1, cutoff=0)
            raise click.UsageError(f"There is no command {cmd_name!r}; the nearest is {nearest}")
        command: click.Command = resolve_name(f"{__name__}.{_COMMANDS[cmd_name]}")
        has_log_file = any(option.name == "log_file" for option in command.params)
        return command if has_log_file else options.log_file(command)
