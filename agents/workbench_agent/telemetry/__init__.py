"""Samples this machine: its GPUs in a child process, the host through psutil, its RDMA ports and its kernel log."""
