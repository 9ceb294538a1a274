"""A milabench run, counted as milabench's own report counts it."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from workbench.importers.builder import EventBuilder
from workbench.importers.documents import Document, Unusable, label, mapping, number, positive, whole
from workbench.importers.milabench.data_file import Process, parse
from workbench.protocol.events import Device, Event, Gpu, Job, JobStatus, Node, Rate

NODE = "milabench"
# The keys that say what work was done. The others are paths on the machine that ran it, or differ by process.
_SETTINGS = (
    *("argv", "plan", "tags", "weight", "enabled", "voir", "max_duration", "num_machines", "model_name"),
    *("per_gpu_batch_size", "use_deepspeed", "gradient_accumulation_steps", "max_train_steps"),
)


def read_one(document: Document) -> list[Event] | None:
    # A tool that sorts keys, such as jq, moves "event" from the front.
    is_own = re.search(r'(?m)^\s*\{\s*"event"\s*:|"event"\s*:\s*"config"', document.text[:10_000])
    return read_all([document]) if is_own else None


def is_data_file(name: PurePath) -> bool:
    is_set_up = any(folder.startswith(("install", "prepare")) for folder in name.parts[:-1])
    return name.suffix == ".data" and not is_set_up


def read_all(documents: Iterable[Document]) -> list[Event] | None:
    found = [(document.name, parse(document)) for document in documents]
    if not found:
        return None
    usable = [(name, each) for name, each in found if each.config.get("name") and not each.fault()]
    if not usable:
        name, first = found[0]
        cause = first.fault() if first.config.get("name") else "it has no config event"
        raise Unusable(f"no process in it has a config, a start and an end ({name}: {cause}); import a whole run")
    usable.sort(key=lambda item: item[1].span)
    builder = EventBuilder("milabench", label(usable[0][1].config.get("run_name", "milabench")).partition(".")[0])
    gpus = _GpuIndex()
    estimated = False
    for _, process in usable:
        estimated |= any("time" not in metric for metric in process.metrics if "rate" in metric or "gpudata" in metric)
        _add(builder, process, gpus)
    builder.node(NODE, *_inventory(next((each.meta for _, each in usable if each.meta), {}), gpus))
    if estimated:
        builder.remark(
            "Times within a process are estimated from the order of its lines: milabench stored few or none."
        )
    for name, process in found:
        _report_unused(builder, PurePath(name).name, process, at=usable[-1][1].span[1])
    return builder.events()


class _GpuIndex:
    """milabench names a GPU by its index, as a number or as text, or by its UUID."""

    def __init__(self) -> None:
        self.total_bytes: dict[int, int | None] = {}
        self._named: dict[str, int] = {}

    def index(self, name: object) -> int:
        index = whole(name)
        if index is None:
            index = self._named.setdefault(str(name), len(self._named))
        self.total_bytes.setdefault(index, None)
        return index


def _add_benchmark(builder: EventBuilder, config: dict[str, Any]) -> str:
    """Add the benchmark of a process's config, and give its name."""
    bench = label(config["name"])
    settings = json.dumps(
        {"definition": PurePath(str(config.get("definition", ""))).name}
        | {key: config[key] for key in _SETTINGS if key in config}
    )
    weight = positive(config.get("weight")) or 0.0
    builder.benchmark(bench, weight=weight, enabled=config.get("enabled") is not False, config=settings)
    return bench


