"""Folders that stand in for /sys, and files that stand in for /dev/kmsg."""

_COUNTERS = ("port_rcv_data", "port_xmit_data", "link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors")


def write(folder, **files):
    """Each is replaced whole, so that no reader sees it half written. `__` in a name stands for a slash."""
    for name, value in files.items():
        path = folder / name.replace("__", "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(f"{value}\n")
        path.with_suffix(".new").replace(path)
    return folder


def add_port(sysfs, device):
    return write(
        sysfs / "class/infiniband" / device / "ports/1",
        state="4: ACTIVE",
        phys_state="5: LinkUp",
        rate="400 Gb/sec (4X NDR)",
        link_layer="InfiniBand",
        **{f"counters__{name}": 0 for name in _COUNTERS},
    )


def add_pci_device(sysfs, bus, kind="0x030200", width=16):
    """The stand-in's GPU number n is on bus 0x10 + 8n."""
    folder = sysfs / f"bus/pci/devices/0000:{bus:02x}:00.0"
    return write(folder, vendor="0x10de", max_link_width=width, **{"class": kind})


def log(path, text, seconds=1000.0, priority=4):
    with path.open("a") as file:
        file.write(f"{priority},1,{round(seconds * 1e6)},-;{text}\n")
