"""Which GPUs benchmarks may use. NVML ignores CUDA_VISIBLE_DEVICES and Slurm, so their rules are applied here."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from workbench.protocol.events import Alert, Device
from workbench_agent.telemetry.messages import Identity

VARIABLE = "CUDA_VISIBLE_DEVICES"


def mark_usable(gpus: Sequence[Identity], environ: Mapping[str, str]) -> tuple[tuple[Device, ...], list[Alert]]:
    """The devices, and what the user should know about the choice. `uuid` becomes what a worker is pinned by."""
    alerts: list[Alert] = []
    chosen = _chosen(gpus, environ, alerts) if gpus and VARIABLE in environ else _whole(gpus)
    allocated = _allocated(gpus, environ)
    devices = []
    for identity in gpus:
        device, gpu = identity.device, identity.device.gpu
        wanted = gpu in chosen and gpu in allocated
        pin = chosen[gpu] if wanted else None
        if wanted and device.mig:
            outcome = "results are those of one instance, not the whole GPU" if pin else "it has no instance to run on"
            alerts.append(Alert(code="mig", gpu=gpu, message=f"GPU {gpu} is in MIG mode: {outcome}."))
        elif wanted and not pin:
            message = f"GPU {gpu} did not give its UUID, so no benchmark runs on it: repair it and restart the agent."
            alerts.append(Alert(code="gpu_unidentified", gpu=gpu, message=message))
        devices.append(msgspec.structs.replace(device, uuid=pin or device.uuid, usable=pin is not None))
    return tuple(devices), alerts


def _pin(gpu: Identity) -> str | None:
    return next(iter(gpu.instances), None) if gpu.device.mig else gpu.device.uuid


def _whole(gpus: Sequence[Identity]) -> dict[int, str | None]:
    return {gpu.device.gpu: _pin(gpu) for gpu in gpus}


def _chosen(gpus: Sequence[Identity], environ: Mapping[str, str], alerts: list[Alert]) -> dict[int, str | None]:
    """As CUDA reads the list: it ends at the first invalid entry, and a repeated index voids it."""

    def warn(problem: str) -> None:
        alerts.append(Alert(code="visible_devices", message=f"{VARIABLE}={environ[VARIABLE]} {problem}."))

    entries = [entry.strip() for entry in environ[VARIABLE].split(",")]
    by_uuid = entries[0].startswith(("GPU-", "MIG-"))
    chosen: dict[int, str | None] = {}
    for entry in entries:
        found = _by_uuid(gpus, entry) if by_uuid else _by_index(gpus, entry)
        if found is None:
            if entry not in ("", "-1", "NoDevFiles"):  # the usual ways to say "none"
                warn(f"names no single GPU with {entry!r}, so the list ends there: see `nvidia-smi -L`")
            break
        if found[0] in chosen and not by_uuid:
            warn("repeats an index, which leaves CUDA with no GPU: name each one once")
            return {}
        chosen.setdefault(*found)
    if not by_uuid and 0 < len(chosen) < len(gpus) and not _in_bus_order(gpus, environ):
        warn(
            "is ambiguous, because CUDA numbers unlike GPUs by speed, so none is used: "
            "name them by UUID, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
        )
        return {}
    return chosen


def _in_bus_order(gpus: Sequence[Identity], environ: Mapping[str, str]) -> bool:
    """CUDA's default is fastest first, and by bus among equals. Slurm means bus order by the indices it sets."""
    alike = len({gpu.device.model for gpu in gpus} - {None}) <= 1
    return alike or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or bool(_slurm_ids(environ))


def _by_index(gpus: Sequence[Identity], entry: str) -> tuple[int, str | None] | None:
    digits = re.match(r"\+?[0-9]{1,9}", entry)
    if digits is None or int(digits[0]) >= len(gpus):
        return None
    if all(gpu.device.pci_bus_id for gpu in gpus):
        gpus = sorted(gpus, key=lambda gpu: (gpu.device.pci_bus_id or "").upper())
    gpu = gpus[int(digits[0])]
    return gpu.device.gpu, _pin(gpu)


def _by_uuid(gpus: Sequence[Identity], prefix: str) -> tuple[int, str | None] | None:
    found = [(gpu.device.gpu, _pin(gpu)) for gpu in gpus if (gpu.device.uuid or "").startswith(prefix)]
    found += [(gpu.device.gpu, uuid) for gpu in gpus for uuid in gpu.instances if uuid.startswith(prefix)]
    return found[0] if len(found) == 1 and prefix.startswith(("GPU-", "MIG-")) else None


def _slurm_ids(environ: Mapping[str, str]) -> set[int]:
    listed = environ.get("SLURM_STEP_GPUS") or environ.get("SLURM_JOB_GPUS") or ""
    return {int(entry) for entry in listed.split(",") if re.fullmatch(r"[0-9]{1,9}", entry)}


def _allocated(gpus: Sequence[Identity], environ: Mapping[str, str]) -> set[int]:
    """Slurm's ids count the whole node's GPUs, or its MIG instances.

    Where a cgroup hides the other GPUs, NVML renumbers those that remain, and all of them are ours.
    """
    ids = _slurm_ids(environ)
    if not ids or len(ids) >= len(gpus) or environ.get(VARIABLE, "").startswith(("GPU-", "MIG-")):
        return {gpu.device.gpu for gpu in gpus}
    return ids
