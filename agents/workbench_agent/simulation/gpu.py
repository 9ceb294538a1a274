"""One simulated GPU: its load sets its power, its power its heat, and its power limit its clock."""

import math
import uuid
from random import Random

import msgspec

from workbench.protocol.events import Device, Diagnostics, Gpu
from workbench_agent.telemetry.rounding import three_digits

MODEL = "Simulated A100-80GB"
MEMORY_BYTES = 80 * 2**30
IDLE_W = 58.0
FULL_W = 440.0  # what the heaviest load would draw with no limit
IDLE_CLOCK_MHZ, MAX_CLOCK_MHZ, CLOCK_STEP_MHZ = 210, 1410, 15
THERMAL_LAG_S = 14.0
LIMIT_W = 400.0
NVLINKS = 12
SLOWDOWN_C, HOTTEST_C, HOT_CLOCK_SHARE = 87.0, 91.0, 0.82


class Load(msgspec.Struct, frozen=True, kw_only=True):
    """What a job asks of each of its GPUs. `busy` is the share of time in kernels, `effort` the share of full power."""

    busy: float
    effort: float
    mem_bytes: int
    pcie_bytes_s: float = 0.0
    nvlink_bytes_s: float = 0.0
    network_bytes_s: float = 0.0  # of the whole node


class GpuJob(msgspec.Struct):
    """The job that holds a GPU."""

    bench: str
    job: str
    pid: int
    load: Load
    age_s: float = 0.0


