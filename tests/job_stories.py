"""Made-up nights of other people's training jobs on H100s."""

import random

from tests.stories import START
from workbench.protocol.events import Device, Gpu, Host, Node

GIB = 2**30
IDLE = {"util_pct": 0.0, "mem_util_pct": 0.0, "power_w": 115.0, "sm_clock_mhz": 345}
SPINNING = {"util_pct": 100.0, "mem_util_pct": 0.0, "power_w": 135.0, "sm_clock_mhz": 1980}
STARVED = {"util_pct": 22.0, "mem_util_pct": 9.0, "power_w": 210.0}
NO_PROCESS = IDLE | dict.fromkeys(
    ("process_ids", "process_names", "process_users", "process_jobs", "process_mem_bytes", "process_ages_s"), ()
)


def unchanged(*_):
    return {}


def owned_by(job, user):
    return {"process_jobs": (job,), "process_users": (user,)}


def night(seconds, change=unchanged, host=unchanged, *, nodes=2, gpus=4, every=1, seed=0, start=START):
    """Ana's job 4711 on every GPU, in time order. `change(rank, second)` and `host(node, second)` change readings."""
    rng, events = random.Random(seed), []
    for node in range(nodes):
        place = {"time": start, "node": f"gpu-{node + 1}", "simulated": True}
        events.append(Node(status="up", boot="b", gpu_count=gpus, gpu_model="H100 80GB HBM3", **place))
        events += [Device(gpu=gpu, model="NVIDIA H100 80GB HBM3", **place) for gpu in range(gpus)]
    phases = sorted(round(rng.random() * 0.9, 3) for _ in range(nodes))
    for second in range(0, seconds, every):
        for node, phase in enumerate(phases):
            place = {"time": round(start + second + phase, 3), "node": f"gpu-{node + 1}", "simulated": True}
            events.append(Host(**_host(rng) | host(node, second), **place))
            for gpu in range(gpus):
                readings = _gpu(rng, gpu, second) | change(gpus * node + gpu, second)
                events.append(Gpu(gpu=gpu, status="ok", **readings, **place))
    return events


def _host(rng):
    return {
        "cpu_pct": round(rng.uniform(22, 38), 1),
        "io_wait_pct": round(rng.uniform(0, 1), 1),
        "mem_used_bytes": 300 * GIB,
        "mem_total_bytes": 1024 * GIB,
        "net_rx_bytes_s": rng.randrange(200, 400) * 1e6,
        "rdma_rx_bytes_s": rng.randrange(30, 50) * 1e9,
        "disk_read_bytes_s": 0.0,
    }


def _gpu(rng, gpu, second):
    return {
        "util_pct": float(rng.randrange(94, 101)),
        "mem_util_pct": float(rng.randrange(35, 55)),
        "power_w": float(rng.randrange(560, 690)),
        "power_limit_w": 700.0,
        "temp_c": 66.0,
        "sm_clock_mhz": 15 * rng.randrange(112, 124),
        "throttle_reasons": (),
        "mem_used_bytes": 68 * GIB,
        "mem_total_bytes": 80 * GIB,
        "process_ids": (5000 + gpu,),
        "process_names": ("python",),
        "process_users": ("ana",),
        "process_jobs": ("4711",),
        "process_mem_bytes": (67 * GIB,),
        "process_ages_s": (second,),
    }


def bad_night(hours=8, every=1, gpus=8):
    """Job 4711 on two nodes waits for storage in the third eighth of it, and gpu-2 GPU 1 overheats in the sixth.

    On gpu-3, Bo's job 4712 hangs near the end of the first half, and then a pod of Cy's uses two GPUs lightly.
    """
    part = hours * 3600 // 8

    def change(rank, second):
        if rank < 2 * gpus:
            if rank == gpus + 1 and 5 * part <= second < 5.3 * part:
                return {"temp_c": 92.0, "sm_clock_mhz": 1200, "power_w": 420.0, "throttle_reasons": ("hw_thermal",)}
            return STARVED if 2 * part <= second < 3 * part else IDLE if second % part > part - 40 else {}
        if second < 4 * part:
            return owned_by("4712", "bo") | (SPINNING if second > 3.4 * part else {})
        return owned_by("notebook-0", "cy") | STARVED if rank % gpus < 2 else NO_PROCESS | {"mem_used_bytes": 0}

    def host(node, second):
        return {"io_wait_pct": 34.0, "net_rx_bytes_s": 4e7} if node < 2 and 2 * part <= second < 3 * part else {}

    return night(8 * part, change, host, nodes=3, gpus=gpus, every=every, start=START - 5 * 3600)
