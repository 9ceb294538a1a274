"""Bounds on a suite, so that a small file cannot expand until the machine stops."""

from workbench.protocol.errors import InputError

MAX_FILE_BYTES = 2**20
MAX_FILES = 100
MAX_DEPTH = 32
MAX_ENTRIES = 2_000
MAX_VALUES = 200_000
CHARACTERS_PER_VALUE = 100


class SizeLimit:
    """Counts the values that one stage of loading makes. Long text counts as many."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, values: int) -> None:
        self.spent += values
        if self.spent > MAX_VALUES:
            raise InputError(f"the suite expands to more than {MAX_VALUES:,} values; repeat less, or split it")

    def spend_on(self, value: object, depth: int = 0) -> None:
        check_depth(depth)
        self.spend(1 + (len(value) // CHARACTERS_PER_VALUE if isinstance(value, str) else 0))
        if isinstance(value, dict):
            for key, item in value.items():
                self.spend(len(key) // CHARACTERS_PER_VALUE)
                self.spend_on(item, depth + 1)
        elif isinstance(value, list):
            for item in value:
                self.spend_on(item, depth + 1)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"values nest or refer to each other more than {MAX_DEPTH} deep; flatten them")
