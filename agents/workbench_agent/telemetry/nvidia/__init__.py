"""The sampler: the only process that loads NVML, because a failing GPU can block or crash its caller."""
