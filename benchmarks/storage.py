"""Whether the storage test reads what fio does, in the same folder. Set TMPDIR to choose that folder."""

import json
import shutil
from collections.abc import Iterator

import pytest

from benchmarks.figures import Figure, interleaved
from tests.harness import Bench

_ROUNDS, _FILES, _FILE_MIB = 7, 8, 256


def storage(bench: Bench) -> Iterator[Figure]:
    if not shutil.which("fio"):
        pytest.skip("needs fio")
    argv = {"--folder": str(bench.folder), "--files": _FILES, "--size": f"{_FILES * _FILE_MIB}M", "--seconds": 20}
    suite = bench.suite(x={"definition": "storage", "argv": argv})

    def ours() -> tuple[float, float]:
        figures = {row["metric"]: row["value"] for row in bench.run("run", suite, "--json").report["metrics"]}
        return figures["storage_write_gb_s"], figures["storage_read_gb_s"]

    def fio(direction: str, *more: str) -> float:
        """Its bytes over its whole time, which with `end_fsync` has the sync in it, as ours has."""
        shape = f"--numjobs={_FILES}", f"--size={_FILE_MIB}M", "--bs=4M", "--direct=1", "--ioengine=psync"
        output = "--group_reporting", "--output-format=json"
        done = bench.spawn("fio", "--name=fio", f"--rw={direction}", *shape, *output, *more).finish()
        return float(json.loads(done.stdout)["jobs"][0][direction]["bw_bytes"]) / 1e9

    def theirs() -> tuple[float, float]:
        return fio("write", "--end_fsync=1"), fio("read", "--unlink=1")

    own, baseline = interleaved(_ROUNDS, ours, theirs)
    for index, what in enumerate(("Writing a checkpoint", "Restoring it, with every byte checked")):
        our_rates, fio_rates = ([each[index] for each in rounds] for rounds in (own, baseline))
        yield Figure(f"{what}, against fio", "GB/s", our_rates, fio_rates, least=0.85)
