"""Errors that reach the user as one sentence, with the cause and the remedy."""


class WorkbenchError(Exception):
    exit_code = 2


class InputError(WorkbenchError):
    """Bad usage, or a file that cannot be used."""


class LinkError(WorkbenchError):
    """A node was unreachable, or refused the key, the protocol version or the run."""

    exit_code = 3
