"""Checks of the host around the GPUs: its PCIe devices, memory, kernel and mounts."""
