"""NVIDIA's GPUs, through NVML. Only the sampler process loads it, since a failing GPU can block or crash its caller."""
