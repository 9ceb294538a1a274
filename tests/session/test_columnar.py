"""Folding a recording as columns gives, to the last bit, the state that folding its events gives."""

import random
from itertools import chain, islice, pairwise

import msgspec
import pytest
from msgspec import inspect
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.harness import ROOT
from tests.job_stories import night, owned_by
from tests.stories import START, folded, sources
from workbench.analysis.report import build_report
from workbench.protocol.events import Diagnostics, Event, Gpu, Host, HostPart, Job, Metric, Phase, Port, Rate
from workbench.recording.blocks import blocks_of
from workbench.recording.parquet import write_parquet
from workbench.recording.rows import Rows
from workbench.scheduler.run_plan import plan_run
from workbench.session.columnar import groups
from workbench.session.columnar.fold import apply_rows
from workbench.state.fold import State
from workbench.suite.loading import load_suite

GIB = 2**30
PLAIN_VALUES = {
    inspect.NoneType: [None],
    inspect.BoolType: [False, True],
    inspect.IntType: [0, 1, 16, 2000],
    inspect.FloatType: [0.0, 2.5, 60.0, 99.0],
    inspect.StrType: ["a", "hw_thermal"],
}
PROCESSES = [
    {},
    {"process_ids": (), "process_names": (), "process_mem_bytes": ()},
    *(
        {
            "process_ids": (7, 9)[: len(sizes)],
            "process_names": ("python", None)[: len(sizes)],
            "process_mem_bytes": sizes,
            "process_users": ("ann", "bo")[: len(sizes)],
            "process_jobs": (job, "8")[: len(sizes)],
            "process_ages_s": (5, 6)[: len(sizes)],
        }
        for sizes in ((GIB,), (1,), (None,), (GIB, 2 * GIB), (2 * GIB, GIB), (1, None))
        for job in (None, "41")
    ),
]
# What each field may be, and how likely it is to change from one reading to the next.
GPU_FIELDS = {
    "status": (["ok"] * 6 + ["lost", "stalled"], 0.002),
    "util_pct": ([None, 0.0, 12.5, 50.0, 99.1], 0.3),
    "throttle_reasons": ([None, (), ("idle",), ("power_cap",), ("sw_thermal", "power_cap")], 0.3),
    "slowdown": ([()] * 6 + [("hw_thermal", "hw_slowdown")], 0.002),
    "power_limit_w": ([None, 300.0, 400.0], 0.002),
    "ecc_corrected": ([None, 0, 5], 0.002),
    "ecc_uncorrected": ([None, 0, 0, 0, 1], 0.002),
    "pcie_replays": ([None, 3, 8], 0.002),
    "pcie_gen": ([None, 1, 4], 0.1),
    "pcie_width": ([None, 0, 4, 16], 0.1),
    "idle_width": ([None, 0, 8, 16], 0.002),
    "sm_clock_mhz": ([None, 0, 1200, 1410, 2**40], 0.5),
    "slow_clock": ([None] * 8 + [210, 900], 0.002),
    "failed_readings": ([None] * 8 + [(), ("temp_c",)], 0.002),
    "temp_c": ([None, 40.0, 71.5, 90.0], 0.5),
    "mem_total_bytes": ([None, 0, 80 * GIB], 0.1),
    "mem_util_pct": ([None, -1.0, 0.0, 33.5, 1e9], 0.3),
    "mem_used_bytes": ([None, 12345678901, 3 * GIB], 0.3),
    "processes": (PROCESSES, 0.1),
}
DIAGNOSTICS_FIELDS = {
    "remap_pending": ([None, False, True], 0.1),
    "nvlinks_down": ([None, (), (3,)], 0.1),
    "nvlinks_up": ([None, 0, 12, 18], 0.1),
    "remapped_uncorrected": ([None, 0, 3], 0.1),
    "nvlink_errors": ([None, 0, 4, 9], 0.1),
    "hw_thermal_s": ([0.0, 2.5], 0.1),
    "power_cap_s": ([0.0, 1.0, 2.0], 1),
}
PORT_FIELDS = {
    "status": (["up", "down", "unknown"], 0.1),
    "link_gbit": ([None, 200.0, 400.0], 0.1),
    "link_downed": ([None, 0, 2], 0.1),
    "rx_bytes_s": ([None, *map(float, range(99))], 1),
}
MOUNT_FIELDS = {
    "state": (["ok"] * 4 + [None, "silent"], 0.1),
    "free_bytes": ([None, 5, 9, 2 * GIB, 3 * GIB], 0.5),
    "free_inodes": ([None, 5, 5000, 6000], 0.5),
}
DIMM_FIELDS = {"errors_uncorrected": ([None, 0, 1, 2], 0.1), "errors_rising": ([None, 5, 50], 0.1)}


