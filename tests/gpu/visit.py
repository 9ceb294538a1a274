"""A first visit to a GPU: all that matters most in under nine minutes, into one archive. It goes on past a failure.

This module itself imports only the standard library, since the host may lack the rest until the wheels are unpacked.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.llm_targets import EAGER
from tests.gpu.visit_archive import write_archive
from tests.gpu.visit_summary import summary
from tests.gpu.wheels import ROOT, checkout_environment

LIMIT_S = 510
# The share of the limit by which each step must have ended. What one does not use is left to the next.
ENDS_BY = {"smi": 0.07, "health": 0.11, "accept": 0.47, "bare": 0.52, "quick": 0.71, "ticks": 0.83, "workloads": 1.0}
# A second visit, since these need nearly as long as all the others.
LLM_ENDS_BY = {"llm": 0.7, "llm-eager": 1.0}
STEPS = ENDS_BY | LLM_ENDS_BY
# The entry that takes a few steps of each workload. `transfer` and others are in `accept` too, which may be cut short.
_MILABENCH = "tests/milabench_2026.yaml"
FEW_STEPS = {
    "llm": ("llm", "train-gpu"),
    "llama": ("llm", "generate-1"),
    "diffusion": (_MILABENCH, "diffusion-single"),
    "accelerate_opt": ("ao476", "opt-1_3b"),
    "timm": ("ao476", "resnet152"),
    "lightning": (_MILABENCH, "lightning"),
    "torchvision_ddp": (_MILABENCH, "resnet152-ddp-gpus"),
    "stargan": ("ao476", "stargan"),
    "super-slomo": ("ao476", "super-slomo"),
    "dlrm": ("ao476", "dlrm"),
    "stable_baselines3": ("ao476", "ppo"),
    "flops": (_MILABENCH, "bf16"),
    "mimic": ("mimic", "resnet50-1n"),
    "huggingface": ("ao476", "t5"),
    "torchvision": ("quick", "resnet50"),
    "ticks": ("quick", "ticks"),
    "collectives": ("quick", "allreduce"),
    **{name: ("accept", name) for name in ("gemm", "memory", "transfer", "burn", "rails")},
    "storage": ("accept-quick", "storage"),
}
# Shorter than by default, and still long enough for every figure to be held against its reference.
_SHORT_ACCEPT = ("--burn", "20s", "--set", "gemm.argv.--seconds=2", "--set", "gemm.argv.--warmup-seconds=1")
_STOP_S = 6.0  # between Ctrl+C and SIGKILL, in which a run saves its recording
_SAVE_EVERY_S = 10.0
_CORES_FOR_EACH = 2


class Step:
    """One command. Its output goes to files, so that nothing of it is lost with the visit."""

    def __init__(self, name, command, stdout_name=None):
        self.name, self.command, self._stdout_name = name, command, stdout_name or f".{name}.out"
        self.outcome, self.seconds, self.report, self.last_error = "not started", 0.0, None, None
        self.lines = []
        self._process = None

    def start(self, folder, environment):
        self._stdout, self._log = folder / self._stdout_name, folder / f"{self.name}.log"
        self.outcome, self._started, self._is_stopped = "running", time.monotonic(), False
        with self._stdout.open("wb") as stdout, self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    self.command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=log
                )
            except OSError as error:
                self.outcome, self.last_error = "failed", f"{self.command[0]}: {error.strerror}"

    def check(self, deadline):
        """Stops it in time to have ended by `deadline`. One that hangs in the driver is not waited for."""
        if self.outcome != "running":
            return
        now = time.monotonic()
        self.seconds = now - self._started
        if self._process.poll() is not None or now >= deadline:
            self._process.kill()
            self._read_outcome()
        elif now >= deadline - _STOP_S and not self._is_stopped:
            self._is_stopped = True
            self._process.send_signal(signal.SIGINT)

    def _read_outcome(self):
        for line in self._stdout.read_text(errors="replace").splitlines():
            with suppress(ValueError):
                self.lines += [json.loads(line)] if line.startswith("{") else []
        self.last_error = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        if self.lines and "benchmarks" in self.lines[-1]:
            self.report = self.lines[-1]
            self._log.with_suffix(".json").write_text(json.dumps(self.report))
        statuses = {result["status"] for result in self.report["benchmarks"].values()} if self.report else set()
        if statuses == {"skipped"}:  # It exits 1 if it is of `accept`, since nothing was tested.
            self.outcome = "skipped"
        elif self._process.returncode:
            self.outcome = "cut short" if self._is_stopped else "failed"
        elif self._process.returncode is None:
            self.outcome = "cut short"
        else:
            self.outcome = "passed"


class Visit:
    def __init__(self, arguments, folder, environment, began):
        self._arguments, self._folder, self._environment, self._began = arguments, folder, environment, began
        self._saved_at, self._stop_by = 0.0, float("inf")
        self.steps = []

    def stop(self, *_):
        self._stop_by = min(self._stop_by, time.monotonic() + _STOP_S)

    def run(self):
        """Each step has the machine to itself, but for the last. Returns the summary."""
        for name, share in STEPS.items():
            if name in self._arguments.steps:
                self._run_together(self._steps_of(name), self._began + share * self._arguments.limit)
        return self.save()

    def save(self):
        bare = {(line["bench"], line["figure"]): line["value"] for line in self._lines_of("bare")}
        text = summary(self.steps, bare)
        if self._arguments.cpu_slots:
            text = "A rehearsal on CPU slots: no figure is a GPU's.\n" + text
        (self._folder / "summary.txt").write_text(text)
        write_archive(self._folder, self._arguments.out, ("summary", "nvidia-smi", *STEPS))
        self._saved_at = time.monotonic()
        return text

    def _steps_of(self, name):
        match name:
            case "smi":
                return [] if self._arguments.cpu_slots else [Step(name, ["nvidia-smi", "-q", "-x"], "nvidia-smi.xml")]
            case "health":
                return [self._workbench(name, "health")]
            case "accept":
                # A process of ours that was cut short must not keep the GPU from being tested.
                return [self._workbench(name, "accept", *_SHORT_ACCEPT, "--if-busy", "run", *self._slots())]
            case "bare":
                started = (line for line in self._lines_of("accept") if line["kind"] == "job" and line["config"])
                options = {line["bench"]: json.loads(line["config"]) for line in started}
                return [Step(name, [sys.executable, "-m", "tests.gpu.bare", json.dumps(options)])] if options else []
            case "quick" | "ticks" | "llm":
                return [self._workbench(name, "run", name, *self._slots())]
            case "llm-eager":
                return [self._workbench(name, "run", "llm", *EAGER, *self._slots())]
        return [
            self._workbench(
                f"workload-{workload}",
                *("run", suite, "--smoke", "--select", entry, "--set", f"{entry}.enabled=true", *self._slots()),
            )
            for workload, (suite, entry) in FEW_STEPS.items()
        ]

    def _workbench(self, name, *words):
        recording = self._folder / f"{name}.parquet"
        return Step(name, [sys.executable, "-m", "workbench", *words, "--json", "--record", str(recording)])

    def _slots(self):
        return ("--cpu-slots", str(self._arguments.cpu_slots)) if self._arguments.cpu_slots else ()

    def _lines_of(self, name):
        return [line for step in self.steps if step.name == name for line in step.lines]

    def _run_together(self, steps, deadline):
        self.steps += steps
        waiting, running = list(steps), []
        while True:
            deadline = min(deadline, self._stop_by)
            while waiting and len(running) < self._arguments.at_once and time.monotonic() < deadline - _STOP_S:
                running.append(waiting.pop(0))
                running[-1].start(self._folder, self._environment)
            if not running:
                return
            time.sleep(0.1)
            for step in running:
                step.check(deadline)
            ended = [step for step in running if step.outcome != "running"]
            running = [step for step in running if step.outcome == "running"]
            for step in ended:
                print(f"{time.monotonic() - self._began:4.0f} s  {step.name}: {step.outcome}", file=sys.stderr)
            if ended or time.monotonic() > self._saved_at + _SAVE_EVERY_S:
                self.save()


def _parse():
    parser = argparse.ArgumentParser(prog="python3 -m tests.gpu.visit", description=__doc__.partition("\n")[0])
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("steps", nargs="*", metavar="STEP", help=f"any of {', '.join(STEPS)}; by default, all but the last two")
    add("--out", type=Path, default=ROOT / "gpu-check" / "visit.zip", help="the archive")
    add("--limit", type=float, default=LIMIT_S, metavar="SECONDS", help=f"for the whole visit ({LIMIT_S})")
    add("--at-once", type=int, default=min(8, max(1, cores // _CORES_FOR_EACH)), metavar="N", help="workload checks")
    add("--cpu-slots", type=int, metavar="N", help="rehearse on this many CPU slots")
    arguments = parser.parse_args()
    for step in set(arguments.steps) - set(STEPS):
        parser.error(f"there is no step {step!r}; the steps are {', '.join(STEPS)}")
    if arguments.at_once < 1 or arguments.out.is_dir():
        parser.error("--at-once must be 1 or more, and --out must name a file")
    arguments.steps = arguments.steps or list(ENDS_BY)
    return arguments


def main():
    began, arguments = time.monotonic(), _parse()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-visit-", ignore_cleanup_errors=True) as scratch:
        (folder := Path(scratch, "files")).mkdir()
        environment = checkout_environment(Path(scratch, "packages"))
        if arguments.cpu_slots:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        visit = Visit(arguments, folder, environment, began)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, visit.stop)
        print(visit.run())
    print(f"{arguments.out}: {arguments.out.stat().st_size / 2**20:.1f} MiB, after {time.monotonic() - began:.0f} s")
    return 0 if all(step.outcome in ("passed", "skipped") for step in visit.steps) else 1


if __name__ == "__main__":
    sys.exit(main())
