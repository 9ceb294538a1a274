import json
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from tests.harness import BIN, ROOT, nodes
from workbench import measure, measuring
from workbench.protocol.jobs import ORDER_VARIABLE, JobSpec, ObservationWindows, WorkloadSpec

EXAMPLES = ROOT / "examples"


class Machine:
    """A clock that the test moves, and a device whose queue runs behind it, under torch.cuda's names."""

    def __init__(self):
        self.now = self.idle_at = 0.0
        self.waits = 0

    def queue(self, seconds):
        self.idle_at = max(self.idle_at, self.now) + seconds

    def is_initialized(self):
        return True

    def synchronize(self):
        self.waits += 1
        self.now = max(self.now, self.idle_at)

    def Event(self, enable_timing):
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "at", max(self.now, self.idle_at))
        event.elapsed_time = lambda end: 1000 * (end.at - event.at)
        return event


@pytest.fixture
def machine(monkeypatch):
    made = Machine()
    monkeypatch.setattr(measuring, "perf_counter", lambda: made.now)
    return made


@pytest.fixture
def in_a_run(monkeypatch, capfd):
    monkeypatch.setattr(measuring, "_meters", {})
    """Sets the order's windows, and gives a function that returns the lines printed since."""

    def in_a_run(rank=0, ranks=1, **windows):
        order = JobSpec(
            job="j",
            bench="b",
            work=WorkloadSpec(windows=ObservationWindows(**windows)),
            nodes=("n",),
            devices=(),
            on_cpu=True,
        )
        monkeypatch.setenv(ORDER_VARIABLE, msgspec.json.encode(order).decode())
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        return lambda: [json.loads(line) for line in capfd.readouterr().out.splitlines() if line]

    return in_a_run


def rates(lines):
    return [line["rate"] for line in lines]


def test_the_whole_jobs_rate_is_reported_in_windows_after_warm_up(in_a_run, machine):
    printed = in_a_run(ranks=4, interval_s=1, skip=1)
    loader = measure([np.zeros((8, 3))] * 9, unit="images/s")
    for step, _ in enumerate(loader):
        machine.now += 30 if step == 0 else 0.25
        loader.loss(np.float32(step))
    assert printed() == [{"rate": 128, "unit": "images/s", "loss": loss} for loss in (4, 8)]


def test_time_between_epochs_is_left_out_and_the_loaders_own_is_not(in_a_run, machine):
    class Loader:
        def __iter__(self):
            machine.now += 1
            yield from (np.zeros(8), np.zeros(4))

    printed = in_a_run(interval_steps=4, skip=0)
    loader = measure(Loader())
    for _ in range(4):
        machine.now += 100
        for _ in loader:
            machine.now += 1
    assert rates(printed()) == [4, 4]


def test_a_step_abandoned_by_break_counts_for_neither_items_nor_time(in_a_run, machine):
    printed = in_a_run(interval_steps=3, skip=0)
    loader = measure(range(100), batch_size=5)
    for _ in range(3):
        for step in loader:
            machine.now += 1
            if step == 2:
                break
        machine.now += 100
    assert rates(printed()) == [5, 5]


@pytest.mark.parametrize(("host_s", "device_s"), [(100, 0), (0, 100), (0, 0)])
def test_a_gpus_queue_is_charged_to_the_epoch_that_filled_it(in_a_run, machine, monkeypatch, host_s, device_s):
    monkeypatch.setitem(sys.modules, "torch.cuda", machine)
    printed = in_a_run(interval_steps=5, skip=1)
    loader = measure(range(3), batch_size=6)
    for _ in range(5):
        for _ in loader:
            machine.queue(2)
        machine.now += host_s
        machine.queue(device_s)
    assert (rates(printed()), machine.waits) == ([3, 3], 3)


def test_the_loss_is_read_once_a_window(in_a_run):
    printed, reads = in_a_run(interval_steps=10, skip=0), []
    loader = measure(range(30), batch_size=1)
    for step in loader:
        loader.loss(SimpleNamespace(item=lambda step=step: reads.append(step) or step))
    assert reads == [line["loss"] for line in printed()] == [9, 19, 29]


class Batches(list):
    batch_size = 5


@pytest.mark.parametrize(
    "loader",
    [
        [[np.zeros((5, 3)), np.zeros(5)]],
        [{"ids": np.zeros((5, 9)), "scale": np.float32(1), "more": {"names": list("abcde")}}],
        [([np.zeros((3, 9, 9))] * 5, [{}] * 5)],
        [list("abcde")],
        Batches([(np.zeros((70, 5)), np.zeros(5))]),
        Batches([[np.zeros((3, 9, 9))] * 5]),
    ],
)
def test_the_batch_size_is_read_from_the_batch(in_a_run, machine, loader):
    printed = in_a_run(interval_steps=1, skip=0)
    for _ in measure(loader):
        machine.now += 1
    assert rates(printed()) == [5]


@pytest.mark.parametrize("loader", [[7], [(np.zeros(70), np.zeros(5))], Batches([np.zeros((70, 5))])])
def test_a_size_in_doubt_is_asked_for(in_a_run, loader):
    in_a_run()
    with pytest.raises(ValueError, match="give it batch_size="):
        list(measure(loader))


def test_other_ranks_and_scripts_outside_a_run_only_get_their_batches(in_a_run, monkeypatch):
    printed = in_a_run(rank=1, ranks=2, interval_steps=1, skip=0)
    assert list(measure([1, 2])) == [1, 2]
    monkeypatch.delenv(ORDER_VARIABLE)
    monkeypatch.delenv("RANK")
    loader = measure(Batches([1, 2]))
    loader.loss(0.5)
    assert (list(loader), list(loader), len(loader), loader.batch_size, printed()) == ([1, 2], [1, 2], 2, 5, [])


def test_importing_it_brings_only_the_standard_library():
    script = "import sys; old = set(sys.modules); from workbench import measure; print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert {name.partition(".")[0] for name in loaded.split()} - sys.stdlib_module_names == {"workbench"}


def test_the_example_runs_under_torchrun_and_reports_nothing(bench):
    local = ("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    run = bench.spawn(BIN / "torchrun", *local, EXAMPLES / "train.py", "--epochs=2").finish()
    assert (run.code, [line.partition(":")[0] for line in run.out]) == (0, ["epoch 0", "epoch 1"])


def test_the_example_gives_a_scored_and_recorded_run_on_two_nodes(bench):
    agents, recording = [bench.agent(name) for name in ("a", "b")], bench.folder / "own.parquet"
    chosen = ("--select", "two-nodes", "--set", "two-nodes.voir.options.interval=20")
    run = bench.run("run", EXAMPLES / "suite.yaml", *chosen, "--nodes", nodes(*agents), "--record", recording, "--json")
    result = run.report["benchmarks"]["two-nodes"]
    assert (run.code, result["status"], result["ngpu"], result["unit"]) == (0, "ok", 2, "items/s")
    assert run.report["score"]["value"] > 0
    observed = run.events("rate")
    assert (len(observed), {event["node"] for event in observed}) == (10, {"a"})
    assert observed[-1]["loss"] < observed[0]["loss"]
    assert bench.run("report", recording, "--json").report == run.report
