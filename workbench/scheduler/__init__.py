"""Run a suite on a fleet: its plan, its running jobs, rendezvous and attempts."""
