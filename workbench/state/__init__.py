"""Fold events into the state at a time, in bounded memory."""
