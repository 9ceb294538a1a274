"""Small pictures made of characters."""

from collections.abc import Sequence

from rich.text import Text

from workbench.protocol.text import one_line
from workbench.tui.palette import Palette

LEVELS = "▁▂▃▄▅▆▇█"


def words(text: str, style: str = "") -> Text:
    """Text from outside: never markup, never an escape code."""
    return Text(one_line(text), style)


def level(share: float) -> str:
    return LEVELS[min(len(LEVELS) - 1, max(0, int(share * len(LEVELS))))]


def sparkline(values: Sequence[float | None], width: int, low: float, high: float, colour: str) -> Text:
    """The newest value is on the right, and an unknown one is a space."""
    shown = values[-width:] if width > 0 else ()
    span = (high - low) or 1
    return Text("".join(" " if v is None else level((v - low) / span) for v in shown).rjust(width), colour)


def meter(share: float | None, width: int, colour: str, palette: Palette) -> Text:
    filled = round(min(1.0, max(0.0, share or 0.0)) * width)
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), palette.faint))


def badge(label: str, colour: str, palette: Palette) -> Text:
    return Text(f" {label} ", f"bold {palette.background} on {colour}")


def apart(left: Text, right: Text, width: int) -> Text:
    """One line with `right` against the edge. `left` gives way."""
    left = left.copy()
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis")
    return Text.assemble(left, " " * max(1, width - left.cell_len - right.cell_len), right)
