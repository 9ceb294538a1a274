"""The health of the host's own parts: PCIe devices, memory and mounts. None of it needs load or root."""
