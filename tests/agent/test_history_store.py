import shutil
import time
from pathlib import Path

import msgspec
import pytest

from tests.stories import sources
from workbench.fleet import sealed_samples
from workbench.protocol import steady_clock
from workbench.protocol.errors import InputError
from workbench.protocol.events import AnyEvent, Gap, Gpu, Node
from workbench.session.history.frames import FrameRows, frames_of
from workbench_agent.history import segments
from workbench_agent.history.store import HistoryStore

INVENTORY = (Node(status="up", boot="first"),)
decode = msgspec.msgpack.Decoder(AnyEvent).decode


def raw(events):
    return [msgspec.Raw(msgspec.msgpack.encode(event)) for event in events]


def fill(store, seconds, inventory=INVENTORY):
    for _ in range(seconds):
        numbers = range(store.last + 1, store.last + 41)
        events = (Gpu(time=1000.0 + n // 40, seq=n, gpu=n % 8, status="ok", power_w=n * n % 7001 / 10) for n in numbers)
        store.append(raw(events), inventory)


def numbers(store):
    found, after = [], 0
    while after < store.last:
        events, after = store.read(after)
        found += [decode(event).seq for event in events]
    return found


def reopened(store, root, limit):
    store.close()
    return HistoryStore(root, "a", limit)


def test_sealing_keeps_every_event_as_it_was():
    events = sources(0, nodes=1)[1]
    events += [Gpu(time=2e9 + n, seq=1000 + n, gpu=1, status="ok", energy_j=123456789.1 + n * 0.3) for n in (0, 10)]
    unsealed = segments.read_sealed(segments.seal(segments.Segment(raw(INVENTORY), raw(events))))
    assert (tuple(map(decode, unsealed.inventory)), list(map(decode, unsealed.events))) == (INVENTORY, events)


def test_the_oldest_go_first_and_the_limit_holds(tmp_path):
    store = HistoryStore(tmp_path, "a", 100_000)
    (store.folder / "notes.txt").touch()
    for _ in range(30):
        fill(store, 10)
        assert sum(path.stat().st_size for path in store.folder.iterdir()) <= 100_000
    kept = numbers(store)
    assert 1 < kept[0] < 9000 and kept == list(range(kept[0], 12_001))
    assert (store.folder / "notes.txt").exists()
    start = store.seq_before(1280)
    assert 280 * 40 - 500 < start < 280 * 40


def test_a_crash_or_a_damaged_file_costs_only_what_it_touched(tmp_path):
    store = HistoryStore(tmp_path, "a", 200_000)
    fill(store, 50)
    open_segment, first_sealed = store.folder / "open.frames", min(store.folder.glob("*.zst"))
    open_segment.write_bytes(open_segment.read_bytes()[:-5])
    data = first_sealed.read_bytes()
    first_sealed.write_bytes(data[:100] + bytes([data[100] ^ 1]) + data[101:])
    store = reopened(store, tmp_path, 200_000)
    assert store.last == 49 * 40
    fill(store, 2, [Node(status="up", boot="second")])
    lost = int(first_sealed.name.split("-")[1])
    assert numbers(store) == list(range(lost + 1, 51 * 40 + 1))
    assert [store.inventory_at(seq)[0].boot for seq in (49 * 40, 49 * 40 + 1)] == ["first", "second"]


def test_a_folder_that_is_cleared_is_begun_again(tmp_path):
    store = HistoryStore(tmp_path, "a", 200_000)
    fill(store, 30)
    shutil.rmtree(store.folder)
    fill(store, 3)
    assert numbers(store) == list(range(30 * 40 + 1, 33 * 40 + 1))


def test_a_folder_serves_one_agent_and_a_name_stays_inside_it(tmp_path):
    assert HistoryStore(tmp_path, "../..", 10**6).folder.parent == tmp_path
    with pytest.raises(InputError, match="Another agent"):
        HistoryStore(tmp_path, "../..", 10**6)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Not a directory"):
        HistoryStore(tmp_path / "file", "a", 10**6)


def test_any_flipped_byte_of_the_open_segment_costs_one_frame_and_leaves_a_gap():
    frames = [[Gpu(time=1000.0 + n, seq=2 * n + gpu, gpu=gpu, status="ok") for gpu in (1, 2)] for n in range(3)]
    whole = b"".join(map(segments.frame, [INVENTORY, *frames]))
    for offset in range(len(whole)):
        damaged = whole[:offset] + bytes([whole[offset] ^ 0x55]) + whole[offset + 1 :]
        events = list(map(decode, segments.read_open(damaged).events))
        lost = [frame for frame in frames if frame[0] not in events]
        assert len(lost) == (offset >= len(segments.frame(INVENTORY))), offset
        assert [event.code for event in events if isinstance(event, Gap)] == ["damaged"] * len(lost), offset
        assert [event.seq for event in events] == sorted({event.seq for event in events}), offset


def test_a_clock_that_was_corrected_files_that_starts_history_at_the_right_time(tmp_path, monkeypatch):
    store = HistoryStore(tmp_path, "a", 200_000)
    fill(store, 20)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: steady_clock.steady_time() + 3600)
        fill(store, 20)
    for _ in range(2):
        store = reopened(store, tmp_path, 200_000)
        fill(store, 1)
    times = [decode(store.read(after)[0][0]).time for after in (0, 39 * 40, 40 * 40, 41 * 40)]
    assert times == pytest.approx([4600, 4639, 1040, 1041], abs=0.1)
    assert store.seq_before(4600) == 0


@pytest.mark.parametrize("kept", ["history-1", "history-2"])
def test_a_history_of_every_format_opens_whole(tmp_path, kept):
    shutil.copytree(Path(__file__).parent / "kept" / kept, tmp_path / "a")
    store = HistoryStore(tmp_path, "a", 10**6)
    assert numbers(store) == list(range(1, 64))
    assert (store.inventory_at(1)[0].boot, decode(store.read(62)[0][0]).xid) == ("first", 79)


def test_sealing_keeps_numbers_and_lists_of_any_shape():
    columns = {
        "power_w": [1 / 3, 2.5, 1e300],
        "temp_c": [-0.5, None, 71.25],
        "mem_used_bytes": [0, 2**62, 7],
        "pcie_rx_bytes_s": [1.23e10, 4.56e9, 0.0],
        "energy_j": [5.5, None, 1.5],
        "process_ids": [(1, 2), (3, 4), (5, 2**40)],
        "process_ages_s": [(1,), (None,), (3,)],
        "process_mem_bytes": [(), (1,), None],
        "process_names": [("],[",), ('"\n',), ("],[",)],
    }
    events = [
        Gpu(
            time=2e9 + row,
            node="a",
            seq=row,
            gpu=0,
            status="ok",
            **{name: values[row] for name, values in columns.items()},
        )
        for row in range(3)
    ]
    data = segments.seal(segments.Segment([], raw(events)))
    assert list(map(decode, segments.read_sealed(data).events)) == events
    samples = sealed_samples.SealedSamples(
        node="a", tables=sealed_samples.open_segment(data, 0).tables, shift_s=0, until=3e9
    )
    assert list(FrameRows.of(frames_of([samples, samples])).events("gpu").values()) == events * 2
