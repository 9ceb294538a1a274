"""What it costs to watch one node, against nvitop."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, interleaved
from benchmarks.overhead import BARE
from benchmarks.terminal import Terminal, cost
from tests.harness import BIN, Bench, free_port
from tests.standin.driver import StandIn, build

_RIVALS = ("nvitop==1.7.2", "nvitop-exporter==1.7.2")
_SETTLE_S = 150  # by when the charts are full, and cost the most
_ROUND_S, _ROUNDS = 10, 5


def _rivals() -> Path:
    """In an environment of their own, since they pin another NVML binding."""
    folder = Path(sys.prefix) / "rivals"
    if not (folder / "bin" / "nvitop-exporter").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *_RIVALS], check=True, capture_output=True)
    return folder / "bin"


def idle(bench: Bench) -> Iterator[Figure]:
    rivals = _rivals()
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=8) as nvml:
        env = bench.env | nvml.variables | {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}
        agent = bench.agent("a", env=env)
        exporter = bench.spawn(rivals / "nvitop-exporter", "--hostname", "a", "--port", free_port(), env=env)
        watch = (BIN / "workbench", "--nodes", agent.address)

        def first_frame(command: tuple[object, ...], text: str) -> float:
            with Terminal(command, env, bench.folder) as terminal:
                return terminal.until(text)

        frames = interleaved(7, lambda: first_frame(watch, "512 W"), lambda: first_frame((*BARE, "textual"), "painted"))
        with (
            Terminal(watch, env, bench.folder) as ours,
            Terminal((rivals / "nvitop", "--monitor", "--interval", 1), env, bench.folder) as theirs,
        ):
            time.sleep(_SETTLE_S)
            rounds = []
            for _ in range(_ROUNDS):
                rounds.append(
                    cost([agent.popen.pid, exporter.popen.pid, ours.process.pid, theirs.process.pid], _ROUND_S)
                )
    agent_cost, exporter_cost, tui_cost, nvitop_cost = (
        list(zip(*each, strict=True)) for each in zip(*rounds, strict=True)
    )
    yield Figure("Idle agent's CPU, against nvitop-exporter", "% of a core", agent_cost[0], exporter_cost[0], most=0.5)
    yield Figure("Idle agent's PSS, against nvitop-exporter", "MB", agent_cost[1], exporter_cost[1], most=1.5)
    yield Figure("TUI's CPU, against nvitop", "% of a core", tui_cost[0], nvitop_cost[0], most=2)
    yield Figure("First frame with data, against an empty Textual app", "s", *frames, most=2.5)
