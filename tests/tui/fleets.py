"""Made-up fleets for the screens' tests."""

import math

from msgspec.structs import replace

from tests.stories import START, job, metric_job, opening
from workbench.protocol.events import Device, Gpu, Host, Node

GIB = 2**30
HOT = {"temp_c": 93.0, "throttle_reasons": ("hw_thermal",), "sm_clock_mhz": 700}


def fleet(nodes, **odd_one):
    """One sample of each GPU. GPU 5 of n37 has the readings of `odd_one`."""
    return [
        event
        for node in range(1, nodes + 1)
        for gpu in range(8)
        for place in [{"time": START, "node": f"n{node}", "gpu": gpu, "simulated": True}]
        for reading in [
            {"status": "ok", "util_pct": 90.0, "temp_c": 60.0} | (odd_one if (node, gpu) == (37, 5) else {})
        ]
        for event in (Device(model="Big GPU", **place), Gpu(power_w=321.0, **reading, **place))
    ]


def watch(nodes=1, seconds=60, hot_from=None):
    """Ana has GPUs 0 to 3 of each node, and Bo has 4 and 5. From `hot_from`, GPU 5 of n1 overheats."""
    events = []
    for node in (f"n{number}" for number in range(1, nodes + 1)):
        place = {"time": START, "node": node, "simulated": True}
        events.append(Node(status="up", boot=node, gpu_count=8, gpu_model="H100 80GB HBM3", **place))
        events += [Device(gpu=gpu, model="NVIDIA H100 80GB HBM3", serial=f"S{gpu}", **place) for gpu in range(8)]
        for second in range(seconds):
            place = {**place, "time": START + second}
            events.append(Host(cpu_pct=20.0, mem_used_bytes=90 * GIB, mem_total_bytes=1024 * GIB, **place))
            for gpu in range(8):
                is_hot = (node, gpu) == ("n1", 5) and hot_from is not None and second >= hot_from
                events.append(Gpu(gpu=gpu, status="ok", **_readings(gpu, second) | (HOT if is_hot else {}), **place))
    return sorted(events, key=lambda event: event.time)


def _readings(gpu, second):
    idle = {"power_limit_w": 700.0, "mem_total_bytes": 80 * GIB, "sm_clock_mhz": 1980, "throttle_reasons": ()}
    if gpu > 5:
        return idle | {"util_pct": 0.0, "power_w": 70.0, "temp_c": 31.0, "mem_used_bytes": 0, "process_ids": ()}
    user, name, job, held, age_s = ("ana", "python", "4711", 60, 7500) if gpu < 4 else ("bo", "vllm", "982", 71, 300)
    load = round(80 + 18 * math.sin(second / 4))
    return idle | {
        "util_pct": float(load),
        "power_w": 6.0 * load,
        "temp_c": 62.0,
        "mem_used_bytes": held * GIB,
        "process_ids": (5000 + gpu,),
        "process_names": (name,),
        "process_users": (user,),
        "process_jobs": (job,),
        "process_mem_bytes": (held * GIB,),
        "process_ages_s": (age_s + second,),
    }


def delivery(nodes=8):
    """The accept suite on A100s, with `serve` still to come. Four nodes have a fault.

    n2:5 copies memory at 60%, n3:2 computes wrongly, n4:0 has failed its jobs, and n5:1 is a little slow.
    """
    names = [f"n{number}" for number in range(1, nodes + 1)]
    tests = {"gemm": "gemm", "memory": "memory", "bert": "huggingface", "serve": None}
    events = [
        replace(event, purpose="accept", suite="accept") if event.kind == "run" else event
        for event in opening(dict.fromkeys(tests, 0.0), names)
    ]
    events = [replace(event, definition=tests[event.bench]) if event.kind == "benchmark" else event for event in events]
    for number, node in enumerate(names):
        for gpu in range(8):
            events.append(Device(time=START, node=node, gpu=gpu, model="NVIDIA A100-SXM4-80GB", pci_device_id="20b2"))
            speed = 1 + ((number * 8 + gpu) * 7 % 11 - 5) / 500
            ids = {"gpu": gpu, "nodes": (node,)}
            if (node, gpu) == ("n4", 0):
                events += _later(0, job("gemm", [], status="failed", **ids))
                continue
            tflops = 261 * speed * (0.93 if (node, gpu) == ("n5", 1) else 1)
            gb_s = 1610 * speed * (0.6 if (node, gpu) == ("n2", 5) else 1)
            wrong = 2 if (node, gpu) == ("n3", 2) else 0
            events += _later(0, metric_job("gemm", "gemm_tflops", [tflops] * 9, unit="TFLOP/s", dtype="bf16", **ids))
            memory = metric_job("memory", "memory_gb_s", [gb_s] * 9, unit="GB/s", **ids)
            checked = replace(memory[1], metric="wrong_results", value=wrong, unit="results", higher_is_better=False)
            events += _later(10, [*memory[:-1], checked, memory[-1]])
            events += _later(20, job("bert", [1200 * speed] * 9, **ids))
    return sorted((replace(event, simulated=True) for event in events), key=lambda event: event.time)


def _later(seconds, events):
    """A job of full size that starts so much later, with an event each second."""
    return [
        replace(event, time=START + seconds + min(index, 9), **({"config": "{}"} if event.kind == "job" else {}))
        for index, event in enumerate(events)
    ]