def _add(builder: EventBuilder, process: Process, gpus: _GpuIndex) -> None:
    config = process.config
    bench = _add_benchmark(builder, config)
    gpu = None if config.get("device") is None else gpus.index(config["device"])
    listed = config.get("devices")
    devices = (gpu,) if gpu is not None else tuple(map(gpus.index, listed if isinstance(listed, list) else ()))
    shared = mapping(config.get("plan")).get("method") == "njobs"
    ngpu = min(whole(config.get("num_machines")) or 1, 10**6) * (len(devices) if shared else 1)
    ids: dict[str, Any] = {"node": NODE, "bench": bench, "job": builder.next_job(bench)}

    rates: list[Rate] = []
    samples: list[Gpu] = []
    loss = None
    for metric, moment in zip(process.metrics, process.times(), strict=True):
        loss = number(metric["loss"]) if "loss" in metric else loss
        stated = metric.get("rate") if metric.get("task") == "train" else metric.get("train_rate")
        if (rate := number(stated)) is not None and rate >= 0:
            unit = label(metric.get("units") or "items/s")
            rates.append(Rate(time=moment, gpu=gpu, rate=rate, unit=unit, loss=loss, **ids))
        elif stated is not None:
            process.unreadable += 1
        samples += [replace(each, time=moment, **ids) for each in _samples(metric, gpu, gpus)]
    status, message = process.outcome(len(rates))
    start = Job(time=process.span[0], status="running", gpu=gpu, nodes=(NODE,), gpus=devices, ngpu=ngpu, **ids)
    counted = [replace(rate, progress=round(done / len(rates), 4)) for done, rate in enumerate(rates, 1)]
    builder.add([start, *counted, *samples, replace(start, time=process.span[1], status=status, message=message)])


def _samples(metric: dict[str, Any], own: int | None, gpus: _GpuIndex) -> Iterator[Gpu]:
    for name, reading in mapping(metric.get("gpudata")).items():
        if own is None or gpus.index(name) == own:
            reading, gpu = mapping(reading), gpus.index(name)
            memory = reading.get("memory")
            used, total = map(number, memory) if isinstance(memory, list) and len(memory) == 2 else (None, None)
            load = number(reading.get("load"))
            gpus.total_bytes[gpu] = _bytes(total)
            yield Gpu(
                gpu=gpu,
                status="ok",
                util_pct=None if load is None else round(load * 100, 6),
                mem_used_bytes=None if used == 1 else _bytes(used),  # 1 is milabench's "not known"
                mem_total_bytes=_bytes(total),
                temp_c=number(reading.get("temperature")),
                power_w=positive(reading.get("power")),
            )


def _bytes(mib: float | None) -> int | None:
    return round(mib * 2**20) if mib is not None and 0 <= mib < 2**40 else None


def _inventory(meta: dict[str, Any], gpus: _GpuIndex) -> tuple[Node, list[Device]]:
    def text(section: str, key: str) -> str | None:
        value = mapping(meta.get(section)).get(key)
        return label(value) if value else None

    listed = mapping(mapping(meta.get("accelerators")).get("gpus")).values()
    models = dict.fromkeys(label(product) for each in listed if (product := mapping(each).get("product")))
    model = ", ".join(models) or None
    node = Node(
        status="up",
        hostname=text("os", "nodename"),
        cpu_model=text("cpu", "brand"),
        cpu_count=whole(text("cpu", "count")),
        gpu_count=len(gpus.total_bytes),
        gpu_model=model,
        torch=text("pytorch", "torch"),
    )
    return node, [Device(gpu=gpu, model=model, mem_total_bytes=size) for gpu, size in gpus.total_bytes.items()]


def _report_unused(builder: EventBuilder, name: str, process: Process, at: float) -> None:
    """Record why a file, or a part of it, is not counted."""

    def end_job(bench: str, status: JobStatus, message: str) -> None:
        job = builder.next_job(bench)
        builder.add([Job(time=at, node=NODE, bench=bench, job=job, status=status, message=message, nodes=(NODE,))])

    if not process.config.get("name"):
        bench = name.removesuffix(".data")
        if skip := next((message for message in process.messages if message.startswith("Skip")), None):
            end_job(bench, "skipped", skip)
            builder.unweighed(bench)
        else:
            builder.problem(f"{name} has no config event, so it is ignored.")
    elif fault := process.fault():
        builder.problem(f"{name} is dropped, as milabench drops it: {fault}.")
        # It is no failure and adds no rate, but it keeps its weight, so that the Score is incomplete.
        end_job(_add_benchmark(builder, process.config), "cancelled", f"{name} is dropped: {fault}.")
    elif process.unreadable:
        builder.problem(f"{name}: {process.unreadable} of its lines could not be read, and no rate in them counts.")
