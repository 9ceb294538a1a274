"""Keeps a sampler running, and passes its messages to the GPU tracker."""

import logging
import math
import os
import select
import time

from workbench.protocol.events import Alert
from workbench_agent.telemetry.gpu_tracker import GpuTracker, TrackedGpu
from workbench_agent.telemetry.messages import Failed, SamplerOptions, SamplerReady
from workbench_agent.telemetry.sampler import Sampler

FIRST_BACKOFF_S = 0.25
LAST_BACKOFF_S = 30.0
STEADY_S = 60.0
SILENCE_S = 60.0  # calls to a failing GPU are known to come back after 45 s
START_ATTEMPTS = 3
_log = logging.getLogger(__name__)


class SamplerSupervisor:
    """Use it from one thread. A byte on `wake_fd` ends a wait in `listen`."""

    def __init__(self, tracker: GpuTracker, options: SamplerOptions, wake_fd: int) -> None:
        self.driver: str | None = None
        self.sampling = False
        self._tracker = tracker
        self._options = options
        self._wake_fd = wake_fd
        self._poll = select.poll()
        self._poll.register(wake_fd, select.POLLIN)
        self._sampler: Sampler | None = None
        self._previous: Sampler | None = None
        self._counted = False
        self._refused = False
        self._failures = 0
        self._started_s = 0.0
        self._unanswered_s = math.inf  # the first request since the sampler last spoke
        self._restart_s = 0.0

    @property
    def enumerated(self) -> bool:
        """Whether every GPU has been identified, or the driver has failed for good."""
        return self._tracker.identified if self._counted else self._given_up

    def end_enumeration(self, patience_s: float) -> None:
        """Where no GPU was found, no sampler is kept."""
        if not self._counted and not self._given_up:
            message = (
                f"The NVIDIA driver did not start within {patience_s:g} s, so no GPU is shown or used: "
                "read dmesg, turn on persistence mode, and restart the agent."
            )
            self._tracker.events.append(Alert(level="error", code="driver_stalled", message=message))
        self._tracker.enumerating = False
        if not self._tracker.rows:
            self.stop()
            self._restart_s = math.inf
            if self._counted:
                message = "The NVIDIA driver is running, but shows this user no GPU: check lspci and the allocation."
                self._tracker.events.append(Alert(code="no_gpus", message=message))

    def ask(self, *, diagnostics: bool) -> None:
        now_s = time.monotonic()
        due = self._tracker.begin_round(now_s)
        if self._sampler and now_s - self._unanswered_s > SILENCE_S:
            self._replace(self._sampler, "it went silent")
        if self._sampler and due:
            self._unanswered_s = min(self._unanswered_s, now_s)
            self._sampler.ask(due, diagnostics=diagnostics)

    def listen(self, until_s: float) -> None:
        """Returns when the sampler has said something, or at that time at the latest."""
        if self._sampler is None:
            if time.monotonic() >= self._restart_s:
                self._start()
            else:
                until_s = min(until_s, self._restart_s)
        ready = dict(self._poll.poll(max(0.0, until_s - time.monotonic()) * 1000))
        if self._wake_fd in ready:
            os.read(self._wake_fd, 4096)
        if self._sampler and self._sampler.fd in ready:
            self._receive(self._sampler)

    def stop(self) -> None:
        if self._sampler:
            self._poll.unregister(self._sampler.fd)
            self._sampler.stop()
            _log.info("Stopped the sampler (%s)", self._sampler.cause)
            self._previous, self._sampler, self.sampling = self._sampler, None, False

    @property
    def _given_up(self) -> bool:
        return self._refused or self._failures >= START_ATTEMPTS

    def _start(self) -> None:
        self._started_s, self._unanswered_s = time.monotonic(), math.inf
        self._refused = False
        # Samplers that are stuck in the kernel cannot be killed, and must not pile up.
        if self._previous and not self._previous.gone:
            self._back_off()
            return
        try:
            self._sampler = Sampler(self._options, self._tracker.uuids)
        except OSError as error:
            self._report_crash(f"could not start ({error.strerror})", None)
            self._back_off()
        else:
            _log.info("Started a sampler, after %d failures", self._failures)
            self._poll.register(self._sampler.fd, select.POLLIN)

    def _receive(self, sampler: Sampler) -> None:
        now_s, self._unanswered_s = time.monotonic(), math.inf
        for message in sampler.read():
            if isinstance(message, SamplerReady):
                if not self._counted:
                    self._tracker.rows = {gpu: TrackedGpu() for gpu in range(message.count)}
                self._counted, self.sampling = True, True
                self.driver = self.driver or message.driver
                for row in self._tracker.rows.values():
                    row.asked_s = None  # the time without a sampler is not held against a GPU
                sampler.ask(self._tracker.begin_round(now_s), diagnostics=True)
            elif isinstance(message, Failed):
                self._refused = True
                self._tracker.alert(message.alert, now_s)
            else:
                self._tracker.take(message, now_s)
        if sampler.ended:
            self._replace(sampler, None)

    def _replace(self, sampler: Sampler, cause: str | None) -> None:
        self.stop()
        culprit = sampler.culprit
        if not self._refused:
            place = "" if culprit is None else f" while querying GPU {culprit}"
            self._report_crash(f"ended{place} ({cause or sampler.cause})", culprit)
        if culprit is not None:
            self._tracker.record_crash(culprit, time.monotonic())
        self._back_off()

    def _report_crash(self, what: str, gpu: int | None) -> None:
        message = f"The process that reads the NVIDIA driver {what}: if this repeats, run nvidia-smi and read dmesg."
        self._tracker.alert(Alert(code="sampler_crashed", gpu=gpu, message=message), time.monotonic())

    def _back_off(self) -> None:
        now_s = time.monotonic()
        if now_s - self._started_s > STEADY_S:
            self._failures = 0
        self._restart_s = now_s + min(LAST_BACKOFF_S, FIRST_BACKOFF_S * 2 ** min(self._failures, 10))
        self._failures += 1
