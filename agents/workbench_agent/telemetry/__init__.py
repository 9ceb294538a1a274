"""Samples this machine: its GPUs through NVML, in a child process, and the host through psutil."""
