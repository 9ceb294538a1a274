"""What `make bench` runs: each figure beside its baseline, in one run. See docs/performance.md."""
