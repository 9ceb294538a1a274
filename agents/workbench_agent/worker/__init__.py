"""The process that runs one rank of a workload: entry point, device, timing, process group and memory."""
