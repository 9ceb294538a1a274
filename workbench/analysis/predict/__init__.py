"""Predicting communication time from mimic results."""
