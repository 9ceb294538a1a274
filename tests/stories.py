"""Made-up events, for tests of what is computed from them."""

import random

from workbench.protocol.events import (
    Alert,
    Benchmark,
    Collective,
    Device,
    Gpu,
    Host,
    Job,
    Log,
    Metric,
    Node,
    Rate,
    Run,
    Ticks,
)
from workbench.state.fold import State

START = 1_800_000_000.0


def folded(events):
    state = State()
    state.apply(events)
    return state


def opening(weights, nodes=("a",)):
    return [
        Run(time=START, run="r", status="running", suite="s", nodes=tuple(nodes)),
        *(
            Benchmark(time=START, bench=name, position=index, weight=weight, enabled=True, selected=True)
            for index, (name, weight) in enumerate(weights.items())
        ),
        *(Node(time=START, node=node, status="up", boot=node, address=node) for node in nodes),
    ]


def job(bench, rates, *, gpu=0, nodes=("a",), status="ok", name="", at=START):
    common = {"bench": bench, "job": f"r/{bench}/{nodes[0]}/{gpu}{name}", "gpu": gpu}
    shape = {"nodes": tuple(nodes), "gpus": (gpu or 0,), "ngpu": len(nodes), **common}
    return [
        *(Job(time=at, node=node, status="running", seq=1, **shape) for node in nodes),
        *(Rate(time=at + 1 + index, node=nodes[0], rate=float(rate), **common) for index, rate in enumerate(rates)),
        *(Job(time=at + 1 + len(rates), node=node, status=status, seq=2, **shape) for node in nodes if status),
    ]


def metric_job(bench, metric, values, *, gpu=0, nodes=("a",), status="ok", **fields):
    events = job(bench, [], gpu=gpu, nodes=nodes, status=status)
    ids = {"node": nodes[0], "bench": bench, "job": events[0].job, "gpu": gpu}
    observed = [
        Metric(time=START + index / 100, metric=metric, value=float(value), **ids, **fields)
        for index, value in enumerate(values)
    ]
    return [*events[: len(nodes)], *observed, *events[len(nodes) :]]


def sources(seed, nodes=3, seconds=40):
    """Each source's events in its own order: the workbench's first, then one list a node."""
    rng = random.Random(seed)
    names = [f"n{index}" for index in range(nodes)]
    made = [opening({"x": 1.0, "y": 2.0}, names)]
    for node in names:
        own = []

        def say(kind, second, own=own, node=node, **fields):
            moment = max(round(START + second + rng.random(), 3), own[-1].time if own else 0)
            own.append(kind(time=moment, node=node, seq=len(own) + 1, **fields))

        say(Device, 0, gpu=0, model="[b]x")
        for second in range(seconds):
            bench = "x" if second < seconds // 2 else "y"
            ids = {"bench": bench, "job": f"r/{bench}/{node}", "gpu": 0}
            if second % (seconds // 2) == 0:
                say(Job, second, status="running", nodes=(node,), gpus=(0,), ngpu=1, **ids)
            say(Host, second, cpu_pct=rng.uniform(0, 100), core_pct=(1.5, 2.0), mem_used_bytes=rng.getrandbits(40))
            reading = {"util_pct": rng.choice([None, 0.0, 93.0]), "power_w": rng.uniform(60, 400)}
            lists = {"throttle_reasons": (), "process_names": (None, "é"), "mem_used_bytes": rng.getrandbits(35)}
            say(Gpu, second, status="ok", **reading, **lists, **ids)
            say(Rate, second, rate=rng.lognormvariate(5, 3), progress=second / seconds, **ids)
            rare = rng.random()
            if rare < 0.1:
                say(Log, second, message="\x1b[2J=1+1\n\x00", **ids)
            elif rare < 0.2:
                say(Alert, second, message=f"alert {second}")
            elif rare < 0.3:
                say(Collective, second, op="all_reduce", ranks=2, bytes=2 ** (second % 30), time_us=rng.random(), **ids)
            elif rare < 0.4:
                say(Ticks, second, B=second + 1, mode="eager", ticks_per_s=rng.random(), seconds_all=(0.1, 0.2), **ids)
            if (second + 1) % (seconds // 2) == 0:
                say(Job, second, status=rng.choice(["ok", "ok", "failed"]), nodes=(node,), gpus=(0,), ngpu=1, **ids)
        made.append(own)
    return made


def arrivals(seed, lists):
    """The sources' events in batches, as broken links would deliver them: some sources far behind others."""
    rng = random.Random(seed)
    left = [list(each) for each in lists]
    while any(left):
        batch = []
        for source in rng.sample(left, rng.randint(1, len(left))):
            count = rng.choice([1, 3, 40])
            batch += source[:count]
            del source[:count]
        if batch:
            yield batch
