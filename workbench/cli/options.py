"""Options that several commands take."""

import math
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
from click import option

from workbench.analysis.results import Formula
from workbench.protocol.logs import log_to_file
from workbench.reports.formats import FORMATS

Command = TypeVar("Command", bound=Callable[..., Any])
# Whoever opens a file says what is wrong with it, and what to do.
PATH = click.Path(readable=False, path_type=Path)


def above_zero(_context: click.Context, _option: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not (math.isfinite(seconds) and seconds > 0):
        raise click.BadParameter("give a number of seconds above 0")
    return seconds


def flag(name: str, help: str) -> Callable[[Command], Command]:
    return option(name, is_flag=True, help=help)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, add: add(inner), reversed(options), command)


def _start_log(_context: click.Context, _option: click.Parameter, path: Path | None) -> None:
    if path is not None:
        log_to_file(path)


log_file = option(
    "--log-file", type=PATH, metavar="FILE", callback=_start_log, expose_value=False, help="Append a debug log to it."
)
json = flag("--json", "Print JSON Lines. The last line is the result.")
force = flag("--force", "Overwrite a file that exists.")
connection_options = together(
    option("--nodes", metavar="LIST", help="Agents to use: p3dn-[1-8],login:7601 or @FILE. Default: an embedded one."),
    option(
        "--key", type=PATH, metavar="FILE", help="The cluster key. Default: $WORKBENCH_KEY, else the config folder's."
    ),
    option(
        "--launch",
        type=click.Choice(["ssh", "slurm", "kubernetes"]),
        help="Start the agents, and stop them at the end.",
    ),
    option("--agent-command", metavar="COMMAND", help="What --launch runs in place of workbench-agent."),
    option("--ssh", metavar="COMMAND", help="In place of ssh, as in 'ssh -F my.conf'."),
    flag("--tunnel", "Reach agents only through ssh, and open no port on the nodes."),
    option("--image", metavar="IMAGE", help="Kubernetes: the image that has workbench-agent."),
    option("--selector", metavar="LABELS", help="Kubernetes: the nodes with these labels, in place of --nodes."),
    option("--namespace", metavar="NAME", help="Kubernetes: where the pods run. Default: the context's."),
    option("--pod-patch", type=PATH, metavar="FILE", help="Kubernetes: a strategic merge patch of each Pod."),
)
cpu_slots = option(
    "--cpu-slots", type=click.IntRange(1, 256), metavar="N", help="Devices of an agent that we start, if it has no GPU."
)
duration = option("--duration", type=float, metavar="SECONDS", callback=above_zero, help="End after this long.")
live = together(
    option(
        "--record", type=PATH, metavar="PATH", help="Default: a new file in ./recordings, else in your data folder."
    ),
    flag("--no-record", "Save no recording."),
    force,
    duration,
    json,
)
selection_options = together(
    option("--select", multiple=True, metavar="NAMES", help="Only these benchmarks, groups or tags, with commas."),
    option("--exclude", multiple=True, metavar="NAMES", help="Not these benchmarks, groups or tags."),
    option(
        "--set",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        help="Change the suite, as in resnet50.argv.--batch-size=8. Repeatable.",
    ),
)
fail_on = option("--fail-on", multiple=True, metavar="CODES", help="Exit 1 on these findings, or on `any` warning.")
expect = option(
    "--expect",
    type=PATH,
    envvar="WORKBENCH_EXPECT",
    metavar="FILE",
    help="The site's file: what each node must be and reach, and what is waived. Default: $WORKBENCH_EXPECT.",
)
gates = together(fail_on, expect)
write_expect = option(
    "--write-expect", type=PATH, metavar="FILE", help="Write a file for --expect from these known-good nodes."
)
checks = flag("--checks", "List every check: its outcome, the figure seen, and the figure expected.")
redact = flag("--redact", "Replace names, addresses, users, serials and UUIDs with aliases, to post it in public.")
report_format = option(
    "--format",
    "style",
    type=click.Choice(list(FORMATS)),
    default="text",
    help="card is a dozen lines to paste. nodes lists those that fail, and inventory every GPU and adapter. "
    "junit is for CI, and ticks is the reference sweep's JSON layout.",
)
weights = option("--suite", metavar="SUITE", help="Score with this suite's weights.")
formula = option(
    "--formula", type=click.Choice(get_args(Formula)), help="Which of milabench's formulas to use (plus-one)."
)
baseline = option("--baseline", type=PATH, metavar="REC", help="Draw this recording behind the charts.")
