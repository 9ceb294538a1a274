"""Runs a workload's CUDA branches without a GPU. No kernel runs, so it shows nothing about speed or results."""
