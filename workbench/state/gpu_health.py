"""What a GPU's samples and diagnostics add up to, as evidence for findings. Every part is of bounded size."""

from collections.abc import Iterable

import msgspec

from workbench.protocol.events import Diagnostics, Gpu
from workbench.protocol.throttling import EARLY_CAP_MHZ, EARLY_CAP_SHARE, HARDWARE_SLOWDOWNS, LOADED_PCT, LOW_CLOCK_MHZ
from workbench.state.conditions import ConditionStats, CounterRise, add_counters, mark, mark_sample

# Display servers and the MPS daemon sit on a GPU all day, and take less than this.
HARMLESS_BYTES = 256 << 20
_SAMPLES_TO_BE_SURE = 3
_COUNTERS = ("nvlink_errors", "nvlink_recoveries", "remapped_uncorrected", "hw_thermal_s", "power_brake_s")


class GpuProcess(msgspec.Struct, array_like=True, gc=False):
    """A process on a GPU. One that outlives a benchmark is someone else's, since our workers end with theirs."""

    name: str | None
    first: float
    last: float
    came_during: str | None
    elsewhere: int = 0  # samples outside that benchmark
    shared: str | None = None  # the first benchmark that it shared the GPU with


class PowerLimit(msgspec.Struct, array_like=True, gc=False):
    watts: float
    first: float
    last: float


