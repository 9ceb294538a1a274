import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from tests.harness import BIN, ROOT, free_port, nodes
from workbench import measure, measuring
from workbench.protocol.jobs import ORDER_VARIABLE, JobSpec, ObservationWindows, WorkloadSpec
from workbench.suite.planning import Unrunnable, plan
from workbench_agent.jobs.observations import parse_observation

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
    monkeypatch.setattr(measuring.meter, "perf_counter", lambda: made.now)
    return made


@pytest.fixture
def in_a_run(monkeypatch, capfd):
    """Sets the job's windows, and gives a function that returns the lines printed since."""
    monkeypatch.setattr(measuring, "_meters", {})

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
    return [line["rate"] for line in lines if "rate" in line]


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


def test_the_loss_is_read_once_a_window(in_a_run, machine):
    printed, reads = in_a_run(interval_steps=10, skip=0), []
    loader = measure(range(30), batch_size=1)
    for step in loader:
        machine.now += 1
        loader.loss(SimpleNamespace(item=lambda step=step: reads.append(step) or step))
    assert reads == [line["loss"] for line in printed()] == [9, 19, 29]


@pytest.mark.parametrize("windows", [{"interval_steps": 4}, {"interval_steps": 20}, {"interval_s": 0.05}])
def test_no_window_closes_inside_a_burst_of_gradient_accumulation(in_a_run, machine, windows):
    def fetch():
        for _ in range(16 * 5):
            machine.now += 0.01
            yield

    printed = in_a_run(skip=0, **windows)
    for _ in range(2):
        batches = iter(measure(fetch(), batch_size=8))
        for burst in range(5):
            for index, _ in enumerate(itertools.islice(batches, 16)):
                if (burst, index) == (2, 5):  # preempted, and faster afterwards
                    machine.now += 0.004
            machine.now += 0.636 if burst == 2 else 0.64
        batches.close()
    found = rates(printed())
    assert len(found) > 2
    assert found == pytest.approx([160] * len(found))


def test_a_loop_that_only_reads_its_data_is_measured(in_a_run, machine):
    def fetch():
        while True:
            machine.now += 1
            yield

    printed, batches = in_a_run(interval_steps=2, skip=1), iter(measure(fetch(), batch_size=8))
    list(itertools.islice(batches, 41))
    note, *lines = printed()
    assert (rates(lines), note["changes_work"]) == ([8] * 19, True)


def test_batches_that_are_skipped_on_resume_count_for_nothing(in_a_run, machine):
    def fetch():
        while True:
            machine.now += 0.001
            yield

    printed, batches = in_a_run(interval_s=0.5, skip=1), iter(measure(fetch(), batch_size=32))
    list(itertools.islice(batches, 4000))
    for _ in itertools.islice(batches, 90):
        machine.now += 0.019
    assert rates(printed()) == pytest.approx([1600] * 2)


def test_behind_a_prefetch_thread_the_queues_draining_is_no_pause(in_a_run, machine):
    def prefetch():
        """Sixteen batches fill the queue at once, and each later one waits for a step."""
        for _ in range(5):
            for index, _ in enumerate(loader):
                machine.now += 0.02 * (index >= 16)
            machine.now += 0.02 * 16

    printed, loader = in_a_run(interval_s=0.5, skip=1), measure(range(40), batch_size=32)
    with ThreadPoolExecutor() as threads:
        threads.submit(prefetch).result()
    found = rates(printed())
    assert found[2:] and found == pytest.approx([1600] * len(found))


def test_a_new_iterator_for_every_step_is_measured(in_a_run, machine):
    printed, loader = in_a_run(interval_steps=5, skip=0), measure(range(40), batch_size=32)
    for _ in range(12):
        next(iter(loader))
        machine.now += 0.02
    assert rates(printed()) == pytest.approx([1600] * 2)


