"""The agent: serves one node's telemetry and runs its benchmarks. Every module here is internal."""
