import statistics
import threading
from collections import Counter
from itertools import pairwise

import msgspec
import pytest

from workbench.protocol.events import AnyEvent, Collective, Gpu, Host, Job, Phase, Rate, Ticks
from workbench.protocol.jobs import JobSpec, ObservationWindows, WorkloadSpec
from workbench_agent.simulation.fleet import SimulatedFleet


class Bench:
    """A fleet on a fake clock, with each node's events stamped by it."""

    def __init__(self, nodes=1, gpus=8, seed=0):
        self.now_s = 0.0
        self.fleet = SimulatedFleet(nodes, gpus, 1.0, seed, clock=lambda: self.now_s)
        self.machines = self.fleet.machines
        self.events = [[] for _ in range(nodes)]
        for machine, events in zip(self.machines, self.events, strict=True):
            machine.open(lambda new, to=events: to.extend(msgspec.structs.replace(e, time=self.now_s) for e in new))

    def run(self, seconds):
        for _ in range(int(seconds * 8)):
            self.now_s += 1 / 8
            self.fleet.step()

    def of(self, kind, node=0, **fields):
        return [e for e in self.events[node] if type(e) is kind and all(getattr(e, k) == v for k, v in fields.items())]


def per_gpu(gpu=0, bench="resnet50", **work):
    return JobSpec(
        job=f"j{gpu}",
        bench=bench,
        work=WorkloadSpec(**{"definition": "torchvision"} | work),
        nodes=("a",),
        devices=(gpu,),
        on_cpu=False,
        gpu=gpu,
    )


def across(nodes, rank, **work):
    return JobSpec(
        job="wide",
        bench="resnet50",
        work=WorkloadSpec(**{"definition": "torchvision"} | work),
        nodes=tuple("abcd"[:nodes]),
        devices=tuple(range(8)),
        on_cpu=False,
        ngpu=8 * nodes,
        world_size=8 * nodes,
        node_rank=rank,
    )


def test_a_job_gives_its_observations_one_per_window_and_ends():
    bench = Bench()
    bench.machines[0].start(per_gpu(3, windows=ObservationWindows(interval_s=0.5, stop=5)))
    [running] = bench.of(Job)
    assert (running.status, running.job, running.gpu, running.gpus, running.nodes) == ("running", "j3", 3, (3,), ("a",))
    assert bench.machines[0].running() == ("j3",)
    bench.run(8)
    rates = bench.of(Rate, bench="resnet50", job="j3", gpu=3)
    assert [rate.time for rate in rates] == [2.5, 3, 3.5, 4, 4.5, 5]
    assert rates[-1].progress == 1 and rates[-1].loss < rates[0].loss
    assert bench.of(Phase)
    assert [job.status for job in bench.of(Job)] == ["running", "ok"]
    assert bench.machines[0].running() == ()
    assert {sample.gpu for sample in bench.of(Gpu, job="j3")} == {3}
    assert bench.of(Gpu, gpu=3)[-1].job is None
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(bench.events[0]), type=list[AnyEvent]) == bench.events[0]


def test_heat_lags_power_and_energy_is_its_integral():
    bench = Bench()
    bench.machines[0].start(per_gpu(windows=ObservationWindows(stop=60)))
    bench.run(70)
    samples = bench.of(Gpu, gpu=0)
    idle, loaded, hot, after = samples[0], samples[3], samples[60], samples[66]
    assert (idle.util_pct, idle.pcie_gen, idle.throttle_reasons, idle.process_ids) == (0, 1, ("idle",), ())
    assert loaded.util_pct > 85 and loaded.power_w > 300 and loaded.pcie_gen == 4 and loaded.process_ids
    assert idle.temp_c < loaded.temp_c < hot.temp_c - 15
    assert after.power_w < 70 and idle.temp_c + 15 < after.temp_c < hot.temp_c
    assert samples[-1].energy_j - idle.energy_j == pytest.approx(sum(s.power_w for s in samples[1:]), rel=1e-3)


def test_the_power_limit_holds_by_lowering_the_clock():
    bench = Bench()
    for gpu in range(8):
        bench.machines[0].start(per_gpu(gpu, bench=f"model-{gpu}"))
    bench.run(20)
    capped = bench.of(Gpu, throttle_reasons=("power_cap",))
    assert capped and all(sample.sm_clock_mhz < 1410 and sample.power_w > 390 for sample in capped)
    assert max(sample.power_w for sample in bench.of(Gpu)) <= 400


def mean_rates(bench):
    for machine in bench.machines:
        for gpu in range(8):
            machine.start(
                msgspec.structs.replace(per_gpu(gpu), job=f"{bench.now_s}-{bench.machines.index(machine)}-{gpu}")
            )
    bench.run(25)
    nodes = range(len(bench.machines))
    return [statistics.mean(r.rate for r in bench.of(Rate, n, gpu=gpu)[-21:]) for n in nodes for gpu in range(8)]