class SimulatedGpu:
    """Samples and results both follow from the public attributes, so a fault is a change to one of them."""

    def __init__(self, index: int, random: Random, inlet_c: float) -> None:
        self.base_speed = random.gauss(1, 0.005)
        self.heating_c_per_w = random.gauss(0.105, 0.005)
        self.power_limit_w = LIMIT_W
        self.pcie_width = 16
        self.ecc_corrected = self.ecc_uncorrected = 0
        self.memory_share = 1.0  # of a healthy GPU's memory bandwidth
        self.nvlinks_down: tuple[int, ...] = ()
        self.remapped_uncorrected = 0
        self.remap_failed = False
        self.lost = False
        self.corrupts = False  # some of its matrix products are wrong
        self.holder: GpuJob | None = None
        identity = random.getrandbits(128)
        self.device = Device(
            gpu=index,
            uuid=f"GPU-{uuid.UUID(int=identity)}",
            model=MODEL,
            pci_bus_id=f"00000000:{0x07 + 0x0F * index:02X}:00.0",
            vbios="simulated",
            mem_total_bytes=MEMORY_BYTES,
            power_limit_w=self.power_limit_w,
            max_sm_clock_mhz=MAX_CLOCK_MHZ,
            max_pcie_gen=4,
            max_pcie_width=16,
            card_pcie_gen=4,
            card_pcie_width=16,
            pci_device_id="20b2",
            serial=f"SIM{identity % 10**10:010}",
            default_power_limit_w=LIMIT_W,
            mig=False,
        )
        self._random = random
        self._inlet_c = inlet_c + 0.8 * (index % 4)  # those at the back take in warmer air
        self._leakage = random.gauss(1, 0.015)
        self.temp_c = self._inlet_c + self.heating_c_per_w * IDLE_W
        self._energy_j = random.uniform(2e7, 9e7)
        self._power_cap_s = self._hw_thermal_s = 0.0

    @property
    def speed(self) -> float:
        """A healthy GPU's is about 1, at its power cap or not."""
        return self.base_speed * math.sqrt(self.power_limit_w / LIMIT_W) * (HOT_CLOCK_SHARE if self._too_hot else 1)

    @property
    def nvlink_share(self) -> float:
        return 1 - len(self.nvlinks_down) / NVLINKS

    @property
    def _too_hot(self) -> bool:
        return self.temp_c >= SLOWDOWN_C

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(
            gpu=self.device.gpu,
            remapped_corrected=0,
            remapped_uncorrected=self.remapped_uncorrected,
            remap_pending=False,
            remap_failed=self.remap_failed,
            recovery_action="none",
            nvlinks_up=NVLINKS - len(self.nvlinks_down),
            nvlinks_down=self.nvlinks_down,
            nvlink_errors=0,
            fabric="none",
            power_cap_s=round(self._power_cap_s, 1),
            sw_thermal_s=0.0,
            hw_thermal_s=round(self._hw_thermal_s, 1),
            power_brake_s=0.0,
        )

    def sample(self, span_s: float) -> Gpu:
        """Advances by `span_s`."""
        if self.lost:
            return Gpu(gpu=self.device.gpu, status="lost")
        holder = self.holder
        load = holder.load if holder else _NO_LOAD
        if holder:
            holder.age_s += span_s
        wobble = self._random.random() + self._random.random() - 1  # a third of the cost of gauss()
        busy = min(1.0, load.busy * (1 + 0.025 * wobble))
        power_w = (IDLE_W + (FULL_W - IDLE_W) * load.effort) * self._leakage * (1 + 0.03 * wobble)
        clock_mhz = MAX_CLOCK_MHZ if holder else IDLE_CLOCK_MHZ
        reasons: tuple[str, ...] = () if holder else ("idle",)
        if self._too_hot:
            if holder:
                clock_mhz = CLOCK_STEP_MHZ * int(clock_mhz * HOT_CLOCK_SHARE / CLOCK_STEP_MHZ)
                power_w *= HOT_CLOCK_SHARE**2
            reasons = (*reasons, "hw_slowdown", "hw_thermal")
            self._hw_thermal_s += span_s
        elif power_w > self.power_limit_w:
            # Power goes roughly with the square of the clock, since the voltage follows it.
            clock_mhz = CLOCK_STEP_MHZ * int(clock_mhz * math.sqrt(self.power_limit_w / power_w) / CLOCK_STEP_MHZ)
            power_w = self.power_limit_w * (1 - 0.01 * self._random.random())
            reasons = ("power_cap",)
            self._power_cap_s += span_s
        self._energy_j += power_w * span_s
        settled_c = min(HOTTEST_C, self._inlet_c + self.heating_c_per_w * power_w)
        self.temp_c = settled_c + (self.temp_c - settled_c) * math.exp(-span_s / THERMAL_LAG_S)
        pcie_bytes_s = load.pcie_bytes_s * (1 + 0.15 * wobble)
        nvlink_bytes_s = three_digits(load.nvlink_bytes_s * (1 + 0.02 * wobble))
        return Gpu(
            gpu=self.device.gpu,
            status="ok",
            bench=holder.bench if holder else None,
            job=holder.job if holder else None,
            util_pct=(100 * busy + 0.5) // 1,
            mem_util_pct=62 * busy * load.effort // 1,
            mem_used_bytes=load.mem_bytes,
            mem_total_bytes=MEMORY_BYTES,
            power_w=round(power_w * 10) / 10,
            power_limit_w=self.power_limit_w,
            energy_j=round(self._energy_j * 10) / 10,
            temp_c=(self.temp_c + 0.5) // 1,
            mem_temp_c=(self.temp_c + 6.5) // 1,
            sm_clock_mhz=clock_mhz,
            mem_clock_mhz=1593,
            throttle_reasons=reasons,
            ecc_corrected=self.ecc_corrected,
            ecc_uncorrected=self.ecc_uncorrected,
            pcie_gen=4 if holder else 1,
            pcie_width=self.pcie_width,
            pcie_replays=0,
            pcie_rx_bytes_s=three_digits(pcie_bytes_s),
            pcie_tx_bytes_s=three_digits(pcie_bytes_s / 8),
            nvlink_rx_bytes_s=nvlink_bytes_s,
            nvlink_tx_bytes_s=nvlink_bytes_s,
            process_ids=(holder.pid,) if holder else (),
            process_names=("python",) if holder else (),
            process_mem_bytes=(load.mem_bytes,) if holder else (),
            process_users=("simulated",) if holder else (),
            process_jobs=(None,) if holder else (),
            process_ages_s=(int(holder.age_s),) if holder else (),
        )


_NO_LOAD = Load(busy=0.0, effort=0.0, mem_bytes=0)
