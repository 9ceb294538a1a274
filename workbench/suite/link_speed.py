"""Link speeds as tc and people write them."""

import re

from workbench.protocol.errors import InputError

_SPEED = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([kmgt])(?:bit(?:/s|s)?|bps|b/s|be?)?", re.IGNORECASE)


def parse_bit_s(text: str) -> int:
    found = _SPEED.fullmatch(text.strip())
    # tc reads "Gbps" as bytes and everyone else as bits. We side with everyone else, and refuse what says bytes.
    in_bytes = re.search(r"B(ps|/s)?$", text.strip())
    bit_s = round(float(found[1]) * 1000 ** (1 + "kmgt".index(found[2].lower()))) if found and not in_bytes else 0
    if not 1000 <= bit_s <= 10**14:
        raise InputError(f"{text[:40]!r} is not a link speed: write it in bits, like 200Mbit or 25Gbit.")
    return bit_s