def drifting(rng, fields):
    values = {name: rng.choice(choices) for name, (choices, _) in fields.items()}
    while True:
        values |= {name: rng.choice(choices) for name, (choices, chance) in fields.items() if rng.random() < chance}
        yield dict(values)


def one_gpu(rng, node, gpu):
    samples, diagnostics, ports = (drifting(rng, each) for each in (GPU_FIELDS, DIAGNOSTICS_FIELDS, PORT_FIELDS))
    mounts, dimms = drifting(rng, MOUNT_FIELDS), drifting(rng, DIMM_FIELDS)
    ids, energy_j, with_metrics = {}, 0.0, False
    for second in range(260):
        if rng.random() < 0.02:
            if ids:
                yield second, Job(status="ok", gpu=gpu, **ids)
            # A job is a node's, so that both its GPUs may count in it.
            ids = rng.choice([{}, {"bench": rng.choice("xy"), "job": f"r/{node}/{second // 60}"}])
            with_metrics = rng.random() < 0.3
            if ids:
                yield second, Job(status="running", gpu=gpu, **ids)
        energy_j = 0.0 if rng.random() < 0.05 else energy_j + rng.uniform(0, 400)
        fields = next(samples)
        idle_width, slowdown = fields.pop("idle_width"), fields.pop("slowdown")
        fields["pcie_width"] = fields["pcie_width"] if (fields["util_pct"] or 0) >= 50 else idle_width
        fields["sm_clock_mhz"] = fields.pop("slow_clock") or fields["sm_clock_mhz"]
        fields["throttle_reasons"] = slowdown or fields["throttle_reasons"]
        varying = {"energy_j": rng.choice([energy_j] * 5 + [None]), "power_w": rng.choice([None, rng.uniform(60, 400)])}
        yield second, Gpu(gpu=gpu, **fields.pop("processes"), **fields, **varying, **ids)
        yield second, Host(cpu_pct=rng.choice([None, rng.random()]), net_rx_bytes_s=rng.uniform(0, 3e11))
        if second % 3 == 0:
            yield second, Diagnostics(gpu=gpu, **next(diagnostics))
            yield second, Port(port=f"mlx5_{gpu}:1", **next(ports))
            yield second, HostPart(part=str(gpu), role="mount", total_bytes=2**40, total_inodes=2**20, **next(mounts))
            yield second, HostPart(part=str(gpu), role="dimm", **next(dimms))
        progress = rng.choice([None, rng.random()])
        if ids and rng.random() < 0.2:
            yield second, Phase(message=str(second), **ids)
        elif ids and with_metrics and rng.random() < 0.3:
            yield second, Metric(metric="m", value=rng.random(), progress=progress, **ids)
        elif ids and rng.random() < 0.8:
            yield second, Rate(rate=rng.lognormvariate(5, 2), progress=progress, **ids)


def assert_equal_in_any_pieces(path, rng):
    whole = Rows.of_file(path)
    expected = folded(whole.load())
    for pieces in (1, 5):
        cuts, state = [0, *sorted(rng.sample(range(1, whole.stop), pieces - 1)), whole.stop], State()
        for start, stop in pairwise(cuts):
            list(apply_rows(state, whole.between(start, stop), charts=True))
        for name in State.__struct_fields__:
            assert comparable(getattr(state, name)) == comparable(getattr(expected, name)), name
        assert build_report(state) == build_report(expected)


