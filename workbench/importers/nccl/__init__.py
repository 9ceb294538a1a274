"""Output of nccl-tests and rccl-tests."""
