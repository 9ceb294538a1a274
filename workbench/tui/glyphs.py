"""Small pictures made of characters."""

from collections.abc import Sequence

from rich.text import Text

from workbench.protocol.text import one_line
from workbench.tui.palette import Palette

LEVELS = "▁▂▃▄▅▆▇█"
# The braille dots that fill one half of a character from the bottom up.
_LEFT_DOTS = (0, 0x40, 0x44, 0x46, 0x47)
_RIGHT_DOTS = (0, 0x80, 0xA0, 0xB0, 0xB8)


def safe_text(text: str, style: str = "") -> Text:
    """Text from outside: never markup, never an escape code."""
    return Text(one_line(text), style)


def level(share: float) -> str:
    return LEVELS[min(len(LEVELS) - 1, max(0, int(share * len(LEVELS))))]


def sparkline(values: Sequence[float | None], width: int, low: float, high: float, colour: str) -> Text:
    """Two values a character. The newest is on the right, and an unknown one leaves a hole."""
    span = (high - low) or 1
    shown = values[-2 * width :] if width > 0 else ()
    heights = [0] * (2 * width - len(shown))
    heights += [0 if value is None else min(4, max(1, 1 + round(3 * (value - low) / span))) for value in shown]
    dots = (_LEFT_DOTS[left] | _RIGHT_DOTS[right] for left, right in zip(heights[::2], heights[1::2], strict=True))
    return Text("".join(chr(0x2800 + each) if each else " " for each in dots), colour)


def meter(share: float | None, width: int, colour: str, palette: Palette) -> Text:
    filled = round(min(1.0, max(0.0, share or 0.0)) * width)
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), palette.faint))


def badge(label: str, colour: str, palette: Palette) -> Text:
    return Text(f" {label} ", f"bold {palette.background} on {colour}")


def left_right(left: Text, right: Text, width: int) -> Text:
    """One line with `right` against the edge. `left` gives way."""
    left = left.copy()
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis")
    return Text.assemble(left, " " * max(1, width - left.cell_len - right.cell_len), right)