def test_gpus_differ_a_little_and_persistently_and_a_seed_repeats():
    bench = Bench(nodes=4)
    first, second = mean_rates(bench), mean_rates(bench)
    assert 0.003 < statistics.stdev(first) / statistics.mean(first) < 0.008
    assert first != second and statistics.correlation(first, second) > 0.8
    assert mean_rates(Bench(nodes=4)) == first
    other = mean_rates(Bench(nodes=4, seed=1))
    assert other != first and statistics.mean(other) == pytest.approx(statistics.mean(first), rel=0.01)


def test_nodes_of_one_job_end_together_and_only_the_first_measures():
    bench, alone = Bench(nodes=2), Bench()
    bench.machines[1].start(across(2, 1))
    bench.run(5)
    bench.machines[0].start(across(2, 0))
    alone.machines[0].start(per_gpu())
    bench.run(30)
    alone.run(30)
    assert (len(bench.of(Rate, 0)), len(bench.of(Rate, 1))) == (21, 0)
    assert bench.of(Job, 0, status="ok")[0].time == bench.of(Job, 1, status="ok")[0].time
    assert 14 < bench.of(Rate)[0].rate / alone.of(Rate)[0].rate < 16


def test_a_job_whose_other_nodes_are_elsewhere_still_ends():
    bench = Bench()
    bench.machines[0].start(across(2, 0))
    bench.run(40)
    assert bench.of(Job, status="ok")


def test_collectives_follow_latency_and_bandwidth_and_are_slower_across_nodes():
    rows = {}
    for nodes in (1, 2):
        bench = Bench(nodes)
        options = {"minbytes": 1024, "maxbytes": 2**30, "stepfactor": 4}
        for rank, machine in enumerate(bench.machines):
            machine.start(across(nodes, rank, definition="collectives", options=options))
        bench.run(10)
        rows[nodes] = bench.of(Collective, ranks=8 * nodes)
        assert [row.bytes for row in rows[nodes]] == [1024 * 4**n for n in range(11)]
        assert rows[nodes][1].time_us == pytest.approx(rows[nodes][0].time_us, rel=0.1)
        assert rows[nodes][-1].time_us == pytest.approx(4 * rows[nodes][-2].time_us, rel=0.1)
    assert all(near.time_us < far.time_us for near, far in zip(rows[1], rows[2], strict=True))
    assert rows[1][-1].busbw_gb_s == pytest.approx(2**30 / rows[1][-1].time_us / 1000 * 14 / 8)


def test_ticks_are_flat_until_the_gpu_is_the_limit():
    bench = Bench()
    bench.machines[0].start(per_gpu(definition="ticks", options={"batch_sizes": [16, 256, 4096]}))
    bench.run(10)
    small, medium, large = bench.of(Ticks)
    assert (small.B, medium.B, large.B) == (16, 256, 4096)
    assert medium.ticks_per_s == pytest.approx(small.ticks_per_s, rel=0.05)
    assert large.ticks_per_s < small.ticks_per_s / 2


@pytest.mark.parametrize(
    ("work", "status"), [({"max_duration_s": 4}, "timeout"), ({"definition": "ticks", "options": {"x": 1}}, "failed")]
)
def test_a_job_can_go_wrong(work, status):
    bench = Bench()
    bench.machines[0].start(per_gpu(**work))
    bench.run(30)
    assert [job.status for job in bench.of(Job)] == ["running", status]


def test_stop_and_close_give_one_outcome_each_and_then_silence():
    bench = Bench()
    machine = bench.machines[0]
    machine.start(per_gpu(0))
    machine.start(per_gpu(1))
    bench.run(4)
    for job in ("j0", "j0", "unknown"):
        machine.stop(job, "skipped", "why")
    bench.run(4)
    machine.close()
    bench.run(30)
    assert [(j.job, j.status, j.time) for j in bench.of(Job)[2:]] == [("j0", "skipped", 4), ("j1", "cancelled", 8)]
    assert bench.of(Rate, job="j0")[-1].time == 4 and bench.events[0][-1].time == 8


def test_nodes_are_spread_over_the_interval_and_skip_what_they_missed():
    bench = Bench(nodes=64, gpus=1)
    bench.now_s += 100
    bench.fleet.step()
    bench.run(3)
    times = [[host.time for host in bench.of(Host, node)] for node in range(64)]
    assert {len(each) for each in times} == {5}
    assert {later - earlier for each in times for earlier, later in pairwise(each[2:])} == {1}
    assert set(Counter(each[-1] for each in times).values()) == {8}


def test_one_thread_drives_the_fleet_until_the_last_machine_closes():
    before = set(threading.enumerate())
    fleet = SimulatedFleet(32, 2, 0.05)
    rounds = threading.Semaphore(0)
    for machine in fleet.machines:
        machine.open(lambda _, last=machine is fleet.machines[-1]: last and rounds.release())
    [thread] = set(threading.enumerate()) - before
    for machine in fleet.machines[:-1]:
        machine.close()
    assert all(rounds.acquire(timeout=20) for _ in range(5))
    fleet.machines[-1].close()
    assert not thread.is_alive()
    node, devices = fleet.machines[0].inventory()
    assert fleet.machines[0].simulated and node.gpu_count == len(devices) == 2 and "Simulated" in devices[0].model
