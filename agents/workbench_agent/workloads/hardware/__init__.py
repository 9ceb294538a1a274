"""Tests of one part of the hardware each."""
