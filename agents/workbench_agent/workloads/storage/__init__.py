"""The storage test. It needs no torch."""
