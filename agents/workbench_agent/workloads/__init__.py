"""The worker process, and one module per built-in workload with a `run(job, options)`. Only these import torch."""
