"""Runs the parts of the GPU check from a checkout, with the host's own Python and torch. It needs no network.

A part is a file tests/gpu/test_PART.py. This module itself imports only the standard library.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from tests.gpu.checks import OUT_VARIABLE, PART_LIMIT_S
from tests.gpu.wheels import ROOT, checkout_environment

# The most telling first. A part that is not listed here runs after these.
FIRST = (
    "host",
    "quick",
    "telemetry",
    "hardware",
    "accept",
    "precision",
    "nccl",
    "llm",
    "milabench",
    "estimates",
    "memory",
    "families",
    "ticks",
)
_STOP_S = 25


def all_parts():
    found = sorted(path.stem.removeprefix("test_") for path in Path(__file__).parent.glob("test_*.py"))
    return [*(part for part in FIRST if part in found), *(part for part in found if part not in FIRST)]


def main():
    parser = argparse.ArgumentParser(prog="python3 -m tests.gpu", description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(all_parts())}; all by default")
    parser.add_argument("--out", type=Path, default=ROOT / "gpu-check", help="the folder for logs and recordings")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(all_parts()):
        parser.error(f"there is no part {part!r}; the parts are {', '.join(all_parts())}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = {}
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as packages:
        environment = checkout_environment(Path(packages)) | {OUT_VARIABLE: str(arguments.out.absolute())}
        for part in arguments.parts or all_parts():
            started = time.monotonic()
            results[part] = run_part(part, environment, arguments.out), time.monotonic() - started
            if part == "host" and results[part][0] != "passed":
                break  # every other part would fail for the same reason
    for part, (outcome, seconds) in results.items():
        print(f"{part}: {outcome}, {seconds:.0f} s")
    print(f"Logs and recordings are in {arguments.out}")
    return 0 if all(outcome in ("passed", "skipped") for outcome, _ in results.values()) else 1


def run_part(part, environment, out, limit_s=PART_LIMIT_S):
    for earlier in out.glob(f"{part}-*.parquet"):
        earlier.unlink()
    command = [sys.executable, "-m", "pytest", f"tests/gpu/test_{part}.py", "--confcutdir=tests/gpu", "--verbose"]
    command += ["-rA", "--durations=0", "--tb=short", "-p", "no:cacheprovider", "-W", "ignore:Unknown config option"]
    pytest = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log = out / f"{part}.log"
    copier = threading.Thread(target=_copy_output, args=(pytest.stdout, log))
    copier.start()
    try:
        outcome = "failed" if pytest.wait(limit_s) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "stopped at its time limit"
        pytest.send_signal(signal.SIGINT)  # pytest then ends its processes and keeps their recordings
        with suppress(subprocess.TimeoutExpired):
            pytest.wait(_STOP_S)
        pytest.kill()
    copier.join()
    if outcome == "passed" and b" passed" not in log.read_bytes().splitlines()[-1]:
        return "skipped"
    return outcome


def _copy_output(stream, path):
    with path.open("wb", buffering=0) as log:
        while chunk := stream.read1():
            log.write(chunk)
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(main())
