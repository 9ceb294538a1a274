"""Join a source of events, the recording and the state, live or replayed."""
