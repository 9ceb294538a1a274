"""What work a recorded benchmark did, and whether two did the same."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from workbench.analysis.jobs import job_results
from workbench.analysis.measurements import Measurement
from workbench.catalog import Options, options_of
from workbench.state.fold import State

# A rate means something else when one of these changes. Other keys are listed, and the rates still compared.
_WORK_KEYS = ("definition", "num_machines", "link_limit", "plan.method", "plan.n")
# A user's command declares nothing about its options, so their names have to tell.
_WORK_OPTION = re.compile(
    r"batch|precision|amp$|dtype|datatype|model|^image(s|_size)?$|sequence|layers|deepspeed|accumulation|arch_"
    r"|synthetic|(tf|fp|bf)(8|16|32)|half|img_size|seq_len|(^|_)width|_dim$|algo$|hyperparams|n_critic|num_indices"
    r"|^(b|bs|[mg]bs)$"
)
_OUTPUT_OPTION = re.compile(r"(^|_)(save|log|out|output)_|_(dir|folder|out|output)$")
_IRRELEVANT = re.compile(
    r"name$|group$|tags$|enabled$|cwd$|argv_rendered$|capabilities|on_cpu\.|dirs\.|matrix\.|weight$"
)
_FLAG = re.compile(r"--?[A-Za-z]")
OTHER_TICKS_MODEL = "our ticks model has the reference's shape, not its code"

Settings = dict[str, Any]


class RecordedWork:
    """What tells whether a recording's figures can be set against another's. It keeps nothing of the state."""

    def __init__(self, state: State) -> None:
        self.source = state.run.source if state.run else None
        self.smoke = state.run.smoke if state.run else None
        self.simulated = state.simulated
        self.altered = {name for name, notes in state.notes.items() if any(notes.values())}
        # By benchmark, flat. In `as_run`, the options that a built-in workload really got replace the entry's argv.
        self.as_written: dict[str, Settings] = {}
        self.as_run: dict[str, Settings] = {}
        self.options: dict[str, Options] = {}
        jobs = job_results(state, live=False)
        for name, entry in state.benchmarks.items():
            config = _parsed(entry.config)
            own = dict(_flat(config if isinstance(config, dict) else {}))
            started = next((job.leader.start for job in jobs.get(name, ()) if job.leader.start), None)
            ran = _parsed(started.config) if started else None
            if isinstance(ran, list):
                own |= _flags(ran)
            self.as_written[name] = {key: value for key, value in own.items() if not _IRRELEVANT.match(key)}
            if isinstance(ran, dict):
                if options := _options(own.get("definition"), ran):
                    self.options[name] = options
                    # An option that is newer than the recording has a default that does what was done then.
                    ran = msgspec.json.decode(msgspec.json.encode(options)) | ran
                own = {key: value for key, value in own.items() if not key.startswith("argv.")}
                own |= {f"argv.{key}": value for key, value in ran.items()}
            self.as_run[name] = {key: value for key, value in own.items() if not _IRRELEVANT.match(key)}


def changes(base: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    """The settings that differ. None are listed if one side has no settings, as a published table has not."""
    keys = sorted(base.keys() | new.keys()) if base and new else ()
    return {key: (base.get(key), new.get(key)) for key in keys if str(base.get(key)) != str(new.get(key))}


def changes_work(key: str, declared: type[Options] | None) -> bool:
    option = key.removeprefix("argv.")
    if declared and option in declared.__struct_fields__:
        return declared.changes_work(option)
    if option == key:
        return key in _WORK_KEYS
    return bool(_WORK_OPTION.search(option.lower())) and not _OUTPUT_OPTION.search(option.lower())


def _options(definition: object, recorded: Mapping[str, Any]) -> Options | None:
    kind = options_of(definition)
    try:
        return msgspec.convert(recorded, kind) if kind else None
    except msgspec.ValidationError:  # another program's, or a later version's
        return None


def _shown(value: object) -> str:
    return "unset" if value is None else str(value)


def _parsed(text: str | None) -> object:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name = prefix + key.lstrip("-").replace("-", "_")
        if isinstance(value, dict):
            yield from _flat(value, f"{name}.")
        elif value is not None:
            yield name, value


def _flags(command: list[Any]) -> Settings:
    """The options of a user's command."""
    words = [part for word in map(str, command) for part in (word.split("=", 1) if _FLAG.match(word) else [word])]
    return {
        f"argv.{word.lstrip('-').replace('-', '_')}": True if after is None or _FLAG.match(after) else after
        for word, after in zip(words, [*words[1:], None], strict=True)
        if _FLAG.match(word)
    }


class Comparability:
    """Which of two recordings' benchmarks did the same work."""

    def __init__(self, base: RecordedWork, new: RecordedWork) -> None:
        self.same_source = len({base.source, new.source} - {None}) < 2
        before, after = (work.as_run if self.same_source else work.as_written for work in (base, new))
        self.changed = {name: changes(before[name], after[name]) for name in before if name in after}
        self.checked = {name for name in self.changed if before[name] and after[name]}
        self._declared = {name: options_of(settings.get("definition")) for name, settings in after.items()}
        self._overall = None
        if base.simulated != new.simulated:
            self._overall = "one run is simulated and the other is real"
        elif len({base.smoke, new.smoke} - {None}) > 1:
            self._overall = "one run is a smoke run and the other is full size"
        # Another program's settings do not show our fallbacks, but our notes do.
        self._altered = set() if self.same_source else base.altered | new.altered

    def incomparable_reason(self, bench: str) -> str | None:
        decisive = (
            f"{key.removeprefix('argv.')} is {_shown(was)} against {_shown(now)}"
            for key, (was, now) in self.changed.get(bench, {}).items()
            if changes_work(key, self._declared.get(bench))
        )
        altered = "its work was changed in one run" if bench in self._altered else None
        return self._overall or next(decisive, altered)

    def of_metric(self, bench: str, metric: str) -> str | None:
        if metric == "ticks_per_s" and not self.same_source:
            return OTHER_TICKS_MODEL
        return self.incomparable_reason(bench)

    def of_measurement(self, measurement: Measurement) -> str | None:
        return self.of_metric(measurement.bench, measurement.metric)
