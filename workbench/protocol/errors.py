"""Errors that reach the user as one sentence, with the cause and the remedy."""


class WorkbenchError(Exception):
    exit_code = 2


class InputError(WorkbenchError):
    """Bad usage, or a file that cannot be used."""


class LinkError(WorkbenchError):
    """A node was unreachable, or refused the key, the protocol version or the run."""

    exit_code = 3


class InputWarning(UserWarning):
    """A file can be used, but the user should know how it was read. The commands print it as one line."""
