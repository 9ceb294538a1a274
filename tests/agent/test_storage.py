"""The storage test, on real files."""

import errno
import os
import signal
import sys

import psutil
import pytest

from tests.harness import nodes, wait_for
from workbench_agent.workloads.storage import checkpoint
from workbench_agent.workloads.storage.checkpoint import BLOCK_BYTES
from workbench_agent.workloads.storage.sharing import Sharers

SHORT = ("--select", "storage", "--set", "storage.argv.--size=16M", "--set", "storage.argv.--seconds=2", "--json")
# Changes one byte of a worker's file once it is on the disk, through another descriptor.
FLIP = """
import os

def fsync(descriptor, fsync=os.fsync):
    fsync(descriptor)
    path = os.readlink(f"/proc/self/fd/{descriptor}")
    if path.endswith("checkpoint-1"):
        with open(path, "r+b", buffering=0) as file:
            file.seek(1234567)
            byte = file.read(1)[0]
            file.seek(1234567)
            file.write(bytes([byte ^ 1]))
            fsync(file.fileno())

os.fsync = fsync
"""


@pytest.fixture
def folder(bench):
    made = bench.folder / "my ${disk}, 1"
    made.mkdir()
    (made / "checkpoint-0").write_text("the user's")
    yield made
    assert {path.name: path.read_text() for path in made.iterdir()} == {"checkpoint-0": "the user's"}


def flip(data):
    data[BLOCK_BYTES + 77] ^= 0x80


def misplace(data):
    data[BLOCK_BYTES : BLOCK_BYTES + 4096] = data[:4096]


def cut(data):
    del data[-100:]


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("damage", [flip, misplace, cut])
def test_what_is_read_back_is_checked(tmp_path, monkeypatch, damage, direct):
    def refusing(path, flags, mode, open=os.open):
        if flags & os.O_DIRECT:
            os.close(open(path, flags & ~os.O_DIRECT, mode))
            raise OSError(errno.EINVAL, "no O_DIRECT here")
        return open(path, flags, mode)

    if not direct:
        monkeypatch.setattr(os, "open", refusing)
    written, _ = checkpoint.write(tmp_path, 1, 2 * BLOCK_BYTES, 60)
    assert checkpoint.restore(written, 60).wrong_reads == 0
    damage(data := bytearray(written.path(0).read_bytes()))
    written.path(0).write_bytes(data)
    assert checkpoint.restore(written, 60).wrong_reads == checkpoint.read_shuffled(written, 60).wrong_reads == 1


def test_writing_ends_when_its_time_is_up(tmp_path):
    assert checkpoint.write(tmp_path, 2, 2**40, 0)[0].blocks == [1, 1]


def test_a_node_that_never_finishes_leaves_another_its_own_checkpoint(tmp_path):
    own, other, of_another_run = (tmp_path / f"workbench-storage-{name}" for name in ("1-a", "1-b", "2-c"))
    for each in (own, other, of_another_run):
        each.mkdir()
    sharers, written = Sharers(own), checkpoint.Checkpoint(own, 7, [1])
    assert sharers.folders == [own, other]
    assert sharers.exchange(written, 0) == written
    assert Sharers(other).exchange(written._replace(folder=other), 0).folder == own


def test_nodes_that_share_a_folder_read_each_others_files_and_a_changed_byte_fails_them(bench, folder):
    (bench.folder / "sitecustomize.py").write_text(FLIP)
    faulty = {"PYTHONPATH": os.pathsep.join([str(bench.folder), *sys.path])}
    agents = [bench.agent(name, "--cpu-slots", 1, env=faulty if name == "a" else {}) for name in "abc"]
    run = bench.run("accept", "--nodes", nodes(*agents), "--storage", folder, *SHORT, "--set=storage.argv.--seconds=12")
    metrics = run.report["metrics"]
    assert {row["labels"].get("scope") for row in metrics} == {"shared", None}
    assert len([row for row in metrics if row["metric"] == "storage_read_alone_gb_s"]) == 1
    wrong = {each["node"]: each["action"] for each in run.report["findings"] if each["code"] == "wrong_results"}
    assert wrong in ({"a": "fix", "b": "fix"}, {"a": "fix", "c": "fix"})
    assert run.code == 1


@pytest.mark.parametrize("victim", ["worker", "reaper", "agent", "Ctrl+C"])
def test_its_files_go_however_it_ends(bench, folder, victim):
    run = bench.start("accept", "--storage", folder, "--cpu-slots", 1, *SHORT, "--set=storage.argv.--seconds=400")
    wait_for(lambda: list(folder.glob("workbench-storage-*")))
    [own] = folder.glob("workbench-storage-*")
    (own / "checkpoint-9").write_text("as if it had got further")
    tree = psutil.Process(run.popen.pid).children(recursive=True)
    worker = next(each for each in tree if each.cmdline()[-1:] == ["workbench_agent.worker"] and not each.children())
    if victim == "Ctrl+C":
        os.killpg(run.popen.pid, signal.SIGINT)
    else:
        [worker, *worker.parents()][("worker", "reaper", "agent").index(victim)].kill()
    wait_for(lambda: not own.exists(), "its folder to go")


def test_a_full_disk_is_left_alone(bench, small_disk):
    run = bench.run("accept", "--storage", small_disk, "--cpu-slots", 1, *SHORT)
    assert run.report["benchmarks"]["storage"]["message"].startswith("Under 64 MiB is free")
    assert (run.code, list(small_disk.iterdir())) == (1, [])
