"""Diagnostics, and the readings of ports and of the host's parts, which seldom differ from the reading before."""

from collections.abc import Collection

import polars as pl

from workbench.protocol.events import KINDS, Port, SlowSignal
from workbench.recording.rows import Rows
from workbench.session.columnar.groups import NODE, Grouped, changes, hash_of, stretches, tuples
from workbench.state.fold import State
from workbench.state.host_parts import FULL_BYTES, FULL_INODES

_PLACES = {"diagnostics": ("gpu",), "port": ("port",), "host_part": ("role", "part")}
# Of these, the state keeps only the first and the latest value, or the highest.
_NOT_COMPARED = {
    *("time", "seq", "simulated", "temp_margin_c", "power_cap_s", "sw_thermal_s", "rx_bytes_s", "tx_bytes_s"),
    *("model", "serial", "guid", "firmware", "pci_bus_id", "link_layer", "message", "virtual_function"),
    *("pcie_gen", "pcie_width", "max_pcie_gen", "max_pcie_width", "card_pcie_gen", "card_pcie_width"),
}
# Of these it keeps whether they are low.
_LEFT = {"free_bytes": FULL_BYTES, "free_inodes": FULL_INODES}


def add_signals(state: State, rows: Rows, kinds: Collection[str]) -> None:
    for kind, place in _PLACES.items():
        if kind in kinds:
            _add_kind(state, rows, kind, place)


def _add_kind(state: State, rows: Rows, kind: str, place: tuple[str, ...]) -> None:
    fields = (name for name in KINDS[kind].__struct_fields__ if name not in (*_NOT_COMPARED, "node", *place))
    watched = [pl.col(name).clip(upper_bound=_LEFT[name]) if name in _LEFT else name for name in fields]
    traffic = (pl.max_horizontal("rx_bytes_s", "tx_bytes_s", 0.0) if kind == "port" else pl.lit(0.0)).alias("traffic")
    frame = Grouped(rows.scan(kind), hash_of(NODE, *place), traffic, hash_of(*watched).alias("reading")).frame
    row = pl.col("row")
    # The state keeps the first event of a GPU or a port whole, so that one is a stretch of its own.
    starts = changes("reading") if kind == "host_part" else changes("reading") | changes().shift(fill_value=False)
    found = stretches(frame, starts, row.last(), row.first().alias("order"), pl.col("traffic").max())
    events = rows.events(kind, found["row"])
    for number, first, count, peak_bytes_s in tuples(found.sort("order"), "row", "first", "count", "traffic"):
        event = events[number]
        assert isinstance(event, SlowSignal)
        node = state.node(event.node)
        node.add_signal(event, first, count)
        if isinstance(event, Port) and (port := node.ports.get(event.port)):
            port.peak_bytes_s = max(port.peak_bytes_s, peak_bytes_s)