class GpuHealth(msgspec.Struct, array_like=True):
    samples: int = 0
    answered: int = 0  # samples with readings
    loaded: int = 0
    faults: dict[str, ConditionStats] = {}  # lost, stalled, failed_readings, ecc_uncorrected and ecc_corrected
    stalled_s: float = 0.0  # the length of the latest stall
    longest_stall_s: float = 0.0
    slowdowns: dict[str, ConditionStats] = {}  # the hardware's own throttle reasons, loaded or idle
    under_load: dict[str, ConditionStats] = {}  # "any", and each throttle reason
    held_back: dict[str, ConditionStats] = {}  # under load: "low_clock" and "early_cap"
    links: dict[str, ConditionStats] = {}  # under load, by "generation width"
    idle_widths: dict[str, ConditionStats] = {}
    replays: CounterRise = msgspec.field(default_factory=CounterRise)
    power_limit_w: float | None = None  # the last under load
    lowest_limit: PowerLimit | None = None
    corrected: tuple[int, int] | None = None  # the count at first, and now
    uncorrected: int = 0
    processes: dict[int, GpuProcess] = {}
    intruder: GpuProcess | None = None  # the earliest process that was seen not to be ours
    diagnosed: int = 0
    diagnoses: dict[str, ConditionStats] = {}  # the faults that `diagnosed_faults` names
    evidence: dict[str, Diagnostics] = {}  # for each of those, the last diagnostics that showed it
    counters: dict[str, CounterRise] = {}  # by field of the diagnostics
    most_nvlinks_up: int = 0
    nvlinks_up: dict[str, ConditionStats] = {}  # by their number

    def add(self, sample: Gpu) -> None:
        self.samples += 1
        if sample.status != "ok":
            self._add_absence(sample)
            return
        self.answered += 1
        self._add_errors(sample)
        reasons = sample.throttle_reasons or ()
        if not HARDWARE_SLOWDOWNS.isdisjoint(reasons):
            for reason in reasons:
                if reason in HARDWARE_SLOWDOWNS:
                    mark_sample(self.slowdowns, reason, sample, self.answered)
        if limit_w := sample.power_limit_w:
            if self.lowest_limit is None or limit_w < self.lowest_limit.watts:
                self.lowest_limit = PowerLimit(limit_w, sample.time, sample.time)
            elif limit_w == self.lowest_limit.watts:
                self.lowest_limit.last = sample.time
        # A throttled GPU is still busy, so utilization tells load from idleness whatever its clock.
        if (sample.util_pct or 0) >= LOADED_PCT:
            self.loaded += 1
            self.power_limit_w = limit_w
            for reason in ("any", *reasons):
                mark_sample(self.under_load, reason, sample, self.loaded)
            # Utilization covers the last second, so it can be high when the GPU is already idle and its link slow.
            if "idle" not in reasons:
                if sample.pcie_gen and sample.pcie_width:
                    mark(self.links, f"{sample.pcie_gen} {sample.pcie_width}", sample.time, self.loaded)
                if 0 < (sample.sm_clock_mhz or 0) < EARLY_CAP_MHZ:
                    self._add_slow_clock(sample)
        elif sample.pcie_width:
            mark(self.idle_widths, str(sample.pcie_width), sample.time, self.answered - self.loaded)
        if sample.process_ids is not None and (sample.process_ids or self.processes):
            listed = zip(sample.process_ids, sample.process_names or (), sample.process_mem_bytes or (), strict=False)
            self.add_processes(listed, sample.bench, sample.time, sample.time, 1)

    def count_steady(self, latest: Gpu, samples: int, loaded: int) -> None:
        """Counts further samples, up to `latest`, with the error counts and the power limit of the one before them."""
        self.samples += samples
        self.answered += samples
        self.loaded += loaded
        if loaded:
            self.power_limit_w = latest.power_limit_w
        if self.lowest_limit and latest.power_limit_w == self.lowest_limit.watts:
            self.lowest_limit.last = latest.time

    def add_diagnostics(self, event: Diagnostics, since: float, readings: int) -> None:
        """`event` is the last of `readings` in a row, from `since` on, that show the same faults and counts."""
        if event.nvlinks_up is not None:
            self.most_nvlinks_up = max(self.most_nvlinks_up, event.nvlinks_up)
            mark(self.nvlinks_up, str(event.nvlinks_up), since, self.diagnosed + 1, readings, event.time)
        for fault in diagnosed_faults(event):
            mark(self.diagnoses, fault, since, self.diagnosed + 1, readings, event.time)
            self.evidence[fault] = event
        self.diagnosed += readings
        add_counters(self.counters, event, _COUNTERS, since, readings)

    def still_shows(self, fault: str) -> bool:
        """Whether the latest diagnostics have this fault."""
        return fault in self.diagnoses and self.diagnoses[fault].held_at(self.diagnosed)

    def _add_absence(self, sample: Gpu) -> None:
        stats = mark(self.faults, sample.status, sample.time, self.samples)
        if stats and sample.status == "stalled":
            self.stalled_s = max(sample.stalled_s or 0.0, sample.time - stats.streak_start)
            self.longest_stall_s = max(self.longest_stall_s, self.stalled_s)

    def _add_slow_clock(self, sample: Gpu) -> None:
        if (sample.sm_clock_mhz or 0) < LOW_CLOCK_MHZ:
            mark_sample(self.held_back, "low_clock", sample, self.loaded)
        draws_little = sample.power_w is not None and sample.power_w < EARLY_CAP_SHARE * (sample.power_limit_w or 0)
        if draws_little and "power_cap" in (sample.throttle_reasons or ()):
            mark_sample(self.held_back, "early_cap", sample, self.loaded)

    def _add_errors(self, sample: Gpu) -> None:
        if sample.failed_readings:
            mark(self.faults, "failed_readings", sample.time, self.samples)
        if sample.ecc_uncorrected:
            self.uncorrected = max(self.uncorrected, sample.ecc_uncorrected)
            mark(self.faults, "ecc_uncorrected", sample.time, self.samples)
        if (corrected := sample.ecc_corrected) is not None:
            if self.corrected is None:
                self.corrected = corrected, corrected
            elif corrected != self.corrected[1]:
                if corrected > self.corrected[1]:
                    mark(self.faults, "ecc_corrected", sample.time, self.samples)
                self.corrected = min(corrected, self.corrected[0]), corrected
        if sample.pcie_replays != self.replays.value:
            self.replays.add(sample.pcie_replays, sample.time)

    def add_processes(
        self,
        listed: Iterable[tuple[int, str | None, int | None]],
        bench: str | None,
        first: float,
        last: float,
        samples: int,
    ) -> None:
        """The processes' ids, names and memory, in `samples` in a row that were taken during `bench`."""
        present = {}
        for pid, name, used in listed:
            if used is not None and used < HARMLESS_BYTES:
                continue
            process = present[pid] = self.processes.get(pid) or GpuProcess(name, first, first, bench)
            process.last = last
            if bench != process.came_during:
                process.elsewhere += samples
                process.shared = process.shared or process.came_during or bench
                is_earliest = self.intruder is None or process.first <= self.intruder.first
                if process.elsewhere >= _SAMPLES_TO_BE_SURE and is_earliest:
                    self.intruder = msgspec.structs.replace(process)
        self.processes = present


def diagnosed_faults(event: Diagnostics) -> list[str]:
    shown = {
        "remap_failed": event.remap_failed,
        "remap_pending": event.remap_pending,
        "retirement_pending": event.retirement_pending,
        "recovery": event.recovery_action not in (None, "none"),
        "nvlinks_down": event.nvlinks_down,
        "fabric": event.fabric not in (None, "none", "ok"),
    }
    return [fault for fault, present in shown.items() if present]
