"""Options that several commands take."""

import math
from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Exit, Option

from workbench.analysis.results import Formula
from workbench.protocol import VERSION


def _seconds(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise BadParameter("give a number of seconds above 0")
    return value


def _version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise Exit


Json = Annotated[bool, Option("--json", help="Print JSON Lines. The last line is the result.")]
Nodes = Annotated[
    str | None,
    Option("--nodes", metavar="LIST", help="Agents to use: p3dn-[1-8],login:7601 or @FILE. Default: an embedded one."),
]
Key = Annotated[
    Path | None,
    Option("--key", metavar="FILE", help="The cluster key. Default: $WORKBENCH_KEY, else the config folder's."),
]
Launch = Annotated[
    Literal["ssh", "slurm"] | None, Option("--launch", help="Start the agents, and stop them at the end.")
]
AgentCommand = Annotated[
    str | None,
    Option("--agent-command", metavar="COMMAND", help="What --launch runs in place of workbench-agent."),
]
Ssh = Annotated[str | None, Option("--ssh", metavar="COMMAND", help="In place of ssh, as in 'ssh -F my.conf'.")]
Tunnel = Annotated[bool, Option("--tunnel", help="Reach agents only through ssh, and open no port on the nodes.")]
Grace = Annotated[
    float,
    Option("--grace", metavar="SECONDS", callback=_seconds, help="How long agents go on when they lose the workbench."),
]
Record = Annotated[
    Path | None,
    Option("--record", metavar="PATH", help="Default: a new file in ./recordings, else in your data folder."),
]
NoRecord = Annotated[bool, Option("--no-record", help="Save no recording.")]
Force = Annotated[bool, Option("--force", help="Overwrite a file that exists.")]
Duration = Annotated[
    float | None, Option("--duration", metavar="SECONDS", callback=_seconds, help="End after this long.")
]
CpuSlots = Annotated[
    int | None,
    Option("--cpu-slots", metavar="N", min=1, max=256, help="Devices of an agent that we start, if it has no GPU."),
]
Select = Annotated[
    list[str] | None, Option("--select", metavar="NAMES", help="Only these benchmarks, groups or tags, with commas.")
]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="NAMES", help="Not these benchmarks, groups or tags.")
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change the suite, as in resnet50.argv.--batch-size=8. Repeatable."),
]
Version = Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")]
Weights = Annotated[str | None, Option("--suite", metavar="SUITE", help="Score with this suite's weights.")]
ScoreFormula = Annotated[Formula | None, Option("--formula", help="Which of milabench's formulas to use (plus-one).")]
FailOn = Annotated[
    list[str] | None, Option("--fail-on", metavar="CODES", help="Exit 1 on these findings, or on `any` warning.")
]
Expect = Annotated[Path | None, Option("--expect", metavar="FILE", help="PASS or FAIL each node against this file.")]
BaselinePath = Annotated[
    Path | None, Option("--baseline", metavar="REC", help="Draw this recording behind the charts.")
]