def test_a_rate_is_read_after_a_progress_bar_but_not_out_of_a_log_line():
    assert parse_observation(b'step 24{"rate": 1590.0}').rate == 1590
    assert parse_observation(b'schedule: {"rate": 0.001}') is parse_observation(b'{"lr":{"rate": 0.1}}') is None


@pytest.mark.parametrize(
    ("command", "refused"),
    [
        ("/opt/bin/torchrun --standalone --nproc-per-node 2 t.py", True),
        ("python -m torch.distributed.run --nproc_per_node=8 t.py", True),
        ("uv run accelerate launch --num_processes 4 t.py", True),
        ("torchrun --standalone --nproc-per-node 1 t.py", False),
        ("deepspeed --num_gpus 8 t.py", True),
        ("python t.py --num_processes 4", False),
        ("python t.py --strategy deepspeed --num_gpus 8", False),
    ],
)
def test_a_launcher_of_several_ranks_in_the_command_is_refused(command, refused):
    if refused:
        with pytest.raises(Unrunnable, match="drop the launcher"):
            plan("x", {"command": command.split()}, on_cpu=True, smoke=False)
    else:
        assert plan("x", {"command": command.split()}, on_cpu=True, smoke=False).work.command


@pytest.mark.parametrize("line", ["torchrun --nproc-per-node gpu t.py", "accelerate launch t.py"])
def test_a_launcher_that_would_take_all_of_a_jobs_devices_is_refused(line):
    entry = {"command": ["bash", "-c", line]}
    assert plan("x", entry, on_cpu=True, smoke=False).work.command
    with pytest.raises(Unrunnable, match="drop the launcher"):
        plan("x", entry | {"plan": {"method": "njobs"}}, on_cpu=True, smoke=False)


def test_a_launcher_inside_a_script_is_refused_too(in_a_run, monkeypatch):
    in_a_run(ranks=2)
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "torchrun's own")
    with pytest.raises(RuntimeError, match="drop the launcher"):
        measure([1])


def test_accelerate_and_lightning_still_shard_a_measured_loader_and_it_reports(bench):
    job = {"job": "j", "work": {"windows": {"interval_s": 0, "interval_steps": 1, "skip": 0}, "max_duration_s": 600}}
    env = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    env |= {"TORCHELASTIC_RUN_ID": "j", "GLOO_SOCKET_IFNAME": "lo", "GROUP_RANK": "0", "OMP_NUM_THREADS": "1"}
    # Rank 1 is outside a run.
    ranks = [
        bench.spawn(
            sys.executable, ROOT / "tests" / "frameworks.py", env=env | {"RANK": rank, "LOCAL_RANK": rank} | own
        )
        for rank, own in (("0", {ORDER_VARIABLE: json.dumps(job)}), ("1", {}))
    ]
    first, second = ([json.loads(line) for line in rank.finish().out if line.startswith("{")] for rank in ranks)
    loops = ["before", "after", "pickled", "fit", "hook"]
    shards = [{line["loop"]: line["items"] for line in lines if "loop" in line} for lines in (first, second)]
    for loop in loops:
        assert sorted(shards[0][loop] + shards[1][loop]) == list(range(64)), loop
    assert list(dict.fromkeys(line["unit"] for line in first if "rate" in line)) == loops
    assert all(0 < line["rate"] <= 1600 for line in first if line.get("unit") in loops[:3])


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


def test_the_example_leaves_no_gloo_thread_to_abort_its_exit(bench):
    script = (
        "import pathlib, runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__');"
        "print(*(name.read_text() for name in pathlib.Path('/proc/self/task').glob('*/comm')))"
    )
    local = ("--standalone", "--local-addr=127.0.0.1", "--no-python")
    run = bench.spawn(BIN / "torchrun", *local, sys.executable, "-c", script, EXAMPLES / "train.py", "--epochs=1")
    threads = "".join(run.finish().out)
    assert (run.code, "python" in threads, "gloo" in threads) == (0, True, False)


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