def comparable(value):
    return msgspec.to_builtins(value) if not isinstance(value, dict) else {k: comparable(v) for k, v in value.items()}


def recorded(events, path):
    write_parquet(blocks_of(sorted(events, key=lambda event: event.time)), path)
    return path


@pytest.mark.parametrize("seed", range(12))
def test_with_readings_that_drift_through_every_case(tmp_path, monkeypatch, seed):
    if seed % 2:  # as in a large recording, whose GPUs are summed a few at a time
        monkeypatch.setattr(groups, "_ROWS_AT_ONCE", 70)
    rng = random.Random(seed)
    events = [
        replace(event, node=node, time=round(START + second + 0.001 * gpu + 0.137 * len(node), 3))
        for node in ("a", "bb", "ccc")
        for gpu in range(2)
        for second, event in one_gpu(rng, node, gpu)
    ]
    assert_equal_in_any_pieces(recorded(events, tmp_path / "x.parquet"), rng)


def values_of(kind):
    match kind:
        case inspect.UnionType():
            return [value for each in kind.types for value in values_of(each)]
        case inspect.LiteralType():
            return list(kind.values)
        case inspect.VarTupleType():
            return [(), *((value,) for value in values_of(kind.item_type))]
    return PLAIN_VALUES[type(kind)]


@pytest.mark.parametrize("seed", range(4))
def test_with_every_field_that_a_reading_has(tmp_path, seed):
    """The fields come from the events themselves, so a condition on a new one cannot be left out of the columns."""
    rng, events = random.Random(seed), []
    identities = {Gpu: {"gpu": 0}, Host: {}, Diagnostics: {"gpu": 0}, Port: {"port": "p:1"}, HostPart: {"part": "p"}}
    for kind, identity in identities.items():
        fixed = {*Event.__struct_fields__, *identity, "bench", "job"}
        fields = {
            field.name: (values_of(field.type), rng.choice([0.01, 0.1, 0.5]))
            for field in inspect.type_info(kind).fields
            if field.name not in fixed and not field.name.startswith("process_")
        }
        readings = islice(drifting(rng, fields), 300)
        events += [kind(time=START + second, node="a", **identity, **each) for second, each in enumerate(readings)]
    assert_equal_in_any_pieces(recorded(events, tmp_path / "x.parquet"), rng)


def test_with_jobs_that_outgrow_their_buckets(tmp_path):
    """Each of a day's jobs is sampled at uneven times, and the earlier ones lose detail to make room."""
    rng = random.Random(0)
    events = night(100_000, lambda rank, second: owned_by(str(second // 47_000), "ana"), nodes=1, gpus=1, every=10)
    kept = [event for event in events if event.kind not in ("gpu", "host") or rng.random() < 0.6]
    assert_equal_in_any_pieces(recorded(kept, tmp_path / "x.parquet"), rng)


def test_with_every_kind_of_result(tmp_path):
    assert_equal_in_any_pieces(recorded(chain(*sources(3)), tmp_path / "x.parquet"), random.Random(0))


def test_with_a_faulty_fleet_under_acceptance(tmp_path):
    class Keeping(State):
        def apply(self, new):
            events.extend(new := list(new))
            super().apply(new)

    events, faults = [], ("thermal@sim-1:1", "lost@sim-2:2", "port@sim-3:0", "power@sim-4")
    simulate(4, *faults, seconds=300, state=Keeping(), plan=plan_run(load_suite("accept")))
    assert_equal_in_any_pieces(recorded(events, tmp_path / "x.parquet"), random.Random(0))


@pytest.mark.parametrize("path", sorted(ROOT.glob("recordings/sample-*.parquet")), ids=lambda path: path.stem)
def test_with_a_released_recording(path):
    assert_equal_in_any_pieces(path, random.Random(0))
