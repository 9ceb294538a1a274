"""The built-in workloads. Each has a module with `run(job, options)`, which its catalog entry names."""
