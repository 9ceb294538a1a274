"""What a GPU's samples add up to, as evidence for findings. Every part is of bounded size."""

import msgspec

from workbench.protocol.events import Gpu

LOADED_PCT = 50
_MOST_KINDS = 32
# Display servers and the MPS daemon sit on a GPU all day, and take less than this.
_HARMLESS_BYTES = 256 << 20
_SAMPLES_TO_BE_SURE = 3


class ConditionStats(msgspec.Struct, array_like=True, gc=False):
    """The samples in which something was so. `turn` numbers the samples, to tell which follow each other."""

    first: float
    last: float
    count: int = 0
    turn: int = -1
    streak: int = 0
    longest: int = 0
    temp_c: float | None = None  # the highest
    clock_sum_mhz: int = 0

    @property
    def clock_mhz(self) -> float:
        return self.clock_sum_mhz / self.count


def mark(spells: dict[str, ConditionStats], name: str, sample: Gpu, turn: int) -> None:
    if (spell := spells.get(name)) is None:
        if len(spells) >= _MOST_KINDS:
            return
        spell = spells[name] = ConditionStats(sample.time, sample.time)
    spell.streak = spell.streak + 1 if turn == spell.turn + 1 else 1
    if spell.streak > spell.longest:
        spell.longest = spell.streak
    spell.turn, spell.last = turn, sample.time
    spell.count += 1
    if (clock_mhz := sample.sm_clock_mhz) and abs(clock_mhz) < 1 << 20:
        spell.clock_sum_mhz += clock_mhz
    if (temp_c := sample.temp_c) is not None and (spell.temp_c is None or temp_c > spell.temp_c):
        spell.temp_c = temp_c


class GpuProcess(msgspec.Struct, array_like=True, gc=False):
    """A process on a GPU. Ours never outlive their benchmark, so one that does is not ours, whatever its id."""

    name: str | None
    first: float
    last: float
    came_during: str | None
    elsewhere: int = 0  # samples outside that benchmark
    shared: str | None = None  # the first benchmark that it shared the GPU with


class GpuHealth(msgspec.Struct, array_like=True):
    samples: int = 0
    loaded: int = 0
    faults: dict[str, ConditionStats] = {}  # lost, stalled, ecc_uncorrected and ecc_corrected
    under_load: dict[str, ConditionStats] = {}  # "any", and each throttle reason
    links: dict[str, ConditionStats] = {}  # under load, by "generation width"
    power_limit_w: float | None = None  # the last under load
    corrected: tuple[int, int] | None = None  # the count at first, and now
    uncorrected: int = 0
    visitors: dict[int, GpuProcess] = {}
    intruder: GpuProcess | None = None

    def add(self, sample: Gpu) -> None:
        self.samples += 1
        if sample.status != "ok":
            mark(self.faults, sample.status, sample, self.samples)
            return
        if sample.ecc_uncorrected:
            self.uncorrected = max(self.uncorrected, sample.ecc_uncorrected)
            mark(self.faults, "ecc_uncorrected", sample, self.samples)
        if (count := sample.ecc_corrected) is not None and (self.corrected is None or count != self.corrected[1]):
            if self.corrected and count > self.corrected[1]:
                mark(self.faults, "ecc_corrected", sample, self.samples)
            self.corrected = min(count, self.corrected[0]) if self.corrected else count, count
        # A throttled GPU is still busy, so utilization tells load from idleness whatever its clock.
        if (sample.util_pct or 0) >= LOADED_PCT:
            self.loaded += 1
            self.power_limit_w = sample.power_limit_w
            for reason in ("any", *(sample.throttle_reasons or ())):
                mark(self.under_load, reason, sample, self.loaded)
            if sample.pcie_gen and sample.pcie_width:
                mark(self.links, f"{sample.pcie_gen} {sample.pcie_width}", sample, self.loaded)
        if sample.process_ids is not None and (sample.process_ids or self.visitors):
            self._watch_processes(sample)

    def _watch_processes(self, sample: Gpu) -> None:
        present = {}
        lists = sample.process_ids or (), sample.process_names or (), sample.process_mem_bytes or ()
        for pid, name, used in zip(*lists, strict=False):
            if used is not None and used < _HARMLESS_BYTES:
                continue
            visitor = present[pid] = self.visitors.get(pid) or GpuProcess(name, sample.time, sample.time, sample.bench)
            visitor.last = sample.time
            if sample.bench != visitor.came_during:
                visitor.elsewhere += 1
                visitor.shared = visitor.shared or visitor.came_during or sample.bench
                first = self.intruder is None or self.intruder.first == visitor.first
                if visitor.elsewhere >= _SAMPLES_TO_BE_SURE and first:
                    self.intruder = msgspec.structs.replace(visitor)
        self.visitors = present
