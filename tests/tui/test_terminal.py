"""The real program in a real terminal."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import BIN, ROOT, nodes, steady, wait_for
from tests.standin.driver import GIB, StandIn, build

SAMPLE = ROOT / "recordings" / "sample-quick-cpu.parquet"


class Terminal:
    def __init__(self, bench):
        self._bench = bench

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux", *map(str, arguments)]
        env = self._bench.env | {"LANG": "C.UTF-8"}
        return subprocess.run(command, env=env, cwd=self._bench.folder, capture_output=True, text=True).stdout

    def start(self, *arguments, size=(100, 40), program=(BIN / "workbench",)):
        command = shlex.join(map(str, (*program, *arguments)))
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], f"{command}; echo EXIT $?; sleep 600")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def see(self, pattern):
        try:
            return wait_for(lambda: re.search(pattern, self.tmux("capture-pane", "-p", "-J"), re.DOTALL))
        except AssertionError:
            pytest.fail(f"never saw {pattern!r} in\n{self.tmux('capture-pane', '-p')}")


@pytest.fixture
def terminal(bench):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    made = Terminal(bench)
    yield made
    made.tmux("kill-server")


def test_a_run_can_be_paused_and_rewound_and_ends_with_its_report(bench, terminal):
    go = bench.folder / "go"
    terminal.start(
        "run", bench.suite(first=steady(), second=steady("--rate", 7, "--hold", go)), "--record", "x.parquet"
    )
    terminal.see(r"LIVE.*Running 2 of 2.*7\.00 items/s")
    terminal.press("Space", "Home")
    terminal.see("PAUSED")
    wait_for(lambda: "Running 2 of 2" not in terminal.tmux("capture-pane", "-p"))
    terminal.press("End")
    terminal.see("LIVE.*Running 2 of 2")
    terminal.press("C-c")
    terminal.see("Stop the run and quit")
    terminal.press("n")
    wait_for(lambda: "Stop the run" not in terminal.tmux("capture-pane", "-p"))
    go.touch()
    terminal.see(r"Score 28\.43 \(plus-one\).*Saved x.parquet.*EXIT 0")


def test_suites_started_from_inside_get_a_recording_each(bench, terminal):
    bench.suite(endless=steady(stop=10**6))
    bench.suite(short=steady())
    terminal.start("--record", "x.parquet")

    def run(name):
        terminal.see("r Run")
        terminal.press("r")
        terminal.see(r"quick +about \d+ (s|min).*A first look at a machine")
        terminal.press("End", "Enter")
        terminal.see("Suite file")
        terminal.press(name, "Enter")

    run("suite0.yaml")
    terminal.see("Running 1 of 1.*items/s")
    terminal.press("s")
    terminal.see("Stop the suite")
    terminal.press("y")
    terminal.see("suite0 was interrupted")
    run("suite1.yaml")
    terminal.see("suite1 finished")
    terminal.press("q")
    terminal.see("EXIT 0")
    for name, statuses in (("x.parquet", {"endless": "cancelled"}), ("x-2.parquet", {"short": "ok"})):
        report = bench.run("report", name, "--json").report
        assert {bench: result["status"] for bench, result in report["benchmarks"].items()} == statuses
        assert all(node["inventory"]["torch"] for node in report["nodes"].values())


def test_replay_offers_the_recordings_and_plays_one(bench, terminal):
    (bench.folder / "recordings").mkdir()
    shutil.copy(SAMPLE, bench.folder / "recordings")
    terminal.start("replay", "--at", "0:30", "--speed", 64, size=(80, 24))
    terminal.see("Replay a recording.*sample-quick-cpu.*62 s.*quick · 1 node")
    terminal.press("Enter")
    terminal.see("REPLAY.*quick finished")
    terminal.press("q")
    terminal.see("EXIT 0")


def test_a_terminal_that_hangs_up_leaves_a_finished_recording(bench, terminal):
    terminal.start("run", bench.suite(x=steady("--pause", 0.2, stop=10**6)), "--record", "x.parquet")
    terminal.see("items/s")
    terminal.tmux("kill-server")
    wait_for((bench.folder / "x.parquet").exists, "the recording")
    assert bench.run("replay", "x.parquet", "--json").events("rate")


def test_two_enters_at_once_close_only_the_dialog(terminal):
    terminal.start("replay", SAMPLE)
    terminal.see("REPLAY")
    terminal.press("g")
    terminal.see("Go to a time")
    terminal.press("4", "5", "Enter", "Enter")
    terminal.see("‖ 0:45")
    terminal.press("q")
    terminal.see("EXIT 0")


def test_a_run_outlives_a_screen_that_fails(bench, terminal):
    go = bench.folder / "go"
    broken = "from workbench.tui import viewer; del viewer.Help; from workbench.cli.main import main; exit(main())"
    terminal.start("run", bench.suite(x=steady("--hold", go)), program=(sys.executable, "-c", broken))
    terminal.see("Running 1 of 1")
    terminal.press("?")
    terminal.see("The run goes on without it")
    go.touch()
    terminal.see(r"Score 101\.0 .*EXIT 0")


def test_a_suite_starts_on_a_busy_node_only_if_the_user_says_so(bench, terminal):
    suite = bench.suite(x=steady(stop=2))
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=1) as nvml:
        nvml.set(0, pid=os.getpid(), process_mem_bytes=30 * GIB)
        busy = bench.agent("busy", env=nvml.variables | {"CUDA_VISIBLE_DEVICES": "0"})
        terminal.start("--nodes", nodes(busy, bench.agent("idle")), "--record", "x.parquet")
        terminal.see("p Proc")

        def answer(key):
            terminal.see("r Run")
            terminal.press("r")
            terminal.see("Run a suite")
            terminal.press("End", "Enter")
            terminal.see("Suite file")
            terminal.press(Path(suite).name, "Enter")
            terminal.see("Someone else is using 1 node.*busy: GPU 0 is in use.*the other 1 node")
            terminal.press(key)
            wait_for(lambda: "Someone else" not in terminal.tmux("capture-pane", "-p"))

        answer("Escape")
        answer("s")
        terminal.see("✗ FAIL.*suite0 finished.*busy +retest +gpu_busy")
        answer("r")
        terminal.see("! CHECK.*suite0 finished|! WARN.*suite0 finished")
        terminal.press("q")
        terminal.see("EXIT 0")
    for name, ran_on in (("x.parquet", {"idle"}), ("x-2.parquet", {"busy", "idle"})):
        assert {job["node"] for job in bench.run("replay", name, "--json").events("job")} == ran_on
