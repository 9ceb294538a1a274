"""What the options of every workload are made of.

A field `batch_size` is the flag `--batch-size`. A type's description completes "must be ..." in an error.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar, get_args

import msgspec
from msgspec import UNSET, UnsetType

from workbench.protocol.jobs import ObservationWindows

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=2**31, description="a whole number of 1 or more")]
Counts: TypeAlias = Annotated[
    tuple[Count, ...], msgspec.Meta(min_length=1, description="whole numbers of 1 or more, such as 64,256")
]
Whole: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31, description="a whole number of 0 or more")]
Integer: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31, description="a whole number")]
Words: TypeAlias = Annotated[tuple[str, ...], msgspec.Meta(description="one or more words")]
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e9, description="a number above 0")]
Bytes: TypeAlias = Annotated[int, msgspec.Meta(ge=4, le=2**40, description="a size from 4 bytes to 1024G, such as 16M")]
Precision: TypeAlias = Literal["fp32", "fp16", "tf32", "tf32-fp16", "bf16", "tf32-bf16"]

_LEAST_OF_16_GIB = 14.5 * 2**30  # a T4 with ECC on shows 15 GiB

Value = TypeVar("Value")
_NEUTRAL = "does not change the work"
# An option that leaves a step's work as it is, so results that differ in it are comparable. Any other changes the work.
Neutral: TypeAlias = Annotated[Value, _NEUTRAL]

Component: TypeAlias = Literal["compute", "memory", "pcie", "nvlink", "network", "storage"]


@dataclass(frozen=True)
class MetricSpec:
    """A metric that a workload reports."""

    name: str
    unit: str
    component: Component | None = None  # what it tests; with none, it is not judged against peers
    higher_is_better: bool = True
    # What a healthy simulated A100 gives, by labels such as "dtype=bf16", or by "". Without one it is not simulated.
    simulated: Mapping[str, float] = field(default_factory=dict)
    steady: bool = False  # a fall over time is a fault, even on every device at once
    running_total: bool = False  # each observation is the count so far, so the last one is the result
    words: str | None = None  # what a comparison's row calls it
    compared: bool = True  # false for what describes the run and is no speed, so that no gate trips on it


WRONG_RESULTS = MetricSpec("wrong_results", "results", higher_is_better=False, simulated={"": 0}, running_total=True)


def value_type(annotation: Any) -> Any:
    """An option's type without `Neutral`."""
    if _NEUTRAL not in get_args(annotation):
        return annotation
    inner = tuple(each for each in get_args(annotation) if each != _NEUTRAL)
    return Annotated[inner] if len(inner) > 1 else inner[0]


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    aliases: ClassVar[Mapping[str, str]] = {}  # other flags for a field
    ignored: ClassVar[tuple[str, ...]] = ()  # the original's options for what we do not have, such as a data folder
    overridden_by: ClassVar[Mapping[str, str]] = {}  # a field that is dropped when another is given too
    gives_rate: ClassVar[bool] = True  # only a rate can count in the Score
    host_bound: ClassVar[bool] = False  # launching its kernels can take longer than running them
    metrics: ClassVar[tuple[MetricSpec, ...]] = ()

    @classmethod
    def changes_work(cls, option: str) -> bool:
        fields = msgspec.structs.fields(cls)
        return not any(each.name == option and _NEUTRAL in get_args(each.type) for each in fields)

    def writes_in(self) -> str | None:
        """The folder in which the job gets a folder of its own, if it needs one."""
        return None

    def preloads(self) -> tuple[str, ...]:
        """The modules that a fork server imports once for all jobs. Every optimizer of torch imports Dynamo."""
        return ("torch", "torch._dynamo") if self.gives_rate else ("torch",)

    @property
    def is_full_size(self) -> bool:
        """Whether the work is large enough to be held against a reference figure."""
        return True

    def in_words(self) -> tuple[str, str] | None:
        """The work and its model, for a comparison's rows. With None, they bear the benchmark's name."""
        return None

    def planned_seconds(self, devices: int) -> float | None:
        """About how long it measures on a node with this many devices. None where its observation windows say."""
        return None

    def windows(self, asked: ObservationWindows) -> ObservationWindows:
        """How steps become observations, where the original does not do as the suite asks."""
        return asked

    def for_smoke(self) -> Self:
        """The same work, small enough for a smoke run. Shrinking twice changes nothing more."""
        raise NotImplementedError

    def lower_memory_flag(self) -> str | None:
        """A `--flag=value` that needs less memory, if there is one."""
        raise NotImplementedError

    def fitted_to(self, gpu_bytes: int | None) -> Self:
        """Settles an option that depends on a GPU's memory. None is a CPU, or a GPU whose size is not known."""
        return self

    @classmethod
    def as_flags(cls, words: Sequence[str]) -> list[str]:
        """Translates a command line that is not made of flags. Raises ValueError with the reason if it cannot."""
        return list(words)


class BatchedOptions(Options, kw_only=True, frozen=True):
    """Work whose memory grows with a batch."""

    batch_flag: ClassVar[str] = "--batch-size"  # spelt as in milabench's suites, so that `--set` replaces theirs

    @property
    def batch(self) -> int:
        return int(getattr(self, self._batch_field()))

    def with_batch(self, batch: int) -> Self:
        return msgspec.structs.replace(self, **{self._batch_field(): batch})

    @classmethod
    def _batch_field(cls) -> str:
        return cls.batch_flag.removeprefix("--").replace("-", "_")

    def lower_memory_flag(self) -> str | None:
        return f"{self.batch_flag}={self.batch // 2}" if self.batch > 1 else None


class TrainingOptions(BatchedOptions, kw_only=True, frozen=True):
    overridden_by: ClassVar[Mapping[str, str]] = {"batch_size_at_16_gib": "batch_size"}

    batch_size: Count = 16
    batch_size_at_16_gib: Neutral[Count | UnsetType] = UNSET  # the planner turns it into a `batch_size`
    precision: Precision = "fp32"
    num_workers: Neutral[Whole] = 8
    seed: Neutral[Whole] = 1234

    def fitted_to(self, gpu_bytes: int | None) -> Self:
        if self.batch_size_at_16_gib is UNSET:
            return self
        # By powers of two, so that the few MiB by which cards of one size differ do not change the work.
        doublings = math.floor(math.log2(gpu_bytes / _LEAST_OF_16_GIB)) if gpu_bytes else 0
        batch = max(1, int(self.batch_size_at_16_gib * 2.0**doublings))
        return msgspec.structs.replace(self, batch_size=batch, batch_size_at_16_gib=UNSET)
